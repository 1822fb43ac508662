"""What every learner's update does with weights, and with a batch that it cannot use."""

import jax
import numpy as np
import optax
import pytest

import coaxlike
from coaxlike import policy_objectives, td_learning
from coaxlike.errors import NonFiniteError
from coaxlike.model_updaters import ModelUpdater
from coaxlike.regularizers import EntropyRegularizer, Temperature
from coaxlike.value_losses import mse
from tests.tables import close, lookup, policy_table, q_table, rows, same, spaces, v_table

VALUES = [[1, 2], [3, 5], [4, 1]]
POLICY = [[0.5, 0.5], [0.75, 0.25], [0.4, 0.6]]


def with_entropy(kind, *critics):
    pi = policy_table(POLICY)
    return kind(pi, *critics, regularizer=EntropyRegularizer(pi, 0.5))


# One for each way in which weights and rewards reach a loss.
LEARNERS = {
    "mse": lambda: td_learning.SimpleTD(v_table([1, 2, 3]), loss_function=mse),
    "huber": lambda: td_learning.QLearning(q_table(VALUES)),
    "categorical": lambda: td_learning.SimpleTD(v_table([1, 2, 3], "categorical")),
    "quantile": lambda: td_learning.SimpleTD(v_table([1, 2, 3], "quantile")),
    "VanillaPG": lambda: with_entropy(policy_objectives.VanillaPG),
    "PPOClip": lambda: with_entropy(policy_objectives.PPOClip),
    "DeterministicPG": lambda: with_entropy(policy_objectives.DeterministicPG, q_table(VALUES)),
    "SoftPG": lambda: policy_objectives.SoftPG(
        policy_table(POLICY), [q_table(VALUES)], temperature=1
    ),
    "Temperature": lambda: Temperature(policy_table(POLICY), initial=0.5),
    "reward": lambda: ModelUpdater(coaxlike.RewardFunction(lookup(VALUES), spaces(3, 2))),
    "model": lambda: ModelUpdater(
        coaxlike.StochasticTransitionModel(lookup({"logits": np.zeros((3, 2, 3))}), spaces(3, 2))
    ),
}


@pytest.fixture(scope="module", params=LEARNERS)
def learner(request):
    return LEARNERS[request.param]()


def batch_with(**fields):
    usual = {"A": [0, 1, 0], "S_next": [1, 2, 0], "Rn": [0.5, 1.0, 2.0], "In": 0.5, "logP": -0.8}
    return rows(**{"S": [0, 1, 2], **usual, **fields})


def update(learner, batch):
    """Takes a step with the rewards as advantages, and gives the metrics by their short names."""
    is_policy = isinstance(learner, policy_objectives.PolicyObjective)
    metrics = learner.update(batch, *[batch.Rn] * is_policy)
    return {name.split("/", 1)[-1]: value for name, value in metrics.items()}


def snapshot(learner):
    return jax.tree.map(lambda x: x, coaxlike.Agent(learner=learner))


def test_weights_are_used_as_given(learner):
    def trial(W, **fields):
        return update(snapshot(learner).learner, batch_with(W=W, **fields))

    alone = [trial(W) for W in np.eye(3, dtype=np.float32)]
    for weight in 0.001, 100.0:
        metrics = trial([0, weight, 0])
        for name in "loss", "grads_norm":
            assert abs(alone[1][name]) > 1e-3
            close(metrics[name] / weight, alone[1][name])
    close(trial([0.001, 5, 100])["loss"], np.dot([0.001, 5, 100], [m["loss"] for m in alone]))
    masked = trial([0, 1, 0], Rn=[np.nan, 1, np.inf], logP=[np.nan, -0.8, -np.inf])
    close([masked["loss"], masked["grads_norm"]], [alone[1]["loss"], alone[1]["grads_norm"]])


def test_a_bad_batch_is_refused_and_changes_nothing(learner):
    update(learner, batch_with())
    before = snapshot(learner)
    for error, message, fields in [
        (NonFiniteError, "has changed nothing", {"W": [1, np.nan, 1]}),
        (NonFiniteError, "has changed nothing", {"W": [1, np.inf, 1]}),
        (ValueError, r"Rn must have shape \(B,\)", {"Rn": np.zeros((3, 1))}),
        (
            ValueError,
            r"In must have shape \(3,\), as Rn has, got shape \(3, 1\)",
            {"In": np.zeros((3, 1))},
        ),
        (ValueError, r"W must have shape \(3,\)", {"W": np.ones(2)}),
        (ValueError, "S must have 3 rows", {"S": np.zeros(1, int)}),
        (ValueError, "got 6 members|for each of 6 observations", {"S": np.zeros((3, 2), int)}),
        (ValueError, r"whole numbers in \[0, 2\].* got 7", {"S": [0, 7, 1]}),
    ]:
        with pytest.raises(error, match=message):
            update(learner, batch_with(**fields))
    is_policy = isinstance(learner, policy_objectives.PolicyObjective)
    with pytest.raises(TypeError, match="must be a TransitionBatch, got dict"):
        learner.update({"S": 0}, *[None] * is_policy)
    same(jax.tree.leaves(snapshot(learner)), jax.tree.leaves(before))


@pytest.mark.parametrize("name", ["mse", "huber", "categorical", "quantile", "VanillaPG", "reward"])
def test_a_reward_that_is_not_finite_is_refused(name):
    learner = LEARNERS[name]()
    before = snapshot(learner)
    # The projection onto bins takes an infinite reward to the outer atom, as it does a large one.
    for reward in [np.nan] if name == "categorical" else [np.nan, np.inf, -np.inf]:
        with pytest.raises(NonFiniteError):
            update(learner, batch_with(Rn=[0, reward, 0]))
    same(jax.tree.leaves(snapshot(learner)), jax.tree.leaves(before))


@pytest.mark.parametrize(
    ("name", "field"), [("huber", "S_next"), ("model", "S_next"), ("PPOClip", "A")]
)
def test_a_field_with_an_axis_too_many_does_not_broadcast(name, field):
    with pytest.raises(ValueError, match=f"{field} must hold one member .* 1 rows, got 3 members"):
        update(LEARNERS[name](), rows(logP=-1.0, **{field: np.zeros((1, 3), int)}))


def test_apply_grads_refuses_bad_gradients():
    learner = td_learning.SimpleTD(v_table([1, 2, 3]), optimizer=optax.adam(0.1))
    before = snapshot(learner)
    with pytest.raises(NonFiniteError):
        learner.apply_grads({"~": {"table": np.float32([0, np.inf, 0])}}, {})
    with pytest.raises(TypeError, match=r"must have shape \(3,\), got \(1,\)"):
        learner.apply_grads({"~": {"table": np.zeros(1)}}, {})
    same(jax.tree.leaves(snapshot(learner)), jax.tree.leaves(before))
