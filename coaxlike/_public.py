"""Gives each public class and function the import path that users know it by."""

import inspect
from typing import Any

_homes: set[str] = set()


def publish(namespace: dict[str, Any]) -> None:
    """Make a module, given by its ``globals()``, the home of the names in its ``__all__``.

    Pickle stores a class or function as its ``__module__`` and name, so this is what lets a file
    move without breaking stored objects. A name that already has a public home keeps it.
    """
    home = namespace["__name__"]
    _homes.add(home)
    for name in namespace["__all__"]:
        obj = namespace[name]
        is_definition = inspect.isclass(obj) or inspect.isfunction(obj)
        if (
            is_definition
            and obj.__module__.startswith("coaxlike.")
            and obj.__module__ not in _homes
        ):
            obj.__module__ = home
            for member in vars(obj).values():
                if isinstance(member, staticmethod):  # pickled apart from its class
                    member.__func__.__module__ = home
