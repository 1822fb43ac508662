"""Draws learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coaxlike._base.extras import import_extra

History = Mapping[str, Any]  # a run's metrics


def plot_curves(
    runs: Any, name: str = "episode_return", *, label: str | None = None, ax: Any = None
) -> Any:
    """Plot the median of a metric over seeds, in a band from the lower to the upper quartile.

    A chunk that reported nothing gets a value between those of its neighbours.

    Args:
        runs: A :class:`Run` or its ``metrics``, or a list of them. Each lane of a sweep counts
            as a seed.
        name: The metric.
        label: The curve's name in the legend.
        ax: The matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes. Save the picture with ``ax.figure.savefig(path)``.

    >>> ax = plot_curves({"step": [1, 2], "episode_return": [[0, 2, 4], [10, 20, 30]]})
    >>> ax.lines[0].get_ydata().tolist()
    [2.0, 20.0]
    """
    is_one = isinstance(runs, Mapping) or hasattr(runs, "metrics")
    histories = [history_of(run, name) for run in ([runs] if is_one else runs)]
    if not histories:
        raise ValueError("expected at least one run, got none")
    clock, x = common_steps(histories)
    curves = [curve for history in histories for curve in lanes_at(x, history, clock, name)]
    if not curves:
        raise ValueError(f"nothing was reported as {name!r}")
    low, median, high = np.percentile(curves, [25, 50, 75], axis=0)
    ax = new_axes() if ax is None else ax
    draw_line(ax, x, median, (low, high) if len(curves) > 1 else None, label)
    label_curves(ax, clock, name.replace("_", " "))
    return ax


def history_of(run: Any, name: str) -> History:
    """The metrics of a run, which must have the given one."""
    history = getattr(run, "metrics", run)
    if name not in history:
        raise ValueError(f"there is no metric {name!r}: expected one of {sorted(history)}")
    return history


def common_steps(histories: Sequence[History]) -> tuple[str, np.ndarray]:
    """The metric by which all the runs tell how far they had come, and its longest series."""
    clock = "env_steps" if all("env_steps" in history for history in histories) else "step"
    return clock, np.asarray(max((h[clock] for h in histories), key=lambda steps: steps[-1]))


def lanes_of(history: History, name: str) -> np.ndarray:
    """A metric in shape ``(lanes, chunks)``."""
    return np.reshape(history[name], (len(history[name]), -1)).T


def lanes_at(x: np.ndarray, history: History, clock: str, name: str) -> list[np.ndarray]:
    """Each lane that reported anything, interpolated at some steps."""
    return [
        np.interp(x, np.asarray(history[clock])[known], lane[known])
        for lane in lanes_of(history, name)
        if (known := ~np.isnan(lane)).any()
    ]


def new_axes(columns: int = 1, size: tuple[float, float] = (6, 3.5)) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "pictures")
    return pyplot.subplots(1, columns, figsize=size, layout="constrained", sharey=True)[1]


def draw_line(
    ax: Any, x: Any, y: Any, band: tuple[Any, Any] | None, label: str | None, steps: bool = False
) -> None:
    """A line in a band of its colour. With ``steps``, each value holds until the next ``x``."""
    [line] = ax.plot(x, y, label=label, drawstyle="steps-post" if steps else "default")
    if band is not None:
        step = "post" if steps else None
        ax.fill_between(x, *band, step=step, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.grid(True, alpha=0.3)
    if label is not None:
        ax.legend()


def label_curves(ax: Any, clock: str, ylabel: str) -> None:
    ax.set(xlabel="environment steps" if clock == "env_steps" else "step", ylabel=ylabel)
    ax.locator_params(axis="x", nbins=6)  # counts of steps make wide labels
