"""Makes JAX environments whose rules are those of others, with a change.

Unlike a wrapper's, such a change is seen by whatever plays by the rules: an opponent, or a search.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Dict, Discrete

from coaxlike._base.public import stored
from coaxlike._compat import as_varying, varying_axes
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.dynamics import Dynamics, LongStep, Move, Start, check_dynamics, checked_reset
from coaxlike.envs.jax_env import JaxEnv
from coaxlike.envs.masks import has_mask, mask_in
from coaxlike.envs.opponents import Match
from coaxlike.envs.packed_states import STATE_KEY, PackedState, packed, state_form
from coaxlike.envs.recognition import advice, suite_of
from coaxlike.envs.wrapping import Wrapper, innermost
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.sampling import draws
from coaxlike.typing import Action, Flag, Key, Observation, PyTree


def with_state(env: VectorEnv) -> VectorEnv:
    """Add the state of JAX environments to their observations, for a search by their rules.

    A search then starts from the positions that it is shown, whichever environment, replay or
    file they come from. A Dict observation gains the key ``"env_state"``, and any other moves to
    the key ``"observation"`` beside that. The state is one array of int8, which normalisers leave
    as it is: the bytes of each leaf of ``env.state`` in turn.

    gymnax resets its own episodes, so there a final observation has the next episode's state.

    Args:
        env: Environments from :func:`make` or from the adapter of a JAX suite. The result has their
            number and time limit, and shares their rules as ``dynamics.rules``. It has episodes of
            its own, so they are left as they are.

    >>> from coaxlike.envs import make
    >>> env = with_state(make("CartPole-v1", num_envs=2, seed=0))
    >>> {key: X.shape for key, X in env.observation.items()}
    {'env_state': (2, 16), 'observation': (2, 4)}
    """
    rules = _rules_to_change(env, "with_state")
    return _like(env, ShownState(rules), "with state")


def with_openings(env: VectorEnv, max_moves: int, *, min_moves: int = 0) -> VectorEnv:
    """Start each episode of JAX environments after a few random moves.

    In self-play this keeps the games varied, and in evaluation it makes greedy players play
    different games. The number of moves is drawn uniformly, and so is each move among those that
    an :class:`ActionMask` allows. A move that would end the episode is left out. The opening pays
    no reward, and does not count towards the time limit.

    Args:
        env: As for :func:`with_state`, with ``Discrete`` actions.
        max_moves: The most moves in an opening. Each reset computes that many.
        min_moves: The fewest.

    >>> from coaxlike.envs import make
    >>> env = with_openings(make("FrozenLakeNonSlippery-v0", num_envs=50, seed=0), 1)
    >>> sorted(set(env.observation.tolist()))
    [0, 1, 4]
    """
    rules = _rules_to_change(env, "with_openings")
    min_moves = as_count(min_moves, "min_moves", least=0)
    max_moves = as_count(max_moves, "max_moves", least=min_moves)
    if not isinstance(env.action_space, Discrete):
        raise TypeError(f"with_openings needs Discrete actions, got {env.action_space}")
    return _like(env, RandomOpenings(rules, min_moves, max_moves), "with openings")


def rules_of(env: Any, who: str) -> Dynamics:
    """Return the rules of JAX environments, or raise an error that says why there are none."""
    if isinstance(env, JaxEnv):
        return env.dynamics
    if isinstance(env, Wrapper) and isinstance(innermost(env), JaxEnv):
        raise TypeError(
            f"{who} needs an environment's own rules, and those know nothing of the wrapper in "
            f"{env!r}. Pass the environment inside it, or make the change in a Dynamics."
        )
    if isinstance(env, VectorEnv) or suite_of(env) in ("gymnasium", "envpool"):
        raise TypeError(
            f"{who} needs rules that are written in JAX, and {env!r} is a Python environment, "
            "whose state JAX cannot copy or step. Use coaxlike.envs.make or the adapter of a JAX "
            "suite. To search without the rules, use coaxlike.search.ModelSearch."
        )
    raise TypeError(f"{who} needs JAX environments, got {env!r}.{advice(env)}")


def _rules_to_change(env: VectorEnv, who: str) -> Dynamics:
    if isinstance(env, Match):
        raise TypeError(f"call {who} on the game, and then pass the result to against")
    return rules_of(env, who)


def _like(env: Any, dynamics: Dynamics, purpose: str) -> JaxEnv:
    new = JaxEnv.__new__(JaxEnv)
    new._build_like(env, dynamics, purpose)
    return new


class ChangedRules(Dynamics):
    """Passes on to the rules ``rules`` whatever a subclass does not change."""

    def __init__(self, rules: Dynamics) -> None:
        self.rules, self.max_episode_steps = rules, rules.max_episode_steps
        self.observation_space, self.action_space = rules.observation_space, rules.action_space

    def step(self, key: Key, state: PyTree, action: Action) -> LongStep:
        return self._step_as_move(key, state, action, False)[:6]

    def _step_as_move(self, key: Key, state: PyTree, action: Action, is_last: Flag) -> Move:
        return self.rules._step_as_move(key, state, action, is_last)


@stored
class ShownState(ChangedRules):
    """The rules that :func:`with_state` makes."""

    def __init__(self, rules: Dynamics) -> None:
        super().__init__(rules)
        space = rules.observation_space
        parts = dict(space.spaces) if isinstance(space, Dict) else {"observation": space}
        if STATE_KEY in parts:
            raise ValueError(f"the observations have an {STATE_KEY!r} already")
        if not (size := jax.eval_shape(packed, state_form(rules)).size):
            raise ValueError(f"the state of {type(rules).__name__} is empty, so it cannot be shown")
        self.observation_space = Dict({**parts, STATE_KEY: PackedState(size)})

    def reset(self, key: Key) -> Start:
        state, s = checked_reset(self.rules, key)
        return state, self._shown(s, state)

    def _step_as_move(self, key: Key, state: PyTree, action: Action, is_last: Flag) -> Move:
        move = super()._step_as_move(key, state, action, is_last)
        onward = None if move.onward is None else self._shown(move.onward, move.state)
        return move._replace(s_next=self._shown(move.s_next, move.state), onward=onward)

    def _shown(self, s: Observation, state: PyTree) -> Observation:
        parts = s if isinstance(self.rules.observation_space, Dict) else {"observation": s}
        return {**parts, STATE_KEY: packed(state)}


@stored
class RandomOpenings(ChangedRules):
    """The rules that :func:`with_openings` makes."""

    action_space: Discrete

    def __init__(self, rules: Dynamics, min_moves: int, max_moves: int) -> None:
        super().__init__(rules)
        self.min_moves, self.max_moves = min_moves, max_moves
        if check_dynamics(rules).onward is not None:
            raise TypeError("this environment resets itself, so its episodes can have no openings")

    def reset(self, key: Key) -> Start:
        keys = draws.split(key, 2 + self.max_moves)
        count = draws.randint(keys[0], (), self.min_moves, self.max_moves + 1)

        def play(start: Start, row: tuple[Key, jax.Array]) -> tuple[Start, None]:
            choice_key, step_key = draws.split(row[0])
            action = self._random_action(choice_key, start[1])
            move = self.rules._step_as_move(step_key, start[0], action, False)
            is_made = row[1] & ~move.done
            return jax.tree.map(partial(jnp.where, is_made), move[:2], start), None

        start = as_varying(checked_reset(self.rules, keys[1]), varying_axes(key))
        return jax.lax.scan(play, start, (keys[2:], jnp.arange(self.max_moves) < count))[0]

    def _random_action(self, key: Key, s: Observation) -> jax.Array:
        scores, space = draws.uniform(key, (int(self.action_space.n),)), self.action_space
        if has_mask(self.observation_space, space):
            scores = jnp.where(mask_in(self.observation_space, s, 0), scores, -1)
        return scores.argmax() + int(space.start)
