"""What policies, distributions of values and look-aheads give, against values worked out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import coaxlike
from coaxlike.value_transforms import LogTransform
from tests.tables import (
    FORMS,
    MASKED,
    VALUE_RANGE,
    close,
    log,
    lookup,
    policy_table,
    q_table,
    spaces,
    v_table,
)

MANY = np.zeros(20_000, int)


@pytest.mark.parametrize("kind", ["Policy", "Boltzmann", *FORMS])
def test_actions_come_as_often_as_their_logp_says_and_masked_ones_never(kind):
    expected = np.array([0.7, 0.3, 0])
    if kind == "Policy":
        pi = policy_table([expected])
    elif kind == "Boltzmann":
        pi = coaxlike.BoltzmannPolicy(q_table([2 * log(expected)], modeltype=1), temperature=2)
    else:
        pi = coaxlike.EpsilonGreedy(q_table([[3, 1, MASKED]], kind), epsilon=0.6)
    A, logP = pi.act(MANY)
    assert A.max() == 1
    close(np.bincount(A, minlength=3) / len(A), expected, 0.01)
    close(np.exp(logP), expected[A])


@pytest.fixture(scope="module")
def greedy():
    return coaxlike.EpsilonGreedy(
        coaxlike.Q(lambda S, is_training: S, spaces(Box(-np.inf, 9, (4,)), 4))
    )


@given(st.lists(st.sampled_from([MASKED, -1.0, 2.0]), min_size=3, max_size=3), st.floats(0, 1))
def test_epsilon_greedy_shares_among_ties_and_explores_what_is_allowed(greedy, values, epsilon):
    greedy.epsilon, values = epsilon, np.float32([*values, -1])
    best, allowed = values == values.max(), values > MASKED
    expected = (1 - epsilon) * best / best.sum() + epsilon * allowed / allowed.sum()
    close(np.exp(greedy.dist_params(values)["logits"]), expected)


def test_the_mode_breaks_ties_at_random():
    modes = coaxlike.EpsilonGreedy(q_table([[2, 1, 2]])).batch_mode(MANY)
    close(np.bincount(modes) / len(modes), [0.5, 0, 0.5], 0.015)


def test_a_value_based_policy_follows_its_function_and_takes_params():
    q = q_table(np.log1p([[10, 20]]), value_transform=LogTransform())
    pi = coaxlike.BoltzmannPolicy(q, temperature=1.0)
    close(pi.dist_params(0)["logits"], [10, 20])
    pi.params = {"temperature": 2.0, "q": {"~": {"table": np.log1p(np.float32([[4, 2]]))}}}
    close(pi.dist_params(0)["logits"], [2, 1])
    with pytest.raises(ValueError, match="temperature"):
        pi.params = {"temperature": -1.0, "q": jax.tree.map(jnp.zeros_like, q.params)}
    close(q(0), [4, 2])


@pytest.mark.parametrize(("form", "modeltype"), [("categorical", 1), ("quantile", 2)])
def test_a_distribution_of_values_has_one_result_for_each_action(form, modeltype):
    if form == "quantile":
        tables, value_range = {"values": [[[0, 2, 2, 4], [2, 6, 6, 6], [MASKED] * 4]]}, None
    else:
        shares = [[0.25, 0.5, 0.25, 0], [0, 0.25, 0, 0.75], [0] * 4]
        tables, value_range = {"logits": log([shares])}, VALUE_RANGE
    q = coaxlike.StochasticQ(lookup(tables, modeltype), spaces(1, 3), value_range, num_bins=4)
    assert q.num_bins == 4
    close(q.mean(0), [2, 5, MASKED])
    close(q.mode(0), [2, 6, MASKED])
    close(q.mean(0, 1), 5)
    for name, table in tables.items():
        close([each[name] for each in q.dist_params(0)], table[0])
    value, logp = q(0, 1, return_logp=True)
    close(logp, np.log({2: 0.25, 6: 0.75}[value.item()]))
    draws = np.asarray(q.batch(MANY))
    assert [set(column) for column in draws.T] == [{0, 2, 4}, {2, 6}, {MASKED}]
    close(draws[:, :2].mean(axis=0), [2, 5], 0.02)


def test_the_mode_of_nearly_flat_logits_is_an_atom():
    v = coaxlike.StochasticV(lookup({"logits": [[0.1, 0, 0, 0]]}), spaces(1, 2), (0, 4), 4)
    close(v.mode(0), 0.5)
    assert set(v.batch(MANY).tolist()) == {0.5, 1.5, 2.5, 3.5}


@pytest.mark.parametrize("kind", ["StochasticV", "StochasticQ", "StochasticRewardFunction"])
def test_a_range_of_values_is_transformed_and_calls_undo_that(kind):
    def preprocessor(rng, S):
        return jnp.ones((jnp.size(S), 1))

    shares, atoms = np.array([0.1, 0.2, 0.3, 0.4]), np.expm1([1, 3, 5, 7])
    logits, action = ([log(shares)], []) if kind == "StochasticV" else ([[log(shares)]], [0])
    f = getattr(coaxlike, kind)(
        lookup({"logits": logits}),
        spaces(9, 1),
        (0, np.expm1(8)),
        4,
        preprocessor,
        value_transform=LogTransform(),
        random_seed=3,
    )
    assert (f.num_bins, f.random_seed, f.observation_preprocessor) == (4, 3, preprocessor)
    close(f.mean(8, *action), shares @ atoms)
    close(f.mode(8, *action), atoms[3])
    assert np.isclose(f(8, *action), atoms).any()


def test_the_pure_functions_agree_for_both_types():
    shares = np.array([[[0.5, 0.5, 0, 0], [0, 0.1, 0, 0.9]]])
    q = coaxlike.StochasticQ(lookup({"logits": log(shares)}), spaces(1, 2), VALUE_RANGE, 4)

    @jax.jit
    def evaluate(key):
        args, A = (q.params, q.function_state, key, jnp.ones((1, 1))), jnp.array([[0.0, 1.0]])
        of_all = q.mean_func_type2(*args), q.mode_func_type2(*args), q.sample_func_type2(*args)
        of_one = (
            q.mean_func_type1(*args, A),
            q.mode_func_type1(*args, A),
            q.sample_func_type1(*args, A),
        )
        return of_all, of_one

    for outputs, expected in zip(evaluate(q.rng), (shares, shares[:, 1]), strict=True):
        mean, mode, (X, logP) = outputs
        close(mean, expected)
        close(mode, np.eye(4)[expected.argmax(axis=-1)])
        close(np.exp(logP), (X * expected).sum(axis=-1))


def test_a_look_ahead_works_in_units_of_the_return():
    env, options = spaces(2, 2), {"value_transform": LogTransform()}
    v = v_table(np.log1p([0, 50]), **options)
    p = coaxlike.TransitionModel(lambda S, A, is_training: A, env)
    r = coaxlike.RewardFunction(lookup(np.log1p([[100, 1]] * 2)), env, **options)
    q = coaxlike.SuccessorStateQ(v, p, r, gamma=0.5)
    close(q(0), [100, 26])
    q.gamma = 0.1
    close(q(0), [100, 6])
    close(coaxlike.BoltzmannPolicy(q, 1.0).dist_params(0)["logits"], [100, 6])


def test_a_look_ahead_takes_the_expectation_and_stops_at_an_ending():
    env, logits = spaces(3, 1), np.array([[[0.0, 1.0, 2.0]]] * 3)
    v = v_table([1, 5, 3], "categorical")
    p = coaxlike.StochasticTransitionModel(lookup({"logits": logits}, 1), env)
    r = coaxlike.StochasticRewardFunction(lookup({"values": [[[1, 3]]] * 3}), env, None, 2)
    close(coaxlike.SuccessorStateQ(v, p, r, 0.5)(0, 0), 2 + softmax([0, 1, 2]) @ [0.5, 2.5, 1.5])
    q = coaxlike.SuccessorStateQ(v, p, r, 0.5, is_terminal=lambda S: S == 1)
    close(q(0, 0), 2 + softmax([0, 1, 2]) @ [0.5, 0, 1.5])


@pytest.mark.parametrize("stochastic", [False, True])
def test_each_part_of_a_look_ahead_gets_its_own_features(stochastic):
    env = spaces(Box(0.0, 4.0, (1,)), 2)

    def func(S, A, is_training):  # in logits: 2 goes to 3, which is three quarters of the way
        mu = S + np.log(3)
        return {"mu": mu, "logvar": 0 * mu} if stochastic else mu

    p = (coaxlike.StochasticTransitionModel if stochastic else coaxlike.TransitionModel)(func, env)
    v = coaxlike.V(lambda S, is_training: 10 * S[:, 0], env)
    r = coaxlike.RewardFunction(lambda S, A, is_training: S[:, 0], env)
    close(coaxlike.SuccessorStateQ(v, p, r, gamma=1.0)([2.0], 0), 32)
