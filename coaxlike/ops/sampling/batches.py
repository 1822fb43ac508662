"""Draws random rows, indices and permutations, at a cost that does not grow with the population."""

from functools import partial
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import is_traced, require
from coaxlike._base.limits import MOST_AT_ONCE, check_nesting
from coaxlike.ops.arrays.arguments import as_array, as_count
from coaxlike.ops.arrays.batching import common_size
from coaxlike.ops.arrays.rows import finite_weights
from coaxlike.ops.sampling import draws
from coaxlike.typing import Array, ArrayLike, Batch, Key

_DENSE_LIMIT = 128  # up to this many draws, comparing all pairs is cheaper than sorting
_MOST_UNDONE = 256  # more swaps in one kernel would take long to compile


def tree_sample(
    pytree: Batch,
    rng: Key,
    n: int = 1,
    replace: bool = False,
    axis: int = 0,
    p: ArrayLike | None = None,
) -> Batch:
    """Take the same random rows of every leaf.

    Without ``p``, every ordered choice of rows is equally likely, and the cost depends on ``n``
    and not on the number of rows. Outside ``jit``, only the chosen rows of a NumPy leaf are copied
    to the device.

    Args:
        pytree: A pytree of arrays that have one size along ``axis``.
        rng: A JAX random key.
        n: How many rows to take. It is static under ``jit``, as are ``replace`` and ``axis``.
        replace: Whether a row may be taken more than once.
        axis: The axis to sample along.
        p: A weight for each row. The weights need not add up to 1. Without replacement, rows are
            drawn one after another in proportion to the weights that remain.

    Returns:
        A pytree of JAX arrays of size ``n`` along ``axis``.

    >>> import jax, numpy as np
    >>> rows = tree_sample({"x": np.arange(5), "y": -np.arange(5)}, jax.random.key(0), n=5)
    >>> sorted(rows["x"].tolist()), (rows["x"] + rows["y"]).tolist()
    ([0, 1, 2, 3, 4], [0, 0, 0, 0, 0])
    """
    check_nesting(pytree, "pytree")
    leaves, structure = jax.tree.flatten(pytree)
    population, replace = common_size(leaves, axis), bool(replace)
    n = as_count(n, "n", least=0, most=MOST_AT_ONCE)
    if n > population and not (replace and population):
        raise ValueError(f"cannot take {n} rows from {population} with replace={replace}")
    if p is not None:
        p = _checked_weights(p, population, 1 if replace else n)

    on_host = [i for i, leaf in enumerate(leaves) if not isinstance(leaf, jax.Array)]
    on_device = [leaf if isinstance(leaf, jax.Array) else None for leaf in leaves]
    indices, rows = _draw_rows(on_device, rng, population, p, n, replace, int(axis))
    if on_host:
        xp: ModuleType = jnp if is_traced(indices) else np
        indices = xp.asarray(indices)
        # Indexing, unlike np.take, doesn't first make a strided population contiguous.
        fetched = [
            xp.asarray(leaves[i])[(slice(None),) * (axis % leaves[i].ndim) + (indices,)]
            for i in on_host
        ]
        for i, leaf in zip(on_host, _to_device(fetched), strict=True):
            rows[i] = leaf
    return jax.tree.unflatten(structure, rows)


def _checked_weights(p: ArrayLike, population: int, needed: int) -> Array:
    p = as_array(p, "p")
    if p.shape != (population,):
        raise ValueError(f"p must have a weight for each of {population} rows, got shape {p.shape}")
    p = finite_weights(p.astype(float) if is_traced(p) else p, "p")
    positive = (p > 0).sum()
    message = f"p must have at least {max(needed, 1)} positive weights, got {{got}}"
    require(positive >= max(needed, 1), ValueError, message, positive)
    if is_traced(p):
        return p / p.max()
    # A positive weight must stay positive in 32 bits.
    return np.where(p > 0, np.maximum(p / p.max(), np.finfo(np.float32).tiny), 0)


@jax.jit
def _to_device(arrays: list[jax.Array]) -> list[jax.Array]:
    return arrays  # one dispatch, where device_put takes one for each array


