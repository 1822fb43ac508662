"""The array operations under the tree of priorities, in NumPy and in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike.core.component import Component
from coaxlike.core.fields import Storage
from coaxlike.core.methods import compiled
from coaxlike.experience_replay.device_rows import rows_at
from coaxlike.experience_replay.priorities import Priorities


class HostPriorities(Priorities):
    """A shallow tree, since NumPy pays for each call more than for each number."""

    xp, dtype = np, np.float64
    fan_out, widest_top = 16, 8192

    def _totals(self, rows: np.ndarray) -> np.ndarray:
        return np.add.reduce(rows, -1)

    def _pick(self, rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        # A target is always below the total, and a zero never lifts the running sum above it.
        running = rows.cumsum(1)
        if len(rows) == 1:
            return running[0].searchsorted(uniforms * running[0, -1], "right")
        return (running > (uniforms * running[:, -1])[:, None]).argmax(1)

    def _rows(self, level: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return level.take(nodes, 0)

    def _get(self, level: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return level.take(positions)

    def _put(self, level: np.ndarray, positions: Any, values: Any, where: Any = None) -> np.ndarray:
        if where is not None:
            positions, values = positions[where], values[where]
        level.put(positions, values)
        return level


class DevicePriorities(Priorities, Component):
    xp, dtype = jnp, np.float32
    fan_out, widest_top = 16, 64

    tree: Any = Storage(per_device=True)

    clear = compiled(Priorities.clear)
    recompute = compiled(Priorities.recompute)
    restore = compiled(Priorities.restore)

    def _totals(self, rows: jax.Array) -> jax.Array:
        while (half := rows.shape[-1] // 2) > 0:  # XLA may order a reduction as it likes
            rows = rows[..., :half] + rows[..., half:]
        return rows[..., 0]

    def _pick(self, rows: jax.Array, uniforms: jax.Array) -> jax.Array:
        # A product is faster than cumsum. Neither is sure to be monotonic, so zeros are masked.
        ones = np.triu(np.ones((rows.shape[1],) * 2, np.float32))
        running = jnp.where(rows > 0, jnp.matmul(rows, ones, precision="highest"), 0)
        targets = uniforms[:, None] * running.max(axis=1, keepdims=True)
        return jax.lax.argmax(running > targets, 1, np.int32)

    def _rows(self, level: jax.Array, nodes: jax.Array) -> jax.Array:
        return rows_at(level, nodes)

    def _get(self, level: jax.Array, positions: jax.Array) -> jax.Array:
        return rows_at(level, *_row_and_column(level, positions))

    def _put(self, level: jax.Array, positions: Any, values: Any, where: Any = None) -> jax.Array:
        positions = positions if where is None else jnp.where(where, positions, level.size)
        place = level.at[_row_and_column(level, positions)]
        return place.set(values, mode="drop", wrap_negative_indices=False)


def _row_and_column(level: jax.Array, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    width = np.int32(level.shape[1])
    return jax.lax.div(positions, width), jax.lax.rem(positions, width)
