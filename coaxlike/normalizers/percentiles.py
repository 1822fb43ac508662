"""Scales advantages and values by the running spread of the returns."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import require
from coaxlike.core.component import Component
from coaxlike.core.fields import Number, State
from coaxlike.core.methods import compiled
from coaxlike.ops.arrays.arguments import as_array, as_floats
from coaxlike.ops.arrays.means import masked_mean
from coaxlike.ops.arrays.rows import as_flags
from coaxlike.ops.planning.percentiles import checked_percentiles, percentile_range
from coaxlike.typing import Array, ArrayLike, Scalar


class PercentileNormalizer(Component):
    r"""Divides by the running distance between two percentiles of the returns.

    .. math:: x \mapsto x / \max(L, S) \qquad
        S = \operatorname{EMA}\bigl(\operatorname{Per}(G, 95) - \operatorname{Per}(G, 5)\bigr)

    With it, one entropy bonus suits rewards of any size (DreamerV3, Hafner et al. 2023, and
    TD-MPC2, Hansen et al. 2024). The moving average is corrected for its start, so after the first
    update it is that batch's own spread. A loss may call :meth:`normalize`, which writes nothing.

    Args:
        decay: The weight of each batch relative to the next, in ``[0, 1]``.
        low: The lower percentile, from 0 to 100.
        high: The upper percentile.
        min_scale: The least divisor :math:`L`. It keeps the noise in nearly equal returns, as under
            sparse rewards, from being scaled up.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which the batches are spread.

    >>> import numpy as np
    >>> normalizer = PercentileNormalizer()
    >>> normalizer.update(np.arange(101))
    >>> round(float(normalizer.scale)), normalizer.normalize([180, -90]).round(3).tolist()
    (90, [2.0, -1.0])
    """

    decay = Number(0, 1)
    low = Number(0, 100)
    high = Number(0, 100)
    min_scale = Number(1e-30)
    _spread = State[Array]()
    _weight = State[Array]()  # the sum of the weights of the batches so far

    def __init__(
        self,
        decay: Scalar = 0.99,
        *,
        low: Scalar = 5.0,
        high: Scalar = 95.0,
        min_scale: Scalar = 1.0,
        axis_name: Hashable = None,
    ) -> None:
        self.decay, self.min_scale, self.axis_name = decay, min_scale, axis_name
        self.low, self.high = checked_percentiles(low, high)
        self._spread = self._weight = jnp.zeros((), jnp.float32)

    @property
    def scale(self) -> jax.Array:
        """The number that :meth:`normalize` divides by."""
        return jnp.maximum(self._spread, jnp.asarray(self.min_scale, jnp.float32))

    def update(self, G: ArrayLike, *, where: ArrayLike | None = None) -> None:
        """Add the spread of a batch of returns to the moving average.

        Args:
            G: The returns or values, of any shape. One that is NaN or infinite is a ``ValueError``.
                Under your own transform it is left out.
            where: A mask of those that count, of the same shape. If none does, nothing changes.
        """
        G = as_array(G, "G")
        where = np.ones(G.shape, bool) if where is None else as_flags(where, "where", G.shape, "G")
        self._update(G, where)

    def normalize(self, X: ArrayLike) -> jax.Array:
        """Divide an array of any shape by :attr:`scale`. The gradient reaches only the array."""
        return self._normalize(as_array(X, "X"))

    @property
    def _sweep_shape(self) -> tuple[int, ...]:
        return tuple(self._spread.shape)

    @compiled
    def _update(self, G: Array, where: Array) -> None:
        G, where = jnp.asarray(G, jnp.float32), jnp.asarray(where, bool)
        require(jnp.isfinite(G) | ~where, ValueError, "G must be finite, got {got}", G)
        where &= jnp.isfinite(G)
        spread = percentile_range(G, self.low, self.high, where=where, axis_name=self.axis_name)
        counts = masked_mean(where, None, axis_name=self.axis_name) > 0
        weight = self.decay * self._weight + 1
        self._spread += jnp.where(counts, (spread - self._spread) / weight, 0)
        self._weight = jnp.where(counts, weight, self._weight)

    @compiled
    def _normalize(self, X: Array) -> jax.Array:
        X = as_floats(X)
        return X / jax.lax.stop_gradient(self.scale).astype(X.dtype)
