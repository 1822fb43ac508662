"""Changes the observations, rewards or info of environments by a user's functions."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Space, Tuple

from coaxlike._base.checks import is_eager
from coaxlike._base.public import stored
from coaxlike.core.agent import Agent
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.envs.base import VectorEnv, shaped_actions
from coaxlike.envs.dynamics import Info
from coaxlike.envs.outcome import Outcome, episode_lengths
from coaxlike.envs.python.scores import Play
from coaxlike.envs.recognition import advice
from coaxlike.envs.suites.inferred import space_like
from coaxlike.envs.teams.spaces import agents_in_game, spread
from coaxlike.envs.wrapping import Wrapper
from coaxlike.ops.arrays.namespaces import namespace
from coaxlike.ops.spaces.members import check_space, map_space
from coaxlike.typing import Array, ArrayLike, Batch

_BY_AGENT = "rewards", "terminated", "truncated", "valid"


def transform(
    env: VectorEnv,
    *,
    observation: Callable[[Batch], Batch] | None = None,
    reward: Callable[[Batch, Batch, Outcome, Info], ArrayLike] | None = None,
    info: Callable[[Batch, Batch, Outcome, Info], Info] | None = None,
    observation_space: Space | None = None,
) -> VectorEnv:
    """Wrap environments so that functions change their observations, rewards or info.

    Each function takes batches, with a row for each environment, and sees the values of ``env``
    before any change. It must be pure. It is traced, except in eager calls on a Python environment.
    To sweep or assign a number that it uses, make it a callable :class:`~coaxlike.core.Component`.

    Args:
        env: Any environments. The result takes them over as its attribute ``env``. In an episode
            that is already under way, the sum of the new rewards starts from here.
        observation: Maps observations ``S`` to new ones. It is applied to ``env.observation`` and
            to ``S_next``, so final observations change too.
        reward: Maps a step's ``(S, A, outcome, info)`` to its new rewards, which
            ``episode_return`` then sums. A step that only resets keeps its reward of 0.
            :func:`~coaxlike.training.evaluate` gives the original score, unless you pass it
            ``game_score=False``. For :doc:`a team </teams>` it gives a reward for each game, which
            each of its agents then gets, or one for each agent.
        info: Maps the same four arguments to the dict that ``step_with_info`` returns. A team
            keeps the items that hold each agent's outcome.
        observation_space: The space of one new observation. By default it is inferred: an array
            that is passed on untouched keeps its space, and other floats get an unbounded Box.
            New integers, other than bytes, need this argument.

    >>> from coaxlike.envs import make
    >>> env = transform(
    ...     make("CartPole-v1", num_envs=2, seed=0),
    ...     observation=lambda S: S[:, ::2],
    ...     reward=lambda S, A, outcome, info: outcome.R - 0.5 * A,
    ... )
    >>> env.observation_space.shape, env.step([0, 1]).R.tolist()
    ((2,), [1.0, 0.5])
    """
    if not isinstance(env, VectorEnv):
        raise TypeError(f"env must be a coaxlike.envs.VectorEnv, got {env!r}.{advice(env)}")
    for name, function in {"observation": observation, "reward": reward, "info": info}.items():
        if not (function is None or callable(function)):
            raise TypeError(f"{name} must be a function or None, got {function!r}")
    if observation_space is not None:
        check_space(observation_space)
    if shape := _sweep_axes(env.observation_space, env.observation):
        raise ValueError(f"env is a sweep of shape {shape}: transform it under the same vmap")
    return TransformedEnv(env, observation, reward, info, observation_space)


@stored
class TransformedEnv(Wrapper):
    """What :func:`transform` returns."""

    _episode_return = State(per_device=True)  # the sum of the new rewards
    _play = Play.TRAINING  # an evaluation sets this while it lasts

    def __init__(
        self, env: VectorEnv, observation: Any, reward: Any, info: Any, space: Space | None
    ) -> None:
        super().__init__(env)
        self.observation_function = observation
        self.reward_function, self.info_function = reward, info
        self._episode_return = np.zeros(env.num_envs, np.float32)
        S = env.observation
        if space is not None:
            self.observation_space = space
        elif observation is not None:
            known: dict[int, Space] = {}
            map_space(lambda part, X: known.setdefault(id(X), part), env.observation_space, S)
            self.observation_space = _inferred_space(observation(S), known)
        self._observed(S)  # so that a result which does not fit its space is refused at once

    @property
    def _has_info(self) -> bool:
        return self.info_function is not None or self.env._has_info

    @property
    def observation(self) -> Batch:
        S = self.env.observation
        if _sweep_axes(self.env.observation_space, S):  # the function expects one member's batch
            return jax.vmap(lambda member: member.env.observation)(Agent(env=self))
        return self._observed(S)

    def step(self, A: Batch) -> Outcome:
        return self._take(A, False)[0]

    def step_with_info(self, A: Batch) -> tuple[Outcome, Info]:
        return self._take(A, True)

    def _send(self, A: Batch, with_info: bool) -> Array | bool:
        return self.env._send(A, self._needs_info(with_info))

    def _take(self, A: Batch, with_info: bool) -> tuple[Outcome, Info]:
        return (self._compiled_step if self._is_in_jax else self._step)(A, with_info)

    @property
    def _changes_reward(self) -> bool:
        return self.reward_function is not None and self._play is not Play.SCORES

    def _needs_info(self, with_info: bool) -> bool:
        """Return whether a step must ask the wrapped environment for its info."""
        if with_info and self.info_function is None:
            return True
        return (with_info or self._changes_reward) and self.env._has_info

    def _step(self, A: Batch, with_info: bool) -> tuple[Outcome, Info]:
        S, env = self.env.observation, self.env
        outcome, info = env.step_with_info(A) if self._needs_info(with_info) else (env.step(A), {})
        A = shaped_actions(self.action_space, A, self.num_envs, namespace(outcome.R))
        step = S, A, outcome, info
        if with_info and self.info_function is not None:
            info = self.info_function(*step)
            if not isinstance(info, dict):
                raise TypeError(f"the info function must return a dict, got {type(info).__name__}")
        if num_agents := len(agents_in_game(env.observation_space)):
            info = {**{key: step[3][key] for key in _BY_AGENT if key in step[3]}, **info}
        if self._changes_reward:
            R = self.reward_function(*step)
            if num_agents:
                info["rewards"] = _for_team(R, outcome, step[3], num_agents)
                R = info["rewards"].mean(axis=1)
            outcome = self._rewarded(outcome, R)
        return outcome._replace(S_next=self._observed(outcome.S_next, "S_next")), info

    _compiled_step = compiled(static=["with_info"])(_step)

    def _rewarded(self, outcome: Outcome, R: Any) -> Outcome:
        if np.shape(R) != outcome.R.shape:
            raise ValueError(
                f"the reward function must return one reward for each environment, of shape "
                f"{outcome.R.shape}, got shape {np.shape(R)}"
            )
        xp = namespace(outcome.R)
        R = xp.where(outcome.valid, xp.asarray(R, np.float32), 0)
        total = xp.where(episode_lengths(outcome) == 1, 0, self._episode_return) + R
        self._episode_return = xp.where(outcome.done, 0, total)
        return outcome._replace(R=R, episode_return=total)

    def _observed(self, S: Batch, name: str = "S") -> Batch:
        """Apply the function, and give the result the shapes and dtypes of its space."""
        xp = namespace(jax.tree.leaves(S)[0]) if is_eager() else jnp

        def fitted(part: Any, X: Any) -> Array:
            if np.shape(X) != (shape := (self.num_envs, *part.shape)):
                raise ValueError(
                    f"the observation function must return a batch of shape {shape} for the space "
                    f"{part}, got shape {np.shape(X)}"
                )
            dtype = part.dtype if xp is np else jax.dtypes.canonicalize_dtype(part.dtype)
            return xp.asarray(X, dtype)

        new = S if self.observation_function is None else self.observation_function(S)
        return self._derived_from(S, map_space(fitted, self.observation_space, new), name)

    def _cut_episodes(self) -> None:
        self._episode_return = namespace(self._episode_return).zeros_like(self._episode_return)

    def __repr__(self) -> str:
        return f"transform({self.env!r})"


def _for_team(R: Any, outcome: Outcome, info: Info, num_agents: int) -> Array:
    """Return each agent's new reward, which is 0 outside its return."""
    xp, lead = namespace(outcome.R), (len(outcome.R), num_agents)
    if np.shape(R) not in (lead, lead[:1]):
        raise ValueError(
            f"a team's reward function must return rewards of shape {lead[:1]} for the games, or "
            f"{lead} for the agents, got shape {np.shape(R)}"
        )
    R = xp.asarray(R, np.float32)
    R = R if R.ndim == 2 else spread(R, lead)
    return xp.where(info["valid"], R, 0) if "valid" in info else R


