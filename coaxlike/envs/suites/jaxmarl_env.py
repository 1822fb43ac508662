"""Adapts JaxMARL's games for teams."""

import sys
from collections.abc import Hashable, Mapping
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from coaxlike._base.extras import import_extra
from coaxlike._base.public import stored
from coaxlike._compat import computing_now
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.builtin.catalogue import make
from coaxlike.envs.dynamics import Dynamics, LongStep, Start
from coaxlike.envs.recognition import TAKES_TURNS, check_name, loaded
from coaxlike.envs.suites.inferred import space_like
from coaxlike.envs.teams.padding import Roster
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.sampling.keys import as_default_key
from coaxlike.typing import Action, Key, Observation, PyTree, Seed

_SMAX = "SMAX", "EnemySMAX"
# For the games whose limit is known, the steps by which an episode can outlast ``max_steps``.
_OVERTIME = {"SimpleMPE": 1, "SMAX": 1, "EnemySMAX": 1}
_OVERTIME |= {"Overcooked": 0, "OvercookedV2": 0, "JaxNav": 0, "SwitchRiddle": 0}


def from_jaxmarl(
    env: Any,
    num_envs: int = 1,
    *,
    seed: Seed = None,
    max_episode_steps: int | None = None,
    reset_ratio: int = 1,
    done_ends_return: bool | None = None,
    **options: Any,
) -> VectorEnv:
    """Make a :class:`VectorEnv` from a JaxMARL game for a team. Needs the ``jaxmarl`` extra.

    A row is one game, in the form that :doc:`/teams` describes. The state is the game's
    ``world_state`` or, if it has none, all the observations in one vector.

    JaxMARL has no flag for truncation. Here a game that ends once it has had its ``max_steps`` is
    truncated, unless that very step decides it: a side of SMAX is dead, a robot of JaxNav arrives
    or crashes, or a prisoner of the switch riddle speaks. Any other ending is a termination.

    Args:
        env: A name, or a ``MultiAgentEnv`` without JaxMARL's wrappers. Three kinds are refused:
            Hanabi, whose players take turns, MABrax, which resets itself, and STORM, which has an
            interface of its own.
        max_episode_steps: A time limit that is shorter than the game's own.
        done_ends_return: Whether an agent's own ``done`` terminates its return. Otherwise the agent
            is no longer alive, but its return goes on. By default that is so where it still shares
            in the team's reward: in SMAX, and in JaxNav with a ``rew_lambda`` below 1.
        **options: With a name, the arguments of ``jaxmarl.make``. SMAX's ``scenario`` may be the
            name of a map, such as ``"3m"``.

    The other arguments are those of :func:`make`.

    >>> env = from_jaxmarl("HeuristicEnemySMAX", num_envs=64, scenario="3m")  # doctest: +SKIP
    """

    def load() -> Any:
        # Its import replaces both streams, which would cut a notebook off from all later output.
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
            suite = import_extra("jaxmarl", "jaxmarl")
        check_name("jaxmarl", env, suite.registered_envs)
        if isinstance(name := options.get("scenario"), str):
            maps = suite.environments.smax.smax_env.MAP_NAME_TO_SCENARIO
            if name not in maps:
                raise ValueError(f"SMAX has no map {name!r}: expected one of {', '.join(maps)}")
            return suite.make(env, **{**options, "scenario": maps[name]})
        return suite.make(env, **options)

    if _is_a(env, "JaxMARLWrapper"):
        raise TypeError(
            f"env must be a bare game of JaxMARL, but it has a {type(env).__name__}. Leave that "
            "out: the result resets its games and keeps their statistics itself."
        )
    dynamics = JaxMarl(loaded("jaxmarl", env, options, load), max_episode_steps, done_ends_return)
    return make(dynamics, num_envs, seed=seed, reset_ratio=reset_ratio)


def _is_a(env: object, *names: str) -> bool:
    """Return whether a game is of one of JaxMARL's classes, without importing them."""
    ancestors = type(env).__mro__
    return any(x.__name__ in names and x.__module__.startswith("jaxmarl.") for x in ancestors)


