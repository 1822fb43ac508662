"""Runs the programs of a row in turn, each in a process of its own."""

import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.spec import Entry, Row

ROOT = Path(__file__).parent.parent

Sample = dict[str, Any]

# A compile cache would warm a cold start, and without bytecode every import is slow.
_UNSET = "JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"
_SET = {"MUJOCO_GL": "disable"}
_PLATFORMS = {
    "cpu": {"JAX_PLATFORMS": "cpu"},
    # The programs of a row share the card's memory.
    "cuda": {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
}


class BenchmarkError(Exception):
    """A program failed, or did other work than the first of its row."""


def command(entry: Entry, python: str, **more: Any) -> list[str]:
    options = {**entry.options, **more}
    flags = [x for name, value in options.items() for x in (f"--{name.replace('_', '-')}", value)]
    return [python, "-m", f"benchmarks.programs.{entry.program}", *map(str, flags)]


def environment(platform: str) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _UNSET}
    return kept | _SET | _PLATFORMS[platform]


def measure(
    row: Row, pythons: Mapping[str | None, str], repeats: int, seconds: float
) -> dict[str, list[Sample]]:
    """The samples of each entry. Only one process is ever at work, while the others wait."""
    samples: dict[str, list[Sample]] = {entry.name: [] for entry in row.entries}

    def start(entry: Entry, **more: Any) -> Any:
        arguments = command(entry, pythons[entry.peer], seconds=seconds * row.share, **more)
        return _served(arguments, row.platform)

    with ExitStack() as stack:
        alive = {e.name: stack.enter_context(start(e)) for e in row.entries if not row.cold}
        for repeat in range(1 if row.once else repeats):
            turn = repeat % len(row.entries)  # so that none always goes first
            for entry in row.entries[turn:] + row.entries[:turn]:
                if row.cold:
                    with start(entry, **({"seed": repeat} if row.seeded else {})) as ask:
                        samples[entry.name].append(ask())
                else:
                    samples[entry.name].append(alive[entry.name]())
            check_work(row, samples)
    return samples


def check_work(row: Row, samples: Mapping[str, list[Sample]]) -> None:
    """Refuse any sample whose work is not that of the very first, unless a reason is declared."""
    first = row.entries[0].name
    wanted = samples[first][0]["work"]
    for entry in row.entries:
        for work in (sample["work"] for sample in samples[entry.name]):
            for item in sorted({*wanted, *work}):
                if work.get(item) != wanted.get(item) and not entry.differs.get(item):
                    raise BenchmarkError(
                        f"the work differs: {item} is {work.get(item)} for {entry.name} and "
                        f"{wanted.get(item)} for {first}. Make it the same, or give the reason in "
                        "the entry's `differs`."
                    )


@contextmanager
def _served(arguments: list[str], platform: str) -> Iterator[Any]:
    """Starts a program and waits until it is ready. Gives a function that asks for a repeat."""
    env = environment(platform)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        process: Any = subprocess.Popen([*arguments, "--serve"], cwd=ROOT, env=env, **pipes)

        def read() -> Sample:
            for line in process.stdout:
                if line.startswith(b"{"):  # libraries print notices too
                    return json.loads(line)
            status = process.wait()
            log.seek(0)
            raise BenchmarkError(
                f"`{shlex.join(arguments)}` ended with status {status}:\n{log.read()[-3_000:]}"
            )

        def ask() -> Sample:
            with suppress(BrokenPipeError):  # read says why
                os.write(process.stdin.fileno(), b"\n")
            return read()

        with process:
            try:
                read()
                yield ask
            finally:
                process.kill()
