"""Dormant units, and their recycling."""

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import coaxlike as cl
from coaxlike.learners import Learner
from coaxlike.plasticity import dormant_units, recycle
from coaxlike.td_learning import QLearning
from tests.small import SPACES, run

RANDOM = np.random.default_rng(0)
X, IMAGES = RANDOM.normal(size=(16, 3)), RANDOM.normal(size=(8, 4, 4, 2))
relu = jax.nn.relu


def linear(size, name):
    return hk.Linear(size, name=name)


def learner_of(f, make=optax.rmsprop, **options):
    learner = Learner(lambda nets, X: nets.f(X).sum(), {"f": f}, make(0.1), **options)
    learner.optimizer_state = jax.tree.map(jnp.ones_like, learner.optimizer_state)
    return learner


def silence(f, layer, index, name="b"):
    params = jax.tree.map(np.array, f.params)
    params[layer][name][index] = -1e3
    f.params = params


def where(masks):
    return {k.split("/")[1]: np.argwhere(x).squeeze().tolist() for k, x in masks.items()}


def identity(X):
    return hk.nets.MLP([4, 1], w_init=hk.initializers.Identity(), activation=lambda x: x)(X)


def test_a_unit_is_dormant_by_its_share_of_the_layers_mean_size():
    X = np.float32([[7, 1, 0, 0], [-7, 0, 1, 0]])  # the mean sizes 7, 0.5, 0.5 and 0 average 2
    f = cl.Network(identity, X)
    for threshold, count in (0, 1), (0.24, 1), (0.25, 3):
        [mask] = dormant_units(f, X, threshold=threshold).values()
        assert mask.tolist() == [False] * (4 - count) + [True] * count
    assert dormant_units(f, 0 * X)["dormant/mlp/~/linear_0/w"].all()


def test_recycling_replaces_just_the_weights_and_moments_of_dormant_units():
    def func(X):
        X = relu(hk.LayerNorm(-1, True, True, name="norm")(linear(4, "a")(X)))
        X = jax.nn.softplus(linear(4, "b")(X))
        return linear(1, "value")(X) + linear(2, "advantage")(X)

    f = cl.Network(func, X, random_seed=0)
    silence(f, "norm", 1, "offset"), silence(f, "b", 2)
    f.params = jax.tree.map(lambda x: x + 0.5, f.params)
    learner, old = learner_of(f), f.params
    assert where(recycle(learner, f, X, threshold=0)) == {"a": 1, "b": 2}
    expected = jax.tree.map(lambda x: np.zeros(x.shape, bool), old)
    for layer, unit in ("a", 1), ("norm", 1), ("b", 2):
        for mask in expected[layer].values():
            mask[..., unit] = True
    for layer, unit in ("b", 1), ("value", 2), ("advantage", 2):
        expected[layer]["w"][unit] = True
        assert not f.params[layer]["w"][unit].any()
    chex.assert_trees_all_equal(
        expected,
        jax.tree.map(jnp.not_equal, f.params, old),
        jax.tree.map(lambda x: x == 0, learner.optimizer_state[0].nu["f"]),
    )
    assert f.params["a"]["w"].all() and f.params["norm"]["scale"][1] == 1


def test_adams_steps_keep_their_size_after_a_unit_is_recycled():
    f = cl.Network(identity, X := np.float32([[4, 2, 1, 1]]), random_seed=0)
    learner = learner_of(f, optax.adam)
    learner.optimizer_state = old = optax.tree.set(learner.optimizer_state, count=jnp.int32(9999))
    recycle(learner, f, X, threshold=0)  # no unit is dormant
    chex.assert_trees_all_equal(learner.optimizer_state, old)
    recycle(learner, f, X, threshold=0.5)
    for _ in range(12):
        learner.apply_grads({"f": jax.tree.map(jnp.ones_like, f.params)}, {"f": {}})
    np.testing.assert_allclose(f.params["mlp/~/linear_1"]["w"][2:], -12 * 0.1, rtol=1e-4)


@pytest.mark.parametrize("layout", ["NHWC", pytest.param("NCHW", marks=pytest.mark.slow)])
def test_recycling_silent_feature_maps_leaves_the_output_as_it_was(layout):
    def func(X):
        for name in "ab":
            X = jax.nn.softplus(hk.Conv2D(3, 2, data_format=layout, name=name)(X))
        return linear(2, "out")(jax.nn.softplus(linear(5, "c")(hk.Flatten()(X))))

    f = cl.Network(func, IMAGES, random_seed=0)
    silence(f, "a", 0), silence(f, "b", 1), silence(f, "c", 4)
    output = f(IMAGES)
    assert where(recycle(learner_of(f), f, IMAGES)) == {"a": 0, "b": 1, "c": 4}
    np.testing.assert_allclose(f(IMAGES), output, atol=1e-5)
    assert not any(mask.any() for mask in dormant_units(f, IMAGES).values())


