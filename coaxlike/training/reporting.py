"""Keeps a run's metrics, and shows them in a progress bar and in TensorBoard."""

import importlib
import os
import warnings
from typing import Any

import jax
import numpy as np

from coaxlike._base.hosts import on_host
from coaxlike._monitoring.tensorboard import folder_for_run, open_writer, write_scalars
from coaxlike.core.agent import Agent
from coaxlike.core.graph import walk
from coaxlike.learners.base import Learner
from coaxlike.training.metrics import FAILED, ROWS, means
from coaxlike.training.steps import Chunk

_HINT = "Run with compiled=False to stop at the first."


class Reporter:
    def __init__(
        self,
        start: int,
        num_steps: int,
        progress: bool,
        logdir: str | os.PathLike[str] | None,
        env_steps: int | None,
    ) -> None:
        speaks = jax.process_index() == 0
        self._writer = None
        if speaks and logdir is not None:
            self._writer = open_writer(
                folder_for_run(logdir, start > 0), start + 1 if start else None
            )
        self._bar = _progress_bar(start, num_steps) if speaks and progress else None
        self._rows: list[dict[str, Any]] = []
        self._step, self._env_steps = start, env_steps
        self._failed_checks: float | np.ndarray = 0.0
        self._rate = 0.0  # environment steps in one step, as the last chunk had them
        self._warned_of: set[str] = set()

    def env_steps_at(self, step: int) -> int | None:
        """The count so far. That of steps which were in no finished chunk is an estimate."""
        if self._env_steps is None:
            return None
        return self._env_steps + round(self._rate * (step - self._step))

    def record(self, agent: Agent, step: int, chunk: Chunk) -> dict[str, Any]:
        """Take in one chunk's totals, and give their means with the run's own metrics."""
        totals = dict(chunk.totals)
        own: dict[str, Any] = {"step": step}
        if (rows := totals.pop(ROWS, None)) is not None or self._env_steps is not None:
            count = 0.0 if rows is None else float(np.mean(rows[..., 0]))
            self._rate = count / (step - self._step)
            earlier = round(self._rate * self._step) if self._env_steps is None else self._env_steps
            own["env_steps"] = self._env_steps = earlier + round(count)
        counters = [part.skipped_updates for part in walk([agent])[1] if isinstance(part, Learner)]
        if counters:
            own["skipped_updates"] = skipped = sum(map(on_host, counters))
            if np.any(skipped):
                message = "updates were skipped because a gradient or a loss was not finite."
                self._warn_once(message, f"{np.sum(skipped)} {message} {_HINT}")
        self._failed_checks += totals.pop(FAILED, np.zeros(2))[..., 0]
        if np.any(self._failed_checks):
            own["failed_checks"] = np.array(self._failed_checks, int)
        for complaint, failure in chunk.failures:
            where = f"A check failed between the steps {self._step} and {step}, and the run went on"
            self._warn_once(complaint.message, f"{where}: {str(failure).rstrip('.')}. {_HINT}")
        self._step, row = step, means(totals)
        for name in row.keys() & own.keys():
            row[f"reported/{name}"] = row.pop(name)
            self._warn_once(name, f"{name} is the run's own metric: yours is reported/{name}")
        row |= own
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
        fillers = {"failed_checks": np.zeros(np.shape(self._failed_checks), int)}
        return {
            name: np.array([row.get(name, fillers.get(name, np.nan)) for row in self._rows])
            for name in names
        }

    def close(self) -> None:
        for output in self._bar, self._writer:
            if output is not None:
                output.close()

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def _progress_bar(start: int, total: int) -> Any:
    with warnings.catch_warnings():  # in a notebook without widgets it falls back to text
        warnings.simplefilter("ignore")
        tqdm = importlib.import_module("tqdm.auto").tqdm
    return tqdm(initial=start, total=total, unit="step")
