import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import coaxlike as cl
from coaxlike.learners import Learner
from tests.small import ONE, SPACES, make_v


def weighted(nets, x):
    return jnp.sum(nets.p.value * x)


def test_a_positive_parameter_is_the_softplus_of_what_is_trained():
    p = cl.Parameter(np.log([2, 4]), positive=True)  # those of 0 and log 3, with slopes 1/2 and 3/4
    Learner(weighted, {"p": p}, optax.sgd(1)).update(np.array([2.0, -4.0]))
    np.testing.assert_allclose(p.value, np.log1p([np.exp(-1), 3 * np.exp(3)]), rtol=1e-5)
    values = [1e-30, 1e-6, 1, 1e3, 1e30]
    np.testing.assert_allclose(cl.Parameter(values, positive=True).value, values, rtol=1e-5)


@pytest.mark.parametrize("optimizer", [optax.adam(0.1), optax.sign_sgd(0.1)], ids=["adam", "sign"])
def test_a_positive_parameter_neither_overflows_nor_reaches_zero(optimizer):
    p = cl.Parameter([10, 10], positive=True)
    agent = cl.Agent(learner=Learner(weighted, {"p": p}, optimizer))
    agent.repeat(lambda agent: agent.learner.update(jnp.array([-1.0, 1.0])), 2000)
    assert p.value[0] == pytest.approx(10 + 2000 * 0.1, rel=1e-3) and 0 < p.value[1] < 1e-2


def test_it_is_trained_beside_a_network_and_read_by_another_learner(tmp_path):
    def product(nets, S):
        return nets.p.value * nets.v.batch(S)[0]

    p, v = cl.Parameter(3), make_v()
    reader = Learner(product, {"v": v}, optax.sgd(0.0), fixed={"p": p})
    Learner(product, {"p": p, "v": v}, optax.sgd(0.125)).update(ONE[None])
    assert p.value == 3 - 1 / 8 and v(ONE) == 1 - 6 / 8
    assert reader.update(ONE[None])["product/loss"] == (3 - 1 / 8) / 4

    cl.checkpoint.save(tmp_path / "p.safetensors", p)
    assert cl.checkpoint.load(tmp_path / "p.safetensors", cl.Parameter(0)).value == 3 - 1 / 8
    assert cl.utils.loads(cl.utils.dumps(p)).value == 3 - 1 / 8


def test_a_sweep_clips_its_multipliers():
    def train(initial):
        agent = cl.Agent(
            p=(p := cl.Parameter(initial)), it=Learner(weighted, {"p": p}, optax.sgd(1))
        )

        def step(agent, _):
            agent.it.update(1.0)
            agent.p.value = jnp.maximum(agent.p.value, 0)
            return agent, agent.p.value

        return jax.lax.scan(step, agent, length=2)[1]

    assert jax.vmap(train)(jnp.array([1.5, 4.0])).tolist() == [[0.5, 0], [3, 2]]


def test_the_draws_in_its_loss_follow_the_seed_of_what_is_read():
    def loss(nets, S):
        return nets.p.value, {}, nets.pi.act(S)[0]

    def draws(seed):
        fixed = {"pi": cl.RandomPolicy(SPACES, seed)}
        return Learner(loss, {"p": cl.Parameter(0)}, fixed=fixed).update(np.ones((64, 1)))[1]

    first, second = jax.vmap(draws)(jnp.arange(2))
    assert (first != second).any()


@pytest.mark.parametrize(
    "value, error, message",
    [
        (0, ValueError, "must be positive, got 0"),
        ([1, np.inf], ValueError, "must be finite, got inf"),
        ([1, 2, 3], ValueError, r"shape \(2,\), got \(3,\)"),
        ("1", TypeError, "must be a number"),
    ],
)
def test_a_bad_value_changes_nothing(value, error, message):
    p = cl.Parameter([1, 1], positive=True)
    with pytest.raises(error, match=message):
        p.value = value
    assert p.value.tolist() == [1, 1]
