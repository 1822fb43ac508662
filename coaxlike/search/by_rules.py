"""A search through the rules of a JAX environment."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium.spaces import Dict

from coaxlike._base.checks import require
from coaxlike.approximators.composition.nets import Nets
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.dynamics import check_dynamics
from coaxlike.envs.packed_states import STATE_KEY, PackedState, packed, state_form, unpacked
from coaxlike.envs.rules import rules_of
from coaxlike.ops.sampling import draws
from coaxlike.search.base import Moves, Positions, Search
from coaxlike.search.methods import PUCT, Gumbel
from coaxlike.typing import Batch, Key, Scalar, Seed


class _State(NamedTuple):
    own: Batch  # that of the rules
    player: jax.Array | None = None  # who moves next, in a game


class RulesSearch(Search):
    """A policy that searches through the rules of a JAX environment, as AlphaZero does.

    ``act(S)`` returns the actions and a :class:`SearchResult`. The search starts from the states
    in ``S``, and never reads or changes the episodes of ``env``. It tries only actions that an
    :class:`~coaxlike.envs.ActionMask` allows, and stops where an episode ends. In a game, values
    are for the player to move, and change sign when the turn passes.

    Args:
        predict: A JAX function ``predict(nets, S)`` that returns ``(logits, V)`` for a batch of
            observations, with the shapes ``(B, n)`` and ``(B,)``. It need not mask the logits.
        networks: What ``nets`` holds, by name, as for a :class:`~coaxlike.Controller`.
        env: Environments from :func:`~coaxlike.envs.with_state`, with ``Discrete`` actions: a task
            for one player, or a zero-sum game of two. The search shares their rules, as ``rules``.
        num_simulations: The number of moves that a search simulates for each observation.
        gamma: The discount for each move. It must be that of the values which ``predict`` gives.
        method: A :class:`Gumbel`, which is the default, or a :class:`PUCT`.
        max_depth: The most moves that the search looks ahead. By default there is no limit.
        random_seed: As for a :class:`~coaxlike.Controller`.

    Attributes:
        gamma: A new one compiles nothing, and neither does a new number in ``method``.
        num_simulations: A new one compiles again.

    >>> import jax.numpy as jnp
    >>> from coaxlike import envs
    >>> def know_nothing(nets, S):
    ...     return jnp.zeros((len(S["observation"]), 4)), jnp.zeros(len(S["observation"]))
    >>> env = envs.with_state(envs.make("FrozenLakeNonSlippery-v0", desc=["SFG"]))
    >>> pi = RulesSearch(know_nothing, {}, env, num_simulations=48, gamma=0.9)
    >>> pi.act(env.observation, greedy=True)[0].tolist()  # to the right
    [2]
    """

    predict: Callable[[Any, Batch], Any]

    def __init__(
        self,
        predict: Callable[[Any, Batch], tuple[jax.Array, jax.Array]],
        networks: Mapping[str, Any],
        env: VectorEnv,
        *,
        num_simulations: int,
        gamma: Scalar,
        method: Gumbel | PUCT | None = None,
        max_depth: int | None = None,
        random_seed: Seed = None,
    ) -> None:
        self.rules = rules = rules_of(env, "a search by rules")
        space = env.observation_space
        shown = space.spaces.get(STATE_KEY) if isinstance(space, Dict) else None
        size = jax.eval_shape(packed, state_form(rules)).shape
        if not isinstance(shown, PackedState) or shown.shape != size:
            raise TypeError(
                "a search by rules starts from the states in the observations, and those of "
                f"{env!r} hold none: use coaxlike.envs.with_state(env) in its place"
            )
        players = check_dynamics(rules).reward.shape
        if players not in ((), (2,)):
            raise ValueError(
                "a search has one value for each position, so it takes a task for one player or a "
                f"zero-sum game of two, got rewards of shape {players}"
            )
        self._is_game = players == (2,)
        settings = num_simulations, gamma, method, max_depth, random_seed
        self._build_search({"predict": predict}, networks, env, *settings)

    def _start(self, nets: Nets, S: Batch) -> Positions:
        if (data := S[STATE_KEY]).dtype != jnp.int8:
            raise TypeError(f"S[{STATE_KEY!r}] holds bytes, so it must stay int8, got {data.dtype}")
        state = _State(jax.vmap(partial(unpacked, state_form(self.rules)))(data))
        if self._is_game:
            state = _State(state.own, S["player"].astype(jnp.int32))
        return Positions(state, *self._predicted(self.predict(nets, S), len(data)))

    def _advance(self, nets: Nets, key: Key, state: _State, A: jax.Array) -> Moves:
        step = jax.vmap(self.rules._step_as_move, (0, 0, 0, None))
        move = step(draws.split(key, len(A)), state.own, A, False)
        S, R, new = move.s_next, move.reward, _State(move.state)
        turn_passes, total = jnp.asarray(False), jnp.zeros(len(A), jnp.float32)
        if self._is_game:
            new, total = _State(move.state, S["player"].astype(jnp.int32)), R.sum(axis=1)
            R = jnp.where(state.player == 0, R[:, 0], R[:, 1])
            turn_passes = jnp.asarray(new.player != state.player)
        seen = S if self._normalizer is None else self._normalizer.normalize(S)
        logits, V = self._predicted(self.predict(nets, seen), len(A))
        positions = Positions(new, self._masked(S, logits), V)
        continues = (~move.terminated).astype(jnp.float32)
        return Moves(positions, R, continues, move.truncated, turn_passes, fault=total)

    def _check_moves(self, faults: jax.Array) -> None:
        message = "a search takes only zero-sum games, and the rewards of a move sum to {got}"
        require(~(abs(faults) > 1e-5), ValueError, message, faults)
