"""Takes a number of steps as one compiled call, or on an accelerator as a few."""

from collections.abc import Callable
from functools import cache, partial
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
from coaxlike._compat import has_accelerator, results_of_last
from coaxlike._rows.storage import Storage
from coaxlike.core.agent import Agent
from coaxlike.core.component import locked
from coaxlike.core.control import deciding
from coaxlike.core.graph import Graph, build, slots_of, walk, write_back
from coaxlike.core.paths import field_paths
from coaxlike.core.programs import Constants, cached_program
from coaxlike.core.tuning import whole_program
from coaxlike.training import metrics
from coaxlike.training.blocks import Block, Known, Piece, Planner
from coaxlike.training.devices import data_parallel, place, using, values_after
from coaxlike.training.steps import Chunk, Step, Steps, checked
from coaxlike.typing import PyTree


class CompiledSteps(Steps):
    """The results land in the agent's own objects, as they do in a Python loop."""

    def __init__(self, step: Step, agent: Agent, sweep_axes: int, mesh: Mesh | None) -> None:
        super().__init__(step, agent)
        self._sweep_axes, self._mesh = sweep_axes, mesh
        self._planner = Planner(1)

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
            pieces = self._pieces(graph, values, stop)
            blocks = dict.fromkeys(piece.block for piece in pieces)
            programs = {block: self._program(graph, values, block) for block in blocks}
            with Uninterrupted():
                results = []
                for block, first, last in pieces:
                    arguments = *_by_donation(graph, values), np.int32(first), np.int32(last)
                    values, *result = programs[block](*arguments)
                    results.append(result)
                after = {
                    (i, name): field._close(value) if isinstance(field, Storage) else value
                    for (i, name, field), value in zip(slots, values, strict=True)
                }
                write_back(nodes, after)
                self.t = stop
            try:
                totals, verdicts = zip(*jax.device_get(results), strict=True)
            except Exception:  # none of the results can be read
                write_back(nodes, before)
                self.t = start
                raise
        total = jax.tree.map(lambda *xs: np.sum(xs, axis=0, dtype=float), *totals)
        worst = jax.tree.map(lambda *xs: np.max(xs, axis=0), *verdicts)
        return Chunk(metrics.fetched(total), worst.failures())

    def _pieces(self, graph: Graph, values: list[PyTree], stop: int) -> list[Piece]:
        start = self.t
        if not has_accelerator():  # a CPU would gain less than a second program costs
            return [Piece(None, start, stop)]
        if stop - start > self._planner.chunk_size:
            self._planner = Planner(stop - start)
        planner = self._planner
        if self._mesh is not None and not self._sweep_axes:  # conditions may differ by device
            return planner.pieces(start, np.zeros((stop - start, 0), bool), [])
        with jax.set_mesh(None):
            is_known, tabulate = cached_program(
                self.agent,
                ("conditions", Body(self._step), graph, self._sweep_axes),
                partial(_foresee, self._step, graph, _one_lane(values, self._sweep_axes)),
            )
            table = np.asarray(tabulate(np.int32(start), planner.chunk_size))
        return planner.pieces(start, table[: stop - start], is_known)

    def _program(self, graph: Graph, values: list[PyTree], block: Block | None) -> Any:
        settings = graph, self._sweep_axes, self._mesh, block

        def make(constants: Constants) -> Any:
            program = _compile(self._step, *settings, constants)
            # Now, while Ctrl-C still works.
            program.trace(*_by_donation(graph, values), np.int32(0), np.int32(0))
            return program

        return cached_program(self.agent, (Body(self._step), *settings), make)


def _one_lane(values: list[PyTree], sweep_axes: int) -> list[PyTree]:
    def lane(x: Any) -> jax.ShapeDtypeStruct:
        x = jax.typeof(x)
        return jax.ShapeDtypeStruct(x.shape[sweep_axes:], x.dtype, weak_type=x.weak_type)

    return jax.tree.map(lane, values)


def _foresee(
    step: Step, graph: Graph, values: list[PyTree], constants: Constants
) -> tuple[list[bool], Callable[[np.int32, int], jax.Array]]:
    """Which of a step's conditions follow from ``t``, and a function that tabulates them."""

    def conditions(values: list[PyTree], t: jax.Array) -> list[jax.Array]:
        with collect_checks(Failure.REPORTED), constants.recording(), deciding(()) as found:
            step(build(graph, values)[0], t)
        return found

    is_known, at = results_of_last(conditions, values, np.int32(0))

    @partial(jax.jit, static_argnums=1)
    def tabulate(start: jax.Array, size: int) -> jax.Array:
        ts = start + jnp.arange(size, dtype=jnp.int32)
        return jax.vmap(lambda t: jnp.array(at(t), bool))(ts)

    return is_known, tabulate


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


def _in_block(block: Block, start: jax.Array, body: Callable[..., Any], carry: Any) -> Any:
    """``body(known, t, carry)`` for each step of a block, in loops of static length."""

    def part(known: Known, first: jax.Array, i: jax.Array, carry: Any) -> Any:
        return body(known, first + i, carry)

    def period(i: jax.Array, carry: Any) -> Any:
        t = start + i * block.period
        for known, length in block.pattern:
            carry = jax.lax.fori_loop(np.int32(0), np.int32(length), partial(part, known, t), carry)
            t += length
        return carry

    return jax.lax.fori_loop(np.int32(0), np.int32(block.repeats), period, carry)


def _compile(
    step: Step,
    graph: Graph,
    sweep_axes: int,
    mesh: Mesh | None,
    block: Block | None,
    constants: Constants,
) -> Any:
    @cache
    def step_given(known: Known) -> Any:
        def checked_step(agent: Agent, t: jax.Array) -> tuple[Agent, Any]:
            with (
                collect_checks(Failure.REPORTED) as verdicts,
                constants.recording(),
                deciding(known),
            ):
                agent, report = checked(step(agent, t))
            return agent, (report, verdicts)

        whole = checked_step if mesh is None or sweep_axes else data_parallel(checked_step, mesh)

        @jax.jit  # so that the step is traced once, for the names of its metrics and for the loop
        def one_step(values: list[PyTree], t: jax.Array) -> Any:
            agent, (report, verdicts) = whole(build(graph, values)[0], t)
            if (verdicts := verdicts.worst()).complaints:
                report = report, {metrics.FAILED: verdicts.outcomes.max() != PASSED}
            return values_after(graph, agent), metrics.traced_totals(report), verdicts

        return one_step

    def body(known: Known, t: jax.Array, carry: Any) -> Any:
        values, totals, verdicts = step_given(known)(carry[0], t)
        worst = jax.tree.map(jnp.maximum, carry[2], verdicts)
        return _widened(graph, values, carry[0]), metrics.added(carry[1], totals), worst

    def loop(values: list[PyTree], start: jax.Array, stop: jax.Array) -> Any:
        one_step = step_given(() if block is None else block.pattern[0][0])
        # A carry has one shape, so a number that is ever an array goes through the loop as one.
        values = _widened(graph, values, jax.eval_shape(one_step, values, start)[0])
        after, totals, verdicts = jax.eval_shape(one_step, values, start)
        passed = jax.tree.map(lambda x: jnp.full_like(x, PASSED), verdicts)
        first = values, metrics.no_totals(totals), passed
        if block is None:  # with traced bounds, any number of steps is the same program
            values, totals, verdicts = jax.lax.fori_loop(start, stop, partial(body, ()), first)
        else:
            values, totals, verdicts = _in_block(block, start, body, first)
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

    return whole_program(chunk, is_eager=False)
