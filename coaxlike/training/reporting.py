"""Keeps a run's metrics, and sends them to a progress bar, to TensorBoard and to files."""

import importlib
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from coaxlike._base.hosts import on_host
from coaxlike._monitoring.tables import Csv, JsonLines, Row, Table
from coaxlike._monitoring.tensorboard import folder_for_run, open_writer, write_scalars
from coaxlike.core.agent import Agent
from coaxlike.core.graph import walk
from coaxlike.learners.base import Learner
from coaxlike.training.metrics import FAILED, ROWS, lane_means, means
from coaxlike.training.steps import Chunk

_HINT = "Run with compiled=False to stop at the first."
EVALUATED = "eval_return"


class Outputs(NamedTuple):
    progress: bool
    tensorboard_dir: str | os.PathLike[str] | None
    csv_file: str | os.PathLike[str] | None
    jsonl_file: str | os.PathLike[str] | None

    def check(self) -> None:
        files = {"csv_file": self.csv_file, "jsonl_file": self.jsonl_file}
        for name, path in files.items():
            if not isinstance(path, str | os.PathLike | None):
                raise TypeError(f"{name} must be the path of a file, got {path!r}")
            if path is not None and os.path.isdir(os.path.abspath(path)):
                raise ValueError(f"{name} must be the path of a file, got the folder {path!r}")
        paths = [os.path.realpath(path) for path in files.values() if path is not None]
        if len(set(paths)) < len(paths):
            raise ValueError(f"csv_file and jsonl_file must differ, got {self.csv_file!r} twice")


class Reporter:
    def __init__(
        self,
        start: int,
        num_steps: int,
        outputs: Outputs,
        env_steps: int | None,
        lanes: tuple[int, ...],
        evaluates: bool,
    ) -> None:
        speaks = jax.process_index() == 0
        self._tables: list[Table] = []
        if speaks and outputs.csv_file is not None:
            self._tables.append(Csv(outputs.csv_file, start))
        if speaks and outputs.jsonl_file is not None:
            self._tables.append(JsonLines(outputs.jsonl_file, start))
        self._writer = None
        if speaks and (logdir := outputs.tensorboard_dir) is not None:
            self._writer = open_writer(
                folder_for_run(logdir, start > 0), start + 1 if start else None
            )
        self._bar = _progress_bar(start, num_steps) if speaks and outputs.progress else None
        self._lanes, self._evaluates = lanes, evaluates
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

    def summarize(self, agent: Agent, step: int, chunk: Chunk) -> dict[str, Any]:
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
        if self._evaluates:
            own[EVALUATED] = np.full(self._lanes, np.nan)[()]
        self._step, row = step, means(totals)
        for name in row.keys() & own.keys():
            row[f"reported/{name}"] = row.pop(name)
            self._warn_once(name, f"{name} is the run's own metric: yours is reported/{name}")
        return row | own

    def added(self, row: Mapping[str, Any], given: Mapping[Any, Any]) -> dict[str, Any]:
        """The metrics that a callback has put in its copy of a row, under names that were free."""
        found = {}
        for name, value in _flattened({k: x for k, x in given.items() if k not in row}):
            if (mean := lane_means(value, self._lanes)) is None:
                what = f"{name!r}, which the callback added, is a {type(value).__name__}"
                self._warn_once(name, f"{what}: only numbers are kept as metrics")
            elif name not in row:
                found[name] = mean
        return found

    def record(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        shown, step = _over_lanes(row), row["step"]
        for table in self._tables:
            table.append(self._by_lane(row))
        if self._writer is not None:
            write_scalars(self._writer, shown, step)
        if self._bar is not None:
            if "episode_return" in shown:
                self._bar.set_postfix_str(f"return {shown['episode_return']:.4g}", refresh=False)
            self._bar.update(step - self._bar.n)

    def amend(self, step: int, metrics: dict[str, Any]) -> None:
        """Add to what an earlier run has written of its last step."""
        for table in self._tables:
            table.amend(self._by_lane({"step": step, **metrics}))
        if self._writer is not None:
            write_scalars(self._writer, _over_lanes(metrics), step)

    def sync(self) -> None:
        for table in self._tables:
            table.sync()

    def _by_lane(self, row: Mapping[str, Any]) -> list[Row]:
        lanes = self._lanes
        axes = ["lane"] if len(lanes) == 1 else [f"lane_{i}" for i in range(len(lanes))]
        columns = {  # a count has more axes if the step does its own vmap
            f"reported/{k}" if k in axes else k: np.broadcast_to(lane_means(x, lanes), lanes)
            for k, x in row.items()
        }
        return [
            {"step": row["step"], **dict(zip(axes, lane, strict=True))}
            | {name: column[lane].item() for name, column in columns.items()}
            for lane in np.ndindex(lanes)
        ]

    def history(self) -> dict[str, np.ndarray]:
        names = dict.fromkeys(name for row in self._rows for name in row)
        fillers = {"failed_checks": np.zeros(np.shape(self._failed_checks), int)}
        columns = {k: [row.get(k, fillers.get(k, np.nan)) for row in self._rows] for k in names}
        return {name: np.array(np.broadcast_arrays(*column)) for name, column in columns.items()}

    def close(self) -> None:
        for output in self._bar, self._writer:
            if output is not None:
                output.close()

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            warnings.warn(message, RuntimeWarning, stacklevel=5)


def _over_lanes(row: Mapping[str, Any]) -> dict[str, float]:
    return {k: float(np.nanmean(v)) for k, v in row.items() if not np.isnan(v).all()}


def _flattened(metrics: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in metrics.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value


def _progress_bar(start: int, total: int) -> Any:
    with warnings.catch_warnings():  # in a notebook without widgets it falls back to text
        warnings.simplefilter("ignore")
        tqdm = importlib.import_module("tqdm.auto").tqdm
    return tqdm(initial=start, total=total, unit="step")
