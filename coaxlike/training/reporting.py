"""Keeps a run's metrics, and shows them in a progress bar and in TensorBoard."""

import importlib
import os
import warnings
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from coaxlike._learner import Learner
from coaxlike._monitoring.tensorboard import open_writer, write_scalars
from coaxlike.core.agent import Agent
from coaxlike.core.graph import walk
from coaxlike.training.metrics import ROWS


class Reporter:
    def __init__(self, start: int, num_steps: int, progress: bool, logdir: Any) -> None:
        speaks = jax.process_index() == 0
        self._writer = open_writer(os.fspath(logdir)) if speaks and logdir is not None else None
        self._bar = _progress_bar(start, num_steps) if speaks and progress else None
        self._rows: list[dict[str, Any]] = []
        self._has_warned = False

    def record(self, agent: Agent, step: int, means: dict[str, Any]) -> dict[str, Any]:
        """Take in one chunk's means, and give them with the run's own metrics."""
        row = {**means, "step": step}
        if ROWS in row:
            row[ROWS] = round(float(np.mean(row[ROWS]))) * step
        counters = [part.skipped_updates for part in walk([agent])[1] if isinstance(part, Learner)]
        if counters:
            row["skipped_updates"] = sum(map(_on_host, counters))
            self._warn_once(row["skipped_updates"])
        self._rows.append(row)
        shown = {k: float(np.nanmean(v)) for k, v in row.items() if not np.isnan(v).all()}
        if self._writer is not None:
            write_scalars(self._writer, shown, step)
        if self._bar is not None:
            if "episode_return" in shown:
                self._bar.set_postfix_str(f"return {shown['episode_return']:.4g}", refresh=False)
            self._bar.update(step - self._bar.n)
        return dict(row)

    def history(self) -> dict[str, np.ndarray]:
        names = dict.fromkeys(name for row in self._rows for name in row)
        return {name: np.array([row.get(name, np.nan) for row in self._rows]) for name in names}

    def close(self) -> None:
        for output in self._bar, self._writer:
            if output is not None:
                output.close()

    def _warn_once(self, skipped: np.ndarray) -> None:
        if skipped.any() and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{skipped.sum()} updates were skipped because a gradient or a loss was not "
                "finite. Run with compiled=False to get an error at the first.",
                RuntimeWarning,
                stacklevel=4,
            )


def _on_host(x: jax.Array) -> np.ndarray:
    is_readable = not isinstance(x, jax.Array) or x.is_fully_addressable or x.is_fully_replicated
    return np.asarray(x if is_readable else process_allgather(x, tiled=True))


def _progress_bar(start: int, total: int) -> Any:
    with warnings.catch_warnings():  # in a notebook without widgets it falls back to text
        warnings.simplefilter("ignore")
        tqdm = importlib.import_module("tqdm.auto").tqdm
    return tqdm(initial=start, total=total, unit="step")