def _sweep_axes(space: Space, S: Batch) -> tuple[int, ...]:
    """Return the shape that a batch of observations has in front of its axis of environments."""
    shapes = []
    map_space(lambda part, X: shapes.append(np.shape(X)[: -1 - len(part.shape)]), space, S)
    return shapes[0]


def _inferred_space(S: Batch, known: dict[int, Space]) -> Space:
    """Return the space of a batch's rows. ``known`` has the spaces of some arrays, by identity."""
    if isinstance(S, Mapping):
        return Dict({key: _inferred_space(S[key], known) for key in sorted(S)})
    if isinstance(S, tuple):
        return Tuple([_inferred_space(X, known) for X in S])
    if id(S) in known:
        return known[id(S)]
    if not getattr(S, "ndim", 0):
        raise TypeError(
            "the observation function must return a batch: arrays with a row for each "
            f"environment, or tuples and dicts of them. Got {S!r}."
        )
    if jnp.issubdtype(S.dtype, jnp.floating):
        return Box(-np.inf, np.inf, S.shape[1:], np.float32)
    if S.dtype not in (np.dtype(bool), np.dtype(np.uint8)):
        raise TypeError(
            f"the observation function returns an array of {S.dtype}, which may hold categories "
            "or quantities. Pass observation_space, or return floats."
        )
    return space_like(jax.ShapeDtypeStruct(S.shape[1:], S.dtype))
