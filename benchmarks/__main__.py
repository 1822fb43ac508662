"""Runs coaxlike and its peers in turn on the same work, and writes a table, JSON and a chart."""

import argparse
import json
import os
import platform
import re
import shlex
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import chart, installing, measuring, summary, table
from benchmarks.harness.spec import Row
from benchmarks.harness.switches import SWITCHES
from benchmarks.rows import cpu, gpu, variants

HERE = Path(__file__).parent
CORES = len(os.sched_getaffinity(0))
UNOPTIMIZED = "--xla_backend_optimization_level=0"

#: For each size: the rows, the repeats, and the seconds that a repeat takes at least.
SIZES = {
    "full": (["main", "growth"], 7, 2.0),
    "quick": (["main"], 5, 0.5),
    "smoke": (["all"], 1, 0.0),
    "small": (["all"], 1, 0.0),
}


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, add_size = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add_size("--quick", action="store_true", help="no peers, and short repeats")
    add_size("--smoke", action="store_true", help="no peers, and sizes that only show that it runs")
    add_size("--small", action="store_true", help="with --gpu: tiny sizes on a CPU, with the peers")
    add("--gpu", action="store_true", help="the rows for an NVIDIA GPU, and no others")
    add("--rows", nargs="+", metavar="NAME", help="rows, or groups of them: see --list")
    add("--list", action="store_true", help="show each row's commands, and stop")
    add("--against", nargs="+", type=Path, default=[], help="other checkouts to pair ours with")
    add("--without", nargs="+", choices=SWITCHES, default=[], help="speed devices to switch off")
    add("--alone", action="store_true", help="of each row, only the first program and its pairs")
    add("--together", action="store_true", help="warm all programs up at once, on many cores")
    add("--repeats", type=int)
    add("--seconds", type=float, help="the least time that a repeat of a training loop takes")
    add("--python", default=sys.executable, help="the Python that runs coaxlike and bare JAX")
    add("--peers", type=Path, default=HERE / ".peers", help="the folder of the peers' environments")
    add("--peer-python", default=sys.executable, help="the Python to make them from")
    add("--no-install", action="store_true", help="run the peers with --python, which has them")
    add("--output", type=Path, default=HERE / ".results", help="the folder for the results")
    args = parser.parse_args(argv)

    if args.small and not args.gpu:
        parser.error("--small needs --gpu")
    size = next((name for name in SIZES if getattr(args, name, False)), "full")
    names, repeats, seconds = SIZES[size]
    args.repeats = repeats if args.repeats is None else args.repeats
    args.seconds = seconds if args.seconds is None else args.seconds
    if args.repeats < 1 or not 0 <= args.seconds < float("inf"):
        parser.error("--repeats must be at least 1, and --seconds finite and not negative")
    for name in "python", "peer_python":
        if not (found := shutil.which(getattr(args, name))):
            parser.error(f"there is no program {getattr(args, name)!r}")
        setattr(args, name, os.path.abspath(found))  # resolving a link would leave its venv
    try:
        names = args.rows or (["all"] if args.list or args.gpu else names)
        chosen = variants.choose((gpu if args.gpu else cpu).ROWS, names)
    except ValueError as error:
        parser.error(str(error))
    if missing := [path for path in args.against if not (path / "coaxlike").is_dir()]:
        parser.error(f"--against takes checkouts, and {missing[0]} has no folder coaxlike")
    if args.small or args.smoke:
        chosen = [variants.tiny(row) for row in chosen]
    if args.quick or args.smoke:
        chosen = [variants.quick(row) for row in chosen]
    args.on_gpu = any(row.platform == "cuda" for row in chosen)
    if args.on_gpu:  # a peer's environment has a JAX for one platform
        args.peers /= "cuda"
    if not (chosen := [row for row in chosen if row.entries]):
        parser.error("none of these rows has a smoke size")
    return args, [variants.paired(row, args.against, args.without, args.alone) for row in chosen]


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{CORES} cores of {models[0] if models else platform.machine()}"


def show(chosen: list[Row], folder: Path, python: str) -> None:
    for row in chosen:
        print(f"{row.name} ({row.group}): {row.title}")
        for entry in row.entries:
            its_python = str(installing.python_of(entry.peer, folder)) if entry.peer else python
            print("   ", shlex.join(measuring.command(entry, its_python)))


def main(argv: list[str]) -> int:
    """Return 1 if a program failed or did other work. A missed target shows only in the results."""
    args, chosen = parse(argv)
    if args.list:
        show(chosen, args.peers, args.python)
        return 0
    if args.smoke or args.small:  # most of it is compiling
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {UNOPTIMIZED}".strip()
    args.output.mkdir(parents=True, exist_ok=True)
    pythons: dict[str | None, str] = {None: args.python}
    hardware, pins = machine(), []
    try:
        if args.on_gpu:
            card, jax = installing.gpu_of(args.python)
            hardware, pins = f"one {card}, and {hardware}", [jax]
        counted = {entry.peer for row in chosen if row.group == "kernels" for entry in row.entries}
        compiler = installing.compiler_of(args.python) if counted else []
        for peer in sorted({entry.peer for row in chosen for entry in row.entries if entry.peer}):
            pythons[peer] = args.python
            if not args.no_install:
                more = compiler if peer in counted else pins
                pythons[peer] = installing.install(peer, args.peers, args.peer_python, more)
    except RuntimeError as error:
        sys.exit(str(error))

    runner = measuring.Runner(pythons, args.repeats, args.seconds)

    def run(row: Row) -> summary.Result:
        start = time.perf_counter()
        try:
            samples = runner.measure(row)
        except measuring.BenchmarkError as error:  # the other rows are still worth having
            print(f"{row.name} failed: {error}", file=sys.stderr)
            return {**summary.heading(row), "error": str(error)}
        print(f"{row.name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        return summary.summarize(row, samples)

    command = shlex.join(["python", "-m", "benchmarks", *argv])
    results: summary.Result = {"command": command, "machine": hardware, "rows": []}
    with ThreadPoolExecutor(CORES) as pool, ExitStack() as stack:
        if args.together:
            runner.warm_up_together(chosen, stack)
        # The timings of a smoke run mean nothing, so its rows can share the machine.
        for result in pool.map(run, chosen) if args.smoke else map(run, chosen):
            results["rows"].append(result)
            (args.output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
            (args.output / "results.md").write_text(table.markdown(results), encoding="utf-8")
    chart.draw(results, args.output / "results.png")
    print(table.markdown(results))
    return int(any("error" in row for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
