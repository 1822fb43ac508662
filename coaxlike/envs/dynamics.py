"""The base class of an environment written in JAX, and the checks on a subclass."""

from abc import ABC, abstractmethod
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Space
from jax.typing import DTypeLike

from coaxlike.core.component import Component
from coaxlike.ops.spaces import check_space, map_space
from coaxlike.ops.trees import check_same_shapes
from coaxlike.typing import Action, ArrayLike, Flag, Key, Observation, PyTree, Scalar

#: ``(state, observation)`` to go on from, then ``s_next``, ``r``, ``terminated`` and ``truncated``.
Advance = tuple[tuple[PyTree, Observation], Observation, jax.Array, jax.Array, jax.Array]


class Dynamics(Component, ABC):
    """The rules of one environment, as two pure JAX functions. :func:`make` runs a batch of them.

    A subclass sets the spaces and writes :meth:`reset` and :meth:`step`. The batching, the time
    limit, the resets and the episode statistics are done for it. It is a component, so a constant
    declared as a :class:`~coaxlike.core.Number` can be changed or swept without compiling again.

    Attributes:
        observation_space: A Gymnasium space.
        action_space: A Gymnasium space.
        max_episode_steps: The number of steps after which an episode is truncated, or ``None``.

    >>> from gymnasium.spaces import Discrete
    >>> from coaxlike.envs import make
    >>> class Corridor(Dynamics):
    ...     observation_space, action_space, max_episode_steps = Discrete(3), Discrete(2), 10
    ...
    ...     def reset(self, key):
    ...         return 0, 0
    ...
    ...     def step(self, key, state, action):
    ...         state = state + action
    ...         return state, state, -1.0, state == 2
    >>> make(Corridor(), num_envs=2, seed=0).step([0, 1]).S_next.tolist()
    [0, 1]
    """

    observation_space: Space
    action_space: Space
    max_episode_steps: int | None = None

    @abstractmethod
    def reset(self, key: Key) -> tuple[PyTree, Observation]:
        """Draw the start of an episode: ``(state, observation)``. The state is any pytree."""

    @abstractmethod
    def step(
        self, key: Key, state: PyTree, action: Action
    ) -> tuple[PyTree, Observation, Scalar, Flag]:
        """Take one action: ``(state, observation, reward, terminated)``.

        The state keeps the structure, shapes and dtypes that :meth:`reset` gave it. The reward and
        the flag are scalars. A time limit is not a termination.
        """

    def _step_and_reset(
        self, step_key: Key, reset_key: Key, state: PyTree, action: Action, is_last: Flag
    ) -> Advance:
        """Gives ``(state, observation)`` to go on from, then ``s_next``, ``r`` and the flags."""
        state, s_next, r, terminated = conform(self, state, self.step(step_key, state, action))
        onward = jax.tree.map(
            partial(jnp.where, terminated | is_last),
            checked_reset(self, reset_key),
            (state, s_next),
        )
        return onward, s_next, r, terminated, jnp.asarray(is_last)


def checked_reset(dynamics: Dynamics, key: Key) -> tuple[PyTree, Observation]:
    """Call ``reset``, and give its result the strong dtypes that the carry of a scan needs."""
    where = f"{type(dynamics).__name__}.reset"
    result = dynamics.reset(key)
    _check_items(where, result, "state, observation")
    state = jax.tree.map(lambda x: _cast(f"the state from {where}", x, None), result[0])
    return state, _as_observation(where, dynamics.observation_space, result[1])


def conform(
    dynamics: Dynamics, state: PyTree, result: tuple
) -> tuple[PyTree, Observation, jax.Array, jax.Array]:
    """Check what ``step`` returned for a state, and give it fixed dtypes."""
    where = f"{type(dynamics).__name__}.step"
    _check_items(where, result, "state, observation, reward, terminated")
    new, observation, reward, terminated = result
    name = f"the state from {where} must be like that from reset: state"
    check_same_shapes(name, state, new)
    return (
        jax.tree.map_with_path(
            lambda path, x, old: _cast(name + jax.tree_util.keystr(path), x, old.dtype), new, state
        ),
        _as_observation(where, dynamics.observation_space, observation),
        _cast(f"the reward from {where}", reward, jnp.float32, ()),
        _cast(f"terminated from {where}", terminated, bool, ()),
    )


def check_dynamics(dynamics: Dynamics) -> None:
    """Raise if a space, ``reset`` or ``step`` is not as it must be. Nothing is computed."""
    for name in "observation_space", "action_space":
        if not hasattr(dynamics, name):
            raise TypeError(f"{type(dynamics).__name__} must set {name} to a Gymnasium space")
        check_space(getattr(dynamics, name))

    def first_step() -> PyTree:
        key = jax.random.key(0)
        action = map_space(lambda part: jnp.zeros(part.shape, _dtype(part)), dynamics.action_space)
        return dynamics._step_and_reset(key, key, checked_reset(dynamics, key)[0], action, False)

    jax.eval_shape(first_step)


def _check_items(where: str, result: tuple, items: str) -> None:
    is_sequence = isinstance(result, tuple | list)
    if not is_sequence or len(result) != len(items.split()):
        got = f"{len(result)} items" if is_sequence else "no tuple"
        raise TypeError(f"{where} must return ({items}), got {got}")


def _dtype(space: Space) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(space.dtype)


def _as_observation(where: str, space: Space, observation: Observation) -> Observation:
    name = f"the observation from {where}"
    return map_space(lambda part, x: _cast(name, x, _dtype(part), part.shape), space, observation)


def _cast(
    name: str, x: ArrayLike, dtype: DTypeLike | None, shape: tuple[int, ...] | None = None
) -> jax.Array:
    try:
        x = jnp.asarray(x)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be made of numbers, got {x!r}") from None
    if shape is not None and x.shape != shape:
        raise TypeError(f"{name} must have shape {shape}, got {x.shape}")
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return x
    dtype = x.dtype if dtype is None else jnp.dtype(dtype)
    if _generality(x.dtype) > _generality(dtype):
        raise TypeError(f"{name} must fit the dtype {dtype}, got {x.dtype}")
    return jax.lax.convert_element_type(x, dtype)


def _generality(dtype: np.dtype) -> int:
    return 0 if dtype.kind == "b" else 1 if dtype.kind in "iu" else 2
