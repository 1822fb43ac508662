"""Reads scores in the forms in which people hold them, and refuses those that would mislead.

Tasks and methods always have names. So the second axis of a bare array is never taken for tasks,
which would resample each episode apart from its seed, and make the interval far too narrow.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from coaxlike._base.checks import is_traced
from coaxlike.errors import TraceError
from coaxlike.ops.arguments import is_numeric
from coaxlike.training.plots import History, common_steps, history_of, lanes_at, lanes_of

Scores: TypeAlias = Any  # arrays, lists and runs, alone or in dicts
Tasks = dict[Hashable, np.ndarray]  # runs along the last axis; a lone task's name is None

RETURN = "episode_return"
_CLOCKS = "step", "env_steps"
_SPLIT = "Split a sweep over settings with stats.by_method"


class Curves(NamedTuple):
    clock: str
    steps: np.ndarray
    tasks: Tasks  # each of shape (steps, runs)


def is_run(x: object) -> bool:
    """Whether it is a ``Run``, or the metrics of one."""
    return isinstance(history := metrics_of(x), Mapping) and "step" in history


def metrics_of(run: Any) -> History:
    """The metrics of a ``Run``, or those that a dict or a data frame holds."""
    return _by_column(getattr(run, "metrics", run))


def metrics_with(run: Any, name: str) -> History:
    """The same, which must have the named one, and whose steps are an array."""
    try:
        history = history_of(metrics_of(run), name)
    except ValueError as error:
        if hasattr(run, "metrics"):
            raise
        raise ValueError(
            f"{error}. Whatever has a 'step' is read as metrics, so name no method or task so."
        ) from None
    return {key: np.asarray(x) if key in _CLOCKS else x for key, x in history.items()}


def _by_column(x: Any) -> Any:
    return {column: x[column] for column in x.columns} if hasattr(x, "columns") else x


def parts_of(scores: Scores, where: str) -> dict[Hashable, Any] | None:
    """What a dict or the columns of a data frame hold, by name. ``None`` for any other form."""
    scores = _by_column(scores)
    if is_run(scores) or not isinstance(scores, Mapping):
        return None
    if not scores:
        raise ValueError(f"{where} is empty")
    return dict(scores)


def named(scores: Scores, where: str) -> list[tuple[Hashable, Any, str]]:
    """Each part, between its name and how an error refers to it. A lone one is named ``None``."""
    if (parts := parts_of(scores, where)) is None:
        return [(None, scores, where)]
    return [(name, part, f"{where}[{name!r}]") for name, part in parts.items()]


def listed(x: Any) -> Any:
    """The items of a list, a generator or the like. An array, a run or a dict is left as it is."""
    is_whole = is_run(x) or hasattr(x, "__array__") or isinstance(x, str | bytes | Mapping)
    return list(x) if isinstance(x, Iterable) and not is_whole else x


def as_numbers(x: Any, where: str) -> np.ndarray:
    if is_traced(x if isinstance(x, list | tuple) or hasattr(x, "__array__") else None):
        raise TraceError("statistics are computed on the host: call them outside JAX transforms")
    try:
        array = np.asanyarray(x)
    except ValueError:
        raise ValueError(f"{where} must be an array, but its rows differ in length") from None
    if not is_numeric(array.dtype) or array.dtype.kind == "c":
        raise TypeError(f"{where} must hold real numbers, got {x!r:.80}")
    return np.asarray(np.ma.filled(array.astype(np.float64), np.nan))


def read_tasks(scores: Scores, where: str = "scores") -> Tasks:
    """One method's scores: for each task, one for each run."""
    return {task: _scores(runs, place) for task, runs, place in _tasks(scores, where)}


def read_methods(scores: Scores) -> dict[Hashable, Tasks]:
    """The scores of several methods, on the same tasks."""
    methods = {name: read_tasks(part, where) for name, part, where in named(scores, "scores")}
    check_same_tasks(methods)
    return methods


