"""The spaces of a team's game and of one of its agents, and the way from each to the other.

A game's observation is a Dict, or a Tuple of such frames. Every item but ``"state"`` has an axis of
agents. The space under ``"agent"`` tells the two apart: it is ``AgentIds`` for a game, and
``AgentId`` for one agent. It is a leaf, so it survives normalisers and transforms.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from coaxlike._base.public import stored
from coaxlike.ops.arrays.arguments import as_array, as_count, is_integer
from coaxlike.ops.arrays.namespaces import namespace
from coaxlike.ops.spaces.members import map_space, space_of
from coaxlike.typing import Array, Batch, HasSpaces, PyTree


class AgentIds(MultiDiscrete):
    """The space that marks an observation as that of a team. Its value is ``arange(num_agents)``.

    The adapters for teams put it under the key ``"agent"``. Do the same in a :class:`Dynamics` of
    your own: see :doc:`/teams`.

    Args:
        agents: The names of the agents, or their number.

    Attributes:
        names: The names, in the order of the axis of agents.

    >>> AgentIds(["speaker", "listener"]).shape
    (2,)
    """

    def __init__(self, agents: int | Iterable[Hashable]) -> None:
        given: Any = agents
        self.names = tuple(range(as_count(given, "agents")) if is_integer(given) else given)
        if not self.names or len(set(self.names)) < len(self.names):
            raise ValueError(f"a team needs agents with distinct names, got {list(self.names)}")
        super().__init__([len(self.names)] * len(self.names))

    def __repr__(self) -> str:
        return f"AgentIds({list(self.names)})"


@stored
class AgentId(Discrete):
    """Which of a team's agents an observation belongs to."""

    def __init__(self, names: tuple[Hashable, ...]) -> None:
        self.names = names
        super().__init__(len(names))

    def __repr__(self) -> str:
        return f"AgentId({list(self.names)})"


@stored
@dataclass(frozen=True)
class EachAgent:
    """What :func:`each_agent` returns."""

    observation_space: Space
    action_space: Space
    num_envs: int
    names: tuple[Hashable, ...]

    @property
    def num_agents(self) -> int:
        return len(self.names)

    def observe(self, S: Batch) -> Batch:
        """Return what each agent sees of some games, with an axis of agents in every array."""
        return seen_by_agents(self.observation_space, S)


def each_agent(env: HasSpaces, *, state: bool = False) -> EachAgent:
    """Return the spaces of one agent of a team, to give as ``env`` to any part.

    A policy or a value function that is built on the result serves all the agents with one set of
    weights. It takes a game's observations as they are, and its results have an axis of agents.
    Tracers, buffers and normalisers that are built on it have a row for each agent.

    Args:
        env: A team's environment, as from :func:`from_jaxmarl` or :func:`from_pettingzoo`.
        state: Whether each agent also sees the game's global state, as a central critic does.

    Returns:
        An object with ``observation_space`` and ``action_space``, which are one agent's,
        ``num_envs``, which counts games, ``num_agents``, and the agents' ``names``. Its method
        ``observe(S)`` leaves out the games' state or repeats it for each agent, after which the
        axes of games and agents can be merged.

    >>> agents = each_agent(from_jaxmarl("MPE_simple_spread_v3", num_envs=64))  # doctest: +SKIP
    >>> agents.action_space, agents.num_agents  # doctest: +SKIP
    (Discrete(5), 3)
    """
    if hasattr(env, "_is_snapshot"):
        raise TypeError(
            "env is a normaliser, which evaluation could not apply to one agent's observations. "
            "Build it the other way round, as ObservationNormalizer(each_agent(env))."
        )
    space = space_of(env, "observation")
    names = team_names(space, "each_agent")

    def one(frame: Dict) -> Dict:
        parts = {
            key: _without_axis(part, len(names), f"the observation's {key!r}")
            for key, part in frame.spaces.items()
            if key not in ("agent", "state")
        }
        if state and "state" not in frame.spaces:
            raise ValueError(f"state=True needs an observation with a 'state', got {list(frame)}")
        return Dict(
            {**parts, "agent": AgentId(names)} | ({"state": frame["state"]} if state else {})
        )

    actions = _without_axis(space_of(env, "action"), len(names), "the action space")
    return EachAgent(_map_frames(one, space), actions, getattr(env, "num_envs", 1), names)


def newest(x: Any) -> Any:
    """Return the last of some stacked frames, or of their spaces. Anything else is one frame."""
    return newest(x[-1]) if isinstance(x, tuple | Tuple) and len(x) else x


def _marker(space: Space | None) -> Space | None:
    frame = newest(space)
    return frame.spaces.get("agent") if isinstance(frame, Dict) else None


def agents_in_game(space: Space | None) -> tuple[Hashable, ...]:
    """Return the agents' names if a space is that of a team's game, and otherwise ``()``."""
    return marker.names if isinstance(marker := _marker(space), AgentIds) else ()


def agents_sharing(space: Space | None) -> tuple[Hashable, ...]:
    """Return the names of a team's agents if a space is that of one of them, or else ``()``."""
    return marker.names if isinstance(marker := _marker(space), AgentId) else ()


