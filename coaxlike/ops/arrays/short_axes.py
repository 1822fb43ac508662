"""Reductions that are written out for an axis of few elements, such as a choice of two actions.

XLA gives a reduction a kernel of its own, but joins arithmetic to the operations round it.
"""

from functools import reduce

import jax
import jax.numpy as jnp

_FEW = 4


def max_along(x: jax.Array, axis: int) -> jax.Array:
    """Return the maxima along an axis. Ties may share their gradient unequally."""
    is_short = x.shape[axis] <= _FEW
    return reduce(jnp.maximum, jnp.unstack(x, axis=axis)) if is_short else x.max(axis)


def log_softmax(logits: jax.Array) -> jax.Array:
    """Return what ``jax.nn.log_softmax`` does, along the last axis."""
    if logits.shape[-1] > _FEW or logits.dtype.itemsize < 4:  # JAX sums narrow floats in 32 bits
        return jax.nn.log_softmax(logits)
    shifted = logits - max_along(jax.lax.stop_gradient(logits), -1)[..., None]
    return shifted - jnp.log(reduce(jnp.add, jnp.unstack(jnp.exp(shifted), axis=-1)))[..., None]
