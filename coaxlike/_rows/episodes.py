"""Makes a timeline from whole episodes, and reads the episodes of a timeline."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from coaxlike._base.checks import check_fits_jax
from coaxlike._base.transitions import NO_LOGP
from coaxlike._rows.tables import host_table
from coaxlike._rows.timeline import (
    AGE_SHIFT,
    SPLIT,
    TERMINATED,
    TRUNCATED,
    Record,
    Timeline,
    empty_timeline,
    marks_of,
    sizes_for,
)
from coaxlike.typing import Batch


class Episodes(NamedTuple):
    """Episodes laid end to end. Each ends with a flag set, and has one more row in ``S``."""

    S: Batch
    A: Batch
    R: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def as_timeline(episodes: Episodes, capacity: int, num_envs: int, on_host: bool) -> Timeline:
    """Return a NumPy timeline in which each environment has played an equal run of the steps."""
    if not on_host:
        check_fits_jax(episodes)
        canonical = jax.dtypes.canonicalize_dtype
        episodes = jax.tree.map(lambda x: x.astype(canonical(x.dtype), copy=False), episodes)
    S, A, R, terminated, truncated = episodes
    ends = terminated | truncated
    places = np.arange(len(R)) + ends.cumsum() - ends
    runs = np.array_split(np.arange(len(R)), num_envs)
    sizes = sizes_for(capacity, num_envs, S, 1)
    needed = max(int(places[run[-1]] - places[run[0]]) + 2 for run in runs)
    sizes = sizes._replace(observations=max(sizes.observations, needed))
    _, heads, tables = timeline = empty_timeline(sizes, S, A, None, host_table)
    for env, run in enumerate(runs):
        first, steps = places[run[0]], np.arange(len(run))
        starts = np.append(True, ends[run[:-1]])
        ages = steps - np.maximum.accumulate(np.where(starts, steps, 0))
        is_cut = (steps == steps[-1]) & ~ends[run]
        marks = marks_of(ages, terminated[run], truncated[run] | is_cut)
        real = np.full(len(run), NO_LOGP, np.float32), R[run].astype(np.float32)
        own_places = (places[run] - first).astype(np.int32)
        records = Record(*real, own_places, marks.astype(np.int32)).packed()
        heads["record"][env] = records[-1]
        records[is_cut, -1] |= SPLIT
        rows = {"S": _rows(S, first, places[run[-1]] + 2), "A": _rows(A, run[0], run[-1] + 1)}
        for name, tree in (rows | {"records": records}).items():
            for array, values in zip(tables[name].arrays, jax.tree.leaves(tree), strict=True):
                array[env * sizes.of(name) :][: len(values)] = values
        heads["count"][env] = heads["size"][env] = len(run)
    return timeline


def whole_returns(timeline: Timeline) -> np.ndarray:
    """Return the sum of rewards of each episode whose every step a NumPy timeline holds."""
    # The pieces of episodes, by the environment and the number of their first step.
    pieces: dict[tuple[int, int], tuple[float, bool]] = {}
    continued = set()  # the pieces that belong to an episode of the environment before
    for env, count in enumerate(timeline.heads["count"]):
        numbers = np.arange(count - timeline.heads["size"][env], count)
        slots = timeline.slots(np.array([env]), numbers)
        _, R, _, marks = map(np.array, timeline.records(slots))
        if (is_split := np.asarray(timeline.is_split(slots))).any():
            continued.add((env + 1, 0))
        starts = np.flatnonzero(marks >> AGE_SHIFT == 0)
        for start, stop in pairwise([*starts, len(R)]):
            if stop < len(R) or marks[-1] & (TERMINATED | TRUNCATED):
                pieces[env, numbers[start]] = R[start:stop].sum(dtype=float), is_split[stop - 1]
    returns = []
    for env, start in pieces:
        if (env, start) in continued:
            continue
        total, goes_on = pieces[env, start]
        while goes_on and (env + 1, 0) in pieces:
            env += 1
            rest, goes_on = pieces[env, 0]
            total += rest
        if not goes_on:
            returns.append(total)
    return np.array(returns, float)


def _rows(tree: Batch, start: int, stop: int) -> Batch:
    return jax.tree.map(lambda x: x[start:stop], tree)


def each_episode(timeline: Timeline) -> Iterator[Episodes]:
    """Yield each episode of a NumPy timeline. One that is under way counts as truncated."""
    for env, count in enumerate(timeline.heads["count"]):
        envs, size = np.array([env]), timeline.heads["size"][env]
        held = timeline.slots(envs, np.arange(count - size, count))
        starts = np.flatnonzero(timeline.records(held).mark[1:] >> AGE_SHIFT == 0) + 1
        for slots in np.split(np.asarray(held), starts) if size else ():
            _, R, places, marks = map(np.array, timeline.records(slots))
            places = np.append(places, places[-1] + 1)
            terminated, truncated = marks & TERMINATED > 0, marks & TRUNCATED > 0
            truncated[-1] |= ~terminated[-1]
            S = timeline.observations(envs, places, places * 0, None)
            yield Episodes(S, timeline.actions(slots), R, terminated, truncated)
