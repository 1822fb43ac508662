"""A pytree of columns whose rows are read and written by index, in NumPy or in JAX.

A device pays for each array that it scatters to or gathers from. So there, the small leaves of one
dtype lie side by side in one matrix. Callers and saved files see only the pytree.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding
from jax.tree_util import PyTreeDef

from coaxlike._base.hosts import on_host
from coaxlike._base.public import stored
from coaxlike._io.blocks import Source, num_bytes, on_device
from coaxlike._rows.allocation import check_room, check_structure, conform, leaf_paths
from coaxlike._rows.frames import frame_at
from coaxlike._rows.in_place import rows_at
from coaxlike.typing import Array, Batch, PyTree

_LARGEST_PACKED = 512  # bytes in a row. A larger leaf would cost more to slice out than to gather.

# With distinct indices, a GPU needs no atomic writes.
_DISTINCT_OR_DROPPED: Any = {"mode": "drop", "unique_indices": True, "wrap_negative_indices": False}


class Column(NamedTuple):
    """The shape and dtype of a leaf in a batch of one row, and the array in which it lies."""

    shape: tuple[int, ...]
    dtype: np.dtype
    array: int
    start: int | None = None  # its first position in a row of that array, if the array is shared


class Schema(NamedTuple):
    structure: PyTreeDef
    columns: tuple[Column, ...]
    is_plain: bool  # whether each array is one leaf as it stands: not packed, and not of frames


@stored
@partial(jax.tree_util.register_dataclass, data_fields=["arrays"], meta_fields=["schema"])
@dataclass(eq=False, slots=True)
class Table:
    """Rows of one form. NumPy arrays are written in place, and JAX arrays are replaced."""

    schema: Schema
    arrays: list[Any]

    @property
    def example(self) -> Batch:
        """A NumPy batch of no rows, with the structure, shapes and dtypes of this table's."""
        structure, columns, _ = self.schema
        return structure.unflatten([np.zeros((0, *x.shape[1:]), x.dtype) for x in columns])

    def take(self, slots: Array) -> Batch:
        """Return a copy of the rows in some slots."""
        return self.unpacked([rows_at(array, slots) for array in self.arrays])

    def unpacked(self, arrays: list[Any]) -> Batch:
        """Return the pytree of leaves, given the same rows of each of the table's arrays."""
        structure, columns, is_plain = self.schema
        return structure.unflatten(arrays if is_plain else [_leaf(arrays, x) for x in columns])

    def put(self, slots: Array, rows: Batch, where: Array | None = None) -> "Table":
        """Return the table with the rows that ``where`` selects written to their slots.

        In a JAX table, those slots must be distinct.
        """
        leaves = jax.tree.leaves(rows)
        if leaves and isinstance(self.arrays[0], np.ndarray):
            _put_on_host(self.arrays, slots, leaves, where)
            return self
        arrays = []
        for array, group in zip(self.arrays, _grouped(self.schema, leaves), strict=True):
            arrays.append(_put_on_device(array, slots, _side_by_side(jnp, group, 1), where))
        return Table(self.schema, arrays)

    def takes_as_one_row(self, leaves: list[Any], structure: PyTreeDef) -> bool:
        """Return whether a flattened batch is one NumPy row with exactly this table's dtypes."""
        own, columns, is_plain = self.schema
        if not is_plain or structure != own:  # type: ignore[operator]
            return False
        for leaf, (shape, dtype, _, _) in zip(leaves, columns, strict=False):
            if type(leaf) is not np.ndarray or leaf.shape != shape or leaf.dtype != dtype:
                return False
        return True

    def cast(self, rows: Batch, num_rows: int, name: str) -> Batch:
        """Check rows for a table on the device, and return them in its dtypes."""
        return conform(rows, self.example, num_rows, name)

    def widened(self, rows: Batch, num_rows: int, name: str, filled: int | None = None) -> "Table":
        """Check NumPy rows for a table on the host, and return a table whose dtypes hold them.

        Only the first ``filled`` rows are copied to a wider array, so the rest takes no memory.
        """
        (structure, columns, is_plain), table = self.schema, self
        leaves, given = jax.tree.flatten(rows)
        check_structure(name, structure, given)
        for i, (leaf, (shape, dtype, _, _)) in enumerate(zip(leaves, columns, strict=True)):
            if leaf.shape != (expected := (num_rows, *shape[1:])):
                where = name + leaf_paths(structure)[i]
                raise ValueError(f"{where} must have shape {expected}, got {leaf.shape}")
            if leaf.dtype == dtype and not dtype.hasobject:
                continue
            if leaf.dtype == object or (leaf.dtype.kind in "SU") != (dtype.kind in "SU"):
                where = name + leaf_paths(structure)[i]
                raise TypeError(f"{where} must hold numbers, got {leaf.dtype}")
            if (wider := np.promote_types(leaf.dtype, dtype)) != dtype:
                arrays, new = list(table.arrays), list(table.schema.columns)
                new[i] = Column(shape, wider, i)
                if (old := arrays[i]).dtype != object:
                    arrays[i] = np.zeros(old.shape, wider)
                    arrays[i][:filled] = old[:filled]
                table = Table(Schema(structure, tuple(new), is_plain), arrays)
        return table

    def saved(self) -> Batch:
        """Return all the rows as a pytree. Those of NumPy arrays are views."""
        return self.unpacked(self.arrays)

    def restored(self, saved: PyTree, sharding: Sharding | None) -> "Table":
        """Return a table like this one on the device, with what :meth:`saved` returned."""
        return moved_to_device(saved, self._num_leading_axes(), sharding)

    def _num_leading_axes(self) -> int:
        for column in self.schema.columns:
            row_axes = len(column.shape) - 1 if column.start is None else 1
            return len(self.arrays[column.array].shape) - row_axes
        return 1

    def __getstate__(self) -> tuple[Batch, int]:
        return jax.tree.map(on_host, self).saved(), self._num_leading_axes()

    def __setstate__(self, state: tuple[Batch, int]) -> None:
        table = moved_to_device(*state)
        self.schema, self.arrays = table.schema, table.arrays


