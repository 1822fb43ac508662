"""The priorities of a ring's slots, in a wide sum tree: the formulas that both stores share.

Each level of the tree is a matrix. A row holds the children of one node, and the next level holds
the rows' totals, in order. The top level is a single row. A total is always recomputed from its
children, never adjusted, so rounding errors don't build up. An empty slot has priority 0.

The shards of a buffer lie one after another along each level's first axis.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from coaxlike._base.hosts import on_host
from coaxlike._rows.contents import Contents
from coaxlike.typing import Array

# Within these, a held row can always be drawn, and a total of 2**29 is finite in float32.
_LEAST, _MOST = 1e-30, 1e28


class Tree(NamedTuple):
    abs_adv: Any  # in the shape of the bottom level; kept so that alpha can change
    sums: list[Any]  # bottom first: sums[0] holds the priorities
    minima: list[Any]  # least positive priorities or 0, in the shapes of sums[1:], if they are kept
    largest: Any  # for each shard, the largest abs_adv so far, or -1


class Seen(NamedTuple):
    """A tree in which some slots count as empty."""

    top: Array
    rows: Callable[[int, Array], Array]  # of some nodes, from the level's index in sums[:-1]


class Priorities:
    """The formulas, over the few array operations that a store supplies."""

    xp: Any
    dtype: Any
    fan_out: int
    widest_top: int
    tree: Tree

    def __init__(self, capacity: int, num_shards: int, keeps_minima: bool) -> None:
        """``capacity`` is that of one shard."""
        self.capacity, self.keeps_minima = capacity, keeps_minima
        self.tree = self._empty((num_shards,))

    def clear(self) -> None:
        self.tree = self._empty(self.tree.largest.shape)

    def write(self, slots: Any, abs_adv: Any, alpha: Any, epsilon: Any, where: Any = None) -> None:
        """Give some slots their priorities."""
        self.tree = self._written(self.tree, slots, abs_adv, alpha, epsilon, where)

    def _written(
        self, tree: Tree, slots: Any, abs_adv: Any, alpha: Any, epsilon: Any, where: Any
    ) -> Tree:
        xp = self.xp
        held = self._put(tree.abs_adv, slots, abs_adv, where)
        priorities = self._priority(abs_adv, alpha, epsilon)
        sums = [self._put(tree.sums[0], slots, priorities, where), *tree.sums[1:]]
        minima, nodes = list(tree.minima), slots
        for k in range(1, len(sums)):
            nodes = nodes // self.fan_out
            children = self._rows(sums[k - 1], nodes)
            sums[k] = self._put(sums[k], nodes, self._totals(children))
            if minima:
                children = children if k == 1 else self._rows(minima[k - 2], nodes)
                minima[k - 1] = self._put(minima[k - 1], nodes, self._minima(children))
        written = abs_adv if where is None else xp.where(where, abs_adv, -1)
        return Tree(held, sums, minima, xp.maximum(tree.largest, written.max(initial=-1)))

    def recompute(self, alpha: Any, epsilon: Any) -> None:
        """Give every filled slot its priority under new numbers."""
        tree = self.tree
        bottom = self.xp.where(tree.sums[0] > 0, self._priority(tree.abs_adv, alpha, epsilon), 0)
        self.tree = self._grown(tree.abs_adv, bottom, tree.largest)

    def default_abs_adv(self) -> Any:
        """What a row gets that comes without an advantage, in shape ``(1,)``."""
        return self.xp.where(self.tree.largest < 0, 1, self.tree.largest)

    @property
    def num_levels(self) -> int:
        return len(self.tree.sums)

    def draw(self, uniforms: Any, beta: Any, seen: Seen | None = None) -> tuple[Any, Any]:
        """Slots in proportion to their priorities, and their importance weights.

        ``uniforms`` has shape ``(num_levels, n)``. With a number of its own for each level, a small
        priority is not lost in the rounding of a large total. ``seen`` gives the rows to draw by,
        in the place of the tree's own.
        """
        tree = self.tree
        slots, drawn = self._pick(tree.sums[-1] if seen is None else seen.top, uniforms[0])
        for k, level in enumerate(tree.sums[-2::-1], start=1):
            rows = self._rows(level, slots) if seen is None else seen.rows(-k, slots)
            children, drawn = self._pick(rows, uniforms[k])
            slots = slots * self.fan_out + children
        top = [tree.sums[0], *tree.minima][-1]
        least = self._minima(top) if self.keeps_minima else drawn.min()
        return slots, (least / drawn) ** beta  # N and the total cancel in the ratio

    def contents(self, size: int | None) -> Contents:
        """The first ``size`` slots of each shard, or all, in shape ``(num_shards, m)``."""
        tree = self.tree
        largest = on_host(tree.largest)
        abs_adv, priorities = (
            on_host(level).reshape(*largest.shape, -1)[..., : self.capacity][..., :size]
            for level in (tree.abs_adv, tree.sums[0])
        )
        return {"abs_adv": abs_adv, "priorities": priorities, "largest_abs_adv": largest}

    def restore(self, abs_adv: Any, priorities: Any, largest: Any) -> None:
        """Take the arrays that :meth:`contents` gave."""
        levels = (self._as_level(values, self._shapes()[0]) for values in (abs_adv, priorities))
        self.tree = self._grown(next(levels), next(levels), largest)

    def _priority(self, abs_adv: Any, alpha: Any, epsilon: Any) -> Any:
        return self.xp.minimum(self.xp.maximum((abs_adv + epsilon) ** alpha, _LEAST), _MOST)

    def _empty(self, shards: tuple[int, ...]) -> Tree:
        xp, dtype = self.xp, self.dtype
        shapes = [(*shards[:-1], shards[-1] * rows, width) for rows, width in self._shapes()]
        sums = [xp.zeros(shape, dtype) for shape in shapes]
        minima = [xp.zeros(shape, dtype) for shape in shapes[1:] if self.keeps_minima]
        return Tree(xp.zeros(shapes[0], dtype), sums, minima, xp.full(shards, -1, dtype))

    def _grown(self, abs_adv: Any, bottom: Any, largest: Any) -> Tree:
        """The tree over a bottom level."""
        sums, minima = [bottom], [bottom]
        for shape in self._shapes()[1:]:
            sums.append(self._as_level(self._totals(sums[-1]).reshape(*largest.shape, -1), shape))
            if self.keeps_minima:
                least = self._minima(minima[-1]).reshape(*largest.shape, -1)
                minima.append(self._as_level(least, shape))
        return Tree(abs_adv, sums, minima[1:], largest)

    def _shapes(self) -> list[tuple[int, int]]:
        shapes, size = [], self.capacity
        while size > self.widest_top:
            size = math.ceil(size / self.fan_out)
            shapes.append((size, self.fan_out))
        return [*shapes, (1, size)]

    def _as_level(self, values: Any, shape: tuple[int, int]) -> Any:
        """Values of shape ``(..., num_shards, m)``, padded with zeros to make a level."""
        padding = [(0, 0)] * (values.ndim - 1) + [(0, math.prod(shape) - values.shape[-1])]
        return self.xp.pad(values, padding).reshape(*values.shape[:-2], -1, shape[1])

    def _minima(self, rows: Any) -> Any:
        least = self.xp.where(rows > 0, rows, np.inf).min(axis=-1)
        return self.xp.where(least < np.inf, least, 0)

    def _totals(self, rows: Any) -> Any:
        """Each row's sum. For an exact resume, it must round alike for any number of rows."""
        raise NotImplementedError

    def _pick(self, rows: Any, uniforms: Any) -> tuple[Any, Any]:
        """For each uniform, a position in its own row or the only row, and the value there."""
        raise NotImplementedError

    def _rows(self, level: Any, nodes: Any) -> Any:
        raise NotImplementedError

    def _put(self, level: Any, positions: Any, values: Any, where: Any = None) -> Any:
        raise NotImplementedError
