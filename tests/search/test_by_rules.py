"""What a search by rules finds, against values derived on paper."""

import functools
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import coaxlike as cl
from coaxlike import envs, search
from tests.search.games import ACTIONS, NODES, Graph, knowing_nothing, tables

ROWS, SIMULATIONS = 400, 8
METHODS = pytest.mark.parametrize("method", [search.Gumbel, search.PUCT])


def predict(nets, S):
    return nets.logits[S["node"]], nets.V[S["node"]]


@functools.cache
def searcher(method):
    env = envs.with_state(envs.make(Graph(), seed=0))
    networks = {"logits": np.zeros((NODES, ACTIONS), "f"), "V": np.zeros(NODES, "f")}
    options = {"num_simulations": SIMULATIONS, "gamma": 1, "method": method(), "random_seed": 0}
    return search.RulesSearch(predict, networks, env, **options)


def set_up(method, game, V=0.0, logits=0.0, gamma=1.0):
    """Return the search, and a batch of observations of node 0."""
    pi = searcher(method)
    pi.rules.rules.tables, pi.gamma = game, gamma
    pi.networks.V = np.full(NODES, V, "f")
    pi.networks.logits = np.full((NODES, ACTIONS), logits, "f")
    s = {"node": 0, "player": int(game["player"][0]), "ok": game["ok"][0].astype(np.int8)}
    s["env_state"] = np.zeros(4, np.int8)
    return pi, jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], ROWS, 0), s)


def found_in(*args, **kwargs):
    pi, S = set_up(*args, **kwargs)
    return jax.tree.map(np.asarray, pi.act(S))


@METHODS
def test_only_legal_moves_are_visited_and_the_noise_is_new_in_each_row_and_call(method):
    game = tables({(0, 2): (0, 0), (0, 5): (0, 0)})
    (A, found), (again, _) = (found_in(method, game, V=0.5) for _ in range(2))
    assert (found.visits[:, [2, 5]].sum(axis=1) == SIMULATIONS).all()
    assert (found.visits.sum(axis=1) == SIMULATIONS).all()
    assert (found.Q == 0.5).all() and (found.V == 0.5).all()
    assert not found.policy[:, [0, 1, 3, 4, 6]].any()
    if method is search.Gumbel:
        np.testing.assert_allclose(found.policy[:, [2, 5]], 0.5)
    assert set(A) == {2, 5} and abs((A == 2).mean() - 0.5) < 0.1
    assert abs((again == A).mean() - 0.5) < 0.1


@pytest.mark.parametrize("temperature", [0, 1, 1_000])
def test_puct_draws_by_the_visits_and_no_temperature_draws_a_masked_action(
    temperature, monkeypatch
):
    monkeypatch.setattr(searcher(search.PUCT).method, "temperature", temperature)
    A, found = found_in(search.PUCT, tables({(0, 2): (1, -1), (0, 5): (1, 0)}, terminal=[1]))
    weights = (found.visits / found.visits.max(axis=1, keepdims=True)) ** (
        1 / (temperature or 1e-6)
    )
    expected = (weights[:, 2] / weights.sum(axis=1)).mean()
    assert set(A) <= {2, 5} and abs((A == 2).mean() - expected) < 0.07


@pytest.mark.parametrize("value", [0.1, 0.7, 123.4])
def test_the_rounding_of_equal_values_prefers_no_action(value):
    _, found = found_in(search.Gumbel, tables({(0, a): (0, 0) for a in range(7)}), V=value)
    np.testing.assert_allclose(found.policy, 1 / 7, rtol=0.01)


@METHODS
@pytest.mark.parametrize("second", [[1], [0, 2]], ids=["A is player 0", "A is player 1"])
def test_values_change_sign_with_the_turn(method, second):
    """A gets 1, B gets 3, and the leaf is worth 2 to A. So B's position is worth 1 to B."""
    game = tables({(0, 0): (1, 1), (1, 0): (2, 3), (2, 0): (2, 0)}, second)
    _, found = found_in(method, game, V=[0, 1, 2, 0, 0, 0, 0, 0])
    assert not found.V.any() and not found.Q.any()


def test_values_keep_their_sign_over_a_second_move_and_are_discounted():
    """The first simulation finds 1 + 0 / 2, and the seven others 1 + (4 - 2 / 2) / 2."""
    game = tables({(0, 0): (1, 1), (1, 0): (2, 4), (2, 0): (3, 2)}, second=[2], terminal=[3])
    _, found = found_in(search.Gumbel, game, V=[0, 0, 2, 0, 0, 0, 0, 0], gamma=0.5)
    np.testing.assert_allclose(found.Q[:, 0], (1 + 7 * 2.5) / 8, rtol=1e-6)
    np.testing.assert_allclose(found.V, (0 + 1 + 7 * 2.5) / 9, rtol=1e-6)


@METHODS
@pytest.mark.parametrize("value", [100, np.nan])
def test_nothing_counts_after_a_termination(method, value):
    game = tables({(0, 0): (1, 1), (0, 1): (1, 2)}, terminal=[1])
    _, found = found_in(method, game, V=[100] + [value] * 7)
    assert (found.Q[:, :2] == [1, 2]).all() and (found.visits[:, :2] > 0).all()


def test_a_truncation_keeps_its_value_and_is_not_played_on():
    game = tables({(0, 0): (1, 1), (1, 0): (1, 50)}, second=[1], cut=[1])
    _, found = found_in(search.Gumbel, game, V=10, gamma=0.5)
    assert (found.Q[:, 0] == 1 - 0.5 * 10).all()


