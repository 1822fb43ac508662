"""Resets of networks, with their targets and their optimisers' states."""

import pickle
from pathlib import Path

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import coaxlike as cl
from coaxlike import hyperparams
from coaxlike.learners import Learner
from coaxlike.plasticity import reset
from coaxlike.td_learning import ClippedDoubleQLearning, QLearning, SimpleTD
from tests.counting import count_compilations
from tests.small import SPACES, make_q, make_v, rows, run

BATCH, X = rows([3, 4]), np.float32([[1], [2]])
same = chex.assert_trees_all_equal


def w(f):
    return np.asarray(f.params["linear"]["w"])


def fill(f, value):
    f.params = jax.tree.map(lambda x: jnp.full_like(x, value), f.params)
    return f


def wide(X):
    return hk.Linear(8)(X)


def values(S, is_training):
    return hk.Linear(2)(S)


def fit(nets, X):
    return jnp.mean((nets.a(X) - 1) ** 2) + jnp.mean((nets.b(X) - 1) ** 2)


def two_networks(optimizer, func=wide):
    a, b = (cl.Network(func, X, random_seed=seed) for seed in (0, 1))
    learner = Learner(fit, {"a": a, "b": b}, optimizer)
    for _ in range(2):
        learner.update(X)
    return learner, a, b


def test_a_whole_reset_draws_new_weights_each_time_for_a_network_and_its_target():
    q = make_q()
    learner, seen = QLearning(q, q_targ=q.copy()), [w(q)]
    fill(q, np.nan)
    reset(learner)
    seen.append(w(q))
    with count_compilations() as compiled:
        reset(learner, keep=0)
    seen.append(w(q))
    same(q.params, learner.q_targ.params)
    assert np.isfinite(seen).all() and len(np.unique(seen)) == 6 and compiled() == 0


def test_shrink_and_perturb_moves_a_network_and_its_target_towards_the_same_weights():
    v = fill(make_v(), 5)  # its initialiser gives 1
    learner = SimpleTD(v, fill(v.copy(), 9))
    reset(learner, keep=0.25)
    assert (w(v).item(), w(learner.v_targ).item()) == (2, 3)
    reset(learner, keep=lambda path: 0 if path == "linear/b" else 1)
    assert (w(v).item(), v.params["linear"]["b"].item()) == (2, 0)


@pytest.mark.parametrize("injected", [False, True])
def test_the_next_step_is_adams_first_at_the_rate_that_the_schedule_has_reached(injected):
    adam = optax.inject_hyperparams(optax.adam) if injected else optax.adam
    learner = SimpleTD(v := make_v(), optimizer=adam(lambda count: 0.01 * (1 + count)))
    for _ in range(4):
        learner.update(rows([-50]))
    reset(learner)
    learner.update(BATCH)
    assert w(v).item() == pytest.approx(1.05, abs=1e-5)


def test_moments_go_back_to_the_optimisers_own_first_values_and_assigned_numbers_stay():
    def func(X):  # its weight has the name of one of the optimiser's numbers
        return X * hk.get_parameter("eps", (), init=jnp.ones)

    learner, _, _ = two_networks(optax.inject_hyperparams(optax.adagrad)(0.5, 7.0), func)
    hyperparams.assign(learner, {"optimizer.learning_rate": 0.25})
    reset(learner)
    assert hyperparams.read(learner)["optimizer.learning_rate"] == 0.25
    assert jax.tree.leaves(learner.optimizer_state.inner_state) == [7, 7]


@pytest.mark.parametrize("apart", [False, True])
def test_only_an_adam_that_trains_new_weights_starts_again(apart):
    adam = optax.adam(0.1)
    both = optax.partition({"a": adam, "b": adam}, {"a": "a", "b": "b"}) if apart else adam
    learner, a, b = two_networks(both)

    def adam_of(name):
        state = learner.optimizer_state
        return (state.inner_states[name].inner_state if apart else state)[0]

    old_a, old_b, old_moments = w(a), w(b), adam_of("b")
    reset(learner, a)
    assert (w(a) != old_a).all() and (w(b) == old_b).all()
    assert not any(x.any() for x in jax.tree.leaves(adam_of("a")))
    same(adam_of("b"), old_moments if apart else adam_of("a"))


OPTIMIZERS = {
    "adam": optax.adam(0.01),
    "momentum": optax.sgd(0.01, momentum=0.9),
    "adafactor": optax.adafactor(0.01),
    "schedule_free": optax.contrib.schedule_free_adamw(0.01),  # its state holds a copy of weights
}


