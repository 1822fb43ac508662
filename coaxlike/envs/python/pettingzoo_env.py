"""Adapts PettingZoo's parallel environments, each as one Gymnasium environment for a team."""

import contextlib
import importlib
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete, Space

from coaxlike._base.extras import import_extra
from coaxlike._base.public import stored
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.dynamics import Info
from coaxlike.envs.python.conversion import space_error
from coaxlike.envs.python.gymnasium_env import from_gymnasium, makes_envs
from coaxlike.envs.python.infos import InfoKeys, as_defaults
from coaxlike.envs.recognition import TAKES_TURNS, advice, suite_of
from coaxlike.envs.suites.inferred import space_like
from coaxlike.envs.teams.padding import Roster
from coaxlike.ops.spaces.members import map_space
from coaxlike.typing import Action, Observation, Seed


def from_pettingzoo(
    env: Any,
    num_envs: int = 1,
    *,
    seed: Seed = None,
    compiled: bool = False,
    info: InfoKeys = None,
    **options: Any,
) -> VectorEnv:
    """Make a :class:`VectorEnv` from a parallel game of PettingZoo. Needs the ``pettingzoo`` extra.

    A row is one game, in the form that :doc:`/teams` describes. The agents are its
    ``possible_agents``, and one that is not in the game is not alive and observes zeros. A mask is
    read from ``"action_mask"`` in an agent's observation or info. The state is ``env.state()`` or,
    if the game has none, all the observations in one vector.

    A game ends when no agent is left. It is truncated if its last step truncated an agent that did
    not terminate, and is otherwise terminated. The return of an agent that joins later begins with
    its first action.

    Args:
        env: An id for ``pettingzoo.make``, a function that makes a ``ParallelEnv``, or one such
            environment. As in Gymnasium, an id may begin with ``"module:"``, which is imported so
            that it registers its games.
        num_envs: How many games to make from an id or a function.
        info: If ``compiled``, the keys of each agent's own info that ``step_with_info`` returns, in
            the form that :func:`from_gymnasium` takes. They stand under ``info["agents"][name]``.
        **options: The arguments of ``pettingzoo.make``, or of the function.

    The other arguments are those of :func:`from_gymnasium`.

    >>> env = from_pettingzoo("mpe2:mpe/simple_spread_v4", 16, compiled=True)  # doctest: +SKIP
    """
    import_extra("pettingzoo", "pettingzoo")
    source: Any
    if makes_envs(env):
        source = partial(new_game, env, options)
        game = source()
        game.close()
    elif options:
        raise TypeError(f"options go with a name: give {min(options)!r} to {type(env).__name__}")
    else:
        source = game = ParallelGame(env)
    keys = game.idle_info()
    if own := as_defaults(info):
        keys["agents"] = dict.fromkeys(map(str, game.roster.names), own)
    return from_gymnasium(source, num_envs=num_envs, seed=seed, compiled=compiled, info=keys)


@stored
def new_game(source: str | Callable[..., Any], options: Mapping[str, Any]) -> "ParallelGame":
    if not isinstance(source, str):
        return ParallelGame(source(**options))
    suite, (module, _, name) = import_extra("pettingzoo", "pettingzoo"), source.rpartition(":")
    if module:
        importlib.import_module(module)
    try:
        spec = suite.spec("parallel", name)
    except suite.env_registry.exceptions.PettingZooRegistryError as error:
        with contextlib.suppress(type(error)):
            suite.spec("aec", name)
            raise TypeError(f"{name} {TAKES_TURNS}") from None
        raise ValueError(
            f"PettingZoo has no parallel game {name!r}. If another package registers it, name that "
            f"first, as in 'mpe2:mpe/simple_spread_v4'. {error}"
        ) from None
    return ParallelGame(suite.make("parallel", spec, **options))


