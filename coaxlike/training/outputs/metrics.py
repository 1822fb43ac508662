"""Reduces what a step function reports to one mean for each name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.hosts import on_host
from coaxlike.core.agent import Maybe
from coaxlike.envs import Outcome, TeamOutcome
from coaxlike.ops.arrays.arguments import is_numeric
from coaxlike.ops.arrays.moments import accumulate
from coaxlike.typing import Array, PyTree

Totals = dict[str, np.ndarray]  # for each name, shape (..., 2): the sum and the number of terms
TracedTotals = dict[tuple[str, ...], jax.Array]

ROWS = "\0rows"  # the run's own sum, under a name that no report has
_NUMBERS = (np.ndarray, np.generic, float, int, jax.Array)


def entries(
    report: PyTree, name: str = "", mask: Array | bool = True
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each array in a report, with its name and a mask of the leading rows that count."""
    prefix = f"{name}/" if name else ""
    if isinstance(report, _NUMBERS):
        yield name or "value", report, mask
    elif isinstance(report, Maybe):
        yield from entries(report.value, name, _both(mask, report.ran))
    elif isinstance(report, TeamOutcome):  # steps and episodes count once for each game
        yield from entries(report.game, name, mask)
    elif isinstance(report, Outcome):
        ended = _both(mask, report.done)
        yield f"{prefix}episode_return", report.episode_return, ended
        yield f"{prefix}episode_length", report.episode_length, ended
        if not name:
            yield ROWS, report.valid, mask
    elif isinstance(report, Mapping):
        for key, value in report.items():
            yield from entries(value, f"{prefix}{key}", mask)
    elif isinstance(report, tuple | list):
        for value in report:
            yield from entries(value, name, mask)
    elif report is not None:
        raise TypeError(
            "a step function must report numbers, arrays, Outcomes and Maybes, in dicts and "
            f"tuples, got a {type(report).__name__}" + (f" as {name!r}" if name else "")
        )


def _both(outer: Array | bool, inner: Array | bool) -> Array | bool:
    return inner if outer is True else _over(outer, np.ndim(inner)) & inner


def _over(mask: Any, ndim: int) -> Any:
    """Reshape a mask over leading axes so that it broadcasts."""
    return mask.reshape(*mask.shape, *[1] * (ndim - mask.ndim)) if np.ndim(mask) else mask


def _total(xp: ModuleType, value: Any, mask: Any) -> Any:
    """Return the sum of the elements that count, and their number."""
    value = xp.asarray(value, float)
    mask = xp.broadcast_to(_over(xp.asarray(mask, bool), value.ndim), value.shape)
    return xp.stack([xp.where(mask, value, 0).sum(), mask.astype(value.dtype).sum()])


def traced_totals(report: PyTree) -> TracedTotals:
    """Return one step's totals as an array ``(len(names), 2)``, keyed by the tuple of the names.

    A name may come several times, since float32 holds a large integer only in two parts.
    """
    names, totals = [], []
    for name, value, mask in entries(report):
        value = jnp.asarray(value)
        if value.dtype.kind in "iu" and value.dtype.itemsize >= 4:
            value, high = value & 0xFFF, value - (value & 0xFFF)
            names.append(name)
            totals.append(_total(jnp, high, mask).at[1].set(0))
        names.append(name)
        totals.append(_total(jnp, value, mask))
    return {tuple(names): jnp.stack(totals) if totals else jnp.zeros((0, 2))}


def no_totals(like: TracedTotals) -> TracedTotals:
    """Start running totals. Each carries its rounding error, so a long chunk's mean is exact."""
    return jax.tree.map(lambda x: jnp.zeros_like(x, shape=(*x.shape, 2)), like)


def added(running: TracedTotals, step: Any) -> TracedTotals:
    return jax.tree.map(accumulate, running, step)


def fetched(running: TracedTotals) -> Totals:
    [(names, array)] = running.items()
    sums = np.asarray(array, float).sum(-1)
    totals: dict[str, Any] = {}
    for i, name in enumerate(names):
        totals[name] = totals.get(name, 0) + sums[..., i, :]
    return totals


class HostTotals:
    """The totals of eager steps. Adding is cheap, since the arithmetic waits for the end."""

    def __init__(self) -> None:
        self._seen: dict[Any, list[tuple[Any, Any]]] = defaultdict(list)

    def add(self, report: PyTree) -> None:
        for name, value, mask in entries(report):
            shapes = getattr(value, "shape", ()), getattr(mask, "shape", ())
            if type(value) is np.ndarray:  # an environment may write to the same array again
                value = value.copy()
            self._seen[name, shapes].append((value, mask))

    def result(self) -> dict[str, np.ndarray]:
        totals: dict[str, Any] = {}
        for (name, _), pairs in self._seen.items():
            totals[name] = totals.get(name, 0) + _total(np, *zip(*pairs, strict=True))
        return totals


def means(totals: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Turn totals ``(..., 2)`` into means, which are NaN where nothing counted."""
    with np.errstate(invalid="ignore"):
        return {name: total[..., 0] / total[..., 1] for name, total in totals.items()}


def member_means(value: Any, sweep_shape: tuple[int, ...]) -> Any:
    """Return each member's mean, or one mean if the sweep's axes do not come first.

    The result is ``None`` for a value that is not numeric.
    """
    try:
        array = on_host(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    if not is_numeric(array.dtype) or array.dtype.kind == "c":
        return None
    sweep_shape = sweep_shape if array.shape[: len(sweep_shape)] == sweep_shape else ()
    if array.shape == sweep_shape and array.dtype.kind in "iu":
        return array.copy()[()]
    if not array.size:
        return np.full(sweep_shape, np.nan)[()]
    return array.astype(float).reshape(*sweep_shape, -1).mean(axis=-1)
