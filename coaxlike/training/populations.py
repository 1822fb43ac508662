"""Copies members of a sweep over others."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike import hyperparams
from coaxlike._base.checks import Failure, collect_checks, is_eager, is_traced, require
from coaxlike._compat import encrypt
from coaxlike.core.agent import Agent, check_agent
from coaxlike.core.component import Component
from coaxlike.core.fields import State
from coaxlike.core.graph import Changes, Graph, run_on_copies, slots_of, walk, write_back
from coaxlike.core.paths import field_paths
from coaxlike.core.seeding import Seeded
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.dynamics import Dynamics
from coaxlike.experience_replay.priorities import Prioritized
from coaxlike.learners.nets import FixedParts
from coaxlike.learners.updates import BaseLearner
from coaxlike.ops.arrays.arguments import as_array
from coaxlike.ops.sampling.keys import is_key, is_like_keys
from coaxlike.training.steps import note_replaced, select_members
from coaxlike.typing import Array, ArrayLike, PyTree

_SALT = np.uint32(0x706F7075)  # keeps a copy's stream apart from the keys that the old one gave


def copy_members(
    agents: Agent, sources: ArrayLike, numbers: Mapping[str, ArrayLike] | None = None
) -> None:
    """Make each member ``i`` of a sweep a copy of the member ``sources[i]``, in place.

    This is the step that population-based training (Jaderberg et al. 2017) calls "exploit". Call
    it between runs, or in the callback of :func:`run`. A member that is its own source is left
    exactly as it is.

    A copy gets its source's weights, optimiser states, normalisers' statistics and numbers, and the
    agent's own arrays. It gets new random streams. It keeps its own environments, with their
    episodes under way, and its own replay. If it had broken in a run, it trains again.

    Args:
        agents: An agent that was built under ``vmap``.
        sources: Integers with the shape of the sweep. If that has several axes, they index the
            last, so that each row is a population of its own.
        numbers: The copies' own hyper-parameters, by the names that
            :func:`coaxlike.hyperparams.read` gives. Each is one number, or has the shape of the
            sweep. Members that are not replaced keep theirs.

    >>> import jax, jax.numpy as jnp
    >>> from coaxlike import Agent
    >>> agents = jax.vmap(lambda x: Agent(weights=x * jnp.ones(1), rate=x))(jnp.arange(3.0))
    >>> copy_members(agents, [2, 1, 2], {"rate": 0.5})
    >>> agents.weights.tolist(), agents.rate.tolist()
    ([[2.0], [1.0], [2.0]], [0.5, 1.0, 2.0])
    """
    check_agent(agents)
    if not isinstance(numbers, Mapping | None):
        raise TypeError(f"numbers must be a dict by dotted names, got {type(numbers).__name__}")
    agents._guard("members")
    graph, nodes = walk([agents])
    # Replay's rows are not even read, since its next write would then have to copy them.
    values = {
        (i, name): None if _holds_rows(name, field) else field._as_leaves(nodes[i], name)
        for i, name, field in slots_of(graph)
    }
    sources = _checked_sources(sources, graph, nodes, values)
    is_copy = sources != np.indices(sources.shape)[-1]
    streams, assigned, copied = {}, {}, {}
    for i, name, field in slots_of(graph):
        value = values[i, name]
        if _is_stream(nodes[i], name, value, sources.shape):
            streams[i, name] = value
        elif isinstance(nodes[i], Prioritized) and name in ("alpha", "epsilon"):
            assigned[i, name] = value  # which recomputes the priorities of the copy's own rows
        elif not _stays(nodes[i], name, field):
            copied[i, name] = value
    changes = _taken(sources, copied) | _renewed(is_copy, streams)
    if numbers or assigned:
        inherited = _taken(sources, assigned)
        changes |= _with_numbers(graph, values | changes, inherited, numbers or {}, is_copy)
    write_back(nodes, changes)
    if not is_traced(is_copy):
        note_replaced(agents, np.asarray(is_copy))


def _holds_rows(name: str, field: State) -> bool:
    return field._is_in_place and name != "priorities"


def _checked_sources(
    given: ArrayLike, graph: Graph, nodes: list[Component], values: Changes
) -> Array:
    sources = as_array(given, "sources")
    if not sources.ndim or not jnp.issubdtype(sources.dtype, jnp.integer):
        raise TypeError(f"sources must hold the index of a member for each member, got {given!r}")
    for ((i, name), value), path in zip(values.items(), field_paths(graph), strict=True):
        for shape in map(jnp.shape, jax.tree.leaves(value)):
            is_own_key = name == "_key" and isinstance(nodes[i], Seeded)
            if (shape[:-1] if is_own_key else shape[: sources.ndim]) != sources.shape:
                raise ValueError(
                    f"sources has shape {sources.shape}, which must be that of the sweep, but "
                    f"agents.{path} has shape {shape}. Build the agents under jax.vmap."
                )
    size = sources.shape[-1]
    message = f"sources must be indices from 0 to {size - 1}, got {{got}}"
    require((sources >= 0) & (sources < size), ValueError, message, sources)
    return sources


def _is_stream(node: Component, name: str, value: PyTree, sweep_shape: tuple[int, ...]) -> bool:
    """Return whether a field is one key for each member. A loss's ``fixed`` key is a constant."""
    if isinstance(node, FixedParts) or (isinstance(node, VectorEnv) and name != "_key"):
        return False
    return is_like_keys(value, sweep_shape)