@partial(jax.jit, static_argnums=(4, 5, 6))
def _draw_rows(
    leaves: list[jax.Array | None],
    key: Key,
    population: int | Array,
    p: jax.Array | None,
    n: int,
    replace: bool,
    axis: int,
) -> tuple[jax.Array, list[jax.Array | None]]:
    if p is not None:
        indices = draws.choice(key, len(p), (n,), replace, p)
    elif replace:
        indices = uniform_below(key, jnp.full(n, population))
    else:
        indices = sample_indices(key, population, n)
    return indices, jax.tree.map(lambda leaf: jnp.take(leaf, indices, axis, mode="clip"), leaves)


def permutations(key: Key, count: int, size: int) -> jax.Array:
    """Return ``count`` independent, uniform permutations of ``range(size)``, by Fisher-Yates."""
    steps = jnp.arange(size, dtype=jnp.int32)
    picks = steps[None] + uniform_below(key, jnp.broadcast_to(size - steps, (count, size)))
    # Both give the same orders. A CPU swaps several times faster than it sorts; an accelerator
    # would launch a kernel for each swap.
    return jax.lax.platform_dependent(picks, cpu=_order_in_turn, default=_order_at_once)


@jax.vmap
def _order_at_once(picks: jax.Array) -> jax.Array:
    # The same swaps, made first to last, give the inverse order.
    steps = jnp.arange(len(picks), dtype=jnp.int32)
    return jnp.zeros_like(picks).at[_swap_at_once(picks)].set(steps, unique_indices=True)


def _order_in_turn(picks: jax.Array) -> jax.Array:
    """Shuffle ``0, 1, ...`` in each row by swapping each ``i`` with ``picks[i]``, last first."""
    rows, size = picks.shape
    flat = (picks + size * jnp.arange(rows, dtype=jnp.int32)[:, None]).ravel().astype(jnp.uint32)

    # In this direction position i still holds i at its turn, so XLA can make the swap in place.
    def swap(done: jax.Array, order: jax.Array) -> jax.Array:
        i = flat.size - 1 - done.astype(jnp.uint32)
        moved = jax.lax.dynamic_index_in_dim(order, flat[i], keepdims=False)
        order = jax.lax.dynamic_update_index_in_dim(order, moved, i, 0)
        return jax.lax.dynamic_update_index_in_dim(order, i, flat[i], 0)

    order = jax.lax.fori_loop(0, flat.size, swap, jnp.zeros_like(flat))
    return (order % size).astype(jnp.int32).reshape(rows, size)


def uniform_below(key: Key, limits: jax.Array) -> jax.Array:
    """Draw a uniform int32 from ``range(limit)``, for each limit in ``[1, 2**31)``.

    It is ``floor(u * limit)`` for a 64-bit fraction ``u``, so no outcome's probability is off by
    more than ``2**-64``. ``jax.random.randint`` draws twice, and is biased for large limits.
    """
    limits = limits.astype(jnp.uint32)
    upper, lower = draws.bits(key, (2, *limits.shape), jnp.uint32)
    middle = upper * limits
    carry = (middle + _high_word(lower, limits) < middle).astype(jnp.uint32)
    # The remainder changes nothing. XLA counts it as costly, and so keeps the result. Otherwise it
    # may repeat the whole generator for each element of an array that the result is broadcast to.
    return jax.lax.rem(_high_word(upper, limits) + carry, limits).astype(jnp.int32)