def host_table(example: Batch, num_rows: int, are_frames: Sequence[bool] = ()) -> Table:
    """Return a NumPy table of zeros. The leaves that ``are_frames`` hold references to frames."""
    leaves, structure = jax.tree.flatten(example)
    pairs = list(zip(leaves, are_frames or [False] * len(leaves), strict=True))
    check_room(num_rows, [leaf for leaf, is_frame in pairs if not is_frame])
    # The system commits the pages of np.zeros only as they are written.
    arrays = [
        np.empty(num_rows, object) if is_frame else np.zeros((num_rows, *x.shape[1:]), x.dtype)
        for x, is_frame in pairs
    ]
    columns = tuple(Column((1, *x.shape[1:]), x.dtype, i) for i, x in enumerate(leaves))
    return Table(Schema(structure, columns, not any(are_frames)), arrays)


def device_table(example: Batch, num_rows: int) -> Table:
    """Return a JAX table of zeros."""
    check_room(num_rows, example)
    schema = _packed_schema(example, 1)
    rows = [_side_by_side(np, x, 1) for x in _grouped(schema, jax.tree.leaves(example))]
    return Table(schema, [jnp.zeros((num_rows, *x.shape[1:]), x.dtype) for x in rows])


def moved_to_device(sources: PyTree, lead: int = 1, sharding: Sharding | None = None) -> Table:
    """Return a JAX table of columns that have ``lead`` leading axes, moved a block at a time."""
    schema = _packed_schema(sources, lead)
    groups = _grouped(schema, jax.tree.leaves(sources))
    joined = (group[0] if len(group) == 1 else _Joined(group, lead) for group in groups)
    return Table(schema, [on_device(source, sharding) for source in joined])


