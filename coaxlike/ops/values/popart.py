"""PopArt: a critic learns normalised targets, and its last layer follows their statistics."""

from collections.abc import Hashable, Mapping
from functools import partial

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike.ops.arrays.arguments import as_array, as_floats, with_rank
from coaxlike.ops.arrays.means import centered, checked_weights, masked_mean, total, weights_like
from coaxlike.ops.arrays.rows import alike, fraction, positive, readable
from coaxlike.typing import Array, ArrayLike, Scalar

_LAYER_KEYS = ("w", "b"), ("kernel", "bias"), ("weight", "bias")  # in Haiku, Flax and Equinox


def popart_statistics(
    statistics: tuple[ArrayLike, ArrayLike],
    G: ArrayLike,
    step_size: Scalar,
    *,
    min_scale: Scalar = 1e-4,
    W: ArrayLike | None = None,
    axis_name: Hashable = None,
) -> tuple[jax.Array, jax.Array]:
    r"""Move PopArt's mean and scale towards those of a batch (van Hasselt et al., 2016).

    .. math:: \mu \leftarrow (1 - \beta) \mu + \beta \overline{G} \qquad
        \nu \leftarrow (1 - \beta) \nu + \beta \overline{G^2} \qquad \sigma^2 = \nu - \mu^2

    The critic learns ``(G - mean) / scale``, so its value is ``mean + scale * output``. Follow each
    call with :func:`popart_rescale`. The scale is computed without that subtraction of squares, so
    it stays accurate where the mean is far larger. The results have no gradient.

    Args:
        statistics: The pair ``(mean, scale)``, at first ``(0.0, 1.0)``. For a critic with ``K``
            outputs, each has the shape ``(K,)``.
        G: The targets, not normalised, of any shape or of shape ``(..., K)``.
        step_size: The :math:`\beta` of the whole batch, in ``[0, 1]``.
        min_scale: The positive lower limit of the scale.
        W: Weights in the shape of ``G``, such as a one-hot vector of each row's task. An output
            whose weights are all 0 keeps its statistics.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which the batch is spread.

    Returns:
        The new ``(mean, scale)``.

    >>> [float(x) for x in popart_statistics((0.0, 1.0), [1, 7], step_size=1)]
    [4.0, 3.0]
    """
    (mean, scale), G = _checked(statistics, "statistics"), as_array(G, "G")
    if mean.shape not in ((), G.shape[-1:]):
        raise ValueError(f"G must have a last axis of {len(mean)} outputs, got the shape {G.shape}")
    numbers = fraction(step_size, "step_size"), positive(min_scale, "min_scale")
    return _statistics(mean, scale, G, checked_weights(W, G, "G"), *numbers, axis_name)


def popart_rescale(
    layer: Mapping[str, ArrayLike],
    old: tuple[ArrayLike, ArrayLike],
    new: tuple[ArrayLike, ArrayLike],
) -> dict[str, jax.Array]:
    r"""Change a critic's last layer so that new statistics leave its values as they were.

    .. math:: w' = w \sigma / \sigma' \qquad b' = (\sigma b + \mu - \mu') / \sigma'

    This is the other half of PopArt (van Hasselt et al., 2016). Apply it to a target network too.

    Args:
        layer: The weights of a linear layer with ``K`` outputs: Haiku's ``{"w": ..., "b": ...}``,
            Flax's ``{"kernel": ..., "bias": ...}``, or Equinox's ``{"weight": ..., "bias": ...}``,
            whose matrix has the outputs first.
        old: The ``(mean, scale)`` before :func:`popart_statistics`.
        new: Those after it.

    Returns:
        A dict with the layer's keys, shapes and float dtypes.

    >>> layer = popart_rescale({"w": [[6.0]], "b": [1.0]}, old=(0.0, 1.0), new=(5.0, 2.0))
    >>> layer["w"].tolist(), layer["b"].tolist()
    ([[3.0]], [-2.0])
    """
    given = list(layer) if isinstance(layer, Mapping) else []
    keys = next((keys for keys in _LAYER_KEYS if set(keys) == set(given)), None)
    if keys is None:
        raise TypeError(
            'layer must be the dict of one linear layer, with "w" and "b", or with "bias" and '
            f'"kernel" or "weight", got {given or type(layer).__name__}'
        )
    w, b = (as_array(layer[key], key) for key in keys)
    is_transposed = "weight" in keys and w.ndim > 1
    w = w.swapaxes(-1, -2) if is_transposed else w
    statistics = *_checked(old, "old"), *_checked(new, "new")
    outputs = b.shape[-1:]
    if not outputs or w.shape[-1:] != outputs or {x.shape for x in statistics} - {(), outputs}:
        raise ValueError(
            "the weights, the biases and the statistics must have one number of outputs, got the "
            f"shapes {w.shape}, {b.shape}, {statistics[0].shape} and {statistics[2].shape}"
        )
    w, b = _rescale(w, b, *statistics)
    return {keys[0]: w.swapaxes(-1, -2) if is_transposed else w, keys[1]: b}


def _checked(statistics: tuple[ArrayLike, ArrayLike], name: str) -> tuple[Array, Array]:
    if not (isinstance(statistics, tuple | list) and len(statistics) == 2):
        raise TypeError(f"{name} must be a pair (mean, scale), got {statistics!r}")
    mean, scale = alike(mean=statistics[0], scale=statistics[1])
    if mean.ndim > 1:
        raise ValueError(f"mean must be a single number or a vector, got the shape {mean.shape}")
    sigma = readable(scale)
    require(sigma > 0, ValueError, "scale must be positive, got {got}", sigma)
    return mean, scale


@partial(jax.jit, static_argnums=6)
def _statistics(
    mean: jax.Array,
    scale: jax.Array,
    G: jax.Array,
    W: jax.Array | None,
    step_size: jax.Array,
    min_scale: jax.Array,
    axis_name: Hashable,
) -> tuple[jax.Array, jax.Array]:
    G = as_floats(G)
    mean, scale, step_size, min_scale = (
        x.astype(G.dtype) for x in (mean, scale, step_size, min_scale)
    )

    def one_output(
        mean: jax.Array, scale: jax.Array, G: jax.Array, W: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        beta = jnp.where(total(W, axis_name) == 0, 0, step_size)
        shift, spread = masked_mean(G - mean, W, axis_name=axis_name), centered(G, W, axis_name)[1]
        variance = (1 - beta) * (scale**2 + beta * shift**2) + beta * spread
        return mean + beta * shift, jnp.maximum(jnp.sqrt(variance), min_scale)

    update = jax.vmap(one_output, in_axes=-1) if mean.ndim else one_output
    return jax.lax.stop_gradient(update(mean, scale, G, weights_like(W, G)))


@jax.jit
def _rescale(w: jax.Array, b: jax.Array, *statistics: jax.Array) -> tuple[jax.Array, ...]:
    wide = as_floats(w).dtype
    mean, scale, new_mean, new_scale = (x.astype(wide) for x in statistics)
    ratio, offset = scale / new_scale, (mean - new_mean) / new_scale
    new_w = w.astype(wide) * with_rank(ratio, w.ndim)
    new_b = b.astype(wide) * with_rank(ratio, b.ndim) + with_rank(offset, b.ndim)
    return tuple(
        new.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else new
        for new, x in ((new_w, w), (new_b, b))
    )
