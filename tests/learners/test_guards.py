"""No wrong number passes in silence, and no ordinary input is refused."""

import functools
from types import SimpleNamespace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from scipy import special, stats

import coaxlike as cl
from coaxlike.errors import NonFiniteError
from coaxlike.policy_objectives import PPOClip, SoftPG, VanillaPG
from coaxlike.regularizers import KLDivRegularizer, NStepEntropyRegularizer, Temperature
from coaxlike.td_learning import ClippedDoubleQLearning, DoubleQLearning, QLearning, SimpleTD
from tests.small import ONE, SPACES, make_q, make_v, no_warning, rows, run


def constant(name, value):
    value = np.asarray(value, np.float32)
    return hk.get_parameter(name, value.shape, init=lambda *_: jnp.asarray(value))


@pytest.mark.parametrize("optimizer", [optax.adam(0.1), optax.sgd(1e30)], ids=["state", "weights"])
def test_a_finite_gradient_that_overflows_the_step_is_refused_or_skipped(optimizer):
    learner = SimpleTD(make_v(), optimizer=optimizer)
    grads = jax.tree.map(lambda x: jnp.full_like(x, 1e25), learner.v.params)
    with pytest.raises(NonFiniteError, match=r"1e\+25"):
        learner.apply_grads(grads, {})
    agent = jax.jit(lambda a: (a.it.apply_grads(grads, {}), a)[1])(cl.Agent(it=learner))
    assert agent.it.skipped_updates == 1 and agent.it.v(ONE) == learner.v(ONE) == 1
    assert np.isfinite(cl.ops.tree_ravel(agent.it.optimizer_state)).all()


def test_an_ordinary_gradient_that_overflows_only_a_large_leaf_is_refused_or_skipped():
    weights = {"small": cl.Parameter(1.0), "large": cl.Parameter(np.ones(3, np.float32))}

    def loss(nets, _):
        return 1e-9 * nets.small.value + 1e3 * nets.large.value.sum()

    optimizer = optax.chain(optax.add_noise(0.0, 0.5, jax.random.key(0)), optax.sgd(1e37))
    learner = cl.learners.Learner(loss, weights, optimizer)  # its state holds a key
    with pytest.raises(NonFiniteError):
        learner.update(0.0)
    after = jax.jit(lambda agent: (agent.learner.update(0.0), agent)[1])(cl.Agent(learner=learner))
    assert after.learner.skipped_updates == 1
    assert after.learner.networks.large.value.tolist() == [1, 1, 1]


def test_optimizers_get_the_loss():
    def after_one_step(optimizer):
        v = make_v()
        SimpleTD(v, optimizer=optimizer, loss_function=cl.value_losses.mse).update(rows([3.0]))
        return v(ONE)

    # The loss is 2 and each of two gradients -2, so Polyak's step of 2 / 8 adds 0.5 twice.
    assert after_one_step(optax.polyak_sgd()) == pytest.approx(2)
    plateau = optax.chain(optax.sgd(0.25), optax.contrib.reduce_on_plateau())
    assert after_one_step(plateau) == pytest.approx(2)
    assert abs(after_one_step(optax.lbfgs()) - 3) < 2


def test_an_optimizer_that_cannot_work_is_refused_early():
    with pytest.raises(TypeError, match="optimizer cannot step"):
        SimpleTD(make_v(), optimizer=optax.lookahead(optax.sgd(0.1), 2, 0.5))
    learner = SimpleTD(make_v(), optimizer=optax.polyak_sgd())
    with pytest.raises(TypeError, match="apply_grads has no loss"):
        learner.apply_grads(learner.v.params, {})


def test_a_replaced_half_is_called_whatever_its_module_is_named():
    learner, calls = SimpleTD(make_v()), []
    original = learner.apply_grads
    learner.apply_grads = functools.wraps(original)(lambda *args: calls.append(original(*args)))
    _, td_error, priority = learner.update(rows([0.5]), True, return_priority=True)
    assert (calls, td_error.tolist(), priority.tolist()) == ([None], [-0.5], [0.5])


def test_weights_and_discounts_are_checked():
    learner = SimpleTD(make_v(), optimizer=optax.sgd(0.0), raw_td_error=True)
    for name, value in ("W", -0.5), ("In", 1.5), ("In", -1.5):
        with pytest.raises(ValueError, match=rf"transition_batch.{name} .* got {value}"):
            learner.update(rows([0.0], **{name: value * ONE}))
    assert learner.td_error(rows([0.0], In=-ONE)) == -2  # the opponent's value
    assert learner.update(rows([0.0], In=9 * ONE, W=0 * ONE))["SimpleTD/loss"] == 0