def read_curves(runs: Scores, name: str, where: str = "runs") -> Curves:
    """One method's curves, from where every run has reported to where the shortest ends."""
    tasks = {task: _histories(part, name, place) for task, part, place in _tasks(runs, where)}
    every = [history for histories in tasks.values() for history in histories]
    clock, steps = common_steps(every)
    first = max(np.asarray(h[clock])[np.isnan(lanes_of(h, name)).argmin(1).max()] for h in every)
    last = min(history[clock][-1] for history in every)
    if first > last:
        raise ValueError(
            f"{where} share no steps: one ends at {last}, and another first reports at {first}"
        )
    steps = np.unique([first, *steps[(first < steps) & (steps < last)], last])
    curves = {
        task: np.transpose([lane for h in histories for lane in lanes_at(steps, h, clock, name)])
        for task, histories in tasks.items()
    }
    return Curves(clock, steps, curves)


def check_same_tasks(methods: Mapping[Hashable, Tasks]) -> None:
    (first, tasks), *others = methods.items()
    for other, theirs in others:
        if tasks.keys() != theirs.keys():
            raise ValueError(
                f"methods can be compared only on the same tasks, but {first!r} has "
                f"{_task_names(tasks)} and {other!r} has {_task_names(theirs)}"
            )


def _task_names(tasks: Tasks) -> str:
    return "one without a name" if list(tasks) == [None] else str(list(tasks))


def _tasks(scores: Scores, where: str) -> list[tuple[Hashable, Any, str]]:
    tasks = named(scores, where)
    for _, runs, place in tasks:
        if parts_of(runs, place) is not None:
            raise TypeError(
                f"{place} must be the runs of one task, got a dict. Only Table and the plots take "
                "several methods, as {method: {task: runs}}."
            )
    return [(task, listed(runs), place) for task, runs, place in tasks]


def _histories(runs: Any, name: str, where: str) -> list[History]:
    if not (is_run(runs) or (isinstance(runs, list) and runs and all(map(is_run, runs)))):
        raise TypeError(
            f"{where} must be a Run, a list of them, or metrics such as "
            f"{{'step': steps, {name!r}: array of shape (steps, runs)}}, got {runs!r:.80}"
        )
    histories: list[History] = []
    for run in [runs] if is_run(runs) else runs:
        history = metrics_with(run, name)
        values, size = as_numbers(history[name], f"{name} of {where}"), len(history["step"])
        if values.ndim > 2:
            raise ValueError(
                f"{where} is a sweep of shape {values.shape[1:]}, whose lanes are not all seeds of "
                f"one method. {_SPLIT}."
            )
        if values.shape[:1] != (size,) or not values.size:
            raise ValueError(
                f"{name} of {where} must have a row for each of its {size} steps, and at least one "
                f"number, got shape {values.shape}"
            )
        if not (np.diff(steps := as_numbers(history["step"], f"step of {where}")) > 0).all():
            raise ValueError(
                f"the steps of {where} must rise, got {steps}. If these are the rows of several "
                "runs, pass a list with the rows of each."
            )
        histories.append({**history, name: values})
    for i, lane in enumerate(lane for history in histories for lane in lanes_of(history, name)):
        if np.isnan(lane).all() or np.isinf(lane).any():
            problem = "an infinite" if np.isinf(lane).any() else "no"
            raise ValueError(f"run {i} of {where} reported {problem} {name}")
    return histories


def _scores(runs: Any, where: str) -> np.ndarray:
    if is_run(runs) or (isinstance(runs, list) and any(map(is_run, runs))):
        lanes = (lane for h in _histories(runs, RETURN, where) for lane in lanes_of(h, RETURN))
        return np.array([lane[~np.isnan(lane)][-1] for lane in lanes])
    if isinstance(runs, list):  # each may have its own number of episodes
        rows = [as_numbers(run, f"{where}[{i}]") for i, run in enumerate(runs)]
    else:
        rows = list(np.atleast_1d(as_numbers(runs, where)))
    if not rows:
        raise ValueError(f"{where} has no runs")
    for i, row in enumerate(rows):
        if row.ndim > 1:
            raise ValueError(
                f"{where} must have shape (runs,) or (runs, episodes), got "
                f"{(len(rows), *row.shape)}. {_SPLIT}, and name an axis of tasks with "
                "stats.by_task."
            )
        if not row.size:
            raise ValueError(f"run {i} of {where} has no episodes")
        if not np.isfinite(row).all():
            raise ValueError(
                f"run {i} of {where} scored {row[~np.isfinite(row)][0]}. If it failed, give it the "
                "task's lowest score: dropping it would flatter the method. If it is padding, "
                "leave it out, since tasks may have different numbers of runs."
            )
    return np.array([row.mean() for row in rows])
