"""Writes the operations that jax2onnx gets wrong, or refuses for a batch, in terms of others.

Each function takes the operands and the parameters of one of JAX's operations, and gives its
result. A key is its two words. The other parameters, such as a sharding, are ``hints`` to XLA.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry_prng_impl as threefry

from coaxlike.ops.sampling.draws import encrypt_blocks


def _for_each(key: jax.Array, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
    for _ in key.shape[:-1]:
        function = jax.vmap(function)
    return function(key)


def _random_seed(seed: jax.Array, impl: object) -> jax.Array:
    return jnp.vectorize(threefry.seed, signature="()->(k)")(seed)


def _random_split(key: jax.Array, shape: tuple[int, ...], **hints: Any) -> jax.Array:
    return _for_each(key, lambda key: threefry.split(key, shape))


def _random_bits(key: jax.Array, bit_width: int, shape: tuple[int, ...], **hints: Any) -> jax.Array:
    return _for_each(key, lambda key: threefry.random_bits(key, bit_width, shape))


def _counters(shape: tuple[int, ...], **hints: Any) -> tuple[jax.Array, jax.Array]:
    """Return the high and the low word of each element's position."""
    return jnp.zeros(shape, jnp.uint32), lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _remainder(x: jax.Array, y: jax.Array) -> jax.Array:
    return x - y * jnp.trunc(lax.div(x, y))


def _pad(x: jax.Array, fill: jax.Array, padding_config: Sequence[Sequence[int]]) -> jax.Array:
    def filling(axis: int, size: int) -> jax.Array:
        return lax.broadcast(fill, (*x.shape[:axis], size, *x.shape[axis + 1 :]))

    for axis, (before, after, between) in enumerate(padding_config):
        if between:  # each element gets a filling after it, and the last one loses that again
            x = jnp.stack([x, *[filling(axis, x.shape[axis])] * between], axis + 1)
            x, after = lax.collapse(x, axis, axis + 2), after - between
        x = lax.slice_in_dim(x, max(-before, 0), x.shape[axis] + min(after, 0), axis=axis)
        first, last = ([filling(axis, size)] if size > 0 else [] for size in (before, after))
        x = lax.concatenate([*first, x, *last], axis)
    return x


def _pool(
    combine: Callable[..., jax.Array],
    fill: float,
    x: jax.Array,
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> jax.Array:
    """Pool by combining shifted slices. ONNX's own pooling has no room for another batch axis."""
    if jnp.issubdtype(x.dtype, jnp.integer):
        fill = min(max(fill, jnp.iinfo(x.dtype).min), jnp.iinfo(x.dtype).max)
    pads = [(*ends, gap - 1) for ends, gap in zip(padding, base_dilation, strict=True)]
    x = lax.pad(x, np.array(fill, x.dtype), pads)
    windows = zip(window_dimensions, window_strides, window_dilation, strict=True)
    for axis, (size, stride, gap) in enumerate(windows):
        length, starts = x.shape[axis] - (size - 1) * gap, range(0, size * gap, gap)
        x = reduce(combine, [lax.slice_in_dim(x, i, i + length, stride, axis) for i in starts])
    return x


def _gather(
    x: jax.Array,
    indices: jax.Array,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: lax.GatherScatterMode,
    fill_value: Any,
    **hints: Any,
) -> jax.Array:
    """Read from the flattened array. An index out of range is treated as JAX treats it."""
    numbers = dimension_numbers
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    sliced = [axis for axis in range(x.ndim) if axis not in dropped]
    # Positions have the axes of the indices, and then those of a slice.
    shape = (*indices.shape[:-1], *(slice_sizes[axis] for axis in sliced))
    strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    counted = [
        *zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True),
        *zip(sliced, range(indices.ndim - 1, len(shape)), strict=True),
    ]
    positions, is_inside = jnp.zeros(shape, np.int32), jnp.ones(shape, bool)
    for axis, along in counted:
        positions += strides[axis] * lax.broadcasted_iota(np.int32, shape, along)
    for i, axis in enumerate(numbers.start_index_map):
        start = lax.broadcast_in_dim(
            indices[..., i].astype(np.int32), shape, range(indices.ndim - 1)
        )
        nearest = jnp.clip(start, 0, x.shape[axis] - slice_sizes[axis])
        positions, is_inside = positions + strides[axis] * nearest, is_inside & (nearest == start)
    result = _take(x.ravel(), positions.ravel()).reshape(shape)
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        result = jnp.where(is_inside, result, np.array(fill_value, x.dtype))
    return jnp.moveaxis(result, range(indices.ndim - 1, len(shape)), numbers.offset_dims)


def _take(vector: jax.Array, positions: jax.Array) -> jax.Array:
    numbers = lax.GatherDimensionNumbers((), (0,), (0,))
    return lax.gather(vector, positions[:, None], numbers, (1,), mode="promise_in_bounds")


def _dynamic_slice(x: jax.Array, *starts: jax.Array, slice_sizes: Sequence[int]) -> jax.Array:
    axes = tuple(range(x.ndim))
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    return lax.gather(x, jnp.stack(starts), numbers, slice_sizes, mode="clip")


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "random_seed": _random_seed,
    "random_fold_in": jnp.vectorize(threefry.fold_in, signature="(k),()->(k)"),
    "random_split": _random_split,
    "random_bits": _random_bits,
    "iota_2x32_shape": _counters,
    "threefry2x32": lambda high, low, x, y: encrypt_blocks((high, low), x, y),
    "rem": _remainder,
    "pad": _pad,
    "reduce_window_max": partial(_pool, lax.max, -math.inf),
    "reduce_window_min": partial(_pool, lax.min, math.inf),
    "reduce_window_sum": partial(_pool, lax.add, 0),
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
}
