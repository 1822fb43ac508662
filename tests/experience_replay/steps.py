"""Steps written by hand, and a buffer that holds them in either store."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from coaxlike.envs import Outcome
from coaxlike.experience_replay import SequenceBuffer

NUMBERS = Box(-np.inf, np.inf, ())

# For a test whose formulas another quick test already compiles.
each_store_in_time = pytest.mark.parametrize(
    "store", ["host", pytest.param("device", marks=pytest.mark.slow)]
)


def spaces(num_envs=1, observation_space=NUMBERS):
    return SimpleNamespace(
        num_envs=num_envs, observation_space=observation_space, action_space=Discrete(1000)
    )


def new(store, capacity, env=None, extras=None, **options):
    buffer = SequenceBuffer(capacity, 0, **options)
    return buffer if store == "host" else buffer.allocate(env or spaces(), extras=extras)


def outcome(S_next, R=0, terminated=False, truncated=False, valid=True, length=0):
    n = len(jax.tree.leaves(S_next)[0])
    flags = (np.full(n, x, bool) for x in (terminated, truncated, valid))
    R = np.full(n, R, np.float32)
    return Outcome(S_next, R, *flags, R, np.full(n, length, np.int32))


def count_up(buffer, numbers):
    """Step `t` of one episode goes from `t` to `t + 1`."""
    for t in numbers:
        buffer.add(np.float32([t]), np.int32([t]), outcome(np.float32([t + 1]), t, length=t + 1))
    return buffer


def shares(values):
    values, counts = np.unique(np.asarray(values), return_counts=True)
    return dict(zip(values.tolist(), counts / counts.sum(), strict=True))


def rows_of(*columns):
    """The distinct rows of some columns, each of shape `(B,)` or `(B, k)`."""
    return set(map(tuple, np.column_stack(columns).tolist()))
