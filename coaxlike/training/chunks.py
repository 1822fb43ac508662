"""Takes a number of steps as one compiled call."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from coaxlike._base.checks import PASSED, Failure, Verdicts, check_fits_jax, collect_checks
from coaxlike._base.per_env import carried_shape
from coaxlike._base.signals import Uninterrupted
from coaxlike._base.statics import Body
from coaxlike._rows.storage import Storage
from coaxlike.core.agent import Agent
from coaxlike.core.component import locked
from coaxlike.core.graph import Graph, build, slots_of, walk, write_back
from coaxlike.core.paths import field_paths
from coaxlike.core.programs import Constants, cached_program
from coaxlike.training import metrics
from coaxlike.training.devices import data_parallel, place, using, values_after
from coaxlike.training.steps import Chunk, Step, Steps, checked
from coaxlike.typing import PyTree


class CompiledSteps(Steps):
    """The results land in the agent's own objects, as they do in a Python loop."""

    def __init__(self, step: Step, agent: Agent, sweep_axes: int, mesh: Mesh | None) -> None:
        super().__init__(step, agent)
        self._sweep_axes, self._mesh = sweep_axes, mesh

    def take(self, stop: int) -> Chunk:
        graph, nodes = walk([self.agent])
        start, slots, mesh = self.t, slots_of(graph), self._mesh
        with locked(nodes), using(mesh):
            before = {(i, name): nodes[i]._traced[name] for i, name, _ in slots}
            values = [
                field._give_up(nodes[i], name)
                if isinstance(field, Storage)
                else field._as_leaves(nodes[i], name)
                for i, name, field in slots
            ]
            check_fits_jax(values)
            if mesh is not None:
                values = place(graph, values, mesh, is_sweep=self._sweep_axes > 0)
            arguments = *_by_donation(graph, values), np.int32(start), np.int32(stop)

            def make(constants: Constants) -> Any:
                program = _compile(self._step, graph, self._sweep_axes, mesh, constants)
                program.trace(*arguments)  # now, while Ctrl-C still works
                return program

            key = Body(self._step), graph, self._sweep_axes, mesh
            program = cached_program(self.agent, key, make)
            with Uninterrupted():
                values, totals, verdicts = program(*arguments)
                after = {
                    (i, name): field._close(value) if isinstance(field, Storage) else value
                    for (i, name, field), value in zip(slots, values, strict=True)
                }
                write_back(nodes, after)
                self.t = stop
            try:
                jax.block_until_ready(totals)
            except Exception:  # none of the results can be read
                write_back(nodes, before)
                self.t = start
                raise
        return Chunk(metrics.fetched(totals), verdicts.failures())


def _by_donation(graph: Graph, values: list[PyTree]) -> tuple[dict[int, Any], dict[int, Any]]:
    """The replay storage, which a chunk overwrites in place, and all the rest."""
    groups: tuple[dict[int, Any], dict[int, Any]] = {}, {}
    for i, ((*_, field), value) in enumerate(zip(slots_of(graph), values, strict=True)):
        groups[not isinstance(field, Storage)][i] = value
    return groups


def _widened(graph: Graph, values: list[PyTree], others: list[PyTree]) -> list[PyTree]:
    """The values, with an array for each number that the others have for each environment."""
    rows = zip(slots_of(graph), field_paths(graph), values, others, strict=True)
    return [
        jnp.broadcast_to(x, carried_shape(f"agent.{path}", x, other)) if field._per_env else x
        for (*_, field), path, x, other in rows
    ]


def _compile(
    step: Step, graph: Graph, sweep_axes: int, mesh: Mesh | None, constants: Constants
) -> Any:
    def checked_step(agent: Agent, t: jax.Array) -> tuple[Agent, Any]:
        with collect_checks(Failure.REPORTED) as verdicts, constants.recording():
            agent, report = checked(step(agent, t))
        return agent, (report, verdicts)

    whole_step = checked_step if mesh is None or sweep_axes else data_parallel(checked_step, mesh)

    @jax.jit  # so that the step is traced once, for the names of its metrics and for the loop
    def one_step(values: list[PyTree], t: jax.Array) -> Any:
        agent, (report, verdicts) = whole_step(build(graph, values)[0], t)
        if (verdicts := verdicts.worst()).complaints:
            report = report, {metrics.FAILED: verdicts.outcomes.max() != PASSED}
        return values_after(graph, agent), metrics.traced_totals(report), verdicts

    def loop(values: list[PyTree], start: jax.Array, stop: jax.Array) -> Any:
        def body(t: jax.Array, carry: Any) -> Any:
            values, totals, verdicts = one_step(carry[0], t)
            worst = jax.tree.map(jnp.maximum, carry[2], verdicts)
            return _widened(graph, values, carry[0]), metrics.added(carry[1], totals), worst

        # A carry has one shape, so a number that is ever an array goes through the loop as one.
        values = _widened(graph, values, jax.eval_shape(one_step, values, start)[0])
        after, totals, verdicts = jax.eval_shape(one_step, values, start)
        passed = jax.tree.map(lambda x: jnp.full_like(x, PASSED), verdicts)
        # With traced bounds, a chunk of any length is the same program.
        first = values, metrics.no_totals(totals), passed
        values, totals, verdicts = jax.lax.fori_loop(start, stop, body, first)
        for i, (*_, field) in enumerate(slots_of(graph)):
            if field._per_env and values[i].shape != after[i].shape:  # the step leaves a scalar
                values[i] = values[i].ravel()[0]
        return values, totals, verdicts

    for _ in range(sweep_axes):
        loop = jax.vmap(loop, (0, None, None))
    if sweep_axes and mesh is not None:
        lanes = P(*mesh.axis_names)
        in_specs = lanes, P(), P()
        loop = jax.shard_map(loop, mesh=mesh, in_specs=in_specs, out_specs=lanes, check_vma=False)

    def chunk(
        donated: dict[int, Any], kept: dict[int, Any], start: jax.Array, stop: jax.Array
    ) -> tuple[list[Any], Any, Verdicts]:
        values = [x for _, x in sorted({**donated, **kept}.items())]
        values, totals, verdicts = loop(values, start, stop)
        results = totals, verdicts.worst()
        if mesh is not None:  # every process reads them all
            results = jax.lax.with_sharding_constraint(results, NamedSharding(mesh, P()))
        return values, *results

    return jax.jit(chunk, donate_argnums=0)
