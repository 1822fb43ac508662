"""Separate parts for the agents of a team, which callers see as one."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Space

from coaxlike._base.checks import require
from coaxlike.approximators.carries import for_agents
from coaxlike.approximators.composition.rows import num_rows
from coaxlike.approximators.memory import Memory, Unrolled
from coaxlike.core.fields import Number
from coaxlike.core.graph import parts_in
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.envs.players import has_memory, normalized
from coaxlike.envs.teams.spaces import agents_sharing, newest, seen_by_agents, with_all_agents
from coaxlike.ops.arrays.arguments import as_array, promoted
from coaxlike.ops.arrays.batching import check_lead
from coaxlike.proba_dists.base import Distribution
from coaxlike.typing import Array, ArrayLike, Batch, PyTree

_STRIDE = 0x9E3779B9  # odd, so that its multiples are distinct


class _Group(NamedTuple):
    """A part, and the positions of the agents that share it."""

    part: Any
    agents: np.ndarray

    def take(self, tree: Batch, axis: int) -> Batch:
        return jax.tree.map(lambda x: jnp.asarray(x).take(self.agents, axis, mode="clip"), tree)

    def take_starts(self, starts: ArrayLike, axis: int) -> Array:
        """Take the group's flags, unless there is one for each game."""
        starts = as_array(starts, "starts")
        return self.take(starts, axis) if starts.ndim > axis else starts


