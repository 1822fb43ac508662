"""ModelUpdater fits each kind of model to what the data says."""

import haiku as hk
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from scipy.special import expit, softmax
from scipy.stats import norm

import coaxlike
from coaxlike.model_updaters import ModelUpdater
from coaxlike.regularizers import EntropyRegularizer
from coaxlike.value_losses import mse
from coaxlike.value_transforms import LogTransform
from tests.tables import VALUE_RANGE, close, lookup, q_table, rows, spaces, weights_of

BOX = Box(0.0, 1.0, (1,))


def fit(model, batch, rate=0.1, **options):
    schedule = optax.cosine_decay_schedule(rate, 600)
    agent = coaxlike.Agent(updater=ModelUpdater(model, optax.adam(schedule), **options))
    agent.repeat(lambda agent: agent.updater.update(batch), 600)


def test_a_stochastic_model_is_fitted_by_maximum_likelihood():
    def func(S, A, is_training):
        return {name: hk.get_parameter(name, (1, 1), init=jnp.zeros) for name in ("mu", "logvar")}

    p = coaxlike.StochasticTransitionModel(func, spaces(BOX, 2))
    S_next = expit([[-1.0], [1.0]])  # variates with the model's own mean and variance
    updater = ModelUpdater(p, regularizer=EntropyRegularizer(p, beta=0.0))
    grads, _, metrics = updater.grads_and_metrics(rows(S=S_next, S_next=S_next))
    close([grads["~"]["mu"], grads["~"]["logvar"]], np.zeros((2, 1, 1)))
    close(metrics["ModelUpdater/loss"], -norm.logpdf(1))
    updater.regularizer.beta = 1.0
    grads, _, metrics = updater.grads_and_metrics(rows(S=S_next, S_next=S_next))
    close(grads["~"]["logvar"], [[-0.5]])
    close(metrics["ModelUpdater/loss"] - metrics["ModelUpdater/loss_bare"], -norm.entropy())
    close(metrics["EntropyRegularizer/entropy"], norm.entropy())


def test_a_stochastic_model_learns_the_weighted_frequencies():
    p = coaxlike.StochasticTransitionModel(lookup({"logits": np.zeros((2, 2, 2))}), spaces(2, 2))
    fit(p, rows(A=[0, 0, 1, 1], S_next=[0, 1, 0, 1], W=[3, 1, 1, 9]))
    close(softmax(weights_of(p, "logits")[0], axis=1), [[0.75, 0.25], [0.1, 0.9]], 1e-3)


def test_a_categorical_reward_function_learns_the_rewards_distribution():
    func = lookup({"logits": np.zeros((1, 1, 4))}, modeltype=1)
    r = coaxlike.StochasticRewardFunction(func, spaces(1, 1), VALUE_RANGE, 4)
    fit(r, rows(Rn=[0, 0, 5, 2], In=0.9))
    close(softmax(r.dist_params(0, 0)["logits"]), [0.5, 0.25, 0.125, 0.125], 1e-3)


def test_a_quantile_reward_function_learns_transformed_rewards():
    func = lookup({"values": np.zeros((1, 2, 4))})
    r = coaxlike.StochasticRewardFunction(
        func, spaces(1, 2), None, 4, value_transform=LogTransform()
    )
    fit(r, rows(A=[0, 1], Rn=[100, -3]))
    close(r.mean(0), [100, -3], 1e-3)


@pytest.mark.parametrize("stochastic", [False, True])
def test_a_model_of_nested_observations_learns_their_successors(stochastic):
    space = Tuple([Discrete(2, start=5), Dict({"x": BOX})])

    def func(S, A, is_training):
        logits, mu = (hk.Linear(n, w_init=jnp.zeros)(A) for n in (2, 1))
        if stochastic:
            return {"logits": logits}, {"x": {"mu": mu, "logvar": 0 * mu}}
        return logits, {"x": mu}

    kind = coaxlike.StochasticTransitionModel if stochastic else coaxlike.TransitionModel
    p, S = kind(func, spaces(space, 2)), (np.array([6, 5]), {"x": np.float32([[0.2], [0.9]])})
    fit(p, rows(S=S, A=[0, 1], S_next=S), loss_function=mse)
    successors = (p.mode if stochastic else p)((5, {"x": np.float32([0.5])}))
    assert all(s in space for s in successors)
    assert [s[0] for s in successors] == [6, 5]
    close([s[1]["x"] for s in successors], [[0.2], [0.9]], 1e-3)


def test_what_is_not_a_model_is_refused():
    r = coaxlike.RewardFunction(lookup([[0, 0]]), spaces(1, 2))
    with pytest.raises(TypeError, match="transition model or a reward function, got Q"):
        ModelUpdater(q_table([[0, 0]]))
    with pytest.raises(TypeError, match="needs a stochastic model"):
        ModelUpdater(r, regularizer=EntropyRegularizer(q_table([[0, 0]], "categorical")))
