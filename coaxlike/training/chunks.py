"""Takes a number of steps, in a Python loop or as one compiled call."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from coaxlike.core.agent import Agent
from coaxlike.core.control import Body
from coaxlike.core.fields import Storage
from coaxlike.core.graph import Graph, build, walk
from coaxlike.core.methods import cached_program
from coaxlike.training.devices import Step, data_parallel, fields_of, place, values_after
from coaxlike.training.metrics import HostTotals, traced_totals

Totals = dict[str, np.ndarray]


def eager_chunk(step: Step, agent: Agent, start: int, stop: int) -> tuple[Agent, Totals]:
    totals = HostTotals()
    for t in range(start, stop):
        agent, report = _checked(step(agent, t))
        totals.add(report)
    return agent, totals.result()


def compiled_chunk(
    step: Step, agent: Agent, start: int, stop: int, *, sweep_axes: int, mesh: Mesh | None
) -> tuple[Agent, Totals]:
    """The results land in the agent's own objects, as they do in a Python loop."""
    graph, nodes = walk([agent])
    slots = [(n._traced, *f) for n, (of, _) in zip(nodes, graph, strict=True) for f in of.fields]
    values = [
        field._give_up(held, name) if isinstance(field, Storage) else field._as_leaves(held, name)
        for held, name, field in slots
    ]
    if mesh is not None:
        values = place(graph, values, mesh, is_sweep=sweep_axes > 0)
    key = Body(step), graph, sweep_axes, mesh
    program = cached_program(agent, key, lambda: _compile(step, graph, sweep_axes, mesh))
    values, totals = program(*_by_donation(graph, values), np.int32(start), np.int32(stop))
    for (held, name, field), value in zip(slots, values, strict=True):
        held[name] = field._close(value) if isinstance(field, Storage) else value
    [(names, array)] = totals.items()
    return agent, dict(zip(names, np.moveaxis(np.asarray(array, float), -2, 0), strict=True))


def _by_donation(graph: Graph, values: list[Any]) -> tuple[dict[int, Any], dict[int, Any]]:
    """The replay storage, which a chunk overwrites in place, and all the rest."""
    groups: tuple[dict[int, Any], dict[int, Any]] = {}, {}
    for i, (field, value) in enumerate(zip(fields_of(graph), values, strict=True)):
        groups[not isinstance(field, Storage)][i] = value
    return groups


def _compile(step: Step, graph: Graph, sweep_axes: int, mesh: Mesh | None) -> Any:
    def checked_step(agent: Agent, t: Any) -> tuple[Agent, Any]:
        return _checked(step(agent, t))

    whole_step = checked_step if mesh is None or sweep_axes else data_parallel(checked_step, mesh)

    @jax.jit  # so that the step is traced once, for the names of its metrics and for the loop
    def one_step(values: list[Any], t: jax.Array) -> Any:
        agent, report = whole_step(build(graph, values)[0], t)
        return values_after(graph, agent), traced_totals(report)

    def loop(values: list[Any], start: jax.Array, stop: jax.Array) -> Any:
        def body(t: jax.Array, carry: Any) -> Any:
            values, totals = one_step(carry[0], t)
            return values, jax.tree.map(jnp.add, carry[1], totals)

        # With traced bounds, a chunk of any length is the same program.
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one_step, values, start)[1])
        return jax.lax.fori_loop(start, stop, body, (values, zeros))

    for _ in range(sweep_axes):
        loop = jax.vmap(loop, (0, None, None))
    if sweep_axes and mesh is not None:
        lanes = P(*mesh.axis_names)
        in_specs = lanes, P(), P()
        loop = jax.shard_map(loop, mesh=mesh, in_specs=in_specs, out_specs=lanes, check_vma=False)

    def chunk(donated: dict[int, Any], kept: dict[int, Any], start: Any, stop: Any) -> Any:
        values, totals = loop([x for _, x in sorted({**donated, **kept}.items())], start, stop)
        if mesh is not None:  # every process reads all the totals
            totals = jax.lax.with_sharding_constraint(totals, NamedSharding(mesh, P()))
        return values, totals

    return jax.jit(chunk, donate_argnums=0)


def _checked(result: Any) -> tuple[Agent, Any]:
    if not (type(result) is tuple and len(result) == 2 and isinstance(result[0], Agent)):
        raise TypeError(f"step must return (agent, report), got a {type(result).__name__}")
    return result
