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
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import STARTED
from benchmarks.harness.compiling import CompileClock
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


class Dispatch(NamedTuple):
    """The compiled call that a run makes, for its kernels to be counted."""

    jitted: Any
    args: Sequence[Any]
    rounds: int = 1  # the steps, or rollouts, that its loops of static length hold
    options: Mapping[str, Any] | None = None  # XLA's


class _Training(NamedTuple):
    """A `Measure` of a training program, which can also give the call that it dispatches."""

    measure: Measure
    dispatch: Callable[[], Dispatch]

    def __call__(self, seconds: float) -> dict[str, Any]:
        return self.measure(seconds)


def training(
    run: Callable[[], object],
    steps: int,
    updates: Callable[[], int],
    dispatch: Callable[[], Dispatch] | None = None,
    **work: Any,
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

    return measure if dispatch is None else _Training(measure, dispatch)


def _kernels(measure: Measure) -> float:
    """The kernels and copies that one step, or one rollout, of a training program would queue."""
    if not isinstance(measure, _Training):
        sys.exit("this program does not say which call it dispatches, so it cannot be counted")
    jitted, args, rounds, options = measure.dispatch()
    kernels = importlib.import_module("benchmarks.harness.kernels")
    return kernels.compile_for_h100(jitted, *args, options=options).in_loops() / rounds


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


def main(setup: Callable[..., Measure]) -> None:
    """Each argument of `setup` becomes an option, of the type of its default."""
    parser = argparse.ArgumentParser(description=sys.modules[setup.__module__].__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="the least time for a repeat")
    parser.add_argument("--serve", action="store_true", help="repeat for each line of input")
    parser.add_argument("--xla-threads", type=int, help="by default, one for each core")
    parser.add_argument("--without", choices=SWITCHES, help="a speed device to switch off")
    parser.add_argument(
        "--report",
        choices=["start", "kernels"],
        help="in place of the speed: the seconds to the first result, or a GPU's kernels a step",
    )
    for name, parameter in inspect.signature(setup).parameters.items():
        flag, default = "--" + name.replace("_", "-"), parameter.default
        parser.add_argument(flag, type=type(default), default=default, help=f"default: {default}")
    options = vars(parser.parse_args())
    seconds, serves, report = (options.pop(name) for name in ("seconds", "serve", "report"))
    if threads := options.pop("xla_threads"):  # as training.set_num_threads does, for peers too
        os.environ["PJRT_NPROC"] = str(threads)
    if device := options.pop("without"):
        SWITCHES[device]()

    clock = CompileClock()
    if importlib.util.find_spec("jax"):
        importlib.import_module("jax.monitoring").register_event_duration_secs_listener(clock)
    imported = time.perf_counter()
    measure = setup(**options)
    ready = time.perf_counter() - STARTED
    instead: dict[str, Any] = {}
    if report == "start":
        stages = {"imports": imported - STARTED, **clock.stages(imported, STARTED + ready)}
        instead = {"value": STARTED + ready - imported, "stages": stages}
    elif report == "kernels":
        instead = {"value": _kernels(measure), "compile_seconds": None}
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
        print(json.dumps(result | instead), flush=True)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    if "coaxlike" in sys.modules:  # a checkout need not be installed
        versions["coaxlike"] = sys.modules["coaxlike"].__version__
    for module, distribution in DISTRIBUTIONS.items():
        if module in sys.modules:
            versions[distribution] = importlib.metadata.version(distribution)
    return versions
