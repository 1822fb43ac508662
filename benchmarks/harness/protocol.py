"""Turns a program's `setup` into a command that prints a measurement as one line of JSON.

It runs in every peer's environment, so it imports only the standard library.
"""

import argparse
import importlib.metadata
import importlib.util
import inspect
import json
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import STARTED
from benchmarks.harness.switches import SWITCHES

#: Given the least number of seconds to take, gives a "value", and the "work" that it stands for.
Measure = Callable[[float], dict[str, Any]]

DISTRIBUTIONS = {
    "ale_py": "ale-py",
    "coax": "coax",
    "cpprb": "cpprb",
    "flashbax": "flashbax",
    "gymnasium": "gymnasium",
    "gymnax": "gymnax",
    "jax": "jax",
    "mctx": "mctx",
    "mujoco": "mujoco",
    "numpy": "numpy",
    "rejax": "rejax",
    "rltools": "rltools",
    "sbx": "sbx-rl",
    "stable_baselines3": "stable-baselines3",
    "torch": "torch",
}


def training(
    run: Callable[[], object], steps: int, updates: Callable[[], int], **work: Any
) -> Measure:
    """Steps a second. `run` makes so many environment steps, and waits for the device.

    `updates` reads the optimiser's own counter, so a skipped or a doubled update shows.
    """
    run()
    updates()  # either may compile on its first call

    def measure(seconds: float) -> dict[str, Any]:
        before = updates()
        calls, elapsed = _repeat(run, seconds, 1)
        per_step = round((updates() - before) / (calls * steps), 6)
        return {"value": calls * steps / elapsed, "work": {**work, "updates_per_step": per_step}}

    return measure


def calling(call: Callable[[], object], **work: Any) -> Measure:
    """Microseconds a call. The call waits for the device."""
    call()
    between_clocks = _repeat(call, 0.01, 1)[0]

    def measure(seconds: float) -> dict[str, Any]:
        calls, elapsed = _repeat(call, seconds, between_clocks)
        return {"value": 1e6 * elapsed / calls, "work": work}

    return measure


def _repeat(call: Callable[[], object], seconds: float, between_clocks: int) -> tuple[int, float]:
    calls, start = 0, time.perf_counter()
    while True:
        for _ in range(between_clocks):
            call()
        calls += between_clocks
        if (elapsed := time.perf_counter() - start) >= seconds:
            return calls, elapsed


def megabytes(field: str = "VmRSS") -> float:
    """Resident memory. Unlike `getrusage`, this does not inherit the peak of the parent."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


class CompileClock:
    """The time that JAX spends tracing, lowering and compiling. Nested spans count once."""

    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []

    def __call__(self, event: str, seconds: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            now = time.perf_counter()
            self.spans.append((now - seconds, now))

    def seconds(self, since: float = 0.0) -> float:
        total, reached = 0.0, since
        for start, end in sorted(self.spans):
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return total


def main(setup: Callable[..., Measure]) -> None:
    """Each argument of `setup` becomes an option, of the type of its default."""
    parser = argparse.ArgumentParser(description=sys.modules[setup.__module__].__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="the least time for a repeat")
    parser.add_argument("--serve", action="store_true", help="repeat for each line of input")
    parser.add_argument("--xla-threads", type=int, help="by default, one for each core")
    parser.add_argument("--without", choices=SWITCHES, help="a speed device to switch off")
    for name, parameter in inspect.signature(setup).parameters.items():
        flag, default = "--" + name.replace("_", "-"), parameter.default
        parser.add_argument(flag, type=type(default), default=default, help=f"default: {default}")
    options = vars(parser.parse_args())
    seconds, serves = options.pop("seconds"), options.pop("serve")
    if threads := options.pop("xla_threads"):  # as training.set_num_threads does, for peers too
        os.environ["PJRT_NPROC"] = str(threads)
    if device := options.pop("without"):
        SWITCHES[device]()

    clock = CompileClock()
    if importlib.util.find_spec("jax"):
        importlib.import_module("jax.monitoring").register_event_duration_secs_listener(clock)
    measure = setup(**options)
    ready = time.perf_counter() - STARTED
    if serves:
        print("{}", flush=True)
    for _ in sys.stdin if serves else range(1):
        start = time.perf_counter()
        result = {"work": {}, **measure(seconds)}
        result |= {
            "start_up_seconds": ready,
            "compile_seconds": clock.seconds() if clock.spans else None,
            "compile_seconds_in_repeat": clock.seconds(start),
            "peak_megabytes": megabytes("VmHWM"),
            "versions": _versions(),
        }
        print(json.dumps(result), flush=True)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    if "coaxlike" in sys.modules:  # a checkout need not be installed
        versions["coaxlike"] = sys.modules["coaxlike"].__version__
    for module, distribution in DISTRIBUTIONS.items():
        if module in sys.modules:
            versions[distribution] = importlib.metadata.version(distribution)
    return versions
