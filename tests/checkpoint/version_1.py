"""The agent in ``version_1.safetensors``, which every later release must open.

Never write that file again. It was ``save(path, trained(), seeds={"numpy": np.uint32([7])})``.
"""

import haiku as hk
import jax
import numpy as np
import optax

import coaxlike
from coaxlike.experience_replay import PrioritizedReplayBuffer, SimpleReplayBuffer
from coaxlike.normalizers import ObservationNormalizer, RewardNormalizer
from coaxlike.reward_tracing import NStep
from coaxlike.td_learning import QLearning


def template():
    env = coaxlike.envs.make("CartPole-v1", num_envs=1, seed=0)
    q = coaxlike.Q(lambda S, is_training: hk.Linear(2)(S), env, random_seed=0)
    return coaxlike.Agent(
        env=env,
        q=q,
        pi=coaxlike.EpsilonGreedy(q),
        learner=QLearning(q, optimizer=optax.adam(0.1)),
        observations=ObservationNormalizer(env),
        rewards=RewardNormalizer(env, 0.9),
        tracer=NStep(2, 0.5).allocate(env),
        device=PrioritizedReplayBuffer(4, epsilon=0, random_seed=0).allocate(env),
        host=SimpleReplayBuffer(4, random_seed=0),
        host_tracer=NStep(1, 0.5),
        key=jax.random.key(0),
        t=0,
    )


def trained():
    agent, A = template(), np.zeros(1, int)
    for agent.t in range(4):
        S = agent.env.observation
        agent.observations(S)
        agent.rewards(outcome := agent.env.step(A))
        batch, valid = agent.tracer.step(S, A, np.zeros(1), outcome)
        agent.device.add(batch, 4 * agent.t - 7, where=valid)
    agent.learner.update(agent.device.sample(2))
    agent.q.params = {"linear": {"w": np.ones((4, 2), "float32"), "b": np.float32([1, 2])}}
    agent.pi.epsilon, agent.key = 0.3, jax.random.key(5)
    for s in range(3):
        agent.host_tracer.add(np.full(1024, s, np.uint8), s, 1.0, False)
        while agent.host_tracer:
            agent.host.add(agent.host_tracer.pop())
    agent.host.sample(1)
    return agent
