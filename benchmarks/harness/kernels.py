"""Counts the kernels and copies that a program would queue on an H100. It needs no card.

XLA compiles for a GPU that is only described to it. That takes JAX's CUDA plugin and NVIDIA's
assembler: see the README. Nothing is timed, and autotuning on a real card may change a count.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

# The figures are those of XLA's own description of the H100 SXM.
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "thread_dim_limit_x": 1024,
    "thread_dim_limit_y": 1024,
    "thread_dim_limit_z": 64,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65_535,
    "block_dim_limit_z": 65_535,
    "registers_per_core_limit": 65_536,
    "registers_per_block_limit": 65_536,
    "shared_memory_per_block": 49_152,
    "shared_memory_per_block_optin": 232_448,
    "shared_memory_per_core": 233_472,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3_350 * 10**9,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    **dict.fromkeys(
        ["driver_version", "runtime_version", "compile_time_toolkit_version"], '"13.0.0"'
    ),
}
_H100 = (
    'platform_name: "CUDA" device_description_str: "H100" dnn_version_info { major: 9 minor: 10 } '
    f"gpu_device_info {{ {' '.join(f'{name}: {x}' for name, x in _DEVICE.items())} }}"
)

# These only name values, and queue nothing.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_FREE |= {"after-all", "add-dependency"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r" = (.*?)\s([a-z][a-z-]*)\(")


class Operation(NamedTuple):
    """A kernel, a copy or a library call."""

    kind: str
    elements: int  # of its first result
    times: int  # how often the static loops round it run it
    in_loop: bool
    text: str


class Compiled:
    """A program as XLA has compiled it. A branch stands for its arm with the most operations."""

    def __init__(self, text: str) -> None:
        found = _COMPUTATION.findall(text)
        self.text, self.computations = text, {name: body for _, name, body in found}
        [self._entry] = [name for is_entry, name, _ in found if is_entry]

    def operations(self) -> list[Operation]:
        """Return all that the program queues. A loop of traced length counts as one round."""
        return list(self._walk(self._entry, 1, False))

    def in_loops(self) -> int:
        """Return the number of operations that the loops queue, without what runs only once."""
        return sum(x.times for x in self.operations() if x.in_loop)

    def _walk(self, name: str, times: int, in_loop: bool) -> Iterator[Operation]:
        for line in self.computations[name].splitlines():
            if not (found := _INSTRUCTION.search(line)) or found[2] in _FREE:
                continue
            if found[2] == "while":
                rounds = re.findall(r'"known_trip_count":\{"n":"(\d+)"', line)
                # A GPU computes the condition only of a loop whose length is not known.
                parts = re.findall(rf"(?:body{'' if rounds else '|condition'})=%([\w.-]+)", line)
                for part in parts:
                    yield from self._walk(part, times * int(rounds[0] if rounds else 1), True)
            elif found[2] in ("conditional", "call"):
                called = " ".join(re.findall(r"(?:_computations?|to_apply)=(\{.*?\}|\S+)", line))
                arms = (self._walk(x, times, in_loop) for x in re.findall(r"%([\w.-]+)", called))
                yield from max(map(list, arms), key=lambda arm: sum(x.times for x in arm))
            else:
                shape = re.findall(r"\d+", re.findall(r"\[(.*?)\]", found[1])[0])
                yield Operation(found[2], math.prod(map(int, shape)), times, in_loop, line)


def compile_for_h100(jitted: Any, *args: Any, options: Mapping[str, Any] | None = None) -> Compiled:
    """Compile a jitted function for arguments with the shapes of these."""
    topology = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology="1x1x1")
    card = jax.sharding.SingleDeviceSharding(topology.devices[0])

    def on_card(x: Any) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(x)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=card, weak_type=kind.weak_type)

    lowered = jitted.trace(*jax.tree.map(on_card, args)).lower()
    return Compiled(lowered.compile(dict(options or {})).as_text())
