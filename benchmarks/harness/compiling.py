"""Adds up the time that JAX says it spends on tracing, lowering and compiling."""

import time
from typing import Any, NamedTuple

_STAGES = {
    "/jax/core/compile/jaxpr_trace_duration": "tracing",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lowering",
    "/jax/core/compile/backend_compile_duration": "XLA",
}


class Span(NamedTuple):
    start: float
    end: float
    stage: str
    function: str


class CompileClock:
    """A listener for `jax.monitoring`. A span that lies inside another counts once."""

    def __init__(self) -> None:
        self.spans: list[Span] = []

    def __call__(self, event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        if event in _STAGES:
            now, name = time.perf_counter(), fun_name.removeprefix("jit(").removesuffix(")")
            self.spans.append(Span(now - seconds, now, _STAGES[event], name))

    def seconds(self, since: float = 0.0) -> float:
        return _covered(self.spans, since)

    def stages(self, start: float, end: float) -> dict[str, float]:
        """Split a start-up. Its main function is the one that XLA took longest over."""
        compiled = (span for span in self.spans if span.stage == "XLA")
        main = max(compiled, key=lambda span: span.end - span.start).function
        own = [span for span in self.spans if span.function == main]
        stages = {"constructors": min(own).start - start}
        stages |= {x: _covered([s for s in own if s.stage == x], start) for x in _STAGES.values()}
        return {**stages, "running": end - start - sum(stages.values())}


def _covered(spans: list[Span], since: float) -> float:
    total, reached = 0.0, since
    for start, end, *_ in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
