"""The steps of many environments in time order, in NumPy or JAX arrays.

Each environment has a ring in each of four tables.

- ``A`` and ``records`` have a slot for each step. A record is four numbers in one row, since XLA
  pays for each array that it reads or writes.
- ``S`` has a slot for each observation. A step's ``S`` lies at its ``place`` and its ``S_next`` in
  the slot after, so an episode takes one slot more than it has steps.
- ``extras`` has a slot for each step whose number is a multiple of ``extras_period``.

The *heads* say, for each environment, how far its rings are filled and what its newest step was.
Its steps are numbered in the order that they came: it has had ``count`` of them, and holds the
newest ``size``. All integers are int32.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._rows import ring
from coaxlike._rows.allocation import row_bytes
from coaxlike._rows.in_place import as_one_operation
from coaxlike._rows.ring import RingSizes
from coaxlike._rows.tables import Table
from coaxlike.ops.arrays.namespaces import namespace, where_rows
from coaxlike.typing import Array, Batch

T = TypeVar("T")

# Checkpoints hold these numbers.
TERMINATED, TRUNCATED, ENDED, AGE_SHIFT = 1, 2, 3, 2
# The sign bit of a stored mark is set where a dataset's episode goes on in the next environment.
SPLIT = np.int32(-(2**31))

LARGEST_CAPACITY = 2**28  # so that a mark fits an int32
_LARGE = 1024  # bytes of an observation, from which the room for final ones is rationed
_STEPS_TO_A_FINAL = 16


class Record(NamedTuple):
    """A step's small fields. ``mark`` is its ending flags plus four times its place in its episode.

    That place, counted from 0, is called the step's *age*.
    """

    logP: Array
    R: Array
    place: Array
    mark: Array

    def packed(self) -> Array:
        bits = self.logP.view(np.int32), self.R.view(np.int32), self.place, self.mark
        return namespace(self.mark).stack(bits, axis=-1)


def unpacked(rows: Array) -> Record:
    logP, R, place, mark = (rows[..., k] for k in range(4))
    return Record(logP.view(np.float32), R.view(np.float32), place, mark)


def marks_of(ages: Array, terminated: Array, truncated: Array) -> Array:
    flags = TERMINATED * terminated.astype(np.int32) + TRUNCATED * truncated.astype(np.int32)
    return (ages.clip(max=LARGEST_CAPACITY) << AGE_SHIFT) + flags


def offsets(n: int) -> np.ndarray:
    """Return ``0, 1, ...`` as a column, to add to a row."""
    return np.arange(n, dtype=np.int32)[:, None]


def wrapped(slots: Array, size: int) -> Array:
    """Return ``slots % size`` for slots in ``[0, 2 * size)``, without a division."""
    return namespace(slots).where(slots >= size, slots - size, slots)


class TimelineStep(NamedTuple):
    """One step of every environment."""

    S: Batch
    A: Batch
    logP: Array
    R: Array
    S_next: Batch
    terminated: Array
    truncated: Array
    valid: Array
    episode_length: Array
    extras: Batch


class Timeline(NamedTuple):
    """The rings of all environments or, under ``shard_map``, of those of one device."""

    sizes: RingSizes
    heads: dict[str, Batch]
    tables: dict[str, Table]

    def slots(self, envs: Array, numbers: Array) -> Array:
        return envs * self.sizes.steps + numbers % self.sizes.steps

    def idx(self, envs: Array, numbers: Array) -> Array:
        return numbers * self.sizes.num_rings + envs

    def located(self, idx: Array) -> tuple[Array, Array]:
        """Return the environments and step numbers from which :meth:`idx` made these."""
        envs = (idx % self.sizes.num_rings).clip(max=len(self.heads["count"]) - 1)
        return envs, idx // self.sizes.num_rings

    def holds(self, envs: Array, numbers: Array) -> Array:
        num_envs, steps, *_ = self.sizes
        count, size = self.heads["count"][envs], self.heads["size"][envs]
        return ring.is_held(numbers, count, size, ring.period_of(num_envs * steps) // num_envs)

    def under_way(self) -> Array:
        """Return, for each environment, the length so far of an episode that has not ended."""
        mark = unpacked(self.heads["record"]).mark
        return namespace(mark).where(mark & ENDED > 0, 0, (mark >> AGE_SHIFT) + 1)

    def records(self, slots: Array) -> Record:
        record = unpacked(self.tables["records"].take(slots))
        return record._replace(mark=record.mark & ~SPLIT)

    def is_split(self, slots: Array) -> Array:
        return unpacked(self.tables["records"].take(slots)).mark < 0

    def actions(self, slots: Array) -> Batch:
        return self.tables["A"].take(slots)

    def extras(self, slots: Array) -> Batch:
        period = self.sizes.extras_period
        return self.tables["extras"].take(slots if period == 1 else slots // period)

    def observation_slots(self, envs: Array, places: Array) -> Array:
        return envs * self.sizes.observations + wrapped(places, self.sizes.observations)

    def observations(
        self, envs: Array, places: Array, ages: Array, num_frames: int | None
    ) -> Batch:
        """Return the observations at some places, or the tuples of frames that end there.

        A tuple has the oldest frame first, and an episode's first frame repeats to fill it.
        """
        size, lags = self.sizes.observations, range((num_frames or 1) - 1, 0, -1)
        newest = wrapped(places, size)
        earlier = [wrapped(newest + size - ages.clip(max=lag), size) for lag in lags]
        frames = tuple(self.tables["S"].take(envs * size + x) for x in (*earlier, newest))
        return frames if num_frames else frames[0]

    def added(self, step: TimelineStep) -> "Timeline":
        """Return the timeline after a step. NumPy tables are written in place."""
        (num_envs, length, room, period), heads, valid = self.sizes, self.heads, step.valid
        xp, count = namespace(heads["count"]), heads["count"]
        envs = np.arange(len(count), dtype=np.int32)
        last, slots = unpacked(heads["record"]), self.slots(envs, count)
        is_new, has_ended = _starts_anew(heads, step), last.mark & ENDED > 0
        starts, is_cut = is_new | has_ended, is_new & ~has_ended
        ages = xp.where(starts, 0, (last.mark >> AGE_SHIFT) + 1)
        place = wrapped(last.place + 1 + starts.astype(np.int32), room)
        mark = marks_of(ages, step.terminated, step.truncated)
        record = Record(step.logP, step.R, place, mark).packed()
        cut = last._replace(mark=last.mark | TRUNCATED).packed()

        S = envs * room + place, step.S, valid
        S_next = self.observation_slots(envs, place + 1), step.S_next, valid
        before = self.slots(envs, count - 1), cut, is_cut & (length > 1)
        writes = {
            "S": _joined(S, S_next),
            "A": (slots, step.A, valid),
            "records": _joined(before, (slots, record, valid)),
            "extras": (slots // period, step.extras, valid & (count % period == 0)),
        }
        tables = {name: self.tables[name].put(*write) for name, write in writes.items()}
        # The count wraps before an idx would overflow. It is the newest step's number that goes
        # round the ring, so that the count stays above the size: that shows steps were dropped.
        one = np.int32(num_envs)
        moved = {
            "count": ring.advance((count - 1) * one, one, num_envs * length) // num_envs + 1,
            "size": xp.minimum(heads["size"] + 1, length),
            "length": step.episode_length,
            "record": record,
            "is_cut": xp.zeros_like(valid),
            "S_next": step.S_next,
        }
        if room < 2 * length:
            moved["size"] -= Timeline(self.sizes, moved, tables)._num_overwritten(envs, starts)
        return Timeline(self.sizes, where_rows(valid, moved, heads), tables)

    def _num_overwritten(self, envs: np.ndarray, starts: Array) -> Array:
        """Count the oldest steps whose observation the newest step has overwritten."""
        count, size = self.heads["count"], self.heads["size"]
        newest = unpacked(self.heads["record"]).place + 1

        def is_overwritten(k: int) -> Array:
            place = self.records(self.slots(envs, count - size + k)).place
            behind = (newest - place) % self.sizes.observations
            return ((behind <= starts.astype(np.int32)) & (k < size - 1)).astype(np.int32)

        return is_overwritten(0) + is_overwritten(1)


def read_before_add(heads: dict[str, Batch], read: Callable[[], T]) -> tuple[dict[str, Batch], T]:
    """Call a function that reads a device's tables. An add with the new heads can be in place."""
    run = jax.jit(read)
    blank = jax.tree.map(
        lambda x: jnp.zeros_like(heads["count"], x.dtype, x.shape), run.eval_shape()
    )

    # Each write finds its slot from the count or the record, so those pass through the read.
    def pass_through(value: tuple[dict[str, Batch], T]) -> tuple[dict[str, Batch], T]:
        count, record = value[0]["count"], value[0]["record"]
        record = jnp.where(count[:, None] < 0, 0, record)  # never true, but XLA cannot tell
        return {"count": jnp.maximum(count, 0), "record": record}, run()

    passed = {name: heads[name] for name in ("count", "record")}
    passed, result = as_one_operation(pass_through, (passed, blank))
    return {**heads, **passed}, result


