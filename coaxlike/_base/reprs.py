"""Short, readable text for objects that hold arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

_INDENT = "  "


def pretty_repr(o: Any, d: int = 0) -> str:
    """Describe a nested object with one item a line, and each array as a summary.

    Args:
        o: Any object. Dicts, lists, tuples and objects with ``items()`` are opened up.
        d: The depth of indentation to start from.

    >>> import numpy as np
    >>> print(pretty_repr({"w": np.arange(3.0), "name": "critic"}))
    {
      'w': array(shape=(3,), dtype=float64, min=0, median=1, max=2),
      'name': 'critic'}
    """
    if isinstance(o, type):  # a class has the methods of its instances, but nothing to list
        return repr(o)
    if isinstance(o, np.ndarray | jax.Array):
        return _summary(o)
    if isinstance(o, Mapping):
        return _block("{", ((f"{key!r}: ", value) for key, value in o.items()), "}", d)
    if hasattr(o, "_asdict") or callable(getattr(o, "items", None)):
        fields = o._asdict().items() if hasattr(o, "_asdict") else o.items()
        return _block(f"{type(o).__name__}(", ((f"{k}=", v) for k, v in fields), ")", d)
    if isinstance(o, list | tuple):
        opening, closing = "[]" if isinstance(o, list) else "()"
        return _block(opening, (("", item) for item in o), closing, d)
    return repr(o)


def pretty_print(obj: Any) -> None:
    """Print :func:`pretty_repr` of an object.

    >>> import numpy as np
    >>> pretty_print({"R": np.arange(3.0)})
    {
      'R': array(shape=(3,), dtype=float64, min=0, median=1, max=2)}
    """
    print(pretty_repr(obj))


def _block(opening: str, items: Iterable[tuple[str, Any]], closing: str, depth: int) -> str:
    margin = "\n" + _INDENT * (depth + 1)
    lines = [margin + label + pretty_repr(value, depth + 1) for label, value in items]
    return opening + ",".join(lines) + closing


def _summary(array: Any) -> str:
    text = f"shape={array.shape}, dtype={array.dtype}"
    is_traced = isinstance(array, jax.core.Tracer)
    is_donated = not is_traced and isinstance(array, jax.Array) and array.is_deleted()
    has_values = not (is_traced or is_donated) and array.size > 0
    if has_values and any(jax.dtypes.issubdtype(array.dtype, t) for t in (np.floating, np.integer)):
        values = np.asarray(array, np.float64)
        with np.errstate(invalid="ignore"):
            text += f", min={values.min():.3g}, median={np.median(values):.3g}"
        text += f", max={values.max():.3g}"
    return f"array({text})"
