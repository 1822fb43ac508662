"""The priorities of a ring's slots, in a wide sum tree, on the host and on the device.

Each level of the tree is a matrix. A row holds the children of one node, and the next level holds
the rows' totals, in order. The top level is a single row. A total is always recomputed from its
children, never adjusted, so rounding errors don't build up. An empty slot has priority 0.

The shards of a buffer lie one after another along each level's first axis.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike.core.component import Component
from coaxlike.core.fields import Storage
from coaxlike.experience_replay.device_rows import rows_at
from coaxlike.reward_tracing.contents import Contents

# Within these, a held row can always be drawn, and a total of 2**29 is finite in float32.
_LEAST, _MOST = 1e-30, 1e28


def priority(xp: Any, abs_adv: Any, alpha: Any, epsilon: Any) -> Any:
    return xp.minimum(xp.maximum((abs_adv + epsilon) ** alpha, _LEAST), _MOST)


class Tree(NamedTuple):
    abs_adv: Any  # in the shape of the bottom level
    sums: list[Any]  # bottom first: sums[0] holds the priorities
    minima: list[Any]  # least positive priorities, in the shapes of sums[1:], if they are kept
    largest: Any  # for each shard, the largest abs_adv so far, or -1


class Priorities:
    """The formulas, over the few array operations that a store supplies."""

    xp: Any
    dtype: Any
    fan_out: int
    widest_top: int
    tree: Tree

    def __init__(self, capacity: int, keeps_minima: bool, contents: Contents) -> None:
        """Start from what :meth:`contents` gives. ``capacity`` is that of one shard."""
        self.capacity, self.keeps_minima = capacity, keeps_minima
        largest = contents["largest_abs_adv"].astype(self.dtype)
        abs_adv, bottom = (
            self._as_level(np, contents[name].astype(self.dtype), self._shapes()[0])
            for name in ("abs_adv", "priorities")
        )
        self.tree = self._grown(abs_adv, bottom, largest)

    def contents(self, size: int) -> Contents:
        """The first ``size`` slots of each shard, in arrays of shape ``(num_shards, size)``."""
        tree = self.tree
        largest = np.asarray(tree.largest)
        abs_adv, priorities = (
            np.asarray(level).reshape(*largest.shape, -1)[..., :size]
            for level in (tree.abs_adv, tree.sums[0])
        )
        return {"abs_adv": abs_adv, "priorities": priorities, "largest_abs_adv": largest}

    def clear(self) -> None:
        tree = self.tree
        self.tree = self._grown(tree.abs_adv * 0, tree.sums[0] * 0, tree.largest * 0 - 1)

    def recompute(self, alpha: Any, epsilon: Any) -> None:
        """Give every filled slot its priority under new numbers."""
        xp, tree = self.xp, self.tree
        bottom = xp.where(tree.sums[0] > 0, priority(xp, tree.abs_adv, alpha, epsilon), 0)
        self.tree = self._grown(tree.abs_adv, bottom, tree.largest)

    def default_abs_adv(self) -> Any:
        """What a row gets that comes without an advantage, in shape ``(1,)``."""
        return self.xp.where(self.tree.largest < 0, 1, self.tree.largest)

    def least(self) -> Any:
        """The least priority of a filled slot."""
        return self._minima([self.tree.sums[0], *self.tree.minima][-1])[0]

    def _repair(self, sums: list[Any], minima: list[Any], slots: Any) -> None:
        """Recompute the ancestors of some slots, in the given lists of levels."""
        nodes = slots
        for k in range(1, len(sums)):
            nodes = nodes // self.fan_out
            children = self._rows(sums[k - 1], nodes)
            sums[k] = self._put(sums[k], nodes, self._totals(children))
            if minima:
                children = children if k == 1 else self._rows(minima[k - 2], nodes)
                minima[k - 1] = self._put(minima[k - 1], nodes, self._minima(children))

    def _grown(self, abs_adv: Any, bottom: Any, largest: Any) -> Tree:
        """The tree over a bottom level."""
        sums, minima = [bottom], [bottom]
        for shape in self._shapes()[1:]:
            totals = self._totals(sums[-1]).reshape(*largest.shape, -1)
            sums.append(self._as_level(self.xp, totals, shape))
            if self.keeps_minima:
                least = self._minima(minima[-1]).reshape(*largest.shape, -1)
                minima.append(self._as_level(self.xp, least, shape))
        return Tree(abs_adv, sums, minima[1:], largest)

    def _shapes(self) -> list[tuple[int, int]]:
        shapes, size = [], self.capacity
        while size > self.widest_top:
            size = math.ceil(size / self.fan_out)
            shapes.append((size, self.fan_out))
        return [*shapes, (1, size)]

    @staticmethod
    def _as_level(xp: Any, values: Any, shape: Sequence[int]) -> Any:
        """Values of shape ``(..., num_shards, m)``, padded with zeros to make a level."""
        padding = [(0, 0)] * (values.ndim - 1) + [(0, math.prod(shape) - values.shape[-1])]
        return xp.pad(values, padding).reshape(*values.shape[:-2], -1, shape[1])

    def _minima(self, rows: Any) -> Any:
        return self.xp.where(rows > 0, rows, np.inf).min(axis=-1)

    def _totals(self, rows: Any) -> Any:
        raise NotImplementedError

    def _rows(self, level: Any, nodes: Any) -> Any:
        raise NotImplementedError

    def _put(self, level: Any, positions: Any, values: Any) -> Any:
        raise NotImplementedError
