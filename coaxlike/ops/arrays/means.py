"""Weighted sums, means and variances, in which a weight of zero cancels any value, even NaN."""

from collections.abc import Hashable
from functools import partial

import jax
import jax.numpy as jnp

from coaxlike.ops.arrays.arguments import as_array, as_floats, promoted
from coaxlike.ops.arrays.rows import finite_weights, shaped
from coaxlike.typing import Array, ArrayLike


def masked_mean(x: ArrayLike, W: ArrayLike | None, *, axis_name: Hashable = None) -> jax.Array:
    r"""Return the weighted mean :math:`\sum W x / \sum W`, which ignores elements of weight 0.

    Args:
        x: An array of any shape. An element of weight 0 may be NaN, and gets a gradient of 0.
        W: The weights or a mask, of the same shape. ``None`` gives equal weights.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which the batch is spread.

    Returns:
        A scalar, which is 0 if all the weights are 0.

    >>> float(masked_mean([2.0, 4.0, float("nan")], [1, 1, 0]))
    3.0
    """
    x = as_array(x, "x")
    return _masked_mean(x, checked_weights(W, x, "x"), axis_name)


def checked_weights(W: ArrayLike | None, x: Array, of: str) -> Array | None:
    if W is not None:
        finite_weights(W := shaped(W, "W", x.shape, of), "W")
    return W


def centered(x: jax.Array, W: jax.Array | None, axis_name: Hashable) -> tuple[jax.Array, jax.Array]:
    """Return ``x`` minus its weighted mean, with 0 where the weight is 0, and its variance."""
    W = weights_like(W, x)
    # Subtracting one of the elements first makes equal elements exactly 0. Otherwise a division by
    # their variance would magnify the rounding error of their mean.
    origin = jnp.max(jax.lax.stop_gradient(x), where=W != 0, initial=-jnp.inf)
    origin = origin if axis_name is None else jax.lax.pmax(origin, axis_name)
    shares = W / nonzero(total(W, axis_name))
    x = jnp.where(W == 0, 0, x - origin)
    x = jnp.where(W == 0, 0, x - total(shares * x, axis_name))
    return x, total(shares * jnp.square(x), axis_name)


def nonzero(x: jax.Array) -> jax.Array:
    """Replace 0 by 1, so that the result can be divided by."""
    return jnp.where(x == 0, 1, x)


def weights_like(W: jax.Array | None, x: jax.Array) -> jax.Array:
    """Return the weights in the dtype of ``x``, or ones if there are none."""
    return jnp.ones_like(x) if W is None else W.astype(x.dtype)


def total(x: jax.Array, axis_name: Hashable) -> jax.Array:
    """Sum all the elements, on all the devices of the axis."""
    return x.sum() if axis_name is None else jax.lax.psum(x.sum(), axis_name)


@partial(jax.jit, static_argnums=2)
def _masked_mean(x: jax.Array, W: jax.Array | None, axis_name: Hashable) -> jax.Array:
    x = as_floats(x)
    W = weights_like(W, x)
    return total(W * jnp.where(W == 0, 0, x), axis_name) / nonzero(total(W, axis_name))


def masked_product(weights: Array, values: Array | float) -> jax.Array:
    """Return ``weights * values``, in which zero times NaN or infinity is zero."""
    weights, values = promoted(weights, values)
    # Finite values stay, because they are the gradient with respect to the weights.
    kept = (weights != 0) | jnp.isfinite(values)
    return jnp.multiply(weights, jnp.where(kept, values, 0))


def masked_sum(weights: Array, values: Array | float) -> jax.Array:
    """Return the sum of :func:`masked_product` over the last axis."""
    return jnp.sum(masked_product(weights, values), axis=-1)


def greedy_weights(values: ArrayLike) -> jax.Array:
    """Spread a weight of 1 over the maxima of the last axis. A row with a NaN gets NaN weights."""
    values = as_floats(values)
    # XLA may compute the values twice and round them differently, so that none equals the maximum.
    is_first = jax.nn.one_hot(values.argmax(axis=-1), values.shape[-1], dtype=bool)
    is_best = is_first | (values == values.max(axis=-1, keepdims=True))
    weights = jnp.where(jnp.isnan(values), jnp.nan, is_best.astype(values.dtype))
    return weights / weights.sum(axis=-1, keepdims=True)


def weighted_mean(W: Array, values: Array | float) -> jax.Array:
    """Return the mean of ``W * values``, in which a row of weight zero may hold anything."""
    return masked_sum(W, values) / W.shape[0]


def masked_cross_entropy(logits: jax.Array, probas: jax.Array) -> jax.Array:
    """Return the cross-entropy along the last axis. A logit of probability 0 may be ``-inf``."""
    return masked_sum(probas, -jax.nn.log_softmax(logits)) + 0.0  # the sum makes -0.0 into 0.0
