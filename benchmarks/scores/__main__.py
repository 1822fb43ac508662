"""Trains the examples, and stores their scores and learning curves for the manual.

A run that is stored already is not made again unless you pass --again, so the command resumes.
"""

import argparse
import importlib
import importlib.metadata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.scores import games, records
from benchmarks.scores.tasks import TASKS, Task
from coaxlike import training
from coaxlike.wrappers import TrainMonitor

Episodes = list[tuple[int, float]]  # the length and the return of each

STEPS, RETURN = "Environment steps", "Return while training"


def measure(task: Task, seed: int) -> records.Record:
    example = importlib.import_module(f"docs.examples.{task.example.replace('/', '.')}")
    with monitored_episodes() as episodes:
        result = example.main([*task.flags.split(), "--seed", str(seed)])
    score, history = result if isinstance(result, tuple) else (result, episodes)
    if task.judge:
        score = getattr(games, task.judge)(history.agent.pi, seed)
    versions = {x: importlib.metadata.version(x) for x in ("jax", "gymnasium", *task.packages)}
    curve = curve_of_run(history) if isinstance(history, training.Run) else curve_of(history)
    return {"seed": seed, "score": float(score), "flags": task.flags, "versions": versions} | curve


@contextmanager
def monitored_episodes() -> Iterator[Episodes]:
    """Collect the episodes of every `TrainMonitor`, for the examples that have no `Run`."""
    episodes: Episodes = []
    step = TrainMonitor.step

    def recording_step(env: TrainMonitor, action: Any) -> Any:
        result = _, _, terminated, truncated, _ = step(env, action)
        if terminated or truncated:
            episodes.append((env.t, env.G))
        return result

    with mock.patch.object(TrainMonitor, "step", recording_step):
        yield episodes


def curve_of_run(run: training.Run) -> records.Record:
    if not run.step:
        return records.curve([], [], STEPS, RETURN)
    metrics = run.metrics
    x = (metrics["env_steps"], STEPS) if "env_steps" in metrics else (metrics["step"], "Updates")
    if "eval_return" in metrics:
        return records.curve(x[0], metrics["eval_return"], x[1], "Greedy score")
    returns = metrics["episode_return"]
    if returns.ndim > 1:  # a sweep is shown by its median member
        returns = np.median(returns.reshape(len(returns), -1), axis=1)
    return records.curve(x[0], returns, x[1], RETURN)


def curve_of(episodes: Episodes, points: int = 50) -> records.Record:
    """Return the mean return of the episodes that end in each of so many equal spans of steps."""
    lengths, returns = np.array(episodes, float).T
    counts, edges = np.histogram(lengths.cumsum(), points)
    totals, _ = np.histogram(lengths.cumsum(), edges, weights=returns)
    means = totals / np.where(counts, counts, np.nan)
    return records.curve(edges[1:].astype(int), means, STEPS, RETURN)


def main(argv: list[str] | None = None) -> None:
    tasks = {task.name: task for task in TASKS}
    parser = argparse.ArgumentParser("python -m benchmarks.scores", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tasks, default=list(tasks), metavar="TASK")
    parser.add_argument("--again", action="store_true", help="replace the stored runs")
    parser.add_argument("--seeds", type=int, help="so many seeds, and not the task's own number")
    parser.add_argument("--output", type=Path, default=records.FOLDER, help="the results' folder")
    args = parser.parse_args(argv)
    args.output.mkdir(parents=True, exist_ok=True)
    training.set_num_threads(1)

    lines = ["| Task | Median | Each seed |", "|---|---|---|"]
    for task in map(tasks.__getitem__, args.only):
        runs = [] if args.again else records.read(task, args.output)
        for seed in range(len(runs), args.seeds or task.seeds):
            runs.append(measure(task, seed))
            records.write(task, runs, args.output)
        cells = task.name, records.median(task, runs), records.each_seed(task, runs)
        lines.append(f"| {' | '.join(cells)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