@stored
class ParallelGame(gymnasium.Env, gymnasium.utils.EzPickle):
    """One game. As with PettingZoo's own, a copy of it is built anew, and needs a reset."""

    def __init__(self, env: Any) -> None:
        _check_is_parallel(env)
        gymnasium.utils.EzPickle.__init__(self, env)
        self.game, names = env, list(env.possible_agents)
        self._declared = {name: env.observation_space(name) for name in names}
        seen = {name: _without_mask(space, space) for name, space in self._declared.items()}
        self._seen = {name: Dict(x) if isinstance(x, dict) else x for name, x in seen.items()}
        self._actions = {name: env.action_space(name) for name in names}
        state = _state_space(env)
        self.roster, self._has_state = Roster(self._seen, self._actions, state), state is not None
        self.observation_space = self.roster.observation_space
        self.action_space = self.roster.action_space

    def idle_info(self) -> Info:
        """Return the info of a step in which no agent takes part."""
        size = len(self.roster.names)
        flags = {key: np.zeros(size, bool) for key in ("terminated", "truncated", "valid")}
        return {"rewards": np.zeros(size, np.float32), **flags}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        observations, infos = self.game.reset(seed=seed, options=options)
        return self._observed(observations, infos, self._present()), {}

    def step(self, action: Action) -> tuple[Observation, float, bool, bool, Info]:
        names, valid, actions = self.roster.names, self._present(), self.roster.actions(np, action)
        own = {name: _as_member(self._actions[name], actions[name]) for name in self.game.agents}
        observations, rewards, terminations, truncations, infos = self.game.step(own)
        # An agent that joins at this step has not acted, so its reward belongs to no return.
        R = np.array([rewards.get(name, 0) for name in names], np.float32) * valid
        ended, cut = (
            np.array([bool(x.get(k)) for k in names]) for x in (terminations, truncations)
        )
        alive, cut = self._present() & ~ended & ~cut, valid & cut & ~ended
        ended, is_over = valid & ~alive & ~cut, not alive.any()
        info = {"rewards": R, "terminated": ended, "truncated": cut, "valid": valid}
        if told := {str(name): x for name, x in infos.items() if name in own and x}:
            info["agents"] = told
        s_next = self._observed(observations, infos, cut if is_over else alive)
        is_cut = is_over and bool(cut.any())
        return s_next, float(R.mean()), is_over and not is_cut, is_cut, info

    def _present(self) -> np.ndarray:
        present = set(self.game.agents)
        if unknown := present - self._seen.keys():
            raise ValueError(f"the agent {unknown.pop()!r} is not one of env.possible_agents")
        return np.array([name in present for name in self.roster.names])

    def _observed(self, observations: Any, infos: Any, alive: np.ndarray) -> Observation:
        seen, masks = [], []
        for name, space in self._seen.items():
            if name not in observations:
                seen.append(map_space(_blank, space))
                masks.append(map_space(_no_action, self._actions[name]))
                continue
            declared, s = self._declared[name], observations[name]
            seen.append(map_space(partial(_fitted, name), space, _without_mask(declared, s)))
            masks.append((s if _holds_mask(declared) else infos.get(name, {})).get("action_mask"))
        state = self.game.state() if self._has_state else None
        is_masked = any(mask is not None for mask in masks)
        return self.roster.observe(np, seen, masks if is_masked else None, alive, state)

    def close(self) -> None:
        self.game.close()

    def __str__(self) -> str:
        return str(self.game)


def _check_is_parallel(env: Any) -> None:
    suite = import_extra("pettingzoo", "pettingzoo")
    layer = env
    while isinstance(layer, suite.utils.wrappers.BaseParallelWrapper):
        layer = layer.env
    if isinstance(layer, suite.utils.conversions.turn_based_aec_to_parallel_wrapper):
        raise TypeError(f"{env} {TAKES_TURNS}")
    if isinstance(env, suite.AECEnv):
        if env.metadata.get("is_parallelizable"):
            raise TypeError(
                f"{env} was made with the interface in which agents take turns. Make it with "
                "pettingzoo.make('parallel', ...) or parallel_env()."
            )
        raise TypeError(f"{env} {TAKES_TURNS}")
    if suite_of(env) != "pettingzoo":
        raise TypeError(
            "env must be a ParallelEnv of PettingZoo, its id, or a function that makes one, "
            f"got an object of type {type(env).__name__}.{advice(env)}"
        )
    if not hasattr(env, "possible_agents"):
        raise TypeError(f"{env} must list its possible_agents, which fix the axis of agents")


def _state_space(env: Any) -> Space | None:
    """Return the space of ``env.state()``, which a game need not declare, nor have."""
    if hasattr(env, "state_space"):
        return env.state_space
    env.reset()
    try:
        return space_like(np.asarray(env.state()))
    except NotImplementedError:
        return None


def _holds_mask(space: Space) -> bool:
    return isinstance(space, Dict) and "action_mask" in space.spaces


def _without_mask(space: Any, s: Any) -> Any:
    """Return what an observation, or its space, has besides a mask."""
    if not _holds_mask(space):
        return s
    rest = {key: s[key] for key in space.spaces if key != "action_mask"}
    return rest["observation"] if rest.keys() == {"observation"} else rest


def _fitted(name: Hashable, space: Space, x: Any) -> np.ndarray:
    if (x := np.asarray(x)).shape != space.shape:
        raise space_error(space, f"{name!r} an observation of shape {x.shape}")
    return x


def _blank(space: Any) -> np.ndarray:
    return np.full(space.shape, getattr(space, "start", 0), space.dtype)


def _no_action(space: Any) -> Any:
    """Return a mask that allows nothing, in the form that Gymnasium's masks have."""
    if isinstance(space, Discrete):
        return np.zeros(space.n, bool)
    return [np.zeros(n, bool) for n in np.ravel(getattr(space, "nvec", []))]


def _as_member(space: Space, action: Action) -> Action:
    return map_space(
        lambda part, a: int(a) if isinstance(part, Discrete) else np.asarray(a, part.dtype),
        space,
        action,
    )
