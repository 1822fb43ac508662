"""The rows that count a GPU's kernels, with their targets. They need no GPU."""

from typing import Any

from benchmarks.harness.spec import Entry, Row

COUNT = {"report": "kernels"}


def _row(algorithm: str, unit: str, limit: int, ours: str, bare: Entry, **options: Any) -> Row:
    on_rejax = {"algorithm": algorithm, **options}
    if rollouts := on_rejax.pop("rollouts", 0):
        on_rejax["steps"] = rollouts * 16 * 128
    entries = (
        Entry("coaxlike", ours, options | COUNT),
        Entry("coaxlike, with metrics", ours, options | COUNT | {"metrics": 1}),
        Entry("bare JAX", bare.program, {**bare.options, **options, **COUNT}),
        Entry("rejax", "on_rejax", on_rejax | COUNT, "rejax"),
    )
    name = f"{algorithm.lower()}_kernels"
    return Row(name, algorithm, unit, entries, "kernels", limit=limit, once=True, share=0)


def _off_policy(algorithm: str, limit: int, **options: int) -> Row:
    bare = Entry("bare JAX", "off_policy_bare", {"algorithm": algorithm})
    ours = f"{algorithm.lower()}_compiled"
    options |= {"steps": 100, "capacity": 5_000}
    return _row(algorithm, "kernels a step", limit, ours, bare, **options)


KERNELS = [
    _off_policy("DQN", 60, batch_size=64),
    _off_policy("SAC", 105, batch_size=256, units=256),
    _row("PPO", "kernels a rollout", 3_000, "ppo", Entry("bare JAX", "ppo_bare"), rollouts=4),
]