def _high_word(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return the upper 32 bits of a product. In JAX 0.10, ``lax.mulhi`` fails under shard_map."""
    (a1, a0), (b1, b0) = (a >> 16, a & 0xFFFF), (b >> 16, b & 0xFFFF)
    first = a1 * b0 + (a0 * b0 >> 16)
    second = a0 * b1 + (first & 0xFFFF)
    return a1 * b1 + (first >> 16) + (second >> 16)


def small_subset(key: Key, population: int, n: int) -> jax.Array:
    """Draw ``n`` distinct numbers below a small static population, with no loop."""
    return jnp.argsort(draws.bits(key, (population,), jnp.uint32))[:n]


@partial(jax.jit, static_argnums=2)
def sample_indices(key: Key, population: int | Array, n: int) -> jax.Array:
    """Draw ``n`` distinct int32 indices below ``population``, uniformly and in random order.

    These are the first ``n`` steps of a Fisher-Yates shuffle, resolved all at once and without the
    array being shuffled: step ``i`` takes what lies at a random position ``picks[i] >= i``, and
    leaves there what lay at position ``i``.

    ``population`` may be traced. The caller checks that it is at least ``n``; if it is not, the
    indices repeat but stay below ``max(population, 1)``.
    """
    steps = jnp.arange(n, dtype=jnp.int32)
    if n == 0:
        return steps
    population = jnp.asarray(population, jnp.int32)
    picks = steps + uniform_below(key, jnp.maximum(population - steps, 1))
    on_accelerator = _undo_swaps if n <= _MOST_UNDONE else _swap_at_once
    indices = jax.lax.platform_dependent(picks, cpu=_swap_at_once, default=on_accelerator)
    return jnp.minimum(indices, jnp.maximum(population - 1, 0))


def _undo_swaps(picks: jax.Array) -> jax.Array:
    """Return what :func:`_swap_at_once` does, by one kernel with a few operations for each swap."""
    steps = jnp.arange(len(picks), dtype=jnp.int32)

    def undo(positions: jax.Array, swap: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        step, pick = swap
        return jnp.where((positions == pick) & (steps > step), step, positions), None

    # The barriers keep XLA from repeating the draw for each swap, and the swaps for each reader.
    picks = jax.lax.optimization_barrier(picks)
    positions, _ = jax.lax.scan(undo, picks, (steps, picks), reverse=True, unroll=True)
    return jax.lax.optimization_barrier(positions)


@jax.jit  # so that it is traced once, for both platforms
def _swap_at_once(picks: jax.Array) -> jax.Array:
    """Return the start of ``0, 1, ...`` after swapping each ``i`` in turn with ``picks[i]``."""
    steps = jnp.arange(len(picks), dtype=jnp.int32)
    # What lay at position i at step i was left by the last step that picked i. Follow that chain
    # back to a position that no step had picked, doubling the stride. Most chains are empty.
    left_by = jnp.full_like(picks, -1).at[picks].max(steps, mode="drop")
    displaced = jax.lax.platform_dependent(
        jnp.where(left_by < 0, steps, left_by), cpu=_follow_until_done, default=_follow_in_rounds
    )
    earlier = _last_equal(picks)
    return jnp.where(earlier < 0, picks, displaced[earlier])


def _doubled(origin: jax.Array) -> jax.Array:
    return origin.at[origin].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _follow_until_done(origin: jax.Array) -> jax.Array:
    return jax.lax.while_loop(lambda origin: jnp.any(_doubled(origin) != origin), _doubled, origin)


def _follow_in_rounds(origin: jax.Array) -> jax.Array:
    # Among N < 2**31 rows, at most N * (1 + log N)**k / k! chains of k links are to be expected.
    # Seven rounds follow 128 links, for which that is below 1e-30.
    rounds = min((len(origin) - 1).bit_length(), 7)

    def follow(_: jax.Array, origin: jax.Array) -> jax.Array:
        # If XLA fused the rounds, each would double the size of the kernel.
        return jax.lax.optimization_barrier(_doubled(origin))

    return jax.lax.fori_loop(0, rounds, follow, origin, unroll=True) if rounds else origin


def _last_equal(values: jax.Array) -> jax.Array:
    """Return, for each element, the position of the last earlier one that equals it, or -1."""
    steps = jnp.arange(len(values), dtype=jnp.int32)
    if len(values) <= _DENSE_LIMIT:
        matches = (values[:, None] == values[None]) & (steps[:, None] < steps[None])
        return jnp.max(jnp.where(matches, steps[:, None], -1), axis=0)
    ordered, order = jax.lax.sort((values, steps), num_keys=1, is_stable=True)
    previous = jnp.where(ordered[1:] == ordered[:-1], order[:-1], -1)
    return jnp.full_like(steps, -1).at[order[1:]].set(previous, unique_indices=True)
