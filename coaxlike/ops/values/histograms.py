"""Puts values, and distributions of values, on a fixed set of atoms, and reads them back."""

import math

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike.ops.arrays.arguments import as_array, as_floats, common_dtype, with_rank
from coaxlike.ops.arrays.means import masked_cross_entropy, masked_product, masked_sum
from coaxlike.ops.arrays.rows import alike, positive, readable, row_losses, shaped
from coaxlike.typing import Array, ArrayLike

# Two atoms are mirror images if they differ by less than this many rounding errors. symexp turns
# one rounding error in a float32 of 20 into sixteen.
_MIRROR_ROUNDINGS = 128


def categorical_projection(values: ArrayLike, probas: ArrayLike, atoms: ArrayLike) -> jax.Array:
    """Project a distribution onto fixed atoms, as C51 does (Bellemare et al., 2017).

    Each value shares its probability between the two atoms around it, in the proportion that keeps
    the mean. The probability of a value beyond an outer atom goes to that atom. The result is
    differentiable.

    Args:
        values: The support of the distribution, in any order, of shape ``(..., M)``.
        probas: The probabilities, of the same shape. A value of probability 0 may be NaN.
        atoms: Two or more increasing numbers at any spacing, of shape ``(K,)``.

    Returns:
        Probabilities of shape ``(..., K)``.

    >>> categorical_projection([0.5, 9], [0.5, 0.5], atoms=[0, 2, 4]).tolist()
    [0.375, 0.125, 0.5]
    """
    values, probas = alike(values=values, probas=probas)
    if not values.ndim:
        raise ValueError("values must have the shape (..., M), got a single value")
    return _project(values, probas, _checked_atoms(atoms))


def two_hot(x: ArrayLike, atoms: ArrayLike) -> jax.Array:
    """Encode each value as weights on the two atoms around it (Schrittwieser et al., 2020).

    ``x`` has any shape ``(...)``, and the result has ``(..., K)``. :func:`two_hot_mean` gives
    back ``x``, clipped to the outer atoms. ``atoms`` is as in :func:`categorical_projection`. The
    weights are linear in ``x`` at any spacing, so with the atoms of DreamerV3, ``symexp`` of even
    ones, pass ``x`` itself and not its ``symlog``.

    >>> two_hot(0.5, atoms=[-2, 0, 2]).tolist()
    [0.0, 0.75, 0.25]
    """
    return _two_hot(as_array(x, "x"), _checked_atoms(atoms))


def two_hot_mean(probas: ArrayLike, atoms: ArrayLike) -> jax.Array:
    """Return the mean of probabilities on atoms. This inverts :func:`two_hot`.

    It is ``probas @ atoms``, computed so that it is accurate in float32. On atoms that reach far to
    both sides of 0, that product sums huge terms of opposite signs, and their rounding errors are
    all that is left. Here each atom is first set against its mirror image, as in DreamerV3 (Hafner
    et al., 2023), so a symmetric distribution has a mean of exactly 0. That holds too if the atoms
    are symmetric only up to rounding, as those from ``jnp.linspace`` are.

    Args:
        probas: The probabilities, such as the softmax of a network's logits, of shape ``(..., K)``.
        atoms: As in :func:`categorical_projection`, of shape ``(K,)``.

    Returns:
        Floats of shape ``(...)``, which are differentiable.

    >>> import jax.numpy as jnp
    >>> from coaxlike.ops import symexp
    >>> atoms = symexp(jnp.linspace(-20, 20, 255))
    >>> float(two_hot_mean(jnp.full(255, 1 / 255), atoms))
    0.0
    """
    atoms = _checked_atoms(atoms)
    probas = _on_atoms(probas, "probas", atoms)
    p = readable(probas)
    message = "probas must not be negative, got {got}. If they are logits, pass their softmax."
    require(~(p < 0), ValueError, message, p)
    return mean_of_atoms(probas, atoms)


def two_hot_loss(
    x: ArrayLike, logits: ArrayLike, atoms: ArrayLike, *, W: ArrayLike | None = None
) -> jax.Array:
    """Compute the cross-entropy from ``two_hot(x, atoms)`` to the softmax of the logits.

    Where its mean over many targets is least, :func:`two_hot_mean` gives the targets' mean. The
    size of its gradient does not depend on theirs (Hafner et al., 2023).

    Args:
        x: The targets, of any shape ``(...)``. They get no gradient.
        logits: The predictions, of shape ``(..., K)``.
        atoms: As in :func:`categorical_projection`, of shape ``(K,)``.
        W: Weights of shape ``(...)``, which multiply the losses. A row of weight 0 gives 0.

    Returns:
        Floats of shape ``(...)``.

    >>> round(float(two_hot_loss(0.5, logits=[0, 0], atoms=[0, 2])), 3)
    0.693
    """
    atoms = _checked_atoms(atoms)
    logits = _on_atoms(logits, "logits", atoms)
    x = shaped(x, "x", logits.shape[:-1], "the rows of logits")
    return row_losses(_two_hot_loss, [logits], [x, atoms], W, x.shape)


def hl_gauss(x: ArrayLike, atoms: ArrayLike, sigma: ArrayLike) -> jax.Array:
    """Encode each value as the histogram of a Gaussian around it (Imani and White, 2018).

    The bins meet halfway between the atoms, and each outer bin is centred on its atom. The Gaussian
    is truncated to the bins, and a value outside them is first clipped to their range.

    Args:
        x: The values, of any shape ``(...)``.
        atoms: The bins' centres, as in :func:`categorical_projection`, of shape ``(K,)``.
        sigma: The standard deviation in units of ``x``: one positive number, or one for each value.
            Farebrother et al. (2024) take 0.75 of a bin's width.

    Returns:
        Probabilities of shape ``(..., K)``.

    >>> [round(p, 3) for p in hl_gauss(0, atoms=[-2, 0, 2], sigma=1).tolist()]
    [0.158, 0.685, 0.158]
    """
    x = as_array(x, "x")
    return _hl_gauss(x, _checked_atoms(atoms), positive(sigma, "sigma", x.shape))