def team_names(space: Space, who: str) -> tuple[Hashable, ...]:
    """Return the names of a game's agents, or raise if the space is not that of a team's game."""
    if names := agents_in_game(space):
        return names
    if agents_sharing(space):
        why = "It was given the spaces of one agent: pass the environment itself."
    elif isinstance(frame := newest(space), Dict) and "player" in frame.spaces:
        why = "The players of this one take turns: see coaxlike.envs.against."
    else:
        why = f"Its observation space has no AgentIds under the key 'agent': {space}."
    raise TypeError(
        f"{who} needs the environment of a team, whose agents act at once, as from "
        f"coaxlike.envs.from_jaxmarl or from_pettingzoo. {why}"
    )


def with_all_agents(space: Space) -> Space:
    """Return the space of what all agents of a game see, given one's. Leave any other as it is."""
    if not (names := agents_sharing(space)):
        return space

    def game(frame: Dict) -> Dict:
        parts = {k: x if k == "state" else repeated(x, len(names)) for k, x in frame.spaces.items()}
        return Dict({**parts, "agent": AgentIds(names)})

    return _map_frames(game, space)


def with_shared_state(space: Space, S: Batch) -> Batch:
    """If ``space`` is one agent's and has the state, repeat each game's state for its agents.

    Observations of any other form are returned as they are, for a preprocessor to explain.
    """
    if not (agents_sharing(space) and "state" in newest(space).spaces):  # type: ignore[union-attr]
        return S
    if isinstance(space, Tuple):
        fits = isinstance(S, tuple) and len(S) == len(space)
        return tuple(map(with_shared_state, space.spaces, S)) if fits else S
    if not (isinstance(S, Mapping) and {"agent", "state"} <= S.keys()):
        return S
    lead = np.shape(S["agent"])

    def for_each(part: Any, x: Any) -> Array:
        x = as_array(x, "the state")
        return spread(x, lead) if lead and x.shape == (*lead[:-1], *part.shape) else x

    return {**S, "state": map_space(for_each, space["state"], S["state"])}  # type: ignore[index]


def seen_by_agents(space: Space, S: Batch) -> Batch:
    """Return the items of ``S`` that one agent's space has, each with an axis of agents."""
    return map_space(lambda _, x: as_array(x, "S"), space, with_shared_state(space, S))


def spread(x: Array, lead: tuple[int, ...]) -> Array:
    """Repeat each game's array for its agents. ``lead`` is the games' axes and then the agents'."""
    xp, axis = namespace(x), len(lead) - 1
    return xp.broadcast_to(xp.expand_dims(x, axis), (*lead, *x.shape[axis:]))


def alive_masks(space: Space, S: Batch) -> PyTree:
    """Return, for each array of ``S``, a mask of the agents that are alive, or else ``None``."""
    is_game = bool(agents_in_game(space))
    if not (is_game or agents_sharing(space)) or "alive" not in newest(space).spaces:
        return map_space(lambda _: None, space)

    def masks(frame: Dict, s: Batch) -> PyTree:
        alive = map_space(lambda _, x: x, frame, s)["alive"]
        alive = as_array(alive, "alive") != 0
        return {
            key: map_space(lambda _, key=key: None if is_game and key == "state" else alive, part)
            for key, part in frame.spaces.items()
        }

    return _map_frames(masks, space, S)


def _map_frames(function: Callable[..., Any], space: Any, *members: Batch) -> Any:
    """Apply a function to each frame's Dict. Without members, the result is again a space."""
    if not isinstance(space, Tuple):
        return function(space, *members)
    frames = [_map_frames(function, *parts) for parts in zip(space, *members, strict=True)]
    return tuple(frames) if members else Tuple(frames)


def repeated(space: Space, count: int) -> Space:
    """Return the space of ``count`` members of a space, stacked along a first axis."""

    def stack(part: Any) -> Space:
        def tiled(x: Any) -> np.ndarray:
            return np.broadcast_to(x, (count, *part.shape)).copy()

        if isinstance(part, Box):
            return Box(tiled(part.low), tiled(part.high), dtype=part.dtype)  # type: ignore[arg-type]
        if isinstance(part, MultiBinary):
            return type(part)((count, *part.shape))
        sizes = part.n if isinstance(part, Discrete) else part.nvec
        return MultiDiscrete(tiled(sizes), start=tiled(part.start))

    return _as_space(map_space(stack, space))


def _without_axis(space: Space, count: int, what: str) -> Space:
    """Return the least space that holds each agent's part of a space with an axis of agents."""

    def one(part: Any) -> Space:
        if part.shape[:1] != (count,):
            raise ValueError(f"{what} must have a first axis of {count} agents, got {part}")
        if isinstance(part, Box):
            low, high = np.asarray(part.low.min(axis=0)), np.asarray(part.high.max(axis=0))
            return Box(low, high, dtype=part.dtype)  # type: ignore[arg-type]
        if isinstance(part, MultiBinary):
            return type(part)(part.shape[1:])
        start = part.start.min(axis=0)
        size = (part.start + part.nvec).max(axis=0) - start
        return MultiDiscrete(size, start=start) if size.ndim else Discrete(size, start=start)

    return _as_space(map_space(one, space))


def _as_space(tree: Any) -> Space:
    if isinstance(tree, dict):
        return Dict({key: _as_space(x) for key, x in tree.items()})
    return Tuple(map(_as_space, tree)) if isinstance(tree, tuple) else tree
