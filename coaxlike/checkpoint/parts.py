"""Takes a pytree that may hold components apart into named values, and builds one like it."""

from collections.abc import Callable
from typing import Any

import jax

from coaxlike.checkpoint import names
from coaxlike.core.component import Component
from coaxlike.core.graph import build, walk
from coaxlike.reward_tracing.contents import HoldsContents

_ROOT = "value"  # the name of a tree that is a single array


def _is_component(value: Any) -> bool:
    return isinstance(value, Component)


class Parts:
    """Each component of a tree once, under a shortest path.

    Attributes:
        tree: The tree.
        components: All its components.
        holders: Those that save their own contents, by the path under which these lie. What they
            keep the contents in is private, and has no path.
    """

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        items, self._structure = jax.tree.flatten_with_path(tree, is_leaf=_is_component)
        self._items = [(names.extend("", path), item) for path, item in items]
        roots = {id(item): item for _, item in self._items if _is_component(item)}
        self._graph, self.components = walk(list(roots.values()))

        self._paths = {id(item): name for name, item in self._items[::-1] if id(item) in roots}
        for node, (layout, positions) in zip(self.components, self._graph, strict=True):
            private = [name.lstrip("_") for name in getattr(type(node), "_holders", ())]
            for step, i in zip(layout.child_paths, positions, strict=True):
                if step not in private:
                    path = names.join(self._paths[id(node)], step)
                    self._paths.setdefault(id(self.components[i]), path)
        self.holders = {
            names.join(self._paths[id(node)], "contents"): node
            for node in self.components
            if isinstance(node, HoldsContents)
        }

    def map(self, function: Callable[[str | None, Any], Any]) -> "Parts":
        """A new tree with the same sharing, of ``function(name, leaf)``. A private name is None."""

        def map_field(node: Component, field: str, value: Any) -> Any:
            if id(node) not in self._paths:
                return jax.tree.map(lambda leaf: function(None, leaf), value)
            name = names.join(self._paths[id(node)], field.lstrip("_"))
            return jax.tree.map_with_path(
                lambda path, x: function(names.extend(name, path), x), value
            )

        values = [
            map_field(node, field, value)
            for node in self.components
            for field, value in sorted(node._values().items())
        ]
        twins = dict(zip(map(id, self.components), build(self._graph, values), strict=True))
        return Parts(
            jax.tree.unflatten(
                self._structure,
                [
                    twins[id(item)] if _is_component(item) else function(name or _ROOT, item)
                    for name, item in self._items
                ],
            )
        )

    def leaves(self) -> list[tuple[str | None, Any]]:
        """Each leaf with its name, in the order in which :meth:`map` visits them."""
        found: list[tuple[str | None, Any]] = []

        def note(name: str | None, leaf: Any) -> Any:
            found.append((name, leaf))
            return leaf

        self.map(note)
        return found
