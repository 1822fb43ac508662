"""The regularizers' penalties and the learned temperature, against SciPy."""

import jax
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, MultiBinary
from scipy.special import softmax
from scipy.stats import entropy

import coaxlike
from coaxlike.proba_dists import SquashedNormalDist
from coaxlike.regularizers import (
    EntropyRegularizer,
    KLDivRegularizer,
    NStepEntropyRegularizer,
    Temperature,
)
from coaxlike.reward_tracing import NStep
from coaxlike.td_learning import SimpleTD
from tests.tables import (
    VALUE_RANGE,
    close,
    log,
    lookup,
    normal_policy,
    policy_table,
    q_table,
    rows,
    spaces,
    v_table,
)

SHARES = np.array([[0.5, 0.25, 0.125, 0.125], [0.7, 0.1, 0.1, 0.1]])


def evaluate(regularizer, batch):
    f, key = regularizer.f, jax.random.key(0)
    return regularizer.batch_eval(f.params, regularizer.hyperparams, f.function_state, key, batch)


@pytest.mark.parametrize("kind", ["type 1", "type 2", "model", "Boltzmann", "EpsilonGreedy"])
def test_the_entropy_of_any_stochastic_function_is_a_penalty(kind):
    func, env = lookup({"logits": log([SHARES] * 4)}, 2 if kind == "type 2" else 1), spaces(4, 2)
    if kind == "Boltzmann":
        f, expected = coaxlike.BoltzmannPolicy(q_table([[1, 2]]), 0.5), [softmax([2, 4])] * 2
    elif kind == "EpsilonGreedy":
        f, expected = coaxlike.EpsilonGreedy(q_table([[1, 2]]), 0.5), [[0.25, 0.75]] * 2
    elif kind == "model":
        f, expected = coaxlike.StochasticTransitionModel(func, env), SHARES
    else:
        f, expected = coaxlike.StochasticQ(func, env, VALUE_RANGE, 4), SHARES
    penalty, metrics = evaluate(EntropyRegularizer(f, beta=2.0), rows(A=[0, 1]))
    close(penalty, -2 * entropy(expected, axis=1))
    close(metrics["EntropyRegularizer/entropy"], entropy(expected, axis=1).mean())


def test_new_priors_and_a_new_beta_take_effect():
    regularizer, batch = KLDivRegularizer(policy_table(SHARES), beta=1.0), rows(S=[0, 1])
    close(evaluate(regularizer, batch)[0], entropy(SHARES, [[0.25] * 4], axis=1))
    regularizer.beta, regularizer.priors = 3, {"logits": log(SHARES[1])}
    close(evaluate(regularizer, batch)[0], [3 * entropy(*SHARES), 0])
    with pytest.raises(ValueError, match=r"priors must have shape \(1, 4\), got \(3,\)"):
        regularizer.priors = {"logits": np.zeros(3)}
    with pytest.raises(TypeError, match="priors must have the structure"):
        regularizer.priors = {"mu": np.zeros(4)}


@pytest.mark.parametrize("offsets", [[0, 1, 2], [2, 3], [1]])
def test_the_n_step_bonus_stops_at_the_end_of_the_episode(offsets):
    tracer, episodes = NStep(3, 0.9, record_extra_info=True), [[0, 1, 1, 0, 1], [1]]
    regularizer = NStepEntropyRegularizer(policy_table(SHARES), offsets, beta=2.0, gamma=0.5)
    learner = SimpleTD(v_table([0.0, 0.0]), policy_regularizer=regularizer, raw_td_error=True)
    batches, expected = [], []
    for states in episodes:
        for t, s in enumerate(states):
            tracer.add(s, 0, 0.0, done=t == len(states) - 1)
            within = [k for k in offsets if t + k < len(states)]
            expected.append(sum(2 * 0.5**k * entropy(SHARES[states[t + k]]) for k in within))
        batches.append(tracer.flush())
    close(learner.td_error(jax.tree.map(lambda *xs: np.concatenate(xs), *batches)), expected)


def test_regularizers_refuse_what_they_cannot_use():
    pi, tracer = policy_table(SHARES), NStep(1, 0.9, record_extra_info=True)
    tracer.add(0, 0, 0.0, done=True)
    n_step = NStepEntropyRegularizer
    for error, message, call in [
        (TypeError, "a stochastic function, got V", lambda: EntropyRegularizer(v_table([0.0]))),
        (ValueError, "beta", lambda: EntropyRegularizer(pi, np.nan)),
        (TypeError, "sequence of offsets, got int", lambda: n_step(pi, 3)),
        (ValueError, "at least one", lambda: n_step(pi, [])),
        (TypeError, "record_extra_info=True", lambda: evaluate(n_step(pi, [0]), rows())),
        (ValueError, "tracer's 1 steps", lambda: evaluate(n_step(pi, [2]), tracer.pop())),
        (ValueError, "initial", lambda: Temperature(pi, initial=0.0)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_temperature_falls_by_the_entropy_to_spare():
    pi = policy_table(SHARES)
    temperature = Temperature(pi, initial=0.5, target_entropy=1.0, optimizer=optax.sgd(1.0))
    for s, expected in enumerate(np.cumsum(1 - entropy(SHARES, axis=1))):
        metrics = temperature.update(rows(S=s))
        close(metrics["Temperature/entropy"], entropy(SHARES[s]))
        close(temperature.value, 0.5 * np.exp(expected))


def test_the_default_target_entropy_does_not_depend_on_the_units_of_the_actions():
    box = Box(np.float32([-1, 0, 3]), np.float32([1, 10, 3]))  # the last dimension is fixed
    squashed = normal_policy(box, dist=SquashedNormalDist(box))
    close(Temperature(squashed).target_entropy, -2 + np.log(5))
    close(Temperature(normal_policy(box)).target_entropy, -2)
    close(Temperature(policy_table(SHARES)).target_entropy, np.log(4) / 2)
    bits = coaxlike.Policy(lambda S, is_training: ({"logits": S},), spaces(2, MultiBinary(1)))
    with pytest.raises(ValueError, match="target_entropy has no default"):
        Temperature(bits)
