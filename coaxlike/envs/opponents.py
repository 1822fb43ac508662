"""Turns a game into a task for one player, by letting a policy make the others' moves."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike._base.public import stored
from coaxlike.core.component import Component
from coaxlike.core.seeding import Seeded
from coaxlike.envs.base import VectorEnv, checked_actions
from coaxlike.envs.dynamics import Move, Start, check_dynamics
from coaxlike.envs.jax_env import JaxEnv
from coaxlike.envs.players import (
    actions_of,
    copy_of,
    has_memory,
    is_player,
    mix_into,
    normalized,
    own_keys,
    parts_of,
    traceable,
)
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.arrays.namespaces import where_rows
from coaxlike.ops.sampling import draws
from coaxlike.ops.sampling.keys import derive
from coaxlike.typing import Batch, Key, PyTree


def against(env: VectorEnv, opponent: Any, *, player: int = 0, max_moves: int = 1) -> VectorEnv:
    """Turn a game into an environment for one player, in which a policy moves for the others.

    A step is the player's move and the replies to it, and its reward is all that the player got
    from them. So any learner for one agent can train on the result, and
    :func:`~coaxlike.training.evaluate` gives the player's returns.

    Args:
        env: A game of several players, from :func:`from_pgx` or :func:`make`. The result has its
            number of environments and its time limit, which now counts the player's moves. It is
            left as it is.
        opponent: A policy, or a function from a batch of observations to a batch of actions. The
            result holds it as ``opponent``, so new weights take effect at once. Its actions are
            drawn from the environment's random stream, and not from its own. If it has memory,
            each game has a carry of its own, which sees only the opponent's turns.
        player: The index of the learner's player. Pgx draws who starts each game.
        max_moves: The most moves that the others make in a row. Each step computes that many.

    Raises:
        ValueError: If the others move more often than that, or end a game before the player's
            first move. What the player is paid before that move is not counted.

    >>> from coaxlike import RandomPolicy
    >>> game = from_pgx("connect_four", num_envs=64, seed=0)  # doctest: +SKIP
    >>> env = against(game, RandomPolicy(game))  # doctest: +SKIP
    """
    if type(env) is not JaxEnv or not (shape := check_dynamics(env.dynamics).reward.shape):
        raise TypeError(
            "env must be a game of several players, from coaxlike.envs.from_pgx or from a Dynamics "
            f"with a reward for each player, got {env!r}"
        )
    if not is_player(opponent):
        raise TypeError(f"opponent must be a policy or a function, got {type(opponent).__name__}")
    if (player := as_count(player, "player", least=0)) >= shape[0]:
        raise ValueError(f"player must be below {shape[0]}, the number of players, got {player}")
    return Match(env, opponent, player, as_count(max_moves, "max_moves"))


@stored
class Match(JaxEnv):
    """What :func:`against` returns.

    If the opponent has memory, the state of each row is the pair of the game's and the carry. So
    the carry restarts, and is saved, with its game.
    """

    _holds_carry = False

    def __init__(self, game: JaxEnv, opponent: Any, player: int, max_moves: int) -> None:
        self.opponent, self.player, self.max_moves = opponent, player, max_moves
        if has_memory(opponent):
            self._holds_carry = True
        self._build_like(game, game.dynamics, "match")

    @property
    def state(self) -> PyTree:  # type: ignore[override]
        return self._state[0] if self._holds_carry else self._state

    def _move(self, keys: Key, A: Batch, is_last: jax.Array) -> Move:
        state, carry = self._state if self._holds_carry else (self._state, None)
        move = jax.vmap(self.dynamics._step_as_move)(keys, state, A, jnp.zeros_like(is_last))
        move = self._replied(keys, self._observation, move, carry)
        return move._replace(truncated=move.truncated | (is_last & ~move.terminated))

    def _starts(self, keys: Key) -> Start:
        state, S = super()._starts(keys)
        never = jnp.zeros_like(S["player"], bool)
        carry = self.opponent._memory._first_rows(len(never)) if self._remembers() else None
        move = Move(state, S, jnp.zeros(()), never, never, {})
        move = self._replied(keys, S, move, carry, opens=True)
        require(~move.done, ValueError, "the opponent ended a game before the player's first move")
        return move.state, move.s_next

    def _replied(self, keys: Key, S: Batch, move: Move, carry: Batch, opens: bool = False) -> Move:
        """Let the others move until it is the player's turn. The rewards add up.

        The opponent acts in every row, but a finished game may have no valid action. There it is
        shown ``S``, the observations from before the move.
        """

        def waits(move: Move) -> jax.Array:
            return ~move.done & (move.s_next["player"] != self.player)

        step = jax.vmap(self.dynamics._step_as_move, (0, 0, 0, None))
        for i in range(self.max_moves):
            A, new = self._act(where_rows(move.done, S, move.s_next), carry)
            carry = None if carry is None else where_rows(waits(move), new, carry)
            step_keys = jax.vmap(lambda key, i=i: draws.fold_in(key, 2**31 + i))(keys)
            reply = step(step_keys, move.state, A, False)
            if opens:  # there is no reward or info from an earlier move
                move = move._replace(reward=jnp.zeros_like(reply.reward), info=reply.info)
            move = where_rows(waits(move), reply._replace(reward=move.reward + reply.reward), move)
        require(
            ~waits(move),
            ValueError,
            f"the others move more than {self.max_moves} times in a row: pass a larger max_moves",
        )
        return move._replace(state=(move.state, carry)) if self._holds_carry else move

    def _remembers(self) -> bool:
        if has_memory(self.opponent) != self._holds_carry:
            raise TypeError(
                "an opponent with memory and one without cannot take each other's place: call "
                "against again"
            )
        return self._holds_carry

    def _act(self, S: Batch, carry: Batch) -> tuple[Batch, Batch]:
        """Return the opponent's actions, and its next carry."""
        opponent, remembers = self.opponent, self._remembers()
        if remembers or (isinstance(opponent, Component) and not opponent._is_writable()):
            opponent = copy_of(opponent)
        if remembers:
            opponent._memory.carry = carry
        streams = [part for part in parts_of(opponent) if isinstance(part, Seeded)]
        keys = own_keys(opponent, partial(_reply, S=S))
        fields = [*keys, *((part, "_key") for part in streams)]
        before = [getattr(*field) for field in fields]
        if fields:
            seed = jax.random.key_data(self._next_key())
            mix_into(keys, seed)
            for i, part in enumerate(streams):
                part._key = derive(seed, f"opponent {i}" if i else "opponent")
        A = traceable(opponent, partial(_reply, opponent, S), self._next_key)
        for field, value in zip(fields, before, strict=True):  # a learner may share its streams
            setattr(*field, value)
        A = checked_actions(self.action_space, A, len(S["player"]), jnp)
        return A, opponent._memory.carry if remembers else None

    def __repr__(self) -> str:
        return f"against({super().__repr__()}, {type(self.opponent).__name__})"


def _reply(opponent: Any, S: Batch) -> Batch:
    starts = jnp.zeros_like(S["player"], bool)  # a new game comes with the initial carry
    return actions_of(opponent, normalized(opponent, S), starts, greedy=False)