def test_a_kernel_may_have_its_units_first():
    def func(X):
        first, second = (
            hk.get_parameter(name, shape, init=jnp.ones)
            for name, shape in (("first", (4, 3)), ("second", (2, 4)))
        )
        return jax.vmap(lambda x: second @ relu(first @ x))(X)

    f = cl.Network(func, X)
    silence(f, "~", 2, "first")
    [mask] = recycle(learner_of(f), f, abs(X)).values()
    assert mask.tolist() == [False, False, True, False] and (f.params["~"]["first"] == 1).all()
    assert f.params["~"]["second"].tolist() == [[1, 1, 0, 1]] * 2


def test_layers_whose_units_go_elsewhere_are_left_out():
    def func(X):
        stream = linear(4, "embedding")(X)
        stream += linear(4, "contract")(relu(linear(8, "expand")(stream)))
        joined = jnp.hstack([relu(linear(3, "joined")(stream)), X])
        flipped = relu(linear(4, "flipped")(joined))[:, ::-1]
        tied = linear(4, "tied")
        shown = relu(linear(4, "shown")(tied(relu(tied(linear(4, "before_tied")(flipped))))))
        return linear(1, "out")(shown), shown

    assert list(dormant_units(cl.Network(func, X), X)) == ["dormant/expand/w"]


def critic(S, A, is_training):
    return linear(1, "out")(jax.nn.softplus(linear(4, "a")(jnp.hstack([S, A]))))[:, 0]


@pytest.mark.slow
def test_each_member_of_an_ensemble_has_its_own_dormant_units():
    q, S, A = cl.QEnsemble(critic, SPACES, 2, random_seed=0), X[:, :1], np.arange(16) % 2
    silence(q, "a", (0, 3)), silence(q, "a", (1, 1))
    values = q.members(S, A)
    assert where(recycle(QLearning(q), q, S, A)) == {"a": [[0, 3], [1, 1]]}
    np.testing.assert_allclose(q.members(S, A), values, atol=1e-5)
    assert q.params["a"]["b"].min() == 0
    with pytest.raises(TypeError, match=r"takes the inputs \(S, A\)"):
        dormant_units(q, S)


@pytest.mark.slow
def test_the_head_of_a_recurrent_network():
    def func(S, carry, is_training):
        X, carry = hk.GRU(3)(S, carry)
        return linear(2, "out")(jax.nn.softplus(linear(4, "a")(X))), carry

    q = cl.RecurrentQ(func, SPACES, lambda n: jnp.zeros((n, 3)), random_seed=0)
    silence(q, "a", 2)
    assert where(dormant_units(cl.EpsilonGreedy(q), X[:, :1], X)) == {"a": 2}


def test_devices_recycle_the_units_that_are_dormant_on_their_joined_batch():
    def step(agent, t):  # each device wakes only one unit
        X = jax.nn.one_hot(jax.lax.axis_index("devices")[None], 4)
        return agent, agent.when(t == 1, lambda agent: recycle(agent, agent.f, X))

    f = cl.Network(identity, np.ones((1, 4)))
    f.params = {**f.params, "mlp/~/linear_1": {"w": np.ones((4, 1)), "b": np.zeros(1)}}
    agent = cl.Agent(f=f, learner=learner_of(f, axis_name="devices"))
    result = run(step, agent, 2, chunk_size=2, mesh=jax.sharding.Mesh(jax.devices()[:2], "devices"))
    assert result.metrics["dormant/mlp/~/linear_0/w"].tolist() == [0.5]
    assert f.params["mlp/~/linear_1"]["w"].ravel().tolist() == [1, 1, 0, 0]


@pytest.mark.slow
def test_the_members_of_a_sweep_have_their_own_thresholds():
    def zeroed(threshold):
        f = cl.Network(identity, X := np.float32([[4, 2, 1, 1]]), random_seed=0)
        return recycle(learner_of(f), f, X, threshold=threshold)["dormant/mlp/~/linear_0/w"].sum()

    assert jax.jit(jax.vmap(zeroed))(jnp.array([0, 0.5, 1])).tolist() == [0, 2, 3]


def test_bad_arguments():
    f = cl.Network(lambda X: hk.Linear(2)(X), X)
    with pytest.raises(ValueError, match="no hidden layer"):
        recycle(learner_of(f), f, X)
    with pytest.raises(ValueError, match="holds a learner"):
        recycle(f, f, X)
    with pytest.raises(ValueError, match="threshold must be"):
        dormant_units(f, X, threshold=-1)
