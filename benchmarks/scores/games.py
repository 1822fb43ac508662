"""Scores a greedy player of a board game against a fixed opponent, in games that all differ.

A player gets observations from `envs.with_state`. Openings that lead to one position count once.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from coaxlike import envs
from docs.examples import self_play

MOST_OPENING_MOVES = 2  # of tic-tac-toe
OPENING_MOVES = 3  # of Connect Four
BATCH_SIZE = 2**13


class Game:
    """Makes moves in a batch of positions. A position is a pair of a state and its observation."""

    def __init__(self, name: str) -> None:
        env, key = envs.with_state(envs.from_pgx(name, seed=0)), jax.random.key(0)
        self.start = jax.tree.map(np.asarray, (env.state, env.observation))
        self._step = jax.jit(jax.vmap(lambda state, a: env.dynamics.step(key, state, a)[:4]))

    def moved(self, positions: Any, A: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """Return the next positions, the reward of the player who moved, and whether games end."""
        rows = np.arange(max(len(A), BATCH_SIZE)) % len(A)  # so that the step compiles once
        step = self._step(take(positions[0], rows), A[rows].astype(np.int32))
        state, S, rewards, ends = jax.tree.map(lambda x: np.asarray(x)[: len(A)], step)
        return (state, S), rewards[np.arange(len(A)), positions[1]["player"]], ends

    def successors(self, positions: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """Make every legal move.

        Returns:
            The distinct positions that are not over. For each position and action, the index of
            the one that it leads to, or -1 if it ends the game; and its reward, or NaN if illegal.
        """
        legal = positions[1]["action_mask"].astype(bool)
        rows, A = np.nonzero(legal)
        after, R, ends = self.moved(take(positions, rows), A)
        after = take(after, ~ends)
        boards = after[1]["observation"]
        _, first, index = np.unique(boards, return_index=True, return_inverse=True, axis=0)
        children, rewards = np.full(legal.shape, -1), np.full(legal.shape, np.nan)
        children[rows[~ends], A[~ends]], rewards[rows, A] = index.ravel(), R
        return take(after, first), children, rewards


def take(positions: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda x: x[rows], positions)


def greedy(pi: Any) -> Callable[[Any], np.ndarray]:
    return lambda S: np.asarray(pi.act(S, greedy=True)[0])


@functools.cache
def solved_tic_tac_toe() -> tuple[list[Any], list[np.ndarray], list[np.ndarray]]:
    """For each number of moves made, return the observations, their children and the true Q."""
    game = Game("tic_tac_toe")
    positions, levels = game.start, []
    while len(positions[1]["player"]):
        after, children, rewards = game.successors(positions)
        levels.append((positions[1], children, rewards))
        positions = after
    S, children, Q = map(list, zip(*levels, strict=True))
    for i in reversed(range(len(Q) - 1)):
        Q[i] = Q[i] - np.append(np.nanmax(Q[i + 1], axis=1), 0)[children[i]]
    return S, children, Q


def games_against_perfect_play(choose: Callable[[Any], np.ndarray]) -> tuple[int, int]:
    """Count the games of tic-tac-toe that a player loses to perfect play, and all the games.

    They start from each position of up to two moves, with the player on each side that can hold a
    draw. Wherever several moves are perfect, the opponent tries each of them in a game of its own.
    """
    S, children, Q = solved_tic_tac_toe()
    actions = choose(jax.tree.map(lambda *levels: np.concatenate(levels), *S))
    actions = np.split(actions, np.cumsum([len(x) for x in Q]))
    total = np.zeros(2, int)
    # From each position, the games that are lost and all games, by whether the player moves there.
    own = other = np.zeros((0, 2), int)
    for i in reversed(range(len(Q))):
        V, rows, A = np.nanmax(Q[i], axis=1), np.arange(len(Q[i])), actions[i]
        ends, is_best = children[i] < 0, Q[i] == V[:, None]
        after_own = np.vstack([other, [0, 1]])[children[i][rows, A]]
        after_own[np.isnan(Q[i][rows, A])] = 1  # an illegal move loses
        after_other = np.vstack([own, [0, 1]])[children[i]]
        after_other[ends & (Q[i] > 0)] = 1
        own, other = after_own, (after_other * is_best[..., None]).sum(axis=1)
        if i <= MOST_OPENING_MOVES:
            total += own[V >= 0].sum(axis=0) + other[V <= 0].sum(axis=0)
    return int(total[0]), int(total[1])


def connect_four_returns(*players: Callable[[Any], np.ndarray]) -> np.ndarray:
    """Return the first player's result on each side of every position after three moves."""
    game = Game("connect_four")
    openings, results = game.start, []
    for _ in range(OPENING_MOVES):
        openings = game.successors(openings)[0]
    for turn in 0, 1:
        positions, is_over, G = openings, np.zeros(len(openings[1]["player"]), bool), 0
        while not is_over.all():
            positions, R, ends = game.moved(positions, players[turn](positions[1]))
            G = G + np.where(is_over, 0, -R if turn else R)
            is_over, turn = is_over | ends, 1 - turn
        results.append(G)
    return np.concatenate(results)


@functools.cache
def self_play_agent(seed: int) -> Any:
    return self_play.main(["--seed", str(seed)])[1].agent.pi


def not_lost_to_perfect_play(pi: Any, seed: int) -> float:
    lost, games = games_against_perfect_play(greedy(pi))
    print(f"lost {lost:,} of {games:,} games to perfect play")
    return 1 - lost / games


def won_against_self_play(pi: Any, seed: int) -> float:
    """The opponent is the greedy agent that `self_play.py` trains with the same seed."""
    G = connect_four_returns(greedy(pi), greedy(self_play_agent(seed)))
    print(f"against self_play.py, won {(G > 0).sum()} and lost {(G < 0).sum()} of {len(G)} games")
    return float((G > 0).mean())
