"""The opponents by which board games are scored."""

import numpy as np
import pytest

from benchmarks.scores import games

pytest.importorskip("pgx")
pytestmark = pytest.mark.slow


def test_a_player_that_draws_against_itself_still_loses_from_other_openings():
    _, children, Q = games.solved_tic_tac_toe()
    assert sum(map(len, Q)) == 4_520 and not Q[0].any()  # every first move draws
    perfect = [np.nanargmax(x, axis=1) for x in Q]
    assert games.games_against_perfect_play(lambda S: np.concatenate(perfect))[0] == 0

    # This one knows the game that it plays against itself, and elsewhere takes the first cell.
    narrow, row = [(~np.isnan(x)).argmax(axis=1) for x in Q], 0
    for actions, best, successors in zip(narrow, perfect, children, strict=True):
        actions[row] = best[row]
        row = successors[row, best[row]]
    lost, played = games.games_against_perfect_play(lambda S: np.concatenate(narrow))
    assert 0.1 < lost / played < 1


def test_an_illegal_move_loses():
    lost, played = games.games_against_perfect_play(lambda S: S["action_mask"].argmin(axis=1))
    assert lost == played > 100


def test_connect_four_is_played_from_each_opening_on_both_sides():
    def leftmost(S):
        return S["action_mask"].argmax(axis=1)

    def illegal_when_possible(S):
        return S["action_mask"].argmin(axis=1)

    G = games.connect_four_returns(leftmost, leftmost).reshape(2, 238)
    assert G.any() and (G[0] == -G[1]).all()
    assert games.connect_four_returns(leftmost, illegal_when_possible).mean() > 0.5
