"""Summaries of the magnitudes in a pytree."""

from functools import partial, reduce

import chex
import jax
import jax.numpy as jnp
import numpy as np

from coaxlike.ops.arrays.arguments import as_floats
from coaxlike.typing import PyTree

_QUARTILES = ("min", "p25", "p50", "p75", "max")
_LONGEST_ROW = 2**14  # that a GPU reduces with one kernel


def _magnitudes(tree: chex.ArrayTree) -> jax.Array:
    parts = [as_floats(leaf).ravel() for leaf in jax.tree.leaves(tree)]
    # With abs outside, XLA does not split a reduction of the result into several for each leaf.
    return jnp.abs(jnp.concatenate(parts)) if parts else jnp.zeros(0, jnp.float32)


def max_and_norm(tree: chex.ArrayTree) -> tuple[jax.Array, jax.Array]:
    """Return the largest magnitude in a tree and its L2 norm, in at least 32 bits.

    The first is finite if and only if every element is.
    """
    magnitudes = _magnitudes(tree)
    largest = jnp.max(magnitudes, initial=0)
    # Scaling keeps the squares in range; the limits keep the scale's own reciprocal in range.
    limit = float(jnp.finfo(magnitudes.dtype).max) ** 0.75
    scale = jax.lax.stop_gradient(jnp.clip(largest, 1 / limit, limit))
    norm = scale * jnp.sqrt(jnp.sum(jnp.square(magnitudes / scale)))
    # A sum always propagates NaN, but XLA's max may not.
    return jnp.where(jnp.isnan(norm), norm, largest), norm


def stays_finite(old: PyTree, new: PyTree, given: PyTree = ()) -> jax.Array:
    """Return whether ``given`` is finite, and ``new`` is finite wherever ``old`` is.

    An element of ``old`` may be infinite by design, as in some optimisers' states.
    """
    pairs = [(None, y) for y in jax.tree.leaves(given)]
    pairs += zip(jax.tree.leaves(old), jax.tree.leaves(new), strict=True)
    # A leaf's gradient, weights and moments are read together, so that few flags need reducing.
    by_shape: dict[tuple[int, ...], jax.Array] = {}
    for x, y in pairs:
        if jnp.issubdtype(jnp.result_type(y), jnp.inexact) and jnp.size(y):
            is_bad = ~jnp.isfinite(y) if x is None else jnp.isfinite(x) & ~jnp.isfinite(y)
            shape = is_bad.shape
            by_shape[shape] = by_shape[shape] | is_bad if shape in by_shape else is_bad
    if not by_shape:
        return jnp.bool_(True)
    flags = jnp.concatenate([x.ravel() for x in by_shape.values()])
    return ~jax.lax.platform_dependent(flags, cpu=_any_by_sum, default=_any_by_rows)


def _any_by_sum(flags: jax.Array) -> jax.Array:
    return flags.astype(jnp.float32).sum() > 0  # a CPU sums floats faster than it reduces bools


def _any_by_rows(flags: jax.Array) -> jax.Array:
    """Reduce flags to a short vector, and leave the rest to the kernels that use the result.

    XLA makes one kernel of those that have one shape and read the same vector, such as the updates
    of all counters. It does not if they only share a scalar.
    """
    rows = -(-len(flags) // _LONGEST_ROW)
    rows = rows if 2 <= rows <= 16 else 2
    by_row = jnp.pad(flags, (0, -len(flags) % rows)).reshape(rows, -1).any(axis=1)
    return reduce(jnp.logical_or, jnp.unstack(jax.lax.optimization_barrier(by_row)))


def get_grads_diagnostics(
    grads: PyTree, key_prefix: str = "", keep_tree_structure: bool = False
) -> PyTree:
    """Return the largest magnitude and the L2 norm of a pytree, without overflow or underflow.

    Args:
        grads: A pytree of arrays. An empty one gives zeros.
        key_prefix: A prefix for the keys of the result.
        keep_tree_structure: Whether to summarise each leaf on its own.

    Returns:
        A dict of 0-d arrays with the keys ``max`` and ``norm``, or a tree with such a dict in place
        of each leaf.

    >>> found = get_grads_diagnostics({"w": 3.0, "b": -4.0}, key_prefix="grads_")
    >>> {key: round(float(value), 3) for key, value in found.items()}
    {'grads_max': 4.0, 'grads_norm': 5.0}
    """
    return _grads_diagnostics(grads, key_prefix, bool(keep_tree_structure))


@partial(jax.jit, static_argnums=(1, 2))
def _grads_diagnostics(grads: PyTree, prefix: str, by_leaf: bool) -> PyTree:
    def summarise(tree: PyTree) -> dict[str, jax.Array]:
        return dict(zip((f"{prefix}max", f"{prefix}norm"), max_and_norm(tree), strict=True))

    return jax.tree.map(summarise, grads) if by_leaf else summarise(grads)


def get_magnitude_quantiles(pytree: PyTree, key_prefix: str = "") -> dict[str, jax.Array]:
    """Return the extremes and the quartiles of the magnitudes of a pytree's elements.

    The result is a dict of 0-d arrays, whose keys start with ``key_prefix``. The quartiles are
    interpolated linearly, and one NaN makes all five values NaN. The pytree must have an element.

    >>> {key: float(value) for key, value in get_magnitude_quantiles([-1, 2, 3]).items()}
    {'min': 1.0, 'p25': 1.5, 'p50': 2.0, 'p75': 2.5, 'max': 3.0}
    """
    points = zip(_QUARTILES, _quartiles(pytree), strict=True)
    return {f"{key_prefix}{name}": value for name, value in points}


@jax.jit
def _quartiles(tree: PyTree) -> list[jax.Array]:
    ordered = jnp.sort(_magnitudes(tree))  # NaN goes last
    if ordered.size == 0:
        raise ValueError("expected a pytree with at least one element, got an empty one")
    # jnp.quantile would multiply an infinite neighbour by a weight of 0.
    position = np.linspace(0, ordered.size - 1, len(_QUARTILES))
    below, above = (ordered[side(position).astype(int)] for side in (np.floor, np.ceil))
    between = below + (above - below) * (position % 1).astype(ordered.dtype)
    points = jnp.where(below == above, below, between)
    return list(jnp.where(jnp.isnan(ordered[-1]), jnp.nan, points))
