"""A trainable number or array."""

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike.core.component import Component
from coaxlike.core.fields import State
from coaxlike.core.packing import Weights
from coaxlike.ops.arrays.arguments import as_array, as_floats
from coaxlike.typing import ArrayLike, Params


class Parameter(Component):
    """A number or an array that a :class:`~coaxlike.learners.Learner` trains, as it does a network.

    It serves as a dual variable, such as a temperature or a Lagrange multiplier. Read
    :attr:`value`, in a loss or anywhere else.

    Args:
        initial: The first value. It may be traced.
        positive: Whether the value is the softplus of what is trained, and so stays above 0. A
            small value then changes by factors, and a large one grows only linearly.

    Attributes:
        params: What the optimiser sees: ``{"value": ...}`` or, if positive, ``{"raw": ...}``.

    >>> import coaxlike, optax
    >>> def dual_loss(nets, cost):
    ...     return nets.multiplier.value * (1.0 - cost)
    >>> multiplier = Parameter(0.5)
    >>> learner = coaxlike.learners.Learner(dual_loss, {"multiplier": multiplier}, optax.sgd(0.25))
    >>> _ = learner.update(3.0)
    >>> float(multiplier.value)
    1.0
    """

    params: State[Params] = Weights()

    def __init__(self, initial: ArrayLike, *, positive: bool = False) -> None:
        self._is_positive = bool(positive)
        self.params = self._params_for(initial, "initial")

    @property
    def value(self) -> jax.Array:
        """The present value. Outside a loss it can be assigned, as to clip it after a step."""
        if not self._is_positive:
            return self.params["value"]
        raw = self.params["raw"]
        return jnp.maximum(jax.nn.softplus(raw), jnp.finfo(raw.dtype).tiny)

    @value.setter
    def value(self, value: ArrayLike) -> None:
        [(name, new)], [old] = self._params_for(value, "value").items(), self.params.values()
        if new.shape not in ((), old.shape):
            raise ValueError(f"value must be a number or have shape {old.shape}, got {new.shape}")
        self.params = {name: jnp.broadcast_to(new, old.shape).astype(old.dtype)}

    def _params_for(self, value: ArrayLike, name: str) -> dict[str, jax.Array]:
        if jnp.iscomplexobj(array := as_array(value, name)):
            raise TypeError(f"{name} must be real, got {array.dtype}")
        x = as_floats(array)
        require(jnp.isfinite(x), ValueError, f"{name} must be finite, got {{got}}", x)
        if not self._is_positive:
            return {"value": x}
        require(x > 0, ValueError, f"{name} must be positive, got {{got}}", x)
        return {"raw": x + jnp.log(-jnp.expm1(-x))}  # this inverse of softplus cannot overflow
