"""Maps between the real line and the members of a bounded Box."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from coaxlike.ops import clipped_logit
from coaxlike.ops.arguments import as_floats
from coaxlike.ops.encoders import Encoder

# The share of the width below which `clipped_logit` cannot tell a point from the bound.
_RESOLUTION = 1e-15


class Bounds:
    """Finite bounds within a Box, by default its own.

    *Values* are points between the bounds, as floats. *Members* have the space's dtype.
    """

    def __init__(self, space: Box, low: Any = None, high: Any = None) -> None:
        self.space = space
        self.is_integer = not np.issubdtype(space.dtype, np.floating)
        self.low = np.asarray(space.low if low is None else low, np.float64)
        self.high = np.asarray(space.high if high is None else high, np.float64)
        if not np.all(np.abs([self.low, self.high]) < 1e30):
            raise ValueError(f"expected a Box with finite bounds, got {space}")
        #: Which dimensions have more than one value to choose from.
        self.is_free = self.low < self.high
        #: The width, or 1 where there is none, so that it can be divided by.
        self.width = np.where(self.is_free, self.high - self.low, 1.0)

    def squash(self, X: jax.Array) -> jax.Array:
        """The values ``low + (high - low) * sigmoid(X)``, never rounded onto a float bound."""
        # Measuring from the nearer bound keeps the precision that floats have there.
        is_upper = X > 0
        gap = self.width * jax.nn.sigmoid(jnp.where(is_upper, -X, X))
        values = jnp.where(is_upper, self.high - gap, self.low + gap)
        values = jnp.where(self.is_free, values, self.low)
        return values if self.is_integer else self.pull_inside(values)

    def unsquash(self, values: jax.Array) -> jax.Array:
        """The inverse of :meth:`squash`. A float bound goes to 34.54 or its negative."""
        if self.is_integer:
            values = self.pull_inside(values)
        below, above = values - self.low, self.high - values
        is_upper = above < below
        X = clipped_logit(jnp.where(is_upper, above, below) / self.width)
        return jnp.where(self.is_free, jnp.where(is_upper, -X, X), 0)

    def pull_inside(self, values: jax.Array) -> jax.Array:
        """Clip values to the open interval between the bounds."""
        if self.is_integer:
            # The middle of the stretch that is rounded to the bound.
            low, high = self.low + 0.25, self.high - 0.25
        else:
            dtype = jax.dtypes.canonicalize_dtype(self.space.dtype)
            margin = _RESOLUTION * self.width
            low, high = self.low.astype(dtype), self.high.astype(dtype)
            low, high = (
                np.maximum(np.nextafter(low, high), self.low + margin),
                np.minimum(np.nextafter(high, low), self.high - margin),
            )
        has_inside = low <= high
        return _clip(
            values, np.where(has_inside, low, self.low), np.where(has_inside, high, self.high)
        )

    def as_values(self, X: Any) -> jax.Array:
        """One row or a batch, flat or not, as floats of shape ``(B, *space.shape)``."""
        rows = Encoder(self.space.shape)
        return as_floats(rows.as_rows(rows.prepare(X)))

    def to_features(self, values: jax.Array) -> jax.Array:
        """The nearest members, as floats. The gradient passes through any rounding."""
        values = _clip(values, self.low, self.high)
        if not self.is_integer:
            return values
        fixed = jax.lax.stop_gradient(values)
        return jnp.round(fixed) + (values - fixed)

    def to_members(self, values: jax.Array) -> jax.Array:
        return self.to_features(values).astype(jax.dtypes.canonicalize_dtype(self.space.dtype))

    def to_host(self, A: Any, index: int) -> np.ndarray:
        row = np.array(np.asarray(A)[index], self.space.dtype)
        if row.itemsize > 4:
            # A 64-bit bound may have been rounded outwards on the device.
            np.clip(row, self.space.low, self.space.high, out=row)
        return row


def _clip(values: jax.Array, low: np.ndarray, high: np.ndarray) -> jax.Array:
    # Unlike jnp.clip, this keeps the whole gradient of a value that is on a bound.
    low, high = low.astype(values.dtype), high.astype(values.dtype)
    return jnp.where(values < low, low, jnp.where(values > high, high, values))