def _packed_schema(example: PyTree, lead: int) -> Schema:
    leaves, structure = jax.tree.flatten(example)
    forms = [((1, *x.shape[lead:]), jax.dtypes.canonicalize_dtype(x.dtype)) for x in leaves]
    # Leaves with equal keys share an array.
    keys = [str(x[1]) if num_bytes(*x) <= _LARGEST_PACKED else i for i, x in enumerate(forms)]
    widths, columns = dict.fromkeys(keys, 0), []
    for key, (shape, dtype) in zip(keys, forms, strict=True):
        start = widths[key] if keys.count(key) > 1 else None
        columns.append(Column(shape, dtype, list(widths).index(key), start))
        widths[key] += math.prod(shape)
    return Schema(structure, tuple(columns), len(widths) == len(leaves))


def _grouped(schema: Schema, leaves: list[Any]) -> list[list[Any]]:
    """Return the leaves of each array."""
    groups: dict[int, list[Any]] = {}
    for column, leaf in zip(schema.columns, leaves, strict=True):
        groups.setdefault(column.array, []).append(leaf)
    return list(groups.values())


def _side_by_side(xp: Any, leaves: list[Any], lead: int) -> Any:
    if len(leaves) == 1:
        return leaves[0]
    flat = [x.reshape(*x.shape[:lead], math.prod(x.shape[lead:])) for x in leaves]
    return xp.concatenate(flat, axis=-1)


def _leaf(arrays: list[Any], column: Column) -> Array:
    array = arrays[column.array]
    if column.start is None:
        return np.array(array.tolist(), column.dtype) if array.dtype == object else array
    part = array[..., column.start : column.start + math.prod(column.shape)]
    return part.reshape(*array.shape[:-1], *column.shape[1:])


def _put_on_device(array: jax.Array, slots: Array, rows: Array, where: Array | None) -> jax.Array:
    if len(slots) == 1 and where is not None:
        return jax.lax.platform_dependent(
            array, slots, rows, where, cpu=_overwrite_one, default=_scatter_one
        )
    return _scatter(array, slots, rows, where)


def _scatter(array: jax.Array, slots: Array, rows: Array, where: Array | None) -> jax.Array:
    beyond = len(array) + np.arange(len(slots), dtype=np.int32)
    target = array.at[slots if where is None else jnp.where(where, slots, beyond)]
    return target.set(rows, **_DISTINCT_OR_DROPPED)


def _scatter_one(array: jax.Array, slot: jax.Array, row: jax.Array, where: jax.Array) -> jax.Array:
    # A second row, which is dropped, keeps XLA from splitting the scatter into three kernels.
    slots, rows = (jnp.broadcast_to(x, (2, *x.shape[1:])) for x in (slot, row))
    return _scatter(array, slots, rows, where & np.array([True, False]))


def _overwrite_one(
    array: jax.Array, slot: jax.Array, row: jax.Array, where: jax.Array
) -> jax.Array:
    old = jax.lax.dynamic_index_in_dim(array, slot[0], allow_negative_indices=False)
    row = jnp.where(where[0], row, old)
    return jax.lax.dynamic_update_index_in_dim(array, row, slot[0], 0, allow_negative_indices=False)


def _put_on_host(arrays: list[Any], slots: Any, leaves: list[Any], where: Any) -> None:
    rows: Any = range(len(slots)) if where is None else where.nonzero()[0]
    if is_partial := len(rows) < len(slots):
        slots = slots.take(rows)
    for array, leaf in zip(arrays, leaves, strict=True):
        if array.dtype.hasobject:
            for slot, row in zip(slots.tolist(), rows, strict=True):
                array[slot] = frame_at(leaf, row)
        else:
            array[slots] = leaf.take(rows, 0) if is_partial else leaf


@dataclass
class _Joined:
    """Several columns that read as one matrix, of which only a block at a time is made."""

    sources: list[Source]
    lead: int

    @property
    def shape(self) -> tuple[int, ...]:
        width = sum(math.prod(x.shape[self.lead :]) for x in self.sources)
        return *self.sources[0].shape[: self.lead], width

    @property
    def dtype(self) -> np.dtype:
        return self.sources[0].dtype

    def __getitem__(self, block: slice) -> np.ndarray:
        return _side_by_side(np, [x[block] for x in self.sources], self.lead)
