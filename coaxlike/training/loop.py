"""The function that runs a whole training."""

import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh

from coaxlike import checkpoint
from coaxlike._checks import is_eager
from coaxlike.core.agent import Agent
from coaxlike.errors import TraceError
from coaxlike.ops.arguments import as_count
from coaxlike.training.chunks import compiled_chunk, eager_chunk
from coaxlike.training.devices import Step, as_mesh
from coaxlike.training.metrics import means
from coaxlike.training.reporting import Reporter
from coaxlike.training.rollouts import needs_host

_NUM_CHUNKS = 100
_LONGEST_CHUNK = 10_000
_LAST_STEP = 2**31 - 1


class Run(NamedTuple):
    """What :func:`run` returns.

    Attributes:
        agent: The agent after the last finished chunk.
        metrics: For each name, an array with a row for each chunk, and then the axes of a sweep.
            A row is the mean over the chunk, or NaN if nothing was reported. ``step`` and
            ``env_steps`` say how far the run had come, and ``skipped_updates`` counts the updates
            so far that were skipped for a gradient that was not finite.
        step: The number of the next step.
        status: ``"finished"``, ``"stopped"`` by the callback, or ``"interrupted"`` by Ctrl-C.

    >>> from coaxlike import Agent
    >>> run(lambda agent, t: (agent, {"t": t}), Agent(), 2, progress=False)
    Run(status='finished', step=2, metrics=['step', 't'])
    """

    agent: Any
    metrics: dict[str, np.ndarray]
    step: int
    status: Literal["finished", "stopped", "interrupted"]

    def __repr__(self) -> str:
        return f"Run(status={self.status!r}, step={self.step}, metrics={sorted(self.metrics)})"


def run(
    step: Step,
    agent: Agent,
    num_steps: int,
    *,
    start: int = 0,
    chunk_size: int | None = None,
    compiled: bool | None = None,
    sweep_axes: int = 0,
    mesh: Mesh | None = None,
    callback: Callable[[Any, dict[str, Any]], Any] | None = None,
    progress: bool = True,
    tensorboard_dir: str | os.PathLike[str] | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    keep_checkpoints: int = 3,
) -> Run:
    """Call ``step(agent, t)`` for each ``t`` in ``range(start, num_steps)``, a chunk at a time.

    The agent is trained in place. Ctrl-C ends the run when the chunk does; a second Ctrl-C raises
    ``KeyboardInterrupt`` at once.

    Args:
        step: Returns ``(agent, report)``. The report holds numbers and arrays, in dicts that name
            them and in tuples. An :class:`~coaxlike.envs.Outcome` in it gives ``episode_return``
            and ``episode_length`` of the episodes that ended. What a
            :class:`~coaxlike.core.Maybe` holds counts only where it ran.
        agent: The agent.
        num_steps: The step to stop before.
        start: The first step.
        chunk_size: The number of steps between reports. By default a hundredth of the run, and at
            most 10,000.
        compiled: Whether a chunk is one compiled call, in which ``t`` is traced. By default it is,
            unless the agent holds a Gymnasium environment.
        sweep_axes: The number of ``vmap`` calls that the agent was built under.
        mesh: Devices along one axis. A sweep's first axis is spread over them, and any other run
            is :func:`data_parallel`.
        callback: Called after each chunk, with the agent and that chunk's metrics. If it returns
            something true, the run stops.
        progress: Whether to show a progress bar.
        tensorboard_dir: A folder for TensorBoard's event file. A sweep's lanes are averaged.
        checkpoint_dir: A folder to save the agent in. If it already holds a good checkpoint, the
            run resumes from the newest one, with a new agent of which ``agent`` is the template.
        checkpoint_every: The number of steps between checkpoints, rounded up to whole chunks. By
            default, a tenth of the run. The run also saves when it ends.
        keep_checkpoints: How many of the newest checkpoints to keep.

    >>> import coaxlike
    >>> def step(agent, t):
    ...     agent.total += t
    ...     return agent, {"t": t}
    >>> result = run(step, coaxlike.Agent(total=0), 10, chunk_size=5, progress=False)
    >>> int(result.agent.total), result.metrics["t"].tolist()
    (45, [2.0, 7.0])
    """
    if not is_eager():
        raise TraceError(
            "run works on the host. Under a JAX transform, use jax.lax.scan(step, ...)."
        )
    num_steps, t = as_count(num_steps, "num_steps", 0), as_count(start, "start", 0)
    size = (
        min(max(num_steps // _NUM_CHUNKS, 1), _LONGEST_CHUNK) if chunk_size is None else chunk_size
    )
    size, keep = as_count(size, "chunk_size"), as_count(keep_checkpoints, "keep_checkpoints")
    every = max(num_steps // 10, 1) if checkpoint_every is None else checkpoint_every
    every = as_count(every, "checkpoint_every")
    if checkpoint_every is not None and checkpoint_dir is None:
        raise ValueError("checkpoint_every needs a checkpoint_dir")
    take_steps = _stepper(step, agent, num_steps, compiled, sweep_axes, mesh)
    if checkpoint_dir is not None and (found := checkpoint.load_latest(checkpoint_dir, agent)):
        agent, t = found

    status: Any = "finished"
    saved = t
    with ExitStack() as stack:
        reporter = stack.enter_context(closing(Reporter(t, num_steps, progress, tensorboard_dir)))
        interrupted = stack.enter_context(_deferred_interrupt())
        while t < num_steps and status == "finished":
            first, t = t, min(t + size, num_steps)
            agent, totals = take_steps(agent, first, t)
            metrics = reporter.record(agent, t, means(totals))
            if callback is not None and callback(agent, metrics):
                status = "stopped"
            elif interrupted.is_set() and t < num_steps:
                status = "interrupted"
            is_last = t == num_steps or status != "finished"
            if checkpoint_dir is not None and (is_last or t - saved >= every):
                checkpoint.save_numbered(checkpoint_dir, agent, saved := t, keep=keep)
    if status == "interrupted":
        warnings.warn(f"the run was interrupted before step {t}", stacklevel=2)
    return Run(agent, reporter.history(), t, status)


def _stepper(
    step: Step, agent: Agent, num_steps: int, compiled: bool | None, sweep_axes: int, mesh: Any
) -> Callable[[Agent, int, int], Any]:
    if not callable(step):
        raise TypeError(f"step must be a function (agent, t), got {step!r}")
    sweep_axes, on_host = as_count(sweep_axes, "sweep_axes", 0), needs_host(agent)
    if not (not on_host if compiled is None else compiled):
        if sweep_axes or mesh is not None:
            raise ValueError("a sweep or a mesh needs a compiled run, and so a JAX environment")
        return partial(eager_chunk, step)
    if num_steps > _LAST_STEP:
        raise ValueError(f"a compiled run counts to at most {_LAST_STEP}, got {num_steps} steps")
    mesh = None if mesh is None else as_mesh(mesh)
    return partial(compiled_chunk, step, sweep_axes=sweep_axes, mesh=mesh)


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Within the block, the first Ctrl-C only sets the event."""
    event, previous = threading.Event(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield event
        return

    def on_interrupt(*_: Any) -> None:
        event.set()
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, previous)