def test_a_network_without_weights_is_reported():
    with pytest.warns(UserWarning, match="makes no parameters"):
        SimpleTD(cl.V(lambda S, is_training: S[:, 0], SPACES)).update(rows([1.0]))


def test_policies_that_are_not_used_are_reported():
    q = make_q()
    with pytest.warns(UserWarning, match="pi_targ_list is not used"):
        ClippedDoubleQLearning(q, [cl.EpsilonGreedy(q)], [q, q])


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_target_of_short_floats_follows(dtype, compiled):
    v = make_v()
    v.params = jax.tree.map(lambda x: x.astype(dtype), v.params)
    agent = cl.Agent(target=v.copy(), v=v)
    v.params = jax.tree.map(lambda x: x + 1, v.params)
    run(
        lambda agent, t: (agent, agent.target.soft_update(agent.v, 3e-4)),
        agent,
        2000,
        compiled=compiled,
    )
    w = agent.target.params["linear"]["w"]
    assert w.dtype == dtype and w.item() == pytest.approx(2 - (1 - 3e-4) ** 2000, abs=0.04)


def test_no_action_comes_of_a_nan():
    def func(S, is_training):
        return {"logits": hk.nets.MLP([4, 2])(S["x"])}

    spaces = SimpleNamespace(observation_space=Dict(x=Box(0, 9, (1,))), action_space=Discrete(2))
    pi = cl.Policy(func, spaces, random_seed=0)
    for call in pi, pi.mode, pi.act:
        with pytest.raises(ValueError, match="NaN"):
            call({"x": np.nan * ONE})
    with no_warning():
        pi({"x": 9.01 * ONE})


def test_a_large_integer_is_not_wrapped_on_its_way_into_jax():
    spaces = SimpleNamespace(observation_space=Box(0, 2**40, (1,), np.int64))
    v = cl.V(lambda S, is_training: S[:, 0].astype(float), spaces)
    batch = rows([0.0], S=np.array([[2**32 + 1]]))
    buffer = cl.experience_replay.SimpleReplayBuffer(2).allocate(batch)
    agent = cl.Agent(count=batch.S)
    for call in lambda: v(batch.S[0]), lambda: buffer.add(batch), lambda: run(print, agent, 1):
        with pytest.raises(ValueError, match=r"4294967297.*jax_enable_x64"):
            call()
    assert len(buffer) == 0
    assert SimpleTD(make_v()).td_error(rows([1.0], idx=np.array([2**40]))) == 0


def test_ppo_compares_the_policy_that_acted_and_still_updates_its_statistics():
    def func(S, is_training):
        X = hk.BatchNorm(True, True, 0.5)(S, is_training)
        return {"logits": hk.Linear(2)(hk.dropout(hk.next_rng_key(), 0.5 * is_training, X))}

    pi, S = cl.Policy(func, SPACES, random_seed=0), np.float32([[1], [2], [6]])
    A, logP = pi.act(S)
    metrics = PPOClip(pi).update(rows([0, 0, 0], S=S, A=A, logP=logP), np.ones(3))
    assert metrics["PPOClip/loss"] == pytest.approx(-1)
    assert pi.function_state["batch_norm/~/mean_ema"]["average"].item() == pytest.approx(3)


def quantiles(values):
    def func(S, is_training):
        shape = S.shape[0], 2, len(values)
        fractions = jnp.broadcast_to(cl.ops.quantiles(1, len(values)), shape)
        return {
            "values": jnp.broadcast_to(constant("z", values), shape),
            "quantile_fractions": fractions,
        }

    return cl.StochasticQ(func, SPACES, num_bins=len(values))


def test_a_priority_sees_more_than_the_mean():
    def func(S, is_training):
        return {"logits": constant("z", np.log([[0.25, 0.5, 0.25]]))}

    learner = SimpleTD(cl.StochasticV(func, SPACES, (-1.5, 1.5), 3), raw_td_error=True)
    _, td_error, priority = learner.update(rows([0, 1]), True, return_priority=True)
    np.testing.assert_allclose([td_error, priority], [[0, 1], np.log([2, 4])], atol=1e-5)
    # Each quantile is 2 from the target, for a Huber loss of 1.5, on the side that weighs 0.25.
    assert QLearning(quantiles([-2, 2])).priority(rows([0])) == pytest.approx([0.75])


