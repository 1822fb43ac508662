"""The compiled program that takes the steps of a chunk."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from coaxlike._base.checks import CheckResults, Failure, collect_checks
from coaxlike._base.per_env import carried_shape
from coaxlike._base.statics import are_same
from coaxlike._compat.rewriting import without_dead_code
from coaxlike._rows.experience import HoldsExperience
from coaxlike._rows.storage import Storage
from coaxlike.core.agent import Agent
from coaxlike.core.graph import Graph, build, slots_of, walk
from coaxlike.core.paths import field_paths
from coaxlike.core.programs import Constants
from coaxlike.core.tuning import whole_loop
from coaxlike.training.devices import data_parallel, values_after
from coaxlike.training.outputs import metrics
from coaxlike.training.steps import StepFunction, checked_result
from coaxlike.training.stop_switch import StopSwitch
from coaxlike.typing import PyTree

NO_FAILURE = np.int32(-1)


def by_donation(graph: Graph, values: list[PyTree]) -> tuple[dict[int, Any], dict[int, Any]]:
    """Split values into the replay storage, which a chunk overwrites in place, and the rest."""
    groups: tuple[dict[int, Any], dict[int, Any]] = {}, {}
    for i, ((*_, field), value) in enumerate(zip(slots_of(graph), values, strict=True)):
        groups[not isinstance(field, Storage)][i] = value
    return groups


def _of_experience(graph: Graph) -> set[int]:
    """Return the positions of the values of tracers and replay, which are never undone.

    Replay is written in place, and a tracer must stay level with it. An environment that has failed
    gives steps that are not valid, so they hold nothing false.
    """
    holders = {
        i
        for i, (spec, _) in enumerate(graph)
        if issubclass(spec.cls, HoldsExperience) or any(f._is_in_place for _, f in spec.fields)
    }
    return {k for k, (i, *_) in enumerate(slots_of(graph)) if i in holders}


def _widened(graph: Graph, values: list[PyTree], others: list[PyTree]) -> list[PyTree]:
    """Broadcast each scalar to a vector where ``others`` has a number for each environment."""
    rows = zip(slots_of(graph), field_paths(graph), values, others, strict=True)
    return [
        jnp.broadcast_to(x, carried_shape(f"agent.{path}", x, other)) if field._per_env else x
        for (*_, field), path, x, other in rows
    ]


class ChunkProgram(NamedTuple):
    """A step function, compiled into a loop.

    Attributes:
        run: A function of the two groups of :func:`by_donation`, the first step and the one to
            stop at. It returns the new values; those from before the last step, by their positions,
            if that step may have to be undone; and a :class:`ChunkResult`.
        changed: The positions of the values that a step assigns.
        has_effects: Whether a step calls the host, so that it cannot be taken again.
    """

    run: Any
    changed: set[int]
    has_effects: bool


class ChunkResult(NamedTuple):
    """How a chunk has ended. Each array starts with the axes of a sweep."""

    totals: Any
    check_results: CheckResults  # of the first step in which a check failed
    failed_step: Any  # that step, or NO_FAILURE
    t: Any  # the number of the next step


def compile_chunk(
    step: StepFunction,
    graph: Graph,
    sweep_axes: int,
    mesh: Mesh | None,
    example: list[PyTree],
    constants: Constants,
    switch: StopSwitch,
) -> ChunkProgram:
    """Trace a step function into a loop, for values like ``example``.

    A failed check ends the loop, unless it is a sweep's.
    """
    changed: set[int] = set()

    def checked_step(agent: Agent, t: jax.Array) -> tuple[Agent, Any]:
        failure = Failure.ISOLATED if sweep_axes else Failure.REPORTED
        before = list(map(jax.tree.leaves, values_after(graph, agent)))
        with collect_checks(failure) as check_results, constants.recording():
            agent, report = checked_result(step(agent, t))
        after = map(jax.tree.leaves, values_after(graph, agent))
        changed.update(i for i, x in enumerate(after) if not are_same(before[i], x))
        return agent, (report, check_results)

    whole = checked_step if mesh is None or sweep_axes else data_parallel(checked_step, mesh)

    @jax.jit  # so that the step is traced once, for the names of its metrics and for the loop
    @without_dead_code
    def one_step(values: list[PyTree], t: jax.Array) -> Any:
        agent, (report, check_results) = whole(build(graph, values)[0], t)
        switch.watch([*walk([agent])[1], *constants.components()])
        return values_after(graph, agent), metrics.traced_totals(report), check_results.worst()

    def advance(values: list[PyTree], so_far: ChunkResult) -> tuple[list[PyTree], ChunkResult]:
        after, totals, check_results = one_step(values, t := so_far.t)
        failed_step = so_far.failed_step
        if sweep_axes:  # a member goes on after a failure, so its first one must be kept
            has_failed = failed_step != NO_FAILURE
            failed_step = jnp.where(check_results.has_error() & ~has_failed, t, failed_step)
            keep = partial(jnp.where, has_failed)
            check_results = jax.tree.map(keep, so_far.check_results, check_results)
        totals = metrics.added(so_far.totals, totals)
        result = ChunkResult(totals, check_results, failed_step, t + 1)
        return _widened(graph, after, values), result

    def loop(values: list[PyTree], start: jax.Array, stop: jax.Array) -> Any:
        # A carry has one shape, so a number that is ever an array goes through the loop as one.
        values = _widened(graph, values, jax.eval_shape(one_step, values, start)[0])
        after, totals, check_results = jax.eval_shape(one_step, values, start)
        # Round a Python environment, the loop carries what is needed to undo a step.
        undone = sorted(changed - _of_experience(graph)) if switch.simulators else []

        def goes_on(state: Any) -> jax.Array:
            so_far: ChunkResult = state[2]
            is_over = so_far.t >= stop  # with traced bounds, any number of steps is one program
            ok = ~(is_over if sweep_axes else so_far.check_results.has_error(or_else=is_over))
            if switch.simulators:
                ok &= (so_far.t == start) | ~switch.must_stop(so_far.t, mesh)
            return ok

        def next_state(state: Any) -> Any:
            _, values, so_far = state
            return {i: values[i] for i in undone}, *advance(values, so_far)

        result = ChunkResult(metrics.no_totals(totals), check_results.passed(), NO_FAILURE, start)
        first = {i: values[i] for i in undone}, values, result
        earlier, values, result = jax.lax.while_loop(goes_on, next_state, first)
        if not sweep_axes:
            has_failed = result.check_results.has_error()
            result = result._replace(failed_step=jnp.where(has_failed, result.t - 1, NO_FAILURE))
        for i, (*_, field) in enumerate(slots_of(graph)):
            if field._per_env and values[i].shape != after[i].shape:  # the step leaves a scalar
                values[i] = values[i].ravel()[0]
                earlier |= {i: earlier[i].ravel()[0]} if i in earlier else {}
        return values, earlier, result

    for _ in range(sweep_axes):
        loop = jax.vmap(loop, (0, None, None))
    if sweep_axes and mesh is not None:
        split = P(*mesh.axis_names)
        in_specs = split, P(), P()
        loop = jax.shard_map(loop, mesh=mesh, in_specs=in_specs, out_specs=split, check_vma=False)

    def chunk(
        donated: dict[int, Any], kept: dict[int, Any], start: jax.Array, stop: jax.Array
    ) -> tuple[list[Any], dict[int, Any], Any]:
        values = [x for _, x in sorted({**donated, **kept}.items())]
        values, earlier, result = loop(values, start, stop)
        if mesh is not None:  # every process reads it all
            result = jax.lax.with_sharding_constraint(result, NamedSharding(mesh, P()))
        return values, earlier, result

    arguments = *by_donation(graph, example), np.int32(0), np.int32(0)
    run = whole_loop(chunk, *arguments)
    return ChunkProgram(run, changed, bool(run.trace(*arguments).jaxpr.effects))
