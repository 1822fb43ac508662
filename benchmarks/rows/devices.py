"""The rows that give each private speed device's gain, on the work that it is there for."""

from typing import Any

from benchmarks.harness.spec import RATE, Entry, Row

LEAST_GAIN = 1.15


def _row(name: str, title: str, unit: str, program: str, *devices: str, **options: Any) -> Row:
    without = (
        Entry(f"without {x}", program, options | {"without": x}, must=LEAST_GAIN) for x in devices
    )
    entries = Entry("coaxlike", program, options), *without
    return Row(f"devices_{name}", title, unit, entries, "devices")


# fmt: off
DEVICES = [
    _row("eager", "DQN, eager, with 12 layers", RATE, "dqn_eager", "packed_weights", layers=11),
    _row("ppo", "PPO, compiled", RATE, "ppo", "rewriting", "compiler_options", rollouts=16),
    _row("replay", "Prioritised replay cycle, compiled", "µs", "replay",
         "packed_rows", prioritized=1, added=1, batch_size=64),
    _row("uniform", "Uniform replay cycle that samples first, compiled", "µs", "replay",
         "ordered_writes", "unrolled_draws", added=1, batch_size=64, capacity=50_000, adds_last=1),
    _row("loop", "The DQN example, in a Python loop", RATE, "dqn_example",
         "donation", source="loop", steps=300),
    _row("call", "The DQN example, a training.call for each step", RATE, "dqn_example",
         "spare_replay", source="jax", steps=300, by_call=1),
    _row("argmax", "argmax, 256 by 18", "µs", "utilities", "lazy_ties", function="argmax"),
]
# fmt: on
