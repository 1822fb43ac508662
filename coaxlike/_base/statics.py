"""When two static values are the same to compiled code, and when one has been edited in place."""

import argparse
import dataclasses
from collections import deque
from collections.abc import Callable, Hashable
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

_BY_VALUE = (type(None), bool, int, float, complex, str, bytes, np.generic)
_LARGEST_COMPARED = 2**16  # bytes


class Static:
    """A static value. It is held, so that its identity cannot pass to another object."""

    __slots__ = ("token", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.token = value, _token(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.token == other.token

    def __hash__(self) -> int:
        return hash(self.token)


def _token(value: object) -> object:
    if isinstance(value, _BY_VALUE):
        return type(value), repr(value)  # by repr, NaN equals itself and 0.0 differs from -0.0
    return tuple(map(_token, value)) if type(value) is tuple else id(value)


class Body:
    """A function as a cache key, under which a ``lambda`` equals itself when it is made again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function of the agent, got {function!r}")
        self.function = function
        self._key: Any = function
        if isinstance(function, FunctionType):
            cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
            defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).values())
            self._key = Static((function.__code__, function.__globals__, defaults, cells))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def is_editable(value: object) -> bool:
    """Whether a value is plain data that can change in place, such as a dict of settings."""
    if isinstance(value, tuple):
        return any(map(is_editable, value))
    return isinstance(value, dict | list | set | deque | np.ndarray) or _is_record(value)


def _is_record(value: object) -> bool:
    is_plain = type(value).__bases__ == (object,) and not callable(value)
    is_namespace = isinstance(value, argparse.Namespace | SimpleNamespace)
    is_dataclass = dataclasses.is_dataclass(type(value))
    return (is_plain or is_namespace or is_dataclass) and hasattr(value, "__dict__")


def contents(value: Any, freeze: bool = False, outer: tuple[int, ...] = ()) -> object:
    """A snapshot, which differs from a later one if the value was edited in between.

    An array that is too large to compare is left out, and ``freeze`` makes it read-only.
    """
    if id(value) in outer or not is_editable(value):
        return Static(value)
    if isinstance(value, np.ndarray):
        if value.nbytes <= _LARGEST_COMPARED:
            return value.tobytes()
        if freeze:
            value.flags.writeable = False
        return Static(value)
    items = vars(value) if _is_record(value) else value
    parts = [*items, *items.values()] if isinstance(items, dict) else items
    return [contents(part, freeze, (*outer, id(value))) for part in parts]


class Memo:
    """What a component shares with its copies. It dies with the last of them.

    Attributes:
        programs: The compiled functions.
    """

    def __init__(self) -> None:
        self.programs: dict[Hashable, Any] = {}
        self._read: dict[int, tuple[object, object]] = {}
        self._edits = 0

    def watch(self, value: object) -> None:
        """Note that compiled code depends on a value. A log that it never reads may grow freely."""
        self._read = {id(value): (value, contents(value, freeze=True)), **self._read}

    def count_edits(self) -> int:
        """How often something that compiled code had read was found to have changed."""
        for value, before in self._read.values():
            if contents(value) != before:
                self._read, self._edits = {}, self._edits + 1
                break
        return self._edits