@stored
class JaxMarl(Dynamics):
    """One game. Its state is JaxMARL's, the number of its steps, and which agents are not done."""

    def __init__(self, env: Any, limit: int | None, done_ends_return: bool | None) -> None:
        if _is_a(env, "HanabiGame"):
            raise TypeError(f"Hanabi {TAKES_TURNS}")
        if _is_a(env, "MABraxEnv"):
            raise TypeError(
                "MABrax resets its games inside a step, so their final observations are lost. For "
                "its robots as one agent, use coaxlike.envs.from_brax."
            )
        if _is_a(env, "InTheGrid", "InTheGrid_2p", "InTheMatrix"):
            raise TypeError(
                "the STORM games do not follow JaxMARL's interface: their rewards and endings are "
                "not dicts with an item for each agent"
            )
        if done_ends_return is None:
            shares = _is_a(env, *_SMAX) or (_is_a(env, "JaxNav") and env.rew_lambda != 1)
            done_ends_return = not shares
        elif not isinstance(done_ends_return, bool):
            raise TypeError(f"done_ends_return must be True or False, got {done_ends_return!r}")
        self.env, self._done_ends_return = env, done_ends_return
        limits = [env.max_steps + more for kind, more in _OVERTIME.items() if _is_a(env, kind)]
        limits += [] if limit is None else [as_count(limit, "max_episode_steps")]
        self.max_episode_steps = min(limits, default=None)

        # Some games declare other shapes and dtypes than they give.
        first = jax.eval_shape(lambda: env.reset(as_default_key(jax.random.key(0)))[0])
        seen = dict(zip(env.agents, map(space_like, self._in_order(first)), strict=True))
        with computing_now():
            actions = {name: _action_space(name, env.action_space(name)) for name in env.agents}
        has_state = "world_state" in first
        self._roster = Roster(
            seen, actions, space_like(first["world_state"]) if has_state else None
        )
        self.observation_space = self._roster.observation_space
        self.action_space = self._roster.action_space
        owner = next(x for x in type(env).__mro__ if "get_avail_actions" in vars(x))
        is_masked = "action_mask" in self.observation_space.spaces
        self._has_masks = is_masked and owner.__name__ != "MultiAgentEnv"

    def reset(self, key: Key) -> Start:
        observations, game = self.env.reset(as_default_key(key))
        alive = jnp.ones(len(self._roster.names), bool)
        return (game, 0, alive), self._observed(observations, game, alive)

    def step(self, key: Key, state: PyTree, action: Action) -> LongStep:
        (game, count, was_alive), names = state, self._roster.names
        step = self.env.step_env(as_default_key(key), game, self._roster.actions(jnp, action))
        (observations, game, rewards, dones, info), count = step, count + 1
        R = jnp.stack([jnp.asarray(r, jnp.float32).reshape(()) for r in self._in_order(rewards)])
        is_over = jnp.asarray(dones["__all__"], bool).reshape(())
        done = jnp.stack([jnp.asarray(dones[name], bool).reshape(()) for name in names])

        is_late = is_over & (count >= getattr(self.env, "max_steps", np.inf))
        is_decided, is_out = self._true_endings(game, R)
        terminated = is_over & (is_decided | ~is_late)
        truncated = (is_over | (count >= (self.max_episode_steps or np.inf))) & ~terminated
        alive = was_alive & ~jnp.where(is_late & ~terminated, is_out, done)
        valid = was_alive if self._done_ends_return else jnp.ones_like(alive)
        ended = valid & (terminated | (~alive & self._done_ends_return))
        flags = {"terminated": ended, "truncated": valid & truncated & ~ended, "valid": valid}
        s_next = self._observed(observations, game, alive)
        info = {**self._by_agent(dict(info)), "rewards": R, **flags}
        return (game, count, alive), s_next, R.mean(), terminated, truncated, info

    def _true_endings(self, game: Any, R: jax.Array) -> tuple[Any, Any]:
        """Return whether the game, and each agent, would be done even without a time limit."""
        env = self.env
        if _is_a(env, *_SMAX):
            units = (game.state if _is_a(env, "EnemySMAX") else game).unit_alive
            return ~units[: env.num_allies].any() | ~units[env.num_allies :].any(), ~units[: len(R)]
        if _is_a(env, "JaxNav"):
            is_out = game.move_term | game.goal_reached | game.term
            return is_out.all(), is_out & env.evaporating
        return (R[0] != 0) if _is_a(env, "SwitchRiddle") else False, False

    def _observed(self, observations: Any, game: Any, alive: jax.Array) -> Observation:
        masks = self._in_order(self.env.get_avail_actions(game)) if self._has_masks else None
        state = observations.get("world_state")
        return self._roster.observe(jnp, self._in_order(observations), masks, alive, state)

    def _in_order(self, values: Any) -> list[Any]:
        return [values[name] for name in self.env.agents]

    def _by_agent(self, info: Any) -> Any:
        """Stack each dict of the info that has an item for every agent."""
        if not isinstance(info, Mapping):
            return info
        if set(info) == set(self._roster.names):
            return jax.tree.map(lambda *xs: jnp.stack(xs), *self._in_order(info))
        return {key: self._by_agent(x) for key, x in info.items()}


def _action_space(name: Hashable, space: Any) -> Space:
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return MultiDiscrete(np.asarray(space.num_categories))
    if hasattr(space, "low"):
        dtype = np.dtype(space.dtype)
        low, high = (np.full(space.shape, np.asarray(x), dtype) for x in (space.low, space.high))
        return Box(low, high, dtype=dtype.type)
    raise TypeError(
        f"the action space of {name!r} must be a Discrete, a MultiDiscrete or a Box, got a "
        f"{type(space).__name__}"
    )
