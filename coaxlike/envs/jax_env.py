"""Runs a batch of environments that are written in JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import is_eager
from coaxlike._base.public import stored
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.envs.base import VectorEnv, checked_actions
from coaxlike.envs.dynamics import Dynamics, check_dynamics, checked_reset
from coaxlike.envs.outcome import Outcome
from coaxlike.ops.arguments import as_count
from coaxlike.ops.keys import as_key
from coaxlike.typing import Batch, Key, Seed

_STRIDE = np.uint32(0x9E3779B9)  # odd, so that its multiples are distinct


@stored
class JaxEnv(VectorEnv, Seeded):
    """What :func:`make` and :func:`from_gymnax` return."""

    _state = State(per_device=True)
    _observation = State(per_device=True)
    _episode_return = State(per_device=True)
    _episode_length = State(per_device=True)

    def __init__(
        self, dynamics: Dynamics, num_envs: int, seed: Seed, time_limit: int | None
    ) -> None:
        num_envs = as_count(num_envs, "num_envs")
        if time_limit is not None:
            self.max_episode_steps = as_count(time_limit, "max_episode_steps")
        check_dynamics(dynamics)
        self.dynamics = dynamics
        self.observation_space = dynamics.observation_space
        self.action_space = dynamics.action_space
        self._state = self._observation = None
        self._episode_return = np.zeros(num_envs, np.float32)
        self._episode_length = np.zeros(num_envs, np.int32)
        self._seed(seed, "environment")
        self._restart()

    @property
    def num_envs(self) -> int:
        # A sweep puts its own axes in front. Only the shape is read, so a closure may ask for it.
        return int(self._traced["_episode_length"].shape[-1])

    @property
    def observation(self) -> Batch:
        return self._observation

    @property
    def starts(self) -> jax.Array:
        return self._episode_length == 0

    def reset(self, seed: Seed = None) -> Batch:
        if seed is not None:
            recorded = self._random_seed, self._was_given_seed
            self._seed(seed, "environment")
            if not is_eager():  # it is static, and the carry of a scan may not change
                self._random_seed, self._was_given_seed = recorded
        self._restart()
        return self._observation

    @compiled
    def step(self, A: Batch) -> Outcome:
        A = checked_actions(self.action_space, A, self.num_envs, jnp)
        length, limit = self._episode_length + 1, self.max_episode_steps
        is_last = jnp.zeros_like(length, bool) if limit is None else length >= limit
        step = jax.vmap(self.dynamics._step_and_reset)
        onward, S_next, R, terminated, truncated = step(*self._next_keys(), self._state, A, is_last)
        total, done = self._episode_return + R, terminated | truncated
        self._state, self._observation = onward
        self._episode_return = jnp.where(done, 0, total)
        self._episode_length = jnp.where(done, 0, length)
        return Outcome(S_next, R, terminated, truncated, jnp.ones_like(done), total, length)

    @compiled
    def _restart(self) -> None:
        reset = jax.vmap(partial(checked_reset, self.dynamics))
        self._state, self._observation = reset(self._next_keys()[1])
        self._episode_return = jnp.zeros_like(self._episode_return)
        self._episode_length = jnp.zeros_like(self._episode_length)

    def _next_keys(self) -> tuple[Key, Key]:
        """A key for each environment's step, and one for its reset.

        Distinct Threefry keys give unrelated draws, so they need no hashing: the stream counts in
        its low word, and the environments in the high word.
        """
        words = jax.random.key_data(self._next_key())[None]
        offsets = np.zeros((2, self.num_envs, 2), np.uint32)
        offsets[..., 0] = _STRIDE * np.arange(1, offsets.size // 2 + 1).reshape(2, -1) % 2**32
        return as_key(words + offsets[0]), as_key(words + offsets[1])

    def __repr__(self) -> str:
        return f"VectorEnv({type(self.dynamics).__name__}, num_envs={self.num_envs})"