class Team(Memory):
    """Gives each agent of a team its own policy or value function, and is called as one of them.

    Each method hands every part the observations of its own agents, and joins the results along the
    axis of agents. So observations must hold whole games. A :class:`~coaxlike.learners.Learner`
    trains all the parts, and a team of policies can be evaluated and exported. To assign a number
    that all the parts have, such as ``epsilon``, assign it to the team.

    Args:
        parts: A part for each agent, in order or by name, each built on
            :func:`~coaxlike.envs.each_agent`. Agents that are given the same object share its
            weights. The parts may differ in their networks and their classes, and their draws are
            unrelated even if they have one seed.

    Attributes:
        parts: A tuple with each agent's part.
        carry: If any part has memory, a tuple with the carry of each distinct part, or ``None``,
            with leading axes for the games and for that part's agents. The team holds it in place
            of the parts.

    >>> import coaxlike, jax.numpy as jnp, numpy as np
    >>> from types import SimpleNamespace
    >>> from gymnasium.spaces import Dict, MultiDiscrete
    >>> space = Dict(agent=coaxlike.envs.AgentIds(3))
    >>> game = SimpleNamespace(observation_space=space, action_space=MultiDiscrete([2, 2, 2]))
    >>> def worth(value):
    ...     func = lambda S, is_training: jnp.full(len(S["agent"]), value)
    ...     return coaxlike.V(func, coaxlike.envs.each_agent(game))
    >>> predator, prey = worth(1.0), worth(-1.0)
    >>> Team([predator, prey, predator]).batch({"agent": np.array([[0, 1, 2]])}).tolist()
    [[1.0, -1.0, 1.0]]
    """

    def __init__(self, parts: Sequence[Any] | Mapping[Hashable, Any]) -> None:
        self.parts = _in_order(parts)
        spaces = [_space_of(part) for part in self.parts]
        self._agent_space = max(spaces, key=lambda space: "state" in newest(space).spaces)
        self.observation_space = with_all_agents(self._agent_space)
        self._seed_from(self.parts[0], "team")
        memories = [(x.part._memory, len(x.agents)) for x in self._groups if has_memory(x.part)]
        self._has_memory = bool(memories)
        if memories:
            rows = iter([for_agents(memory._initial, count) for memory, count in memories])
            self._initial = tuple(next(rows) if has_memory(x.part) else None for x in self._groups)
            self.carry = self._first_rows(num_rows(memories[0][0].carry))

    def __getattr__(self, name: str) -> Any:
        if self._shares_number(name):
            return getattr(self.parts[0], name)
        return super().__getattr__(name)  # type: ignore[misc]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name in ("carry", "observation_space", "parts"):
            return super().__setattr__(name, value)
        if not self._shares_number(name):
            raise AttributeError(
                f"not every part of this Team has a number {name!r}: assign it in team.parts"
            )
        for group in self._groups:
            setattr(group.part, name, value)

    def _shares_number(self, name: str) -> bool:
        parts = () if name.startswith("_") else vars(self).get("parts", ())
        return bool(parts) and all(isinstance(part._field(name), Number) for part in parts)

    @compiled(static=["greedy"])
    def act(
        self, S: Batch, starts: ArrayLike | None = None, *, greedy: bool = False
    ) -> tuple[Batch, PyTree]:
        """Return ``(A, logP)`` for all agents. Any part with memory needs ``env.starts``.

        The second result is ``None`` if its form differs between the parts, as a
        :class:`Controller`'s extras may.
        """
        axis, results = self._each("act", S, remembers=True, starts=starts, greedy=greedy)
        A, extras = zip(*results, strict=True)
        are_alike = len(set(map(jax.tree.structure, extras))) == 1
        return self._joined(A, axis), self._joined(extras, axis) if are_alike else None

    @compiled
    def batch(self, S: Batch, A: Batch = None) -> PyTree:
        """Return each part's ``batch``: its values, or its draws."""
        return self._call("batch", S, A)

    @compiled
    def batch_mode(self, S: Batch) -> Batch:
        """Return each part's ``batch_mode``."""
        return self._call("batch_mode", S)

    @compiled
    def batch_dist_params(self, S: Batch) -> PyTree:
        """Return each part's ``batch_dist_params``."""
        return self._call("batch_dist_params", S)

    @compiled
    def step(self, S: Batch, starts: ArrayLike, *, A: Batch = None) -> jax.Array:
        """Return each part's ``step``, and update the carry."""
        return self._call("step", S, A, remembers=True, starts=starts)

    @property
    def proba_dist(self) -> Distribution:
        """The distribution that all the parts have."""
        if len(kinds := {repr(part.proba_dist) for part in self.parts}) > 1:
            raise TypeError(f"the parts of this Team have different distributions: {sorted(kinds)}")
        return self.parts[0].proba_dist

    def log_proba(self, dist_params: PyTree, X: Batch) -> jax.Array:
        """Return the log-probabilities of the agents' actions, under :attr:`proba_dist`."""
        _ = self.proba_dist  # which raises unless one part can answer for all
        return self.parts[0].log_proba(dist_params, X)

    @compiled(static=["burn_in"])
    def unroll(
        self,
        S: Batch,
        starts: ArrayLike,
        carry: Batch = None,
        *,
        S_next: Batch = None,
        burn_in: int = 0,
        A: Batch = None,
        A_next: Batch = None,
    ) -> Unrolled:
        """Return each part's ``unroll``. ``carry`` has the form of :attr:`carry`."""
        groups, (S, axis) = self._groups, self._games(S, A)
        more = {"S_next": S_next and self._games(S_next, A_next)[0], "A": A, "A_next": A_next}
        if carry is not None and (type(carry) is not tuple or len(carry) != len(groups)):
            raise TypeError(
                f"carry must be a tuple with an item for each of this Team's {len(groups)} "
                f"distinct parts, as team.carry is, got {jax.tree.structure(carry)}"
            )
        results = []
        for i, (group, own) in enumerate(zip(groups, carry or [None] * len(groups), strict=True)):
            inputs = group.take(S, axis), group.take_starts(starts, axis), own
            unroll = partial(_method(group.part, "unroll"), burn_in=burn_in)
            with _own_streams(group.part, i):
                results.append(unroll(*inputs, **group.take(more, axis)))
        output, ahead = self._joined([x[:2] for x in results], axis)
        return Unrolled(output, ahead, tuple(x.carry for x in results))

    @compiled
    def normalize(self, S: Batch) -> Batch:
        """Pass each agent's observations through the normaliser that its part was built on."""
        S, axis = self._games(S)

        def with_all_keys(old: Batch, new: Batch) -> Batch:
            return tuple(map(with_all_keys, old, new)) if isinstance(old, tuple) else old | new

        own = [(group.part, group.take(S, axis)) for group in self._groups]
        return self._joined([with_all_keys(s, normalized(part, s)) for part, s in own], axis)

    @property
    def _normalizer(self) -> Any:
        first, *others = (getattr(part, "_normalizer", None) for part in self.parts)
        return first if all(other is first for other in others) else _Normalizers(self.normalize)

    def reset(self, num_envs: int | None = None) -> None:
        """Set every row of any ``carry`` to the initial carry, for ``num_envs`` games if given."""
        if self._has_memory:
            super().reset(num_envs)

    def copy(self, deep: bool = False) -> Self:
        """Return a team of each part's ``copy``, in which the same agents share weights."""
        copies = {id(group.part): _method(group.part, "copy")(deep) for group in self._groups}
        return type(self)([copies[id(part)] for part in self.parts])

    def soft_update(self, other: "Team", tau: float | jax.Array) -> None:
        """Call each part's ``soft_update`` with the other team's part for the same agents."""
        for update, theirs in self._paired("soft_update", other):
            update(theirs, tau)

    def periodic_update(
        self, other: "Team", step: int | Array, period: int, **options: Any
    ) -> None:
        """Call each part's ``periodic_update`` likewise."""
        for update, theirs in self._paired("periodic_update", other):
            update(theirs, step, period, **options)

    def _paired(self, name: str, other: "Team") -> list[tuple[Callable[..., None], Any]]:
        if not isinstance(other, Team):
            raise TypeError(f"other must be a Team, got {type(other).__name__}")
        mine, theirs = ([x.agents.tolist() for x in team._groups] for team in (self, other))
        if mine != theirs:
            raise ValueError(f"the same agents must share weights in both teams: {mine}, {theirs}")
        pairs = zip(self._groups, other._groups, strict=True)
        return [(_method(own.part, name), source.part) for own, source in pairs]

    @property
    def _groups(self) -> list[_Group]:
        distinct = {id(part): part for part in self.parts}.values()
        return [_Group(x, np.flatnonzero([part is x for part in self.parts])) for x in distinct]

    def _games(self, S: Batch, A: Batch = None) -> tuple[Batch, int]:
        """Check for whole games. Return them with an axis of agents in each array, and that."""
        S, count = seen_by_agents(self._agent_space, S), len(self.parts)
        ids = newest(S)["agent"]
        message = (
            f"a Team needs a batch of whole games, each with its {count} agents in order. For rows "
            "of single agents, call one of team.parts. "
        )
        if ids.ndim < 2 or ids.shape[-1] != count:
            raise ValueError(f"{message}Got agents of shape {ids.shape}.")
        require(ids == np.broadcast_to(np.arange(count), ids.shape), ValueError, message.strip())
        check_lead(S, "S", ids.shape)
        check_lead(A, "A", ids.shape)
        return S, ids.ndim - 1

    def _call(self, name: str, S: Batch, A: Batch = None, **options: Any) -> PyTree:
        axis, results = self._each(name, S, A, **options)
        return self._joined(results, axis)

    def _each(
        self, name: str, S: Batch, A: Batch = None, remembers: bool = False, **options: Any
    ) -> tuple[int, list[PyTree]]:
        """Call a method of each distinct part. Return the axis of agents, and the results."""
        (S, axis), groups, results = self._games(S, A), self._groups, []
        remembers = remembers and self._has_memory
        carries = list(self.carry) if remembers else [None] * len(groups)
        for i, group in enumerate(groups):
            own = {} if A is None else {"A": group.take(A, axis)}
            if options.get("starts") is not None:
                own["starts"] = group.take_starts(options["starts"], axis)
            with _own_streams(group.part, i), _lending(group.part, carries, i):
                results.append(_method(group.part, name)(group.take(S, axis), **options | own))
        if remembers:
            self.carry = tuple(carries)
        return axis, results

    def _joined(self, results: Sequence[PyTree], axis: int) -> PyTree:
        order = np.argsort(np.concatenate([group.agents for group in self._groups]))

        def join(*parts: jax.Array) -> jax.Array:
            whole = jnp.concatenate(promoted(*parts), axis)
            return whole if (np.diff(order) > 0).all() else whole.take(order, axis, mode="clip")

        return jax.tree.map(join, *results)


