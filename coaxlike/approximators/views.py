"""``params`` of the functions that have no weights of their own, in which an edit takes effect."""

from collections.abc import Mapping
from typing import Any

from coaxlike.core.component import Component
from coaxlike.core.fields import Number
from coaxlike.typing import PyTree


class InParams(Number):
    """A number that is also an item of ``params``, which is a dict made when someone asks."""

    def _read(self, component: Any, name: str) -> Any:
        given, items = component._derived.get(name, (None, None))
        if given is not None and not _same(given, items) and component._is_writable():
            del component._derived[name]
            edits = {k: v for k, v in given.items() if v is not items.get(k)}
            component.params = {**component.params, **edits}
        return super()._read(component, name)


def watched(component: Component, number: str, items: dict[str, PyTree]) -> dict[str, PyTree]:
    """A dict of the items, whose edits are applied at the next use of the component's number."""
    given, old = component._derived.get(number, (None, {}))
    if given is None or not _same(old, items):
        component._derived[number] = (given := dict(items)), items
    return given


def _same(first: Mapping[str, object], second: Mapping[str, object]) -> bool:
    return first.keys() == second.keys() and all(first[k] is second[k] for k in first)