def project_evenly(
    values: jax.Array, probas: jax.Array, first: float, per_unit: float, count: int
) -> jax.Array:
    """Project onto the evenly spaced atoms ``first + i / per_unit``, which needs no search."""
    position = jnp.clip((values - first) * per_unit, 0, count - 1)
    lower = jnp.floor(position).astype(jnp.int32)
    upper_share = probas * (position - lower.astype(position.dtype))
    return _share(lower, probas - upper_share, upper_share, count)


@jax.jit
def mean_of_atoms(probas: jax.Array, atoms: jax.Array) -> jax.Array:
    """Do what :func:`two_hot_mean` does, with no checks. An atom of probability 0 is not read."""
    probas, half = as_floats(probas), len(atoms) // 2
    # The atoms were rounded in their own dtype, which may be narrower than the probabilities'.
    rounding = _MIRROR_ROUNDINGS * float(jnp.finfo(as_floats(atoms).dtype).eps)
    atoms = with_rank(atoms.astype(probas.dtype), probas.ndim)
    (p_low, p_high), (low, high) = (
        (x[..., :half], x[..., ::-1][..., :half]) for x in (probas, atoms)
    )
    # A pair's mean is its common probability on both atoms, plus the excess on one of them.
    is_high = p_high > p_low
    common, excess = jnp.where(is_high, p_low, p_high), p_high - p_low
    both = jnp.where(abs(low + high) < rounding * abs(high), 0, low + high)
    pairs = masked_product(common, both) + masked_product(excess, jnp.where(is_high, high, -low))
    middle = slice(half, atoms.shape[-1] - half)  # empty if the number of atoms is even
    return pairs.sum(axis=-1) + masked_sum(probas[..., middle], atoms[..., middle])


def _on_atoms(x: ArrayLike, name: str, atoms: Array) -> Array:
    x = as_array(x, name)
    if x.shape[-1:] != atoms.shape:
        raise ValueError(f"{name} must have a last axis of {len(atoms)} atoms, got {x.shape}")
    return x


def _checked_atoms(atoms: ArrayLike) -> Array:
    atoms = as_array(atoms, "atoms")
    if atoms.ndim != 1 or len(atoms) < 2:
        raise ValueError(f"atoms must have the shape (K,) with K at least 2, got {atoms.shape}")
    z = readable(atoms)
    gaps = z[1:] - z[:-1]
    message = "atoms must be finite and increasing, got a step of {got}"
    require((gaps > 0) & (gaps < math.inf), ValueError, message, gaps)
    return atoms


def _share(
    lower: jax.Array, lower_share: jax.Array, upper_share: jax.Array, count: int
) -> jax.Array:
    """Sum the shares of probability that go to the atoms ``lower`` and ``lower + 1``."""
    lead = upper_share.shape[:-1]
    rows = [index[..., None] for index in jnp.indices(lead, sparse=True)]
    total = jnp.zeros_like(upper_share, shape=(*lead, count))
    total = total.at[(*rows, lower)].add(lower_share)
    return total.at[(*rows, jnp.minimum(lower + 1, count - 1))].add(upper_share)


@jax.jit
def _project(values: jax.Array, probas: jax.Array, atoms: jax.Array) -> jax.Array:
    dtype = common_dtype(as_floats(values), as_floats(probas))
    values, probas, atoms = (x.astype(dtype) for x in (values, probas, atoms))
    values = jnp.where((probas == 0) & jnp.isnan(values), 0, values)
    # A binary search would be a loop, which is slow on an accelerator.
    is_above = values[..., None] >= with_rank(atoms[1:-1], values.ndim + 1)
    lower = is_above.sum(axis=-1, dtype=jnp.int32)
    below, above = atoms[lower], atoms[lower + 1]
    # Neither share is 1 minus the other, which would round a small one away.
    lower_part = jnp.clip((above - values) / (above - below), 0, 1)
    upper_part = jnp.clip((values - below) / (above - below), 0, 1)
    return _share(lower, probas * lower_part, probas * upper_part, len(atoms))


@jax.jit
def _two_hot(x: jax.Array, atoms: jax.Array) -> jax.Array:
    return _project(x[..., None], jnp.ones_like(x[..., None]), atoms)


def _two_hot_loss(logits: jax.Array, x: jax.Array, atoms: jax.Array) -> jax.Array:
    return masked_cross_entropy(logits, _two_hot(x, atoms))


@jax.jit
def _hl_gauss(x: jax.Array, atoms: jax.Array, sigma: jax.Array) -> jax.Array:
    x = as_floats(x)
    atoms, sigma = atoms.astype(x.dtype), jnp.broadcast_to(sigma.astype(x.dtype), x.shape)
    inner = (atoms[:-1] + atoms[1:]) / 2
    edges = jnp.concatenate([2 * atoms[:1] - inner[:1], inner, 2 * atoms[-1:] - inner[-1:]])
    x = jnp.clip(x, edges[0], edges[-1])  # far outside, every bin's mass would round to 0
    distances = (with_rank(edges, x.ndim + 1) - x[..., None]) / sigma[..., None]
    masses = jnp.maximum(jnp.diff(jax.lax.erf(distances / math.sqrt(2))), 0)
    return masses / masses.sum(axis=-1, keepdims=True)
