"""Checks and reshapes the carries of recurrent networks. These are pure functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike.approximators.adapters import calling
from coaxlike.approximators.adapters.interface import Call
from coaxlike.envs.teams.spaces import spread
from coaxlike.ops.arrays.arguments import as_array
from coaxlike.ops.trees.joining import check_same_shapes
from coaxlike.typing import (
    Array,
    ArrayLike,
    Batch,
)

InitialCarry = Callable[[int], Batch]


def first_carry(initial_carry: InitialCarry) -> Batch:
    if not callable(initial_carry):
        raise TypeError(
            "initial_carry must be a function of the batch size, such as "
            f"lambda n: hk.LSTM(64).initial_state(n), got {type(initial_carry).__name__}"
        )
    adapter, call = calling.adapter_for(initial_carry), Call((1,), {}, False)
    if any(adapter.init(jax.random.key(0), call)[:2]):
        raise TypeError("initial_carry must make no weights: the initial carry is a constant")
    carry, _, _ = adapter.apply({}, {}, None, call)
    carry = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), carry)
    shapes = [x.shape for x in jax.tree.leaves(carry)]
    if not shapes or any(shape[:1] != (1,) for shape in shapes):
        raise TypeError(f"initial_carry(1) must give arrays of one row, got the shapes {shapes}")
    return carry


def repeat_rows(carry: Batch, size: int, axis: int = 0) -> Batch:
    return jax.tree.map(lambda x: jnp.repeat(x, size, axis=axis), carry)


def for_agents(carry: Batch, count: int, axis: int = 1) -> Batch:
    """Repeat a carry along a new axis of agents."""
    return repeat_rows(jax.tree.map(lambda x: jnp.expand_dims(x, axis), carry), count, axis)


def merge_agents(tree: Batch, axis: int) -> Batch:
    """Merge the axis of games with that of agents, which follows it."""

    def merge(x: Array) -> Array:
        games, agents, *rest = x.shape[axis:]
        return x.reshape(*x.shape[:axis], games * agents, *rest)

    return jax.tree.map(merge, tree)


def starts_of_agents(starts: ArrayLike, lead: tuple[int, ...]) -> Array:
    """Return a flag for each row, given one for each game or for each of its agents."""
    starts = jnp.asarray(as_array(starts, "starts"))
    if starts.shape not in (lead, lead[:-1]):
        raise ValueError(
            f"starts must have shape {lead[:-1]} for the games, or {lead} for their agents, got "
            f"{starts.shape}. To act in another number of games, reset(num_envs) a copy."
        )
    return merge_agents(starts if starts.shape == lead else spread(starts, lead), len(lead) - 2)


def output_and_carry(result: Any, old: Batch) -> tuple[Batch, Batch]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(f"func must return (output, carry), got {type(result).__name__}")
    return result[0], checked_carry(result[1], old)


def checked_carry(carry: Batch, old: Batch) -> Batch:
    """Check a carry that a user's function returned, and give it the dtypes of the old one."""
    check_same_shapes("the carry that func returns", old, carry)

    def like(new: jax.Array, old: jax.Array) -> jax.Array:
        if jnp.issubdtype(new.dtype, jnp.inexact) and not jnp.issubdtype(old.dtype, jnp.inexact):
            raise TypeError(
                f"func returns a carry of {new.dtype} for an initial one of {old.dtype}"
            )
        return new.astype(old.dtype)

    return jax.tree.map(like, jax.tree.map(jnp.asarray, carry), old)