def sizes_for(capacity: int, num_envs: int, S: Batch, extras_period: int) -> RingSizes:
    steps = capacity // (num_envs * extras_period) * extras_period
    if not steps:
        raise ValueError(
            f"capacity must be at least {num_envs * extras_period}, to hold {extras_period} of the "
            f"steps of each of {num_envs} environments, got {capacity}"
        )
    finals = steps if row_bytes(S) < _LARGE else min(steps // _STEPS_TO_A_FINAL + 2, steps)
    return RingSizes(num_envs, steps, steps + finals, extras_period)


def empty_timeline(
    sizes: RingSizes, S: Batch, A: Batch, extras: Batch, new_table: Callable[[Batch, int], Table]
) -> Timeline:
    """Return a timeline for batches like these. Its heads are NumPy arrays."""
    n = sizes.num_rings
    ended = np.array([0, 0, sizes.observations - 2, TRUNCATED], np.int32)  # the first place is 0
    heads = {
        "record": np.tile(ended, (n, 1)),
        **{name: np.zeros(n, np.int32) for name in ("count", "size", "length")},
        "is_cut": np.zeros(n, bool),
        "S_next": jax.tree.map(lambda x: np.zeros((n, *x.shape[1:]), x.dtype), S),
    }
    examples = {"S": S, "A": A, "records": heads["record"], "extras": extras}
    return Timeline(sizes, heads, {k: new_table(x, n * sizes.of(k)) for k, x in examples.items()})


def _starts_anew(heads: dict[str, Batch], step: TimelineStep) -> Array:
    """Return a mask of the steps that do not go on from the newest one.

    Observations alone cannot tell: a normaliser gives one state two values, and a reset may lead to
    the very state that it left. So they count only if the episode's length does not follow on.
    """
    pairs = zip(jax.tree.leaves(heads["S_next"]), jax.tree.leaves(step.S), strict=True)
    jumps = reduce(operator.or_, ((x != S).any(axis=tuple(range(1, S.ndim))) for x, S in pairs))
    skips = step.episode_length != heads["length"] + 1
    return (heads["is_cut"] | (step.episode_length == 1) | (skips & jumps)) & step.valid


def _joined(*batches: Batch) -> Batch:
    return jax.tree.map(lambda *xs: namespace(xs[0]).concatenate(xs), *batches)
