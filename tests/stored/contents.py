"""What `dump_1.pkl.lz4` holds. That file stands for users' own, so it is never written again.

The networks are here, and not closures, so that the file names them and holds no bytecode.
"""

import haiku as hk
import numpy as np

import coaxlike as cl
from coaxlike.experience_replay import PrioritizedReplayBuffer, SimpleReplayBuffer


def values(S, is_training):
    return hk.Linear(2, w_init=hk.initializers.Constant(0.5))(S)


def logits(S, is_training):
    return {"logits": values(S, is_training)}


def make():
    env = cl.envs.make("CartPole-v1", 2, seed=0)
    q = cl.Q(values, env, value_transform=cl.value_transforms.LogTransform(), random_seed=0)
    pi = cl.Policy(logits, env, random_seed=1)
    batch = cl.ops.get_transition_batch(env, 3, random_seed=0)
    batch.Rn = np.array([1.0, 2.0, 3.0])
    buffers = [SimpleReplayBuffer(4, 0), PrioritizedReplayBuffer(4, random_seed=0)]
    buffers += [type(buffer)(4, random_seed=0).allocate(env) for buffer in buffers]
    for buffer in buffers:
        buffer.add(batch)
    tracer = cl.reward_tracing.NStep(2, 0.5)
    tracer.add(np.zeros(4), 0, 4.0, False)
    return cl.Agent(
        env=env,
        q=q,
        greedy=cl.EpsilonGreedy(q, 0.25),
        critic=cl.td_learning.QLearning(q, q_targ=q.copy()),
        actor=cl.policy_objectives.PPOClip(pi, None, cl.regularizers.EntropyRegularizer(pi, 0.5)),
        schedule=cl.schedules.StepwiseLinearFunction((0, 1), (10, 0)),
        normalizer=cl.normalizers.ObservationNormalizer(env),
        tracers=[tracer, cl.reward_tracing.NStep(2, 0.5).allocate(env)],
        buffers=buffers,
    )