@pytest.mark.parametrize(
    "name", ["adam", *(pytest.param(x, marks=pytest.mark.slow) for x in OPTIMIZERS if x != "adam")]
)
def test_a_layer_that_is_reset_takes_the_steps_of_a_new_optimiser(name):
    def train(f, learner):
        agent = cl.Agent(f=f, learner=learner)
        agent.repeat(lambda agent: agent.learner.update(X), 20)
        return w(f)

    def with_learner(f):  # the gradient is the same at any weights
        return f, Learner(lambda nets, X: nets.f(X).sum(), {"f": f}, OPTIMIZERS[name])

    f, learner = with_learner(cl.Network(wide, X, random_seed=0))
    train(f, learner)
    reset(learner, keep=lambda path: float(path == "linear/b"))
    expected = train(*with_learner(f.copy()))
    np.testing.assert_allclose(train(f, learner), expected, atol=1e-6)


@pytest.mark.slow
def test_the_schedule_of_accumulated_steps_goes_on():
    learner, _, _ = two_networks(optax.MultiSteps(optax.adam(0.1), 1).gradient_transformation())
    reset(learner)
    state = learner.optimizer_state
    assert (state.gradient_step, state.inner_opt_state[0].count) == (2, 0)


def test_batch_statistics_start_again_only_in_a_whole_reset():
    def func(X, is_training):
        return wide(hk.BatchNorm(True, True, 0.9)(10 + X, is_training))

    learner, a, b = two_networks(None, func)
    output = a(X)
    reset(learner, a, keep=0.9999)
    np.testing.assert_allclose(a(X), output, atol=0.01)
    reset(learner, a)
    state = a.function_state["batch_norm/~/var_ema"]
    assert state["counter"] == 0 and not state["hidden"].any() and (state["average"] == 1).all()
    assert b.function_state["batch_norm/~/mean_ema"]["counter"] == 2


def test_each_critic_takes_its_own_target_along():
    q1, q2 = (cl.Q(values, SPACES, random_seed=1) for _ in range(2))
    targets = [q1.copy(), q2.copy()]
    learners = [ClippedDoubleQLearning(q, q_targ_list=targets) for q in (q1, q2)]
    agent, old = cl.utils.loads(cl.utils.dumps(cl.Agent(learners=learners))), w(q1)
    reset(agent, agent.learners[1])
    first, second = agent.learners[0].q_targ_list
    assert (w(first) == old).all() and (w(agent.learners[0].q) == old).all()
    assert (w(second) != old).all() and (w(second) == w(agent.learners[1].q)).all()


def memory(S, carry, is_training):
    return hk.Linear(1)(S + carry)[:, 0], carry + 1


def policy(S, is_training):
    return {"logits": hk.Linear(2)(S)}


