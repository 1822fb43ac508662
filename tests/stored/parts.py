"""What `parts_1.pkl.lz4` and `run_1/` hold. They stand for users' files: never write them again.

They were `dump(make(), ...)` and `train(agent(), 6, ...)`, at commit 5774ecb. The names of
source files inside the dump are made anonymous.
"""

import gymnasium
import haiku as hk
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import coaxlike as cl
from coaxlike import policy_objectives, proba_dists, td_learning

NESTED = Dict(a=Box(0, 1, (2,)), b=Tuple([MultiDiscrete([2, 3]), MultiBinary(2), Discrete(2)]))


def normal(S, is_training):
    return {"mu": hk.Linear(1)(S), "logvar": hk.Linear(1)(S)}


def value(S, A, is_training):
    return hk.Linear(1)(jnp.hstack([S, A])).ravel()


def successor(S, A, is_training):
    return hk.Linear(3)(S)


def successors(S, A, is_training):
    return {"mu": hk.Linear(3)(S), "logvar": hk.Linear(3)(S)}


def bins(S, is_training):
    return {"logits": hk.Linear(3)(S)}


class OwnDist(proba_dists.ProbaDist):
    pass


class OwnTransform(cl.value_transforms.LogTransform):
    pass


class Actor(cl.Worker):
    def get_state(self): ...
    def set_state(self, state): ...
    def trace(self, s, a, r, done, logp=0.0, w=1.0): ...
    def learn(self, transition_batch): ...


def make():
    env = cl.envs.make("Pendulum-v1", 2, seed=0)
    pi = cl.Policy(normal, env, random_seed=0)
    q = cl.Q(value, env, action_preprocessor=pi.proba_dist.preprocess_variate, random_seed=1)
    v = cl.StochasticV(bins, env, (0, 1), 3, value_transform=OwnTransform(), random_seed=2)
    p = cl.TransitionModel(successor, env, random_seed=3)
    stochastic_p = cl.StochasticTransitionModel(successors, env, random_seed=4)
    temperature = cl.regularizers.Temperature(pi)
    critic = td_learning.SoftClippedDoubleQLearning(q, [pi], [q, q.copy()], temperature=temperature)
    ids = "Acrobot-v1", "CartPole-v1", "FrozenLake-v1", "MountainCar-v0"
    return {
        "pi": pi,
        "q": q,
        "successor": cl.SuccessorStateQ(v, p, cl.RewardFunction(value, env, random_seed=5)),
        "learners": [
            critic,
            temperature,
            policy_objectives.SoftPG(pi, [q], None, cl.regularizers.KLDivRegularizer(pi)),
            td_learning.SimpleTD(v),
            *map(cl.model_updaters.ModelUpdater, (p, stochastic_p)),
        ],
        "methods": [pi.mode, pi.act, pi.function, pi.batch_mode, q.function, critic.update],
        "example": cl.Q.example_data(env, random_seed=0),
        "dist": OwnDist(NESTED),
        "envs": [env, *(cl.envs.make(name, 2, seed=0) for name in ids)],
        "gymnasium": [
            cl.envs.from_gymnasium(x, seed=0)
            for x in ("CartPole-v1", gymnasium.make_vec("CartPole-v1", 1, "sync"))
        ],
        "rewards": cl.normalizers.RewardNormalizer(env, 0.5),
        "noise": cl.noise.OrnsteinUhlenbeckNoise(max_value=0.5, random_seed=0).allocate(env),
        "worker": Actor("CartPole-v1"),
        "others": [
            cl.ops.pack_bits(np.ones(3, bool)),
            cl.utils.SumTree(3, 0),
            cl.reward_tracing.MonteCarlo(0.5),
            cl.wrappers.FrameStacking(cl.envs.ConnectFourEnv(), 2),
            cl.core.Maybe(1, True),
            env.step(np.zeros((2, 1))),
        ],
    }


def agent():
    env = cl.envs.from_gymnasium("Pendulum-v1", num_envs=2, seed=0)
    spaces = cl.normalizers.ObservationNormalizer(env)  # which the agent does not hold
    pi = cl.Policy(normal, spaces, random_seed=0)
    return cl.Agent(
        env=env,
        pi=pi,
        learner=policy_objectives.VanillaPG(pi),
        rewards=cl.normalizers.RewardNormalizer(env, 0.5),
        tracer=cl.reward_tracing.NStep(1, 0.5).allocate(env),
        buffer=cl.experience_replay.SimpleReplayBuffer(32, 0).allocate(env),
    )


def step(agent, t):
    S = agent.env.observation
    A, logP = agent.pi.act(S)
    outcome = agent.rewards(agent.env.step(A))
    batch, valid = agent.tracer.step(S, A, logP, outcome)
    agent.buffer.add(batch, where=valid)
    return agent, (outcome, agent.learner.update(batch, batch.Rn))


def train(agent, num_steps, folder):
    options = {"checkpoint_dir": folder, "keep_checkpoints": 1, "progress": False}
    return cl.training.run(step, agent, num_steps, **options)
