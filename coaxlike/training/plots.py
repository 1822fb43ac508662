"""Draws learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coaxlike._base.extras import import_extra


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
    histories: Sequence[Any] = [getattr(r, "metrics", r) for r in ([runs] if is_one else runs)]
    if not histories:
        raise ValueError("expected at least one run, got none")
    for history in histories:
        if name not in history:
            raise ValueError(f"there is no metric {name!r}: expected one of {sorted(history)}")
    axis = "env_steps" if all("env_steps" in history for history in histories) else "step"
    x = np.asarray(max((history[axis] for history in histories), key=lambda steps: steps[-1]))
    curves = [
        np.interp(x, np.asarray(history[axis])[known], lane[known])
        for history in histories
        for lane in np.reshape(history[name], (len(history[axis]), -1)).T
        if (known := ~np.isnan(lane)).any()
    ]
    if not curves:
        raise ValueError(f"nothing was reported as {name!r}")
    low, median, high = np.percentile(curves, [25, 50, 75], axis=0)

    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "pictures")
        _, ax = pyplot.subplots(figsize=(6, 3.5), layout="constrained")
    [line] = ax.plot(x, median, label=label)
    if len(curves) > 1:
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(
        xlabel="environment steps" if axis == "env_steps" else "step", ylabel=name.replace("_", " ")
    )
    ax.locator_params(axis="x", nbins=6)  # counts of steps make wide labels
    ax.grid(True, alpha=0.3)
    if label is not None:
        ax.legend()
    return ax
