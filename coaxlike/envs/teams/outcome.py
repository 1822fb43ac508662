"""What one step of a team's games gives each agent, and the same as a row for each agent."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium.spaces import Space

from coaxlike._base.checks import require
from coaxlike._base.per_env import is_array
from coaxlike.envs.outcome import Outcome, episode_lengths
from coaxlike.envs.teams.spaces import agents_sharing, newest, seen_by_agents, spread
from coaxlike.ops.arrays.arguments import as_array, as_count
from coaxlike.ops.arrays.namespaces import namespace
from coaxlike.typing import Array, Batch


class TeamOutcome(NamedTuple):
    """The result of :meth:`VectorEnv.step_by_agent`. Its arrays are ``(num_envs, num_agents)``.

    Returns, tracers, buffers and normalisers take it as they take an :class:`Outcome`. In a step's
    report it stands for ``game``, so that steps and episodes count once for each game.

    Attributes:
        game: The :class:`Outcome` of the games, whose reward is the mean of their agents'.
        R: Each agent's reward.
        terminated: Whether the agent's return ended at this step. The game may go on.
        truncated: Whether it was cut short at this step, so that the value of ``S_next`` counts.
        valid: Whether the step is part of the agent's return. It is false after the agent's own
            ending, and before the agent joins. Learning must drop such steps.

    >>> TeamOutcome._fields
    ('game', 'R', 'terminated', 'truncated', 'valid')
    """

    game: Outcome
    R: Array
    terminated: Array
    truncated: Array
    valid: Array

    @property
    def S_next(self) -> Batch:
        """The games' true successors."""
        return self.game.S_next

    @property
    def done(self) -> Array:
        """Whether the agent's return ended, in either way."""
        return self.terminated | self.truncated


def by_agent(game: Outcome, info: Mapping[str, Any], num_agents: int) -> TeamOutcome:
    """Read each agent's share from a step's info. What that lacks is the same as the game's."""
    lead, xp = (*game.R.shape, num_agents), namespace(game.R)

    def each(key: str, default: Array) -> Array:
        if key not in info:
            return spread(default, lead)
        if (shape := np.shape(info[key])) != lead:
            raise ValueError(
                f"a team's info[{key!r}] must have one item for each of {num_agents} agents, got "
                f"shape {shape[1:]} for one game"
            )
        return xp.asarray(info[key], default.dtype)

    R, valid = each("rewards", game.R), each("valid", game.valid)
    message = (
        "an agent got the reward {got} after its return had ended, so learning would lose it. In "
        "from_jaxmarl, pass done_ends_return=False."
    )
    require(valid | (R == 0), ValueError, message, R)
    is_cut = each("truncated", game.truncated) | spread(game.truncated, lead)
    # No agent's return outlasts its game.
    terminated = each("terminated", game.terminated) | (spread(game.terminated, lead) & ~is_cut)
    return TeamOutcome(game, R, terminated & valid, is_cut & valid & ~terminated, valid)


def check_level(part: object, outcome: object, space: Space | None) -> None:
    """Raise unless an outcome is by agent exactly if a part holds ``space``, that of one agent."""
    name = type(part).__name__
    if isinstance(outcome, TeamOutcome) and space is None:
        raise TypeError(
            f"this {name} has a row for each game, so it takes outcome.game. For a row for each "
            "agent, build it on coaxlike.envs.each_agent(env)."
        )
    if isinstance(outcome, Outcome) and space is not None:
        raise TypeError(
            f"this {name} has a row for each agent, so it takes the result of "
            "env.step_by_agent(A), and not that of env.step(A)"
        )


def agent_space_of(env: object) -> Space | None:
    """Return the observation space of ``env`` if that is the space of one agent of a team."""
    space = getattr(env, "observation_space", None)
    return space if agents_sharing(space) else None


def num_rows_for(env: object) -> int:
    """Return the number of environments or, for the spaces of one agent, of agents in them all."""
    num_envs = as_count(getattr(env, "num_envs", 1), "env.num_envs")
    return num_envs * (len(agents_sharing(agent_space_of(env))) or 1)


def for_each_agent(number: Any, space: Space | None) -> Any:
    """Repeat a vector with a number for each game, for the rows of its agents."""
    if space is None or not is_array(number):
        return number
    return jax.numpy.repeat(jax.numpy.asarray(number), len(agents_sharing(space)))


def agent_rows(tree: Batch, lead: tuple[int, ...], name: str) -> Batch:
    """Merge the axes of games and agents. Agent ``i`` of game ``g`` gets the row ``g * n + i``."""

    def merge(x: Any) -> Array:
        x = as_array(x, name)
        if len(lead) != 2 or x.shape[:2] != lead:
            raise ValueError(
                f"{name} must have the leading axes {lead} of games and agents, got {x.shape}"
            )
        return x.reshape(lead[0] * lead[1], *x.shape[2:])

    return jax.tree.map(merge, tree)


def observation_rows(S: Batch, lead: tuple[int, ...], space: Space | None) -> Batch:
    """Return a row for each agent, with its game's state unless ``space`` has none."""
    if space is not None:
        S = seen_by_agents(space, S)
    elif isinstance(S, tuple):
        return tuple(observation_rows(frame, lead, None) for frame in S)
    elif isinstance(S, Mapping) and "state" in S:
        S = {**S, "state": jax.tree.map(lambda x: spread(x, lead), S["state"])}
    return agent_rows(S, lead, "S")


def outcome_rows(outcome: TeamOutcome, space: Space | None) -> Outcome:
    """Return an outcome with a row for each agent. Returns and lengths are those of its game."""
    lead, game = np.shape(outcome.R), outcome.game
    totals = (spread(x, lead) for x in (game.episode_return, episode_lengths(game)))
    rows = agent_rows((*outcome[1:], *totals), lead, "each array of the outcome")
    return Outcome._make([observation_rows(game.S_next, lead, space), *rows])


def step_rows(
    S: Batch, A: Batch, logP: Any, outcome: Any, space: Space | None
) -> tuple[Batch, Batch, Any, Outcome]:
    """Return a step with one batch axis: a row for each agent, or else for each environment.

    In a game's row, the log-probabilities of its agents become that of their joint action.
    """
    if isinstance(outcome, TeamOutcome):
        lead = np.shape(outcome.R)
        A = as_array(A, "A") if isinstance(A, list) else A  # as env.step takes it
        rows = observation_rows(S, lead, space), agent_rows(A, lead, "A")
        return *rows, agent_rows(logP, lead, "logP"), outcome_rows(outcome, space)
    if getattr(logP, "ndim", 0) == 2 and isinstance(frame := newest(S), Mapping):
        is_by_agent = np.shape(frame.get("agent", ())) == logP.shape
        return S, A, logP.sum(axis=1) if is_by_agent else logP, outcome
    return S, A, logP, outcome
