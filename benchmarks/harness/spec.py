"""What a row of the table is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

RATE = "steps/s"


@dataclass(frozen=True)
class Entry:
    """One program with its options.

    Attributes:
        peer: The virtual environment that it runs in. By default, that of coaxlike.
        must: The least ratio by which the row's first entry must beat this one.
        aim: The ratio to aim for.
        most: The largest ratio allowed, for a cost that must not grow.
        differs: For each item of its work that is not the first entry's, the reason.
        extra: Whether it is a variant that a quick run leaves out.
        smoke: Options that make it tiny. It is left out of a smoke run if there are none.
        checkout: Another checkout, whose coaxlike it imports.
    """

    name: str
    program: str
    options: Mapping[str, Any] = field(default_factory=dict)
    peer: str | None = None
    must: float | None = None
    aim: float | None = None
    most: float | None = None
    differs: Mapping[str, str] = field(default_factory=dict)
    extra: bool = False
    smoke: Mapping[str, Any] | None = None
    checkout: Path | None = None


@dataclass(frozen=True)
class Row:
    """Programs that are run in turn, and compared with the first.

    Attributes:
        unit: Less is better in every unit but `RATE`.
        limit: The most that the first entry's median may be.
        cold: Whether each repeat has a new process.
        seeded: Whether each repeat gets its number as its seed.
        once: Whether it is too slow to repeat.
        share: The share of the usual length of a repeat that it needs.
        platform: What JAX runs on.
    """

    name: str
    title: str
    unit: str
    entries: tuple[Entry, ...]
    group: Literal[
        "main", "growth", "slow", "simulators", "suites", "kernels", "devices", "gpu"
    ] = "main"
    limit: float | None = None
    cold: bool = False
    seeded: bool = False
    once: bool = False
    share: float = 1.0
    note: str = ""
    platform: Literal["cpu", "cuda"] = "cpu"
