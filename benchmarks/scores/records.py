"""Reads and writes the results: a JSON file for each task, with a line for each seed."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scores.tasks import Task

FOLDER = Path(__file__).with_name("results")

#: A run's `seed`, `flags`, `versions` and `score`, and its curve: `x` and `y`, with their labels.
Record = dict[str, Any]


def read(task: Task, folder: Path = FOLDER) -> list[Record]:
    """Return the runs of a task that were made with its present flags."""
    path = folder / f"{task.name}.json"
    runs = json.loads(path.read_text()) if path.exists() else []
    return [run for run in runs if run["flags"] == task.flags]


def write(task: Task, runs: list[Record], folder: Path = FOLDER) -> None:
    lines = ",\n".join(json.dumps(run, separators=(",", ":"), allow_nan=False) for run in runs)
    (folder / f"{task.name}.json").write_text(f"[\n{lines}\n]\n")


def curve(x: Any, y: Any, x_label: str, y_label: str) -> Record:
    """Return the points that have a value, rounded to four digits."""
    x, y = np.asarray(x), np.asarray(y, float)
    known = ~np.isnan(y)
    rounded = [float(f"{value:.4g}") for value in y[known]]
    return {"x_label": x_label, "y_label": y_label, "x": x[known].tolist(), "y": rounded}


def shown(task: Task, score: float) -> str:
    return f"{score:.1%}".replace(".0%", "%") if task.is_rate else f"{score:,.{task.digits}f}"


def median(task: Task, runs: list[Record]) -> str:
    return shown(task, float(np.median([run["score"] for run in runs])))


def each_seed(task: Task, runs: list[Record]) -> str:
    return "; ".join(shown(task, run["score"]) for run in runs)