def _stays(node: Component, name: str, field: State) -> bool:
    """Return whether a field belongs to a member's place in the sweep, and so is never copied.

    What each device would have a share of is the environments, and all that goes with their rows.
    """
    is_count = isinstance(node, BaseLearner) and name == "skipped_updates"
    return field.per_device or is_count or isinstance(node, VectorEnv | Dynamics)


@jax.jit
def _taken(sources: jax.Array, values: Changes) -> Changes:
    rows = np.indices(sources.shape)[:-1]
    return jax.tree.map(lambda x: x[(*rows, sources)], values)


@jax.jit
def _renewed(is_copy: jax.Array, streams: Changes) -> Changes:
    """Hash each copy's old stream with its place, since members may have had the same seed."""
    places = np.arange(is_copy.size, dtype=np.uint32)

    def renew(words: jax.Array, place: Array) -> jax.Array:
        # The low word goes on counting, for a run tells from it how many updates were tried.
        return words.at[0].set(encrypt(words[:2], jnp.stack([place, _SALT]))[0])

    def renew_all(key: jax.Array) -> jax.Array:
        words = jax.random.key_data(key) if is_key(key) else key
        new = jax.vmap(renew)(words.reshape(len(places), -1), places).reshape(words.shape)
        new = select_members(is_copy, new, words)
        return jax.random.wrap_key_data(new, impl=jax.random.key_impl(key)) if is_key(key) else new

    return jax.tree.map(renew_all, streams)


def _with_numbers(
    graph: Graph, values: Changes, inherited: Changes, numbers: Mapping[str, Any], is_copy: Array
) -> Changes:
    """Return the fields that change as copies are assigned some fields, and then their numbers."""
    failure = Failure.RAISED if is_eager() else Failure.IGNORED

    def for_each_member(name: str, given: ArrayLike) -> jax.Array:
        if (number := as_array(given, name)).shape not in ((), is_copy.shape):
            raise ValueError(
                f"{name} must be one number, or have the sweep's shape {is_copy.shape}, got shape "
                f"{number.shape}"
            )
        return jnp.broadcast_to(number, is_copy.shape)

    def assign(values: list[PyTree], inherited: Changes, numbers: dict[str, jax.Array]) -> Any:
        def function(agent: Agent) -> None:
            nodes = walk([agent])[1]
            for (i, name), value in inherited.items():
                setattr(nodes[i], name, value)
            hyperparams.assign(agent, numbers)

        with collect_checks(failure) as check_results:
            return run_on_copies(graph, values, 1, function, "copy_members")[1], check_results

    for _ in is_copy.shape:
        assign = jax.vmap(assign)
    arrays = {name: for_each_member(name, number) for name, number in numbers.items()}
    changes, check_results = assign(list(values.values()), inherited, arrays)
    check_results.worst().enforce()
    return select_members(is_copy, changes, {name: values[name] for name in changes})
