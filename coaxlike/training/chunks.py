"""Takes a number of steps as one compiled call."""

import inspect
from contextlib import nullcontext
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from coaxlike._base.checks import check_fits_jax
from coaxlike._base.hosts import from_each
from coaxlike._base.references import is_jitted, reachable
from coaxlike._base.signals import Uninterrupted
from coaxlike._base.statics import Body, Static
from coaxlike._rows.storage import Storage
from coaxlike.checkpoint.episodes import cut_episodes
from coaxlike.core.agent import Agent
from coaxlike.core.component import Component, has_storage, locked
from coaxlike.core.graph import Changes, Graph, slots_of, walk, write_back
from coaxlike.core.programs import Constants, cached_program
from coaxlike.training.chunk_program import (
    NO_FAILURE,
    ChunkProgram,
    ChunkResult,
    by_donation,
    compile_chunk,
)
from coaxlike.training.devices import place
from coaxlike.training.health import Member, unequal_replica
from coaxlike.training.outputs import metrics
from coaxlike.training.steps import Chunk, StepFunction, Steps
from coaxlike.training.stop_switch import StopSwitch
from coaxlike.training.stopping import Signals
from coaxlike.typing import PyTree


class _Compiled(NamedTuple):
    program: ChunkProgram
    switch: StopSwitch
    constants: Constants
    references: list[Static]  # all that the step referred to when it was traced


class CompiledSteps(Steps):
    """Compiled chunks, whose results are written to the agent's own objects."""

    def __init__(
        self, step: StepFunction, agent: Agent, sweep_axes: int, mesh: Mesh | None, signals: Signals
    ) -> None:
        # The checks on values could not get out of a jit of the user's own.
        super().__init__(inspect.unwrap(step) if is_jitted(step) else step, agent, sweep_axes)
        self._sweep_axes, self._mesh, self._signals = sweep_axes, mesh, signals
        self.constant_step, self._is_first_chunk = self._step, True
        if mesh is not None:
            self.has_many_hosts = len({device.process_index for device in mesh.devices.flat}) > 1

    def _take(self, stop: int) -> Chunk:
        graph, nodes = walk([self.agent])
        # A run's own mesh takes the place of any that the user has set.
        with locked(nodes), nullcontext() if self._mesh is None else jax.set_mesh(self._mesh):
            values = [
                field._give_up(nodes[i], name)
                if isinstance(field, Storage)
                else field._as_leaves(nodes[i], name)
                for i, name, field in slots_of(graph)
            ]
            check_fits_jax(values)
            if self._mesh is not None:
                values = place(graph, values, self._mesh, is_sweep=self._sweep_axes > 0)
            compiled = self._compiled(graph, nodes, values)
            take = self._with_python if compiled.switch.simulators else self._in_jax
            result = take(compiled, values, stop)
        is_data_parallel = self._mesh is not None and not self._sweep_axes
        if is_data_parallel and (path := unequal_replica(self.agent)):
            self.is_savable = False
            raise ValueError(f"agent.{path} has come to differ between the devices")
        failed = np.argwhere(result.failed_step != NO_FAILURE).tolist()
        errors = {tuple(member): _error(result, tuple(member)) for member in failed}
        return Chunk(metrics.fetched(result.totals), errors)

    def _in_jax(self, compiled: _Compiled, values: list[PyTree], stop: int) -> ChunkResult:
        """Go on until ``stop``, or a step in which a check fails."""
        graph, nodes = walk([self.agent])
        before = {(i, name): nodes[i]._traced[name] for i, name, _ in slots_of(graph)}
        start, arguments = self.t, by_donation(graph, values)
        with Uninterrupted():
            after, _, result = compiled.program.run(*arguments, np.int32(start), np.int32(stop))
            write_back(nodes, _as_held(graph, after))
            self.t = stop
        try:
            result = jax.device_get(result)
        except Exception:  # none of the results can be read
            write_back(nodes, before)
            self.t = start
            raise
        if self._sweep_axes or result.failed_step == NO_FAILURE:
            return result
        self.t, self.has_failed_everywhere = int(result.t), True
        # To carry the previous values would slow every run, so the good steps are taken again.
        if compiled.program.has_effects or any(map(has_storage, nodes)):
            self.is_savable = False
        else:
            after = compiled.program.run(*arguments, np.int32(start), result.failed_step)[0]
            write_back(nodes, _as_held(graph, after))
            self.t -= 1
        raise _error(result, ())

    def _with_python(self, compiled: _Compiled, values: list[PyTree], stop: int) -> ChunkResult:
        """Go on until ``stop``, a signal or a failure, whose step is then undone."""
        graph, nodes = walk([self.agent])
        arguments = *by_donation(graph, values), np.int32(self.t), np.int32(stop)
        with compiled.switch.watching(self._signals):
            values, earlier, result = compiled.program.run(*arguments)
            result = jax.device_get(result)
            t, error = int(result.t.max()), compiled.switch.take_error()
            if not self._sweep_axes and result.failed_step != NO_FAILURE and error is None:
                # The rest of that step has run, and may have stored rows that mean nothing.
                error, self.is_savable = _error(result, ()), not any(map(has_storage, nodes))
            if self.has_many_hosts:
                with jax.set_mesh(None):
                    flags = from_each(0 if error is None else 1 if self.is_savable else 2)
                self.has_failed_everywhere, self.is_savable = any(flags), max(flags) < 2
                if self.has_failed_everywhere:
                    error = error or RuntimeError("an environment failed in another process")
            if error is not None:
                values, t = [earlier.get(i, x) for i, x in enumerate(values)], t - 1
            write_back(nodes, _as_held(graph, values))
            self.t = t
            if error is not None:
                cut_episodes(nodes)
                raise error
        return result

    def _compiled(self, graph: Graph, nodes: list[Component], values: list[PyTree]) -> _Compiled:
        settings = graph, self._sweep_axes, self._mesh

        def make(constants: Constants) -> _Compiled:
            switch = StopSwitch()
            # This traces the step now, while Ctrl-C is not yet deferred.
            program = compile_chunk(self._step, *settings, values, constants, switch)
            return _Compiled(program, switch, constants, self._references())

        compiled = cached_program(self.agent, key := (Body(self._step), *settings), make)
        if self._is_first_chunk and compiled.references != self._references():
            del self.agent._memo.programs[key]  # a global has changed since an earlier run
            compiled = cached_program(self.agent, key, make)
        self._is_first_chunk = False
        # In a sweep, even a value that never changes would come with the axes of all members.
        slots = enumerate(slots_of(graph))
        stale = (slot[:2] for k, slot in slots if self._sweep_axes or k in compiled.program.changed)
        compiled.constants.refuse_stale(nodes, stale)
        return compiled

    def _references(self) -> list[Static]:
        return [Static(x) for _, x, _ in reachable("", self._step, depth=6)]


def _as_held(graph: Graph, values: list[PyTree]) -> Changes:
    return {
        (i, name): field._close(value) if isinstance(field, Storage) else value
        for (i, name, field), value in zip(slots_of(graph), values, strict=True)
    }


def _error(result: ChunkResult, member: Member) -> Exception:
    """Return the error that an eager call would have raised, with the failed step's number."""
    error = jax.tree.map(lambda x: x[member], result.check_results).error()
    return type(error)(f"step {result.failed_step[member]} failed: {error}")
