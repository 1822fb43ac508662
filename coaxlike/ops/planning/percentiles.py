"""The spread of a batch of returns, measured so that outliers do not count."""

from collections.abc import Hashable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import require
from coaxlike.ops.arrays.arguments import as_array, as_floats, checked_number
from coaxlike.ops.arrays.rows import as_flags
from coaxlike.typing import ArrayLike, Scalar


def percentile_range(
    x: ArrayLike,
    low: Scalar = 5.0,
    high: Scalar = 95.0,
    *,
    where: ArrayLike | None = None,
    axis_name: Hashable = None,
) -> jax.Array:
    """Return the distance between two percentiles of all the elements of an array.

    DreamerV3 (Hafner et al., 2023) and TD-MPC2 (Hansen et al., 2024) divide an actor's objective by
    a running mean of it, which :class:`~coaxlike.normalizers.PercentileNormalizer` keeps.
    Percentiles are interpolated linearly, as NumPy's are.

    Args:
        x: An array of any shape.
        low: The lower percentile, from 0 to 100.
        high: The upper percentile, which must be above ``low``.
        where: A mask of the elements that count, of the same shape. The others may be NaN.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which the batch is spread. The
            percentiles are those of the whole batch.

    Returns:
        A scalar with no gradient. It is 0 if no element counts, and NaN if one that does is NaN.

    >>> float(percentile_range([-1e9, 2, 3, 7, 1e9], low=25, high=75))
    5.0
    """
    x = as_array(x, "x")
    if not x.size:
        raise ValueError(f"x must not be empty, got the shape {x.shape}")
    where = np.ones(x.shape, bool) if where is None else as_flags(where, "where", x.shape, "x")
    return _percentile_range(x, where, *checked_percentiles(low, high), axis_name)


def checked_percentiles(low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
    low, high = checked_number("low", low, 0, 100), checked_number("high", high, 0, 100)
    require(low < high, ValueError, "the percentile high must be above low, got {got}", high)
    return low, high


@partial(jax.jit, static_argnums=4)
def _percentile_range(
    x: jax.Array, where: jax.Array, low: jax.Array, high: jax.Array, axis_name: Hashable
) -> jax.Array:
    x, where = jax.lax.stop_gradient(as_floats(x)).ravel(), where.astype(bool).ravel()
    if axis_name is not None:
        x, where = (jax.lax.all_gather(y, axis_name, tiled=True) for y in (x, where))
    percentiles = jnp.stack([low.astype(x.dtype), high.astype(x.dtype)])
    lower, upper = jnp.nanpercentile(jnp.where(where, x, jnp.nan), percentiles)
    spread = jnp.where(where.any(), upper - lower, 0)
    spread = jnp.where((where & jnp.isnan(x)).any(), jnp.nan, spread)
    # Every device has the same number already, but shard_map needs to be shown that.
    return spread if axis_name is None else jax.lax.pmean(spread, axis_name)
