"""Runs a batch of environments that are written in JAX."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import is_eager
from coaxlike._base.public import stored
from coaxlike.core.component import Component
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.envs.base import VectorEnv, checked_actions
from coaxlike.envs.dynamics import Dynamics, Info, Move, Start, check_dynamics, checked_reset
from coaxlike.envs.outcome import Outcome
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.arrays.namespaces import where_rows
from coaxlike.ops.sampling.keys import as_key, derive
from coaxlike.typing import Batch, Key, PyTree, Seed

_STRIDE = np.uint32(0x9E3779B9)  # odd, so that its multiples are distinct
_USED = 2.0**23  # above any age, and small enough for float32 to count on from


@stored
class StartPool(Component):
    """The next start of each environment. To save resets, a step replaces only one in ``ratio``.

    Used starts are replaced first, then the oldest. So a start is used twice only if episodes end
    faster than that, and never by an environment whose episode took ``ratio`` steps or more.
    """

    _spares = State(per_device=True)
    _urgency = State(per_device=True)  # the steps since it was drawn, or _USED and those since used

    def __init__(self, ratio: int) -> None:
        self.ratio = ratio
        self._spares = self._urgency = None

    def fill(self, starts: Start) -> None:
        leaf = jax.tree.leaves(starts[1])[0]
        self._spares, self._urgency = starts, jnp.zeros_like(leaf, jnp.float32, leaf.shape[:1])

    def take(self, is_used: jax.Array, draw: Callable[[Key], Start], keys: Key) -> Start:
        """Replace a share of the spare starts with ``draw(keys[:share])``, and return them all."""
        share = -(-len(is_used) // self.ratio)
        rows = jax.lax.top_k(self._urgency, share)[1]

        def replace(old: jax.Array, new: jax.Array | int) -> jax.Array:
            return old.at[rows].set(new, unique_indices=True, mode="promise_in_bounds")

        # If the old starts were returned, XLA would have to copy them before it writes.
        self._spares = jax.tree.map(replace, self._spares, draw(keys[:share]))
        urgency = replace(self._urgency, 0)
        self._urgency = jnp.where(is_used, jnp.maximum(urgency, _USED), urgency) + 1
        return self._spares


@stored
class JaxEnv(VectorEnv, Seeded):
    """What :func:`make` and the adapters of the JAX suites return."""

    _state = State(per_device=True)
    _observation = State(per_device=True)
    _episode_return = State(per_device=True)
    _episode_length = State(per_device=True)
    _pool: StartPool | None = None

    def __init__(
        self,
        dynamics: Dynamics,
        num_envs: int,
        seed: Seed,
        time_limit: int | None,
        reset_ratio: int = 1,
    ) -> None:
        num_envs = as_count(num_envs, "num_envs")
        if time_limit is not None:
            self.max_episode_steps = as_count(time_limit, "max_episode_steps")
        # At a larger ratio than the time limit, the pool could never keep up.
        ratio = min(as_count(reset_ratio, "reset_ratio"), self.max_episode_steps or reset_ratio)
        if ratio > 1:
            self._pool = StartPool(ratio)
        resets_itself = check_dynamics(dynamics).onward is not None
        if resets_itself and time_limit != dynamics.max_episode_steps:
            raise ValueError(
                "this environment ends and resets its episodes itself, so max_episode_steps would "
                "have no effect. Set the limit in its own parameters."
            )
        self.dynamics = dynamics
        self.observation_space = dynamics.observation_space
        self.action_space = dynamics.action_space
        self._state = self._observation = None
        self._episode_return = np.zeros(num_envs, np.float32)
        self._episode_length = np.zeros(num_envs, np.int32)
        self._seed(seed, "environment")
        self._restart()

    def _build_like(self, env: "JaxEnv", dynamics: Dynamics, purpose: str) -> None:
        """Construct this with another's size, time limit and pool, and a seed derived from its."""
        seed, ratio = derive(env._key, purpose), 1 if env._pool is None else env._pool.ratio
        JaxEnv.__init__(self, dynamics, env.num_envs, seed, env.max_episode_steps, ratio)
        self._random_seed, self._was_given_seed = env._random_seed, env._was_given_seed

    @property
    def num_envs(self) -> int:
        # A sweep puts its own axes in front. Only the shape is read, so a closure may ask for it.
        return int(self._traced["_episode_length"].shape[-1])

    @property
    def observation(self) -> Batch:
        return self._observation

    @property
    def state(self) -> PyTree:  # type: ignore[override]
        return self._state

    @property
    def starts(self) -> jax.Array:
        return self._episode_length == 0

    def reset(self, seed: Seed = None) -> Batch:
        if seed is not None:
            recorded = self._random_seed, self._was_given_seed
            self._seed(seed, "environment")
            if not is_eager():  # the recorded seed is static, so it can't change under a trace
                self._random_seed, self._was_given_seed = recorded
        self._restart()
        return self._observation

    @compiled
    def step(self, A: Batch) -> Outcome:
        return self.step_with_info(A)[0]  # XLA drops the work for what is not used

    @compiled
    def step_with_info(self, A: Batch) -> tuple[Outcome, Info]:
        A = checked_actions(self.action_space, A, self.num_envs, jnp)
        length, limit = self._episode_length + 1, self.max_episode_steps
        is_last = jnp.zeros_like(length, bool) if limit is None else length >= limit
        step_keys, reset_keys = self._next_keys()
        move = self._move(step_keys, A, is_last)
        R, info, done = move.reward, move.info, move.done
        if R.ndim > 1:
            movers = self._observation["player"][:, None]
            R, info = jnp.take_along_axis(R, movers, 1, mode="clip")[:, 0], {**info, "rewards": R}
        self._state, self._observation = self._onward(reset_keys, move)
        total = self._episode_return + R
        self._episode_return = jnp.where(done, 0, total)
        self._episode_length = jnp.where(done, 0, length)
        flags = move.terminated, move.truncated, jnp.ones_like(done)
        return Outcome(move.s_next, R, *flags, total, length), info

    def _move(self, keys: Key, A: Batch, is_last: jax.Array) -> Move:
        return jax.vmap(self.dynamics._step_as_move)(keys, self._state, A, is_last)

    def _starts(self, keys: Key) -> Start:
        return jax.vmap(lambda key: checked_reset(self.dynamics, key))(keys)

    def _onward(self, keys: Key, move: Move) -> Start:
        """Return the next states and observations, which are new ones where an episode ended."""
        if move.onward is not None:
            return move.state, move.onward
        pool = self._pool
        starts = self._starts(keys) if pool is None else pool.take(move.done, self._starts, keys)
        return where_rows(move.done, starts, (move.state, move.s_next))

    @compiled
    def _restart(self) -> None:
        spare_keys, keys = self._next_keys()
        if self._pool is None:
            self._state, self._observation = self._starts(keys)
        else:  # in one batch, so that reset is compiled once
            both = self._starts(jnp.concatenate([keys, spare_keys]))
            self._state, self._observation = jax.tree.map(lambda x: x[: self.num_envs], both)
            self._pool.fill(jax.tree.map(lambda x: x[self.num_envs :], both))
        self._episode_return = jnp.zeros_like(self._episode_return)
        self._episode_length = jnp.zeros_like(self._episode_length)

    def _next_keys(self) -> tuple[Key, Key]:
        """Return a key for each environment's step, and one for its reset.

        Distinct Threefry keys give unrelated draws, so they need no hashing: the stream counts in
        its low word, and the environments in the high word.
        """
        words = jax.random.key_data(self._next_key())[None]
        offsets = np.zeros((2, self.num_envs, 2), np.uint32)
        offsets[..., 0] = _STRIDE * np.arange(1, offsets.size // 2 + 1).reshape(2, -1) % 2**32
        return as_key(words + offsets[0]), as_key(words + offsets[1])

    def __repr__(self) -> str:
        return f"VectorEnv({type(self.dynamics).__name__}, num_envs={self.num_envs})"
