"""The state of a JAX environment as one array of bytes, which an observation can hold."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import MultiBinary

from coaxlike._base.public import stored
from coaxlike.envs.dynamics import Dynamics, checked_reset
from coaxlike.ops.sampling.keys import is_key
from coaxlike.typing import PyTree

STATE_KEY = "env_state"


@stored
class PackedState(MultiBinary):
    """The space of a state's bytes.

    It is a ``MultiBinary`` because that is the kind of space which no normaliser scales, and which
    no preprocessor expands. Any int8 is a member, and not only 0 and 1.
    """

    def contains(self, x: Any) -> bool:
        return getattr(x, "shape", None) == self.shape and x.dtype == np.int8

    def __repr__(self) -> str:
        return f"PackedState({self.n})"


def state_form(dynamics: Dynamics) -> PyTree:
    """Return the shapes and dtypes of one state."""
    return jax.eval_shape(lambda: checked_reset(dynamics, jax.random.key(0))[0])


# These two shift bits, since an exported program cannot view an array as one of another width.


def packed(state: PyTree) -> jax.Array:
    """Join the bytes of a state's leaves, the lowest byte of each number first."""

    def as_bytes(x: jax.Array) -> jax.Array:
        x = jax.random.key_data(x) if is_key(x) else x
        shifts = _shifts(x.dtype)
        words = x.astype(shifts.dtype) if x.dtype == bool else x.view(shifts.dtype)
        return (words.reshape(-1, 1) >> shifts).astype(jnp.uint8).view(jnp.int8).ravel()

    return jnp.concatenate([jnp.zeros(0, jnp.int8), *map(as_bytes, jax.tree.leaves(state))])


def unpacked(form: PyTree, data: jax.Array) -> PyTree:
    """Undo :func:`packed`, given the shapes and dtypes of the state."""
    start = 0

    def take(leaf: Any) -> jax.Array:
        nonlocal start
        if is_key(leaf):
            key_data = take(jax.eval_shape(jax.random.key_data, leaf))
            return jax.random.wrap_key_data(key_data, dtype=leaf.dtype)
        shifts, size = _shifts(leaf.dtype), math.prod(leaf.shape) * leaf.dtype.itemsize
        own, start = data[start : start + size].view(jnp.uint8), start + size
        parts = own.reshape(-1, shifts.size).astype(shifts.dtype) << shifts
        words = parts.sum(axis=1, dtype=shifts.dtype).reshape(leaf.shape)
        return words != 0 if leaf.dtype == bool else words.view(leaf.dtype)

    return jax.tree.map(take, form)


def _shifts(dtype: np.dtype) -> np.ndarray:
    """Return where each byte stands in a number, as a row of unsigned integers of its width."""
    if dtype.kind == "c":
        raise TypeError(
            "a state of complex numbers cannot be shown: hold their two parts as floats"
        )
    return np.arange(0, 8 * dtype.itemsize, 8, dtype=f"uint{8 * dtype.itemsize}")[None]
