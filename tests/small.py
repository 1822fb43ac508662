"""Small parts, and environments whose every number is known."""

import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import gymnasium
import haiku as hk
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import coaxlike as cl

SPACES = SimpleNamespace(observation_space=Box(-99, 99, (1,)), action_space=Discrete(2))
ONE = np.ones(1, np.float32)


def run(*args, **kwargs):
    return cl.training.run(*args, progress=False, **kwargs)


def tick(agent, t):
    agent.ticks += 1
    return agent, {}


def linear(S, is_training):
    return hk.Linear(1, w_init=jnp.ones)(S).ravel()


def make_v(seed=0, **options):
    return cl.V(linear, SPACES, random_seed=seed, **options)


def make_q(seed=0):
    return cl.Q(lambda S, is_training: hk.Linear(2)(S), SPACES, random_seed=seed)


def rows(Rn, **fields):
    Rn = np.float32(Rn) if isinstance(Rn, list | range) else Rn
    ones = np.ones(len(Rn), np.float32)
    S, A = ones[:, None], np.zeros(len(Rn), np.int32)
    usual = {"S": S, "A": A, "logP": -ones, "In": 0 * ones, "S_next": S, "W": ones}
    return cl.reward_tracing.TransitionBatch(Rn=Rn, **{**usual, **fields})


def device_buffer(capacity, kind=cl.experience_replay.SimpleReplayBuffer):
    return kind(capacity, random_seed=0).allocate(rows([]))


def held(buffer):
    return [row.Rn.item() for row in buffer]


@contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


class Counter(gymnasium.Env):
    """Observes the steps of its episode. It raises once, at step `fails_at` of its life."""

    observation_space, action_space = SPACES.observation_space, SPACES.action_space

    def __init__(self, length=90, fails_at=None):
        self.length, self.fails_at, self.age = length, fails_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0 * ONE, {}

    def step(self, action):
        self.age += 1
        if self.age == self.fails_at:
            raise OSError("no connection")
        self.t += 1
        return self.t * ONE, 1.0, self.t == self.length, False, {}
