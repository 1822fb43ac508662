"""A ring of transitions in JAX arrays."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._blocks import aligned_zeros, copy_rows
from coaxlike._checks import is_traced
from coaxlike._transitions import TransitionBatch, without_idx
from coaxlike.core.component import Component
from coaxlike.core.fields import State, Storage
from coaxlike.core.methods import compiled
from coaxlike.experience_replay import ring
from coaxlike.experience_replay.in_place import as_one_operation, rows_at
from coaxlike.reward_tracing.allocation import check_structure, conform
from coaxlike.reward_tracing.contents import Contents

# Leaves of up to this many 32-bit numbers lie side by side in one array of words. A write or a read
# of them all is then one operation, and an eager call passes one array.
_WIDEST_PACKED = 128


class DeviceRows(Component):
    """The rows of all shards, one shard after another, and a count for each shard.

    Only ``size``, ``clear`` and the copies to the host work on several shards at once.
    """

    _counts = State(per_device=True)
    _arrays = Storage(per_device=True)  # the words, and then each leaf that is not among them

    def __init__(self, example: TransitionBatch, capacity: int, num_shards: int) -> None:
        """``example`` has no rows, and ``capacity`` is that of one shard."""
        self.example, self.capacity = without_idx(example), capacity
        self._counts, self._arrays = jnp.zeros(num_shards, jnp.int32), []
        self._make_arrays()  # as a compiled method's result, which the first add need not copy

    @compiled
    def _make_arrays(self) -> None:
        self._arrays = self._blank(jnp.zeros)

    def _blank(self, zeros: Callable[[Any, Any], Any]) -> list[Any]:
        *lanes, num_shards = self._counts.shape
        lead, (places, width) = (*lanes, num_shards * self.capacity), self._places()
        wide = [x for x, place in zip(self._leaves(), places, strict=True) if type(place) is int]
        words = zeros((*lead, width), np.uint32)
        return [words, *(zeros((*lead, *x.shape[1:]), x.dtype) for x in wide)]

    def _leaves(self) -> list[np.ndarray]:
        return jax.tree.leaves(self.example)

    def _places(self) -> tuple[list[Any], int]:
        """For each leaf a slice of the words or the position of its array, and the words' width."""
        places: list[Any] = []
        width, num_arrays = 0, 1
        for leaf in self._leaves():
            size = math.prod(leaf.shape[1:])
            if leaf.dtype.itemsize == 4 and size <= _WIDEST_PACKED:
                places.append(slice(width, width := width + size))
            else:
                places.append(num_arrays)
                num_arrays += 1
        return places, width

    def _unpack(self, arrays: list[Any]) -> TransitionBatch:
        """The leaves of NumPy or JAX arrays. In NumPy they are views."""
        words = arrays[0]
        leaves = (
            arrays[place]
            if type(place) is int
            else words[..., place].view(leaf.dtype).reshape(*words.shape[:-1], *leaf.shape[1:])
            for leaf, place in zip(self._leaves(), self._places()[0], strict=True)
        )
        return jax.tree.unflatten(jax.tree.structure(self.example), leaves)

    def check_one_shard(self) -> None:
        if self._counts.shape != (1,):
            raise ValueError(
                f"a device must see exactly one shard of a replay buffer, got shape "
                f"{self._counts.shape}. Use the buffer under shard_map over num_shards devices, "
                "or allocate it with num_shards=1. Use the buffers of a sweep under vmap."
            )

    @property
    def count(self) -> jax.Array:
        self.check_one_shard()
        return self._counts[0]

    @property
    def size(self) -> Any:
        """The number of rows in the shards in sight: on the host, unless it is traced."""
        xp: Any = jnp if isinstance(self._counts, jax.core.Tracer) else np
        return xp.minimum(xp.asarray(self._counts), self.capacity).sum(axis=-1)

    @compiled
    def clear(self) -> None:
        self._counts = self._counts * 0

    def add(self, batch: TransitionBatch, where: Any) -> jax.Array:
        """Store the chosen rows, and give their numbers: -1 for the rest."""
        num_rows, capacity = batch.batch_size, self.capacity
        leaves = jax.tree.leaves(conform(without_idx(batch), self.example, num_rows, "batch"))
        chosen = np.ones(num_rows, bool) if where is None else where
        ranks = chosen.astype(np.int32).cumsum(dtype=np.int32) if num_rows > 1 else chosen * 1
        added = chosen.sum(dtype=np.int32)
        count = ring.advance(self.count, added, capacity)
        idx = count - 1 - (added - ranks).astype(np.int32)
        kept = chosen & (added - ranks < capacity) if num_rows > capacity else chosen
        slots = jnp.where(kept, idx % capacity, capacity)

        packed = [type(place) is slice for place in self._places()[0]]
        narrow = [_as_words(x) for x, is_packed in zip(leaves, packed, strict=True) if is_packed]
        wide = [x for x, is_packed in zip(leaves, packed, strict=True) if not is_packed]
        words = jnp.concatenate([jnp.zeros((num_rows, 0), jnp.uint32), *narrow], axis=1)
        self._arrays = [
            array.at[slots].set(rows, mode="drop", wrap_negative_indices=False)
            for array, rows in zip(self._arrays, [words, *wide], strict=True)
        ]
        self._counts = count[None]
        return jnp.where(kept, idx, -1)

    def has_given(self, idx: Any) -> Any:
        """Whether rows were ever added. Once the count may have wrapped, any number could be."""
        self.check_one_shard()
        count = (self._counts if is_traced(self._counts) else np.asarray(self._counts))[0]
        return (idx >= 0) & ((idx < count) | (count >= self.capacity))

    def holds(self, idx: jax.Array) -> jax.Array:
        return ring.is_held(idx, self.count, self.size, ring.period_of(self.capacity))

    def take(self, slots: jax.Array) -> TransitionBatch:
        """The rows in some filled slots."""

        # The counts pass through the read, so that the next write, which needs them, follows it.
        def read(value: Any) -> Any:
            return jnp.maximum(value[0], 0), [rows_at(array, slots) for array in self._arrays]

        blank = [
            jnp.zeros_like(array, shape=(len(slots), *array.shape[1:])) for array in self._arrays
        ]
        self._counts, rows = as_one_operation(read, (self._counts, blank))
        batch = self._unpack(rows)
        batch.idx = ring.idx_at(slots, self.count, self.capacity)
        return batch

    def __iter__(self) -> Iterator[TransitionBatch]:
        contents = self.contents()
        leaves, structure = jax.tree.flatten(contents["rows"])
        for shard, count in enumerate(contents["count"].tolist()):
            for idx in range(max(count - self.capacity, 0), count):
                slot = shard * self.capacity + idx % self.capacity
                row = jax.tree.unflatten(
                    structure, [leaf[slot : slot + 1].copy() for leaf in leaves]
                )
                row.idx = np.array([idx], np.int32)
                yield row

    def contents(self) -> Contents:
        rows = self._unpack([np.asarray(array) for array in self._arrays])
        return {"rows": rows, "count": np.asarray(self._counts)}

    def check_fits(self, contents: Contents) -> None:
        """Raise unless saved contents have this store's shapes and dtypes."""
        if (saved := contents["count"].shape) != self._counts.shape:
            raise ValueError(f"count must have shape {self._counts.shape}, got {saved}")
        *lanes, num_shards = saved
        leaves = jax.tree.leaves_with_path(self.example)
        given, structure = jax.tree.flatten(without_idx(contents["rows"]))
        check_structure("rows", jax.tree.structure(self.example), structure)
        for (path, leaf), got in zip(leaves, given, strict=True):
            shape = (*lanes, num_shards * self.capacity, *leaf.shape[1:])
            if (got.shape, got.dtype) != (shape, leaf.dtype):
                raise ValueError(
                    f"rows{jax.tree_util.keystr(path)} must be {leaf.dtype} of shape {shape}, got "
                    f"{got.dtype} of shape {got.shape}"
                )

    @classmethod
    def restored(cls, capacity: int, contents: Contents, template: Self | None) -> Self:
        counts, rows = contents["count"], without_idx(contents["rows"])
        self = cls.__new__(cls)
        self.capacity, self._counts = capacity // counts.shape[-1], jnp.array(counts, jnp.int32)
        example = jax.tree.map(lambda x: np.zeros((0, *x.shape[counts.ndim :]), x.dtype), rows)
        self.example = example if template is None else template.example  # compiled code stays
        arrays = self._blank(aligned_zeros)
        jax.tree.map(copy_rows, rows, self._unpack(arrays))
        self._arrays = jax.device_put(arrays)
        return self


def _as_words(leaf: jax.Array) -> jax.Array:
    return leaf.view(jnp.uint32).reshape(len(leaf), math.prod(leaf.shape[1:]))