class _Normalizers(NamedTuple):
    """What evaluation and export apply to a team whose parts have different normalisers."""

    normalize: Callable[[Batch], Batch]

    @property
    def _is_snapshot(self) -> bool:
        return True


def _space_of(part: object) -> Space:
    space = getattr(part, "observation_space", getattr(part, "_observation_space", None))
    if not isinstance(part, Seeded) or space is None or not agents_sharing(space):
        raise TypeError(
            "each part of a Team must be a policy or a value function that was built on "
            f"coaxlike.envs.each_agent(env), and a {type(part).__name__} was not"
        )
    return space


def _in_order(parts: Sequence[Any] | Mapping[Hashable, Any]) -> tuple[Any, ...]:
    if not isinstance(parts, Sequence | Mapping) or not parts:
        raise TypeError(f"parts must be a list or a dict with a part for each agent, got {parts!r}")
    given = list(parts.values() if isinstance(parts, Mapping) else parts)
    names, *others = (agents_sharing(_space_of(part)) for part in given)
    for other in (other for other in others if other != names):
        raise ValueError(f"the parts were built for different teams: {names} and {other}")
    if len(given) != len(names) or (isinstance(parts, Mapping) and set(parts) != set(names)):
        got = list(parts) if isinstance(parts, Mapping) else len(given)
        raise ValueError(f"a Team needs one part for each of the agents {list(names)}, got {got}")
    return tuple(map(parts.__getitem__, names) if isinstance(parts, Mapping) else given)


def _method(part: object, name: str) -> Callable[..., Any]:
    if not hasattr(part, name):
        raise TypeError(f"this Team has no {name}, since its {type(part).__name__} has none")
    return getattr(part, name)


@contextmanager
def _lending(part: Any, carries: list[Batch], i: int) -> Iterator[None]:
    """Let a part use ``carries[i]`` in place of its own carry, and put the new one there."""
    if carries[i] is None:
        yield
        return
    memory = part._memory
    own, memory.carry = memory.carry, carries[i]
    try:
        yield
        carries[i] = memory.carry
    finally:
        memory.carry = own


@contextmanager
def _own_streams(part: Any, i: int) -> Iterator[None]:
    """During a block, give the ``i``-th part other draws than any part that has the same seed."""
    # A stream counts in its low word, so a change to the high one can be undone afterwards.
    salt = np.array([i * _STRIDE % 2**32, 0], np.uint32)
    streams = [x for x in parts_in(part, Seeded) if i and "_key" in x._traced and x._is_writable()]
    keys = [(stream._key, stream._key ^ salt) for stream in streams]
    for stream, (_, salted) in zip(streams, keys, strict=True):
        stream._key = salted
    try:
        yield
    finally:
        for stream, (old, salted) in zip(streams, keys, strict=True):
            stream._key = old if stream._key is salted else stream._key ^ salt
