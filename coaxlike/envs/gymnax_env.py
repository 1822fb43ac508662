"""Adapts gymnax's environments, without importing gymnax."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from coaxlike._base.checks import is_traced
from coaxlike._base.public import stored
from coaxlike.core.fields import State
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.dynamics import Advance, Dynamics, conform
from coaxlike.envs.jax_env import JaxEnv
from coaxlike.errors import TraceError
from coaxlike.typing import Action, Flag, Key, Observation, PyTree, Scalar, Seed


def from_gymnax(
    env: Any, params: PyTree = None, num_envs: int = 1, *, seed: Seed = None
) -> VectorEnv:
    """A batch of a gymnax environment, which steps eagerly and also under any JAX transform.

    The spaces become Gymnasium's. The time limit and the resets stay gymnax's own.

    Args:
        env: An environment of gymnax 1.1 or later, wrapped or not.
        params: Its parameters, by default ``env.default_params``. Those that the spaces don't
            depend on may be traced.
        num_envs: The number of environments.
        seed: An integer or a JAX key, which may be traced.

    Raises:
        TypeError: If ``env.step`` returns five values, as in gymnax 0.0.9. That hides an
            episode's final observation, and whether it was truncated.

    >>> import gymnax  # doctest: +SKIP
    >>> env = from_gymnax(*gymnax.make("Breakout-MinAtar"), num_envs=8, seed=0)  # doctest: +SKIP
    """
    methods = "reset", "step", "observation_space", "action_space"
    if not all(callable(getattr(env, name, None)) for name in methods):
        raise TypeError(
            f"env must be a gymnax environment, with the methods {', '.join(methods)}; got {env!r}"
        )
    dynamics = Gymnax(env, params)
    return JaxEnv(dynamics, num_envs, seed, dynamics.max_episode_steps)


@stored
class Gymnax(Dynamics):
    """A gymnax environment with its parameters."""

    # Only the parameters that are swept are traced: an environment may use another as a shape.
    _swept = State()

    def __init__(self, env: Any, params: PyTree) -> None:
        self.env = env
        with jax.ensure_compile_time_eval():  # gymnax computes its bounds in JAX
            params = env.default_params if params is None else params
            declared = env.observation_space(params), env.action_space(params)
        example = jax.eval_shape(lambda: env.reset(jax.random.key(0), params)[0])
        self.observation_space = _convert(declared[0], example)
        self.action_space = _convert(declared[1], None)
        limit = getattr(params, "max_steps_in_episode", None)
        self.max_episode_steps = None if limit is None or is_traced(limit) else int(limit)
        leaves, structure = jax.tree.flatten(params)
        self._swept = {i: leaf for i, leaf in enumerate(leaves) if is_traced(leaf)}
        self._fixed = jax.tree.unflatten(structure, [0 if is_traced(x) else x for x in leaves])

    @property
    def params(self) -> PyTree:
        leaves, structure = jax.tree.flatten(self._fixed)
        return jax.tree.unflatten(structure, [self._swept.get(i, x) for i, x in enumerate(leaves)])

    def reset(self, key: Key) -> tuple[PyTree, Observation]:
        observation, state = self.env.reset(key, self.params)
        return state, observation

    def step(
        self, key: Key, state: PyTree, action: Action
    ) -> tuple[PyTree, Observation, Scalar, Flag]:
        (state, _), s_next, r, terminated, _ = self._step_and_reset(key, key, state, action, False)
        return state, s_next, r, terminated

    def _step_and_reset(
        self, step_key: Key, reset_key: Key, state: PyTree, action: Action, is_last: Flag
    ) -> Advance:
        # gymnax has to do the reset, as its wrappers carry state from one episode to the next.
        result = self.env.step(step_key, state, action, self.params)
        if len(result) != 6 or "final_observation" not in result[-1]:
            raise TypeError(
                "env.step must return (obs, state, reward, terminated, truncated, info), with "
                f"info['final_observation'], as from gymnax 1.1 on; got {len(result)} values. pip "
                "picks an older gymnax if JAX or Gymnasium is too new: install 'gymnax>=1.1'."
            )
        observation, new, r, terminated, truncated, info = result
        r, terminated = jnp.squeeze(r), jnp.asarray(terminated, bool).squeeze()
        onward = conform(self, state, (new, observation, r, terminated))[:2]
        _, s_next, r, terminated = conform(
            self, state, (new, info["final_observation"], r, terminated)
        )
        return onward, s_next, r, terminated, jnp.asarray(truncated, bool).squeeze()


def _convert(space: Any, example: PyTree) -> spaces.Space:
    """The Gymnasium space. gymnax's Catch declares a Box of integers, yet gives floats."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), dict):
        return spaces.Dict({key: _convert(part, None) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple(_convert(part, None) for part in parts)
    if is_traced([getattr(space, name, None) for name in ("n", "low", "high")]):
        raise TraceError("a space of this environment depends on a traced parameter: fix its value")
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        shape, dtype = tuple(map(int, np.ravel(space.shape))), np.dtype(space.dtype)
        if dtype.kind != "f" and jnp.issubdtype(getattr(example, "dtype", dtype), jnp.floating):
            dtype = np.dtype(np.float32)
        low, high = (np.broadcast_to(np.asarray(b), shape) for b in (space.low, space.high))
        if dtype.kind == "f":
            low, high = low.astype(dtype), high.astype(dtype)
        return spaces.Box(low, high, shape, dtype.type)
    raise TypeError(f"expected a gymnax Discrete, Box, Dict or Tuple space, got {space!r}")
