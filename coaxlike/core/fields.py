"""The declarations by which a component's class says which of its attributes are traced."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._checks import require


class State:
    """Declares an attribute of a :class:`Component` that holds a pytree of arrays.

    The arrays are arguments of compiled code, so new values compile nothing, and they are
    leaves of an :class:`~coaxlike.Agent` that holds the component.

    Args:
        per_device: Whether each device of a data-parallel run has a value of its own, as it does
            of an environment's state. Otherwise all devices hold the same value.

    >>> from coaxlike.core import Component
    >>> class Counter(Component):
    ...     count = State()
    >>> counter = Counter()
    >>> counter.count = 3
    >>> import coaxlike, jax
    >>> jax.tree.leaves(coaxlike.Agent(counter=counter))
    [3]
    """

    name: str

    def __init__(self, *, per_device: bool = False) -> None:
        self.per_device = per_device

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, component: Any, owner: type | None = None) -> Any:
        if component is None:
            return self
        try:
            return self._read(component._traced, self.name)
        except KeyError:
            raise AttributeError(f"{type(component).__name__}.{self.name} is not set") from None

    def __set__(self, component: Any, value: Any) -> None:
        component._set_traced(self.name, self._accept(component, value))

    # The rest is how the mechanism moves a value. `held` is a component's dict of traced values.

    def _accept(self, component: Any, value: Any) -> Any:
        """Check an assigned value, and give the form in which to hold it."""
        return value

    def _read(self, held: dict[str, Any], name: str) -> Any:
        """The value as users see it."""
        return held[name]

    def _as_leaves(self, held: dict[str, Any], name: str) -> Any:
        """The value as a JAX transform sees it."""
        return self._read(held, name)

    def _send(self, held: dict[str, Any], name: str) -> Any:
        """The value as an argument of an eager call."""
        return held[name]

    def _settle(self, sent: Any) -> Any:
        """Inside an eager call: what was sent, once any work left to this call is done."""
        return sent

    def _open(self, sent: Any) -> Any:
        """Inside an eager call: from what was sent to the value."""
        return sent

    def _close(self, value: Any) -> Any:
        """Inside an eager call: from a new value to what is held afterwards."""
        return value


class Number(State):
    """Declares an attribute of a :class:`Component` that holds one real number.

    ``1``, ``1.0``, ``np.float64(1)`` and a traced scalar are all a float32 to compiled code, so
    assigning one takes effect at once and compiles nothing.

    Args:
        low: The least value allowed.
        high: The greatest value allowed. NaN and infinity are never allowed.

    >>> from coaxlike.core import Component
    >>> class Discount(Component):
    ...     gamma = Number(0, 1)
    >>> Discount().gamma = 2
    Traceback (most recent call last):
    ValueError: Discount.gamma must be a finite number in [0, 1], got 2
    """

    def __init__(self, low: float = -math.inf, high: float = math.inf) -> None:
        super().__init__()
        self.low, self.high = low, high

    def _accept(self, component: Any, value: Any) -> Any:
        if type(value) is float and self.low <= value <= self.high and math.isfinite(value):
            return value
        return checked_number(f"{type(component).__name__}.{self.name}", value, self.low, self.high)

    def _as_leaves(self, held: dict[str, Any], name: str) -> Any:
        value = held[name]
        # JAX takes a 0-d array faster than a NumPy scalar, and a Python float is weakly typed.
        return np.array(value, np.float32) if type(value) is float else value

    _send = _as_leaves


def checked_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A finite number in ``[low, high]`` as a Python float, or as float32 if it is traced."""
    traced = isinstance(value, jax.core.Tracer)
    array = value if traced else np.asarray(value)
    is_real = array.dtype.kind in "iuf" or jnp.issubdtype(array.dtype, jnp.floating)
    if not is_real or array.shape != ():
        raise TypeError(f"{name} must be a single real number, got {value!r}")
    number: Any = array.astype(jnp.float32) if traced else float(array)
    ok = (low <= number) & (number <= high) & (abs(number) < math.inf)
    require(
        ok, ValueError, f"{name} must be a finite number in [{low}, {high}], got {{got}}", number
    )
    return number


@jax.tree_util.register_pytree_node_class
class _Owned:
    """Marks arrays that nothing but one component refers to."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def tree_flatten(self) -> tuple[tuple[Any], None]:
        return (self.value,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> "_Owned":
        return cls(*children)


class Storage(State):
    """Large state that a method declared with ``donating`` overwrites in place.

    Overwriting is safe only while no one else holds the arrays. Any read may hand them to someone
    (a snapshot of the agent, for one), so the first write after a read works on a copy.
    """

    def _read(self, held: dict[str, Any], name: str) -> Any:
        held[name] = self._send(held, name)
        return held[name]

    def _send(self, held: dict[str, Any], name: str) -> Any:
        value = held[name]
        return value.value if type(value) is _Owned else value

    def _give_up(self, held: dict[str, Any], name: str) -> Any:
        """The value as an argument that the call may overwrite."""
        value = held[name]
        return value.value if type(value) is _Owned else _copy(value)

    def _close(self, value: Any) -> Any:
        return _Owned(value)


_copy: Callable[[Any], Any] = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree))
