"""Puts advantages on one scale."""

from collections.abc import Hashable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import is_traced, require
from coaxlike.ops.arguments import as_array, as_floats, as_scalar
from coaxlike.typing import ArrayLike, Scalar


def normalize_advantages(
    Adv: ArrayLike,
    *,
    W: ArrayLike | None = None,
    axis_name: Hashable = None,
    epsilon: Scalar = 1e-8,
) -> jax.Array:
    r"""Shift and scale advantages to a mean of 0 and a standard deviation of 1.

    .. math:: (A - \mu) / (\sigma + \epsilon)

    :math:`\mu` and :math:`\sigma` are taken over all the elements, with no correction for sample
    size. One advantage, or equal ones, give zeros and a finite gradient.

    Args:
        Adv: The advantages, of any shape.
        W: Their weights in :math:`\mu` and :math:`\sigma`, of the same shape. An element of weight
            0 counts for nothing, even if it is NaN, and comes back as 0.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which the batch is spread.
        epsilon: Keeps the divisor positive.

    Returns:
        Floats of the shape of ``Adv``.

    >>> normalize_advantages([1, 5, 100], W=[1, 1, 0]).tolist()
    [-1.0, 1.0, 0.0]
    """
    Adv, epsilon = as_array(Adv, "Adv"), as_scalar(epsilon, "epsilon")
    require(epsilon >= 0, ValueError, "epsilon must not be negative, got {got}", epsilon)
    if W is not None:
        W = as_array(W, "W")
        if W.shape != Adv.shape:
            raise ValueError(f"W must have the shape {Adv.shape} of Adv, got {W.shape}")
        w = as_floats(W) if is_traced(W) else np.asarray(W)
        message = "W must be finite and not negative, got {got}"
        require((w >= 0) & (w < np.inf), ValueError, message, w)
    return _normalize(Adv, W, epsilon, axis_name)


@partial(jax.jit, static_argnums=3)
def _normalize(
    Adv: jax.Array, W: jax.Array | None, epsilon: jax.Array, axis_name: Hashable
) -> jax.Array:
    Adv = as_floats(Adv)
    W = jnp.ones_like(Adv) if W is None else W.astype(Adv.dtype)

    def total(x: jax.Array) -> jax.Array:
        return x.sum() if axis_name is None else jax.lax.psum(x.sum(), axis_name)

    # Measured from one of their own, equal advantages are exactly 0. The division would otherwise
    # blow up the rounding of their mean.
    origin = jnp.max(jax.lax.stop_gradient(Adv), where=W != 0, initial=-jnp.inf)
    origin = origin if axis_name is None else jax.lax.pmax(origin, axis_name)
    shares = W / _positive(total(W))
    Adv = jnp.where(W == 0, 0, Adv - origin)
    Adv = jnp.where(W == 0, 0, Adv - total(shares * Adv))
    variance = total(shares * jnp.square(Adv))
    deviation = jnp.where(variance == 0, 0, jnp.sqrt(_positive(variance)))
    return Adv / _positive(deviation + epsilon.astype(Adv.dtype))


def _positive(x: jax.Array) -> jax.Array:
    return jnp.where(x == 0, 1, x)