@METHODS
def test_a_logit_of_minus_infinity_masks_too(method):
    game = tables({(0, 0): (0, 0), (0, 1): (0, 9), (0, 2): (0, 0)})
    A, found = found_in(method, game, logits=[0, -np.inf, 0, 0, 0, 0, 0])
    assert set(A) == {0, 2} and not found.visits[:, 1].any() and not found.Q.any()


@METHODS
@given(seed=st.integers(0, 2**30))
def test_in_any_game_the_result_is_a_legal_policy_and_its_values_agree(method, seed):
    """An illegal move pays NaN at any depth, which would raise."""
    rng = np.random.default_rng(seed)
    moves = {
        (node, a): (rng.integers(1, NODES), rng.normal())
        for node in range(NODES - 2)
        for a in rng.integers(ACTIONS, size=3)
    }
    game = tables(moves, rng.integers(NODES, size=4), terminal=[NODES - 2], cut=[NODES - 1])
    V, logits = rng.normal(size=NODES), 30 * rng.normal(size=(NODES, ACTIONS))
    A, found = found_in(method, game, V, logits, gamma=0.9)
    assert game["ok"][0][A].all() and not (found.policy + found.visits)[:, ~game["ok"][0]].any()
    np.testing.assert_allclose(found.policy.sum(axis=1), 1, rtol=1e-5)
    mean = (V[0] + (found.visits * found.Q).sum(axis=1)) / (1 + SIMULATIONS)
    np.testing.assert_allclose(found.V, mean, atol=1e-5)


@pytest.mark.slow
def test_the_tree_has_the_moves_of_the_game():
    game = tables({(0, 3): (1, 1), (1, 4): (2, 3)}, second=[1], terminal=[2])
    pi, S = set_up(search.Gumbel, game, gamma=0.5)
    key = np.asarray(pi._key)
    tree = jax.tree.map(lambda x: np.asarray(x)[0], pi.tree(S))
    assert tree.action_from_parent[1:3].tolist() == [3, 4] and (pi._key == key).all()
    assert tree.children_discounts[[0, 1], [3, 4]].tolist() == [-0.5, 0]
    assert tree.embeddings.tolist() == [False, False] + [True] * 7


@pytest.mark.parametrize(
    ("game", "V", "message"),
    [
        (tables({}), 0, "allows no action"),
        (tables({(0, 0): (0, 1)}, other=1), 0, "only zero-sum games.*sum to 2"),
        (tables({(0, 0): (0, 1)}), np.nan, "of nan: has a network diverged"),
    ],
)
def test_what_cannot_be_searched_is_an_error_that_changes_nothing(game, V, message):
    pi, S = set_up(search.Gumbel, game, V)
    key = np.asarray(pi._key)
    with pytest.raises(ValueError, match=message):
        pi.act(S)
    assert (pi._key == key).all()


class Trio(envs.Dynamics):
    observation_space, action_space = Dict(player=Discrete(3)), Discrete(2)

    def reset(self, key):
        return 0, {"player": 0}

    def step(self, key, state, action):
        return state, {"player": 0}, jnp.zeros(3), False


def test_input_of_the_wrong_form_names_the_cause(monkeypatch):
    def build(env, predict=knowing_nothing(2), **options):  # noqa: B008
        return search.RulesSearch(predict, {}, env, **{"num_simulations": 2, "gamma": 1} | options)

    plain = envs.make("CartPole-v1")
    env = envs.with_state(plain)
    for wrong, error, message in [
        (gymnasium.make("CartPole-v1"), TypeError, "Python environment.*ModelSearch"),
        (envs.from_gymnasium("CartPole-v1"), TypeError, "Python environment"),
        (envs.from_gymnasium("CartPole-v1", compiled=True), TypeError, "Python environment"),
        (plain, TypeError, r"envs\.with_state\(env\)"),
        (plain.dynamics, TypeError, r"envs\.make"),
        (envs.stack_frames(env, 2), TypeError, "know nothing of the wrapper"),
        (envs.with_state(envs.make("Pendulum-v1")), TypeError, "Discrete actions"),
        (envs.with_state(envs.make(Trio())), ValueError, "zero-sum game of two"),
    ]:
        with pytest.raises(error, match=message):
            build(wrong)
    for options, error, message in [
        ({"predict": knowing_nothing(3)}, TypeError, r"\(logits, V\).*\(1, 2\).*\(1, 3\)"),
        ({"predict": cl.RandomPolicy(env)}, TypeError, "first argument is nets"),
        ({"method": "gumbel"}, TypeError, r"search\.Gumbel\(\)"),
        ({"method": search.PUCT(noise_alpha=0)}, ValueError, "noise_alpha"),
        ({"num_simulations": 0}, ValueError, "num_simulations must be at least 1"),
        ({"max_depth": 1.5}, TypeError, "max_depth must be an int"),
        ({"gamma": 2}, ValueError, "gamma"),
    ]:
        with pytest.raises(error, match=message):
            build(env, **options)
    pi, S = set_up(search.Gumbel, tables({(0, 0): (0, 0)}))
    with pytest.raises(TypeError, match="must stay int8"):
        pi.act(S | {"env_state": S["env_state"].astype("f")})
    monkeypatch.setitem(sys.modules, "mctx", None)
    with pytest.raises(ImportError, match=r"\.\[search\]"):
        build(env)