KINDS = {
    "ensemble": lambda: QLearning(
        cl.QEnsemble(lambda S, A, is_training: hk.Linear(1)(A)[:, 0], SPACES, 3, random_seed=0)
    ),
    "policy": lambda: cl.policy_objectives.VanillaPG(cl.Policy(policy, SPACES, random_seed=0)),
    "model": lambda: cl.model_updaters.ModelUpdater(
        cl.TransitionModel(lambda S, A, is_training: hk.Linear(1)(A), SPACES, random_seed=0)
    ),
    "recurrent": lambda: Learner(
        fit, {"v": cl.RecurrentV(memory, SPACES, lambda n: jnp.zeros((n, 1)), random_seed=0)}
    ),
    "keywords": lambda: Learner(
        fit, {"f": cl.Network(lambda key, *, X: wide(X), jax.random.key(0), X=X, random_seed=0)}
    ),
    "behind a policy": lambda: Learner(fit, {"pi": cl.EpsilonGreedy(make_q())}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_network_and_learner(kind):
    learner = KINDS[kind]()
    first = learner.optimizer_state
    learner.optimizer_state = jax.tree.map(jnp.ones_like, first)
    [f] = [x for x in cl.objects.find_instances(learner, cl.core.Component).values() if is_net(x)]
    old = w(f)
    reset(learner)
    assert len(np.unique([old, w(f)])) == 2 * old.size
    same(learner.optimizer_state, first)


def is_net(part):
    return "linear" in getattr(part, "params", ())


def make(seed=0, rate=0.1, axis_name=None):
    q, adam = make_q(seed), optax.inject_hyperparams(optax.adam)(rate)
    optimizer = optax.chain(optax.clip(1.0), adam)
    return cl.Agent(q=q, learner=QLearning(q, None, q.copy(), optimizer, axis_name=axis_name))


def step(agent, t):
    metrics = agent.learner.update(BATCH)
    agent.when(t % 2 == 1, lambda agent: reset(agent, keep=0.1 * t))
    return agent, metrics


@pytest.mark.slow
def test_a_compiled_sweep_equals_a_python_loop():
    agents = jax.vmap(make)(jnp.arange(2), jnp.array([0.1, 0.3]))
    run(step, agents, 5, sweep_axes=1)
    alone = run(step, make(1, 0.3), 5, compiled=False).agent
    chex.assert_trees_all_close(
        [x[1] for x in jax.tree.leaves(agents)], jax.tree.leaves(alone), rtol=1e-4, atol=1e-6
    )
    with pytest.raises(ValueError, match="under vmap"):
        reset(agents)


def test_each_member_of_a_sweep_starts_again_from_its_own_numbers(tmp_path):
    def make(first, adagrad):  # both optimisers have a number of the same name
        optimizer = optax.chain(adagrad(0.5, first), adagrad(0.5, 2 * first))
        return cl.Agent(learner=SimpleTD(make_v(), optimizer=optimizer))

    def sweep(adagrad):
        return jax.vmap(lambda first: make(first, adagrad))(jnp.array([3.0, 7.0]))

    def step(agent, t):
        metrics = agent.learner.update(BATCH)
        reset(agent)
        return agent, metrics

    agents = sweep(optax.inject_hyperparams(optax.adagrad))
    mesh = jax.sharding.Mesh(jax.devices()[:2], "devices")
    run(step, agents, 1, sweep_axes=1, mesh=mesh, checkpoint_dir=tmp_path)
    states = [x.inner_state[0].sum_of_squares for x in agents.learner.optimizer_state]
    assert [x["linear"]["w"].ravel().tolist() for x in states] == [[3, 7], [6, 14]]
    with pytest.raises(cl.errors.TraceError, match="cannot start again"):
        jax.vmap(reset)(sweep(optax.adagrad))


def test_every_device_gets_the_same_new_weights():
    def step(agent, t):
        agent.when(t == 1, reset)
        return agent, {}

    agent = make(axis_name="devices")
    old = w(agent.q)
    run(step, agent, 2, mesh=jax.sharding.Mesh(jax.devices()[:2], "devices"))
    shards = [np.asarray(x.data) for x in agent.q.params["linear"]["w"].addressable_shards]
    assert all((x == shards[0]).all() and (x != old).all() for x in shards)


def test_a_target_in_doubt_is_refused_until_it_is_named():
    v, other = fill(make_v(), 5), fill(make_v(), 5)
    agent = cl.Agent(learner=SimpleTD(v, other))
    with pytest.raises(ValueError, match=r"whether learner\.v_targ is the target"):
        reset(agent)
    agent.first, agent.second = v.copy(), v.copy()
    with pytest.raises(ValueError, match="whether first or second is the target"):
        reset(agent)
    assert w(v) == 5
    reset(agent, {v: None}, keep=0.5)
    assert (w(v), w(other)) == (3, 5)
    reset(agent, {v: [other, agent.first]})
    assert (w(v), w(other), w(agent.first), w(agent.second)) == (1, 1, 1, 5)


def test_a_temperature_is_left_alone():
    pi = cl.Policy(policy, SPACES)
    temperature = cl.regularizers.Temperature(pi, initial=0.5)
    agent = cl.Agent(actor=cl.policy_objectives.VanillaPG(pi), temperature=temperature)
    reset(agent)
    assert temperature.value == pytest.approx(0.5)
    with pytest.raises(TypeError, match="that has one, got Temperature"):
        reset(agent, temperature)


def test_bad_arguments_change_nothing():
    learner = SimpleTD(v := fill(make_v(), 5))
    for args, options, error, message in [
        ((v,), {}, ValueError, "that trains a network"),
        ((learner, make_v()), {}, ValueError, "does not hold this V"),
        ((learner, 0.5), {}, TypeError, "expected a network"),
        ((learner, {v: v}), {}, ValueError, "also be reset as a target"),
        ((learner, {v: make_q()}), {}, TypeError, "target's params"),
        ((learner,), {"keep": 1.5}, ValueError, "keep must be"),
        ((learner,), {"keep": lambda path: 1}, ValueError, "linear/w"),
    ]:
        with pytest.raises(error, match=message):
            reset(*args, **options)
    assert w(v) == 5


def test_a_network_from_a_dump_is_reset_as_the_original_is():
    learner, a, _ = two_networks(None)
    reset(loaded := pickle.loads(pickle.dumps(learner)))
    reset(learner)
    same(loaded.networks.a.params, a.params)


def test_the_networks_of_an_earlier_release_are_reset_or_refused():
    path = Path(__file__).parents[1] / "approximators" / "released.pkl.lz4"
    agent = cl.utils.load(path, trusted=True)
    old = w(agent.actor.pi)
    with pytest.raises(ValueError, match="Build it again"):
        reset(agent, [agent.actor, agent.network])
    assert (w(agent.actor.pi) == old).all()
    reset(agent)
    assert (w(agent.actor.pi) != old).all()
