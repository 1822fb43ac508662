"""Keeps XLA from copying a large array in each step of a compiled loop.

XLA writes an array in place only if it can tell that every read of the old values comes first. It
cannot for a read that the write does not depend on, nor for a write and a later read that are both
directly inside a ``cond``. The tests look for such copies in the compiled program.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def as_one_operation(function: Callable[[Any], Any], value: Any) -> Any:
    """Return ``function(value)``, which is like ``value``, from a loop that XLA cannot split."""
    # An accelerator would wait for the host to read the loop's condition.
    return jax.lax.platform_dependent(value, cpu=partial(_in_a_loop, function), default=function)


def _in_a_loop(function: Callable[[Any], Any], value: Any) -> Any:
    start = jax.lax.optimization_barrier(True), value
    return jax.lax.while_loop(lambda x: x[0], lambda x: (False, function(x[1])), start)[1]


def rows_at(array: Any, index: Any) -> Any:
    """Return ``array[index]``, for indices that are known to be in range and not negative."""
    if isinstance(array, np.ndarray):
        return array.take(index, 0)
    return array.at[jnp.asarray(index)].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_jvp
def read_before_write(
    counts: jax.Array, arrays: list[jax.Array], index: jax.Array
) -> tuple[jax.Array, list[jax.Array]]:
    """Return the counts, and some rows of each array. A write that uses the counts comes later."""

    def read(counts: jax.Array) -> Any:
        return counts, [rows_at(array, index) for array in arrays]

    def in_order(counts: jax.Array) -> Any:
        blank = [jnp.zeros_like(array, shape=(len(index), *array.shape[1:])) for array in arrays]
        return _in_a_loop(lambda x: read(jnp.maximum(x[0], 0)), (counts, blank))

    return jax.lax.platform_dependent(counts, cpu=in_order, default=read)


@read_before_write.defjvp
def _plain_read(primals: Any, tangents: Any) -> Any:
    # A while loop has no reverse derivative.
    return jax.jvp(lambda n, xs, index: (n, [rows_at(x, index) for x in xs]), primals, tangents)