def test_a_target_may_have_another_number_of_quantiles():
    q, target, batch = quantiles([0, 0]), quantiles([1, 2, 6]), rows([1], In=0.5 * ONE)
    options = {"raw_td_error": True}
    for learner in (
        QLearning(q, q_targ=target, **options),
        DoubleQLearning(q, q_targ=target, online_selects=True, **options),
        ClippedDoubleQLearning(q, q_targ_list=[target, target], **options),
    ):
        assert learner.td_error(batch) == pytest.approx([2.5])
    with pytest.raises(TypeError, match="same num_bins"):
        ClippedDoubleQLearning(q, q_targ_list=[q, target])


def test_only_allowed_actions_are_counted():
    spaces = SimpleNamespace(observation_space=SPACES.observation_space, action_space=Discrete(8))

    def func(S, is_training):
        return {"logits": jnp.where(jnp.arange(8) < S, constant("z", np.zeros((1, 8))), -jnp.inf)}

    pi, S = cl.Policy(func, spaces), np.float32([[1], [2], [8]])
    grads = Temperature(pi).grads_and_metrics(rows([0, 0, 0], S=S))[0]
    assert grads["log_alpha"] == pytest.approx(np.mean(0.5 * np.log([1, 2, 8])))
    kl = KLDivRegularizer(pi, 1.0)
    np.testing.assert_allclose(kl.function(pi.batch_dist_params(S), **kl.hyperparams), 0, atol=1e-6)


def test_a_policy_objective_takes_the_entropy_of_later_steps():
    def func(S, is_training):
        return {"logits": jnp.hstack([S * constant("z", [[1.0]]), 0 * S])}

    pi, states = cl.Policy(func, SPACES), [x * ONE[None] for x in (1, 2, 3)]
    info = {"states": states, "dones": [np.array([x]) for x in (False, True, True)]}
    bonus = NStepEntropyRegularizer(pi, [0, 1, 2], beta=2.0, gamma=0.5)
    flat = cl.Q(lambda S, is_training: jnp.zeros((len(S), 2)), SPACES)

    def loss(z):
        entropies = stats.bernoulli(special.expit([z, 2 * z])).entropy()
        return -2 * (entropies[0] + 0.5 * entropies[1])

    for learner in VanillaPG(pi, None, bonus), SoftPG(pi, [flat], None, bonus):
        grads, _, metrics = learner.grads_and_metrics(rows([0], extra_info=info), 0 * ONE)
        assert metrics[f"{type(learner).__name__}/loss"] == pytest.approx(loss(1))
        assert grads["~"]["z"].item() == pytest.approx((loss(1.001) - loss(0.999)) / 0.002, 1e-4)


def test_networks_export_with_a_symbolic_batch_size():
    q, S = make_q(), np.float32([[1], [2], [3]])
    type1 = cl.Q(lambda S, A, is_training: hk.Linear(1)(jnp.hstack([S, A])).ravel(), SPACES)
    boxes = SimpleNamespace(
        observation_space=SPACES.observation_space, action_space=Box(0, 1, (2,))
    )
    pi = cl.Policy(
        lambda S, is_training: {"mu": hk.Linear(2)(S), "logvar": jnp.zeros((1, 2))}, boxes
    )
    normalize = cl.normalizers.ObservationNormalizer(SPACES).normalize
    calls = make_v().batch, q.batch, type1.batch, cl.EpsilonGreedy(q).batch_mode, pi.batch_mode
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 1"), jnp.float32)
    for call in *calls, quantiles([0, 1]).batch_mean, normalize:
        exported = jax.export.export(jax.jit(lambda S, call=call: call(S)))(shape)
        np.testing.assert_allclose(exported.call(S), call(S), rtol=1e-5)


def test_a_recurrent_core_trains_on_four_devices_as_on_one():
    def func(S, is_training):
        core = hk.LSTM(2)
        H, _ = hk.dynamic_unroll(core, jnp.stack([S, S]), core.initial_state(len(S)))
        return H[-1].sum(axis=1)

    def trained(axis_name):
        v = cl.V(func, SPACES, random_seed=0)
        learner = SimpleTD(v, optimizer=optax.sgd(1.0), axis_name=axis_name)

        def step(agent, t):
            x = jnp.arange(4.0) if axis_name is None else 1.0 * jax.lax.axis_index("d")[None]
            return agent, agent.learner.update(rows(x, S=x[:, None]))

        mesh = axis_name and jax.sharding.Mesh(jax.devices("cpu"), "d")
        run(step, cl.Agent(learner=learner), 1, mesh=mesh)
        return np.asarray(cl.ops.tree_ravel(v.params))

    np.testing.assert_allclose(trained("d"), trained(None), atol=1e-5)
