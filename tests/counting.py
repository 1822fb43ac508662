"""Counts compilations and dispatches, so that tests can guard speed without a clock."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import jax

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: (
        event.endswith("jaxpr_to_mlir_module_duration") and _compilations.append(event)
    )
)


@contextmanager
def count_compilations():
    """Yields a function that, after the block, gives the number of programs lowered in it."""
    start, stop = len(_compilations), []
    yield lambda: stop[0] - start
    stop.append(len(_compilations))


@contextmanager
def count_dispatches():
    """Yields a function that, after the block, gives the number of programs run in it."""
    names = []
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            yield lambda: sum(name.endswith("ExecuteHelperOnSingleDevice") for name in names)
        [path] = Path(folder).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(path)).planes
        names += [e.name for plane in planes for line in plane.lines for e in line.events]
