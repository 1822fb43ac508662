"""What the normalisers share: running statistics that can be frozen."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import require
from coaxlike.core.component import Component
from coaxlike.core.fields import Number, State, checked_number
from coaxlike.ops.moments import add_samples


class _Flag(State):
    """One bool, which is traced."""

    def _accept(self, component: Any, value: Any) -> Any:
        if jnp.shape(value) != () or getattr(value, "dtype", type(value)) not in (bool,):
            raise TypeError(f"{type(component).__name__}.{self.name} must be a bool, got {value!r}")
        return value if isinstance(value, jax.core.Tracer) else bool(value)

    def _as_arrays(self, held: Any) -> Any:
        return np.array(held) if type(held) is bool else held


class Normalizer(Component):
    frozen = _Flag()
    epsilon = Number(1e-30)
    _moments = State()

    def __init__(self, clip: float | None, epsilon: float, axis_name: Any) -> None:
        if isinstance(clip, jax.core.Tracer):
            raise TypeError("clip must be concrete, because it bounds a space; got a traced value")
        self._clip = math.inf if clip in (None, math.inf) else checked_number("clip", clip, 1e-30)
        self.epsilon, self.axis_name, self.frozen = epsilon, axis_name, False

    @property
    def clip(self) -> float:
        """The bound on the size of a result."""
        return self._clip

    def _added(self, moments: jax.Array, X: jax.Array, where: Any, what: str) -> jax.Array:
        where = where & jnp.isfinite(X) & jnp.logical_not(self.frozen)
        new = add_samples(moments, X, where, self.axis_name)
        ok = jnp.isfinite(new).all(axis=(-2, -1), keepdims=True)
        require(ok, ValueError, f"{what} must be small enough for float32 to hold their variance")
        return jnp.where(ok, new, moments)

    def _scaled(self, X: jax.Array, variance: jax.Array) -> jax.Array:
        deviation = jnp.broadcast_to(jnp.sqrt(variance + self.epsilon), X.shape)
        return jnp.clip(X / deviation, -self._clip, self._clip)


def finite_floats(X: Any, what: str) -> jax.Array:
    X = jnp.asarray(X, jnp.float32)
    require(jnp.isfinite(X), ValueError, f"{what} must be finite, got {{got}}", X)
    return X
