"""The targets of the TD learners, against values worked out on paper."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp, softmax

import coaxlike
from coaxlike import td_learning as td
from coaxlike.noise import GaussianNoise
from coaxlike.proba_dists import SquashedNormalDist
from coaxlike.regularizers import EntropyRegularizer, Temperature
from coaxlike.value_transforms import LogTransform
from tests.counting import count_compilations
from tests.tables import (
    FORMS,
    MASKED,
    VALUE_RANGE,
    close,
    log,
    lookup,
    normal_policy,
    policy_table,
    q_table,
    rows,
    spaces,
    target_of,
    v_table,
)

LN2 = np.log(2)
ENTROPY = -(0.75 * np.log(0.75) + 0.25 * np.log(0.25))
# The value of a next state whose actions are worth 2 and 4, and are taken 3 : 1.
NEXT_VALUES = {
    "Sarsa": 2.0,
    "ExpectedSarsa": 2.5,
    "QLearning": 4.0,
    "DoubleQLearning": 4.0,
    "SoftQLearning": logsumexp([2, 4]),
    "ClippedDoubleQLearning": 4.0,
    "SoftClippedDoubleQLearning": 2.5 + ENTROPY,
}


def build(name, q, pi):
    more = {
        "ExpectedSarsa": {"pi_targ": pi},
        "ClippedDoubleQLearning": {"q_targ_list": [q, q]},
        "SoftClippedDoubleQLearning": {
            "pi_targ_list": [pi],
            "q_targ_list": [q, q],
            "temperature": 1,
        },
    }
    return getattr(td, name)(q, raw_td_error=True, **more.get(name, {}))


@pytest.mark.parametrize(
    ("name", "form", "modeltype"),
    [
        *((name, "plain", 1 + i % 2) for i, name in enumerate(NEXT_VALUES)),
        ("QLearning", "categorical", 2),
        ("SoftQLearning", "categorical", 1),
        ("SoftClippedDoubleQLearning", "categorical", 2),
        ("ClippedDoubleQLearning", "quantile", 2),
    ],
)
def test_masked_actions_count_for_nothing_even_if_a_last_state_has_no_other(name, form, modeltype):
    q = q_table([[1, 1, MASKED], [2, 4, MASKED], [MASKED] * 3], form, modeltype)
    pi = policy_table([[0.5, 0.5, 0], [0.75, 0.25, 0], [0, 0, 0]])
    batch = rows(Rn=2.0, In=[0.5, 0], S_next=[1, 2])
    grads, _, metrics, td_error = build(name, q, pi).grads_and_metrics(batch)
    close(td_error, [2 + 0.5 * NEXT_VALUES[name] - 1, 2 - 1])
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((grads, metrics)))


@pytest.mark.parametrize("name", NEXT_VALUES)
def test_a_value_transform_leaves_the_return_of_a_target_as_it_is(name):
    f = LogTransform()
    q = q_table(np.log1p([[2, 4]]), value_transform=f)
    target = target_of(build(name, q, policy_table([[0.75, 0.25]])), rows(Rn=100.0, In=0.5))
    close(np.expm1(target), [100 + 0.5 * NEXT_VALUES[name]])


@pytest.mark.parametrize("form", ["plain", "quantile"])
def test_a_bonus_is_added_before_the_transform(form):
    v = v_table([0.0], form, value_transform=LogTransform())
    bonus = EntropyRegularizer(policy_table([[0.5, 0.5]]), beta=1.0)
    learner = td.SimpleTD(v, policy_regularizer=bonus, raw_td_error=True)
    close(np.expm1(learner.td_error(rows(Rn=100.0))), [100 + LN2])


def test_the_best_distribution_is_that_of_the_highest_return_not_transformed_mean():
    # The gamble is worth 50 and the sure thing 20, but their logarithms rank them the other way.
    func = lookup({"values": np.log1p([[[0, 100], [20, 20]]])})
    q = coaxlike.StochasticQ(func, spaces(1, 2), None, 2, value_transform=LogTransform())
    close(np.expm1(target_of(td.QLearning(q), rows(In=1.0))["values"]), [[0, 100]])


def test_a_target_network_may_have_another_transform_or_form():
    q = q_table([[0, 0]], value_transform=LogTransform())
    target = target_of(td.QLearning(q, q_targ=q_table([[2, 4]], "categorical")), rows(In=1.0))
    close(np.expm1(target), [4.0])


@pytest.mark.parametrize("name", [name for name in NEXT_VALUES if "Soft" not in name][1:])
def test_values_are_averaged_and_not_the_one_hots_that_a_network_takes(name):
    # Each action is worth 1, and their average one-hot would be worth 0.
    q = coaxlike.Q(lambda S, A, is_training: (A[:, 0] - A[:, 1]) ** 2, spaces(1, 2))
    close(target_of(build(name, q, policy_table([[0.5, 0.5]])), rows(In=1.0)), [1.0])


def test_expected_sarsa_mixes_probabilities():
    func = lookup({"logits": log([[[1, 0, 0, 0], [0, 0, 0, 1]]])})
    q = coaxlike.StochasticQ(func, spaces(1, 2), VALUE_RANGE, 4)
    target = target_of(td.ExpectedSarsa(q, policy_table([[0.75, 0.25]])), rows(In=1.0))
    close(softmax(target["logits"]), [[0.75, 0, 0, 0.25]])


def test_expected_sarsa_takes_the_quantiles_of_the_mixture():
    q = coaxlike.StochasticQ(lookup({"values": [[[0] * 4, [8] * 4]]}), spaces(1, 2), None, 4)
    target = target_of(td.ExpectedSarsa(q, policy_table([[0.75, 0.25]])), rows(In=1.0))
    close(target["values"], [[0, 0, 0, 8]])


@pytest.fixture(scope="module")
def soft_q():
    return td.SoftQLearning(q_table([[0, 0, 0]]))


@given(arrays(np.float32, 3, elements=st.integers(-1000, 1000)), st.floats(1e-3, 100))
def test_the_soft_value_is_the_log_sum_exp_at_the_temperature_of_the_moment(
    soft_q, values, temperature
):
    batch = rows(In=1.0)
    soft_q.q.params = {"~": {"table": values[None]}}
    target_of(soft_q, batch)
    soft_q.temperature = temperature
    with count_compilations() as compilations:
        target = target_of(soft_q, batch)
    close(target, [temperature * logsumexp(values.astype(float) / temperature)], 1e-4)
    assert compilations() == 0


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("online_selects", "value"), [(False, 1), (True, 3)])
def test_one_network_selects_and_the_other_values(form, online_selects, value):
    q, q_targ = q_table([[1, 2]], form), q_table([[5, 3]], form)
    learner = td.DoubleQLearning(q, None, q_targ, online_selects=online_selects, raw_td_error=True)
    close(learner.td_error(rows(In=1.0)), [value - 1])


BOX = Box(-2.0, 2.0, (1,))


def critic(value):
    return coaxlike.Q(lambda S, A, is_training: value(A[:, 0]), spaces(1, BOX))


@pytest.mark.parametrize("name", ["QLearning", "DoubleQLearning", "Clipped", "SoftClipped"])
def test_a_critic_is_asked_about_the_action_that_the_environment_would_get(name):
    pi, q = normal_policy(BOX, mu=3.0, logvar=-20.0), critic(lambda a: a)
    if "Clipped" in name:
        learner = getattr(td, f"{name}DoubleQLearning")(q, [pi], [q, q])
    else:
        learner = getattr(td, name)(q, pi)
    close(target_of(learner, rows(In=1.0)), [4 / (1 + np.exp(-3)) - 2], 1e-4)


def test_the_target_of_sac_has_the_entropy_of_the_next_action():
    pi = normal_policy(BOX, 0.5, 0.0, SquashedNormalDist(BOX))
    critics = [critic(lambda a: a + 3), critic(lambda a: a + 2)]
    learner = td.SoftClippedDoubleQLearning(critics[0], [pi], critics, temperature=0.0)
    batch = rows(Rn=1.0, In=[0.5] * 5 + [0.0])
    plain = np.asarray(target_of(learner, batch), float)
    a = (plain[:5] - 1) / 0.5 - 2  # the key is the same, so the next call draws these actions too
    log_pi = -((np.arctanh(a / 2) - 0.5) ** 2 + np.log(2 * np.pi)) / 2 - np.log(2 - a**2 / 2)
    assert len(set(a)) == 5
    for temperature in 0.2, Temperature(pi, initial=0.2):
        learner.temperature = temperature
        close(target_of(learner, batch), [*(1 + 0.5 * (a + 2 - 0.2 * log_pi)), 1], 1e-4)


def test_discrete_sac_takes_the_exact_expectation_and_the_lowest_over_policies():
    critics = [q_table([[2, 6]]), q_table([[3, 4]])]
    policies = [policy_table([[0.5, 0.5]]), policy_table([[0.75, 0.25]])]
    learner = td.SoftClippedDoubleQLearning(critics[0], policies, critics, temperature=0.2)
    close(target_of(learner, rows(Rn=1.0, In=0.5)), [1 + 0.5 * (2.5 + 0.2 * ENTROPY)])
    learner.temperature = None  # then the first critic's choice, valued by the second
    close(target_of(learner, rows(Rn=1.0, In=0.5)), [1 + 0.5 * 4])


def test_target_smoothing_draws_clipped_noise_for_each_row():
    q, noise = critic(lambda a: a), GaussianNoise(spaces(1, BOX), sigma=0.2, clip=0.2)
    learner = td.ClippedDoubleQLearning(q, [normal_policy(BOX)], [q, q], target_noise=noise)
    actions = np.asarray(target_of(learner, rows(10_000, In=1.0)))
    close([actions.min(), actions.max()], [-0.4, 0.4])
    close(np.mean(abs(actions) < 0.399), 0.682, 0.02)


def test_sarsa_refuses_a_truncated_row_without_a_next_action():
    learner = td.Sarsa(q_table([[0, 0]]))
    learner.td_error(rows(In=[0.0, 0.5], logP_next=[-jnp.inf, -1.0]))
    with pytest.raises(ValueError, match="a_next"):
        learner.td_error(rows(In=[0.5, 0.5], logP_next=[-jnp.inf, -1.0]))
