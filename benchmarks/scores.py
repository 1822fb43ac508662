"""Trains the shipped examples, and writes their scores and learning curves.

    python -m benchmarks.scores [--only NAME ...] [--output FOLDER]

A finished run is kept in the folder and not made again, so the command can be resumed.
"""

import argparse
import json
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from coaxlike import training
from docs.examples import crossq, dqn, droq, ppo, ppo_shared, pqn, sac, td3, tqc

SEEDS = range(5)  # the examples were tuned on seeds from 100 up
EXAMPLES = {
    "DQN": dqn,
    "PQN": pqn,
    "PPO": ppo,
    "PPO, shared torso": ppo_shared,
    "SAC": sac,
    "TD3": td3,
    "TQC": tqc,
    "CrossQ": crossq,
    "DroQ": droq,
}


class Task(NamedTuple):
    env: str
    agent: str
    steps: int
    reference: str = ""  # a single run of RL Baselines3 Zoo
    flags: str = "--jax"

    @property
    def name(self):
        return f"{self.agent.replace(', ', '-').replace(' ', '-')}-{self.env}"


TASKS = [
    Task("CartPole-v1", "DQN", 50_000, "500"),
    Task("CartPole-v1", "PPO", 100_000, "500"),
    Task("CartPole-v1", "PPO, shared torso", 100_000),
    Task("CartPole-v1", "PQN", 500_000),
    Task("Acrobot-v1", "PQN", 500_000),
    Task("Acrobot-v1", "DQN", 100_000, "-76.6", "--jax --learning-rate 1e-3 --gamma 0.99 --n 5"),
    Task("Pendulum-v1", "SAC", 20_000, "-157"),
    Task("Pendulum-v1", "TD3", 20_000, "-152"),
    Task("Pendulum-v1", "TQC", 20_000),
    Task("Pendulum-v1", "CrossQ", 10_000),
    Task("Pendulum-v1", "DroQ", 10_000),
    Task("Pendulum-v1", "PPO", 100_000, "-172"),
    Task("LunarLander-v3", "PPO", 1_000_000, "242 (on v2)", "--gamma 0.999 --beta 0.01"),
]


def measure(task, seed, folder):
    path = folder / f"{task.name}-{seed}.json"
    if not path.exists():
        start = time.perf_counter()
        argv = f"--env {task.env} --steps {task.steps} --seed {seed} {task.flags}".split()
        score, result = EXAMPLES[task.agent].main(argv)
        curve = {name: result.metrics[name].tolist() for name in ("env_steps", "episode_return")}
        path.write_text(
            json.dumps({"score": score, "seconds": time.perf_counter() - start} | curve)
        )
    return json.loads(path.read_text())


def table(results):
    lines = [
        "| Environment | Agent | Steps | Median | Range | Reference |",
        "|---|---|---|---|---|---|",
    ]
    for task, runs in results.items():
        low, median, high = np.percentile([run["score"] for run in runs], [0, 50, 100])
        lines.append(
            f"| {task.env} | {task.agent} | {task.steps:,} | **{median:.0f}** | {low:.0f} to "
            f"{high:.0f} | {task.reference} |"
        )
    return "\n".join(lines) + "\n"


def curves(results):
    names = list(dict.fromkeys(task.env for task in results))
    rows = (len(names) + 1) // 2
    figure = Figure(figsize=(9, 3 * rows), layout="constrained")
    axes = {name: figure.add_subplot(rows, 2, i + 1, title=name) for i, name in enumerate(names)}
    for task, runs in results.items():
        training.plot_curves(runs, label=task.agent, ax=axes[task.env])
    return figure


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=[task.name for task in TASKS])
    parser.add_argument("--output", type=Path, default=Path("benchmarks/.results/scores"))
    args = parser.parse_args(argv)
    args.output.mkdir(parents=True, exist_ok=True)
    tasks = [task for task in TASKS if not args.only or task.name in args.only]
    results = {task: [measure(task, seed, args.output) for seed in SEEDS] for task in tasks}
    (args.output / "scores.md").write_text(table(results))
    curves(results).savefig(args.output / "scores.png", dpi=100)
    print(table(results))


if __name__ == "__main__":
    main()
