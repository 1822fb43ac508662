"""Functions with memory. The summing cell's carry and output are h + w * x, with w = 1 at first."""

from types import SimpleNamespace

import chex
import gymnasium
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.sharding import Mesh

import coaxlike as cl
from coaxlike import ops, training
from coaxlike.errors import TraceError
from coaxlike.learners import Learner
from tests.small import Counter, run

SPACES = SimpleNamespace(observation_space=Box(-999, 999, (1,)), action_space=Discrete(2))
THREE = SimpleNamespace(**vars(SPACES), num_envs=3)


def summing(S, carry, is_training):
    carry = carry + hk.get_parameter("w", (), init=jnp.ones) * S[:, 0]
    return carry, carry


def summing_q(S, carry, is_training):
    total, carry = summing(S, carry, is_training)
    return jnp.stack([total, -total], axis=1), carry


def steps(*xs):
    return np.float32(xs).reshape(-1, 1, 1)


def flags(*xs):
    return np.array(xs, bool)[:, None]


def lstm_policy(env, seed=0):
    def func(S, carry, is_training):
        X, memory = hk.LSTM(4)(S, carry["lstm"])
        logits = hk.Linear(2)(X) * carry["age"][:, None].astype(X.dtype)
        return {"logits": logits}, {"lstm": memory, "age": carry["age"] + 1}

    def initial(n):
        return {"lstm": hk.LSTM(4).initial_state(n), "age": jnp.ones(n, jnp.int32)}

    return cl.RecurrentPolicy(func, env, initial, random_seed=seed)


def test_the_carry_from_before_a_step_replays_it():
    v = cl.RecurrentV(summing, SPACES, jnp.zeros)
    stored, outputs = [], []
    for x, start in zip(steps(1, 2, 4, 8), flags(1, 0, 0, 0), strict=True):
        stored.append(v.carry)
        outputs.append(v.step(x, start).item())
    assert (outputs, stored[2].item()) == ([1, 3, 7, 15], 3)
    replayed = v.unroll(steps(4, 8), flags(0, 0), stored[2])
    assert (replayed.output.ravel().tolist(), replayed.carry, v.carry) == ([7, 15], 15, 15)


def test_a_truncated_step_bootstraps_from_the_carry_before_the_restart():
    v = cl.RecurrentV(summing, SPACES, jnp.zeros)
    V, V_next, _ = v.unroll(steps(1, 2, 100), flags(1, 0, 1), S_next=steps(2, 4, 1))
    G = ops.n_step_returns(0 * V, V_next, flags(0, 0, 0), flags(0, 1, 0), 0.5, 1)
    assert (G[1], V[2]) == (3.5, 100)


def test_burn_in_stops_at_an_episodes_start_and_passes_no_gradient():
    def last(nets, S):
        return nets.v.unroll(S, flags(0, 0, 1, 0), jnp.full(1, np.nan), burn_in=3).output.sum()

    learner = Learner(last, {"v": cl.RecurrentV(summing, SPACES, jnp.zeros)})
    grads, _, metrics = learner.grads_and_metrics(steps(5, 5, 1, 2))
    assert (metrics["last/loss"], grads["v"]["~"]["w"]) == (3, 2)


def test_the_pure_unroll_is_the_same():
    def output(w):
        cell = lambda x, h: (h + w * x, h + w * x)  # noqa: E731
        X = steps(5, 5, 1, 2)[..., 0]
        return ops.unroll(cell, X, flags(0, 0, 1, 0), np.ones(1), np.zeros(1), burn_in=3)[0].sum()

    assert jax.value_and_grad(output)(1.0) == (3, 2)


PI = lstm_policy(THREE)


@given(
    arrays(np.float32, (6, 3, 1), elements=st.floats(-3, 3, width=32)),
    arrays(bool, (6, 3)),
    st.sampled_from([0, 2]),
)
def test_acting_and_replaying_agree(S, starts, burn_in):
    carry = PI.carry  # whatever the example before has left
    A, logP = map(np.stack, zip(*map(PI.act, S, starts), strict=True))
    dist_params, _, last = PI.unroll(S, starts, carry, burn_in=burn_in)
    np.testing.assert_allclose(PI.log_proba(dist_params, A[burn_in:]), logP[burn_in:], atol=1e-5)
    chex.assert_trees_all_close(last, PI.carry, atol=1e-5)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_memory_restarts_with_each_episode_and_reset_only_steps_leave_none(mode):
    copies = [lambda: Counter(3), lambda: Counter(4)]
    env = cl.envs.from_gymnasium(gymnasium.vector.SyncVectorEnv(copies, autoreset_mode=mode))
    v, seen = cl.RecurrentV(summing, env, jnp.zeros), [[], []]
    for t in range(11):
        if t == 10:
            env.reset()
        V, outcome = v.step(env.observation + 1, env.starts), env.step([0, 0])
        for i in np.flatnonzero(outcome.valid):
            seen[i].append(V[i].item())
    assert (seen[0][:7], seen[1][:7]) == ([1, 3, 6, 1, 3, 6, 1], [1, 3, 6, 10, 1, 3, 6])
    assert V.tolist() == [1, 1]


def test_value_based_policies_act_on_memory_and_heed_masks():
    def masked(S, carry, is_training):
        Q, carry = summing_q(S, carry, is_training)
        return jnp.where(np.array([[False, True]]) & (S == 0), -jnp.inf, Q), carry

    q, starts = cl.RecurrentQ(masked, THREE, jnp.zeros, random_seed=0), np.zeros(3, bool)
    pi, target = cl.EpsilonGreedy(q, [1.0, 0.0, 1.0]), q.copy()
    assert pi.act(np.float32([[-5], [-5], [5]]), starts, greedy=True)[0].tolist() == [1, 1, 0]
    A, logP = pi.act(np.float32([[0], [1], [1]]), starts)
    assert A[:2].tolist() == [0, 1]
    np.testing.assert_allclose(np.exp(logP), [1, 1, 0.5])
    assert (q.carry.tolist(), target.carry.tolist()) == ([-5, -4, 6], [0, 0, 0])
    single = cl.BoltzmannPolicy(cl.RecurrentQ(summing_q, SPACES, jnp.zeros), 1e-3)
    assert [single([-2.0]), single([1.0])] == [1, 1]
    single.reset()
    assert single([1.0]) == 0


def test_a_q_function_of_actions_remembers_them():
    def func(S, A, carry, is_training):
        return summing(S * A[:, 1:], carry, is_training)

    q, S = cl.RecurrentQ(func, SPACES, jnp.zeros), steps(1, 2, 4)
    A = np.array([[1], [0], [1]])
    Q, Q_next, _ = q.unroll(S, flags(1, 0, 0), S_next=S, A=A, A_next=1 - A)
    assert (Q.ravel().tolist(), Q_next.ravel().tolist()) == ([1, 1, 5], [1, 3, 5])
    with pytest.raises(TypeError, match="needs an action"):
        q.unroll(S, flags(1, 0, 0))


def test_haiku_state_moves_with_each_step_of_a_trained_unroll():
    def func(S, carry, is_training):
        hk.set_state("n", hk.get_state("n", (), init=jnp.zeros) + 1)
        return summing(S, carry, is_training)

    v = cl.RecurrentV(func, SPACES, jnp.zeros)
    v.unroll(steps(1, 2, 3), flags(1, 0, 0))
    loss = lambda nets, S: nets.v.unroll(S, flags(1, 0, 0), S_next=S).output.sum()  # noqa: E731
    Learner(loss, {"v": v}).update(steps(1, 2, 3))
    assert v.function_state["~"]["n"] == 3


def test_evaluation_has_a_memory_of_its_own():
    def recall(S, carry, is_training):
        return summing_q(-S, carry, is_training)

    env = cl.envs.make("MemoryChain-v0", 2, seed=0, length=3)
    pi = cl.EpsilonGreedy(cl.RecurrentQ(recall, env, jnp.zeros), epsilon=1.0)
    pi.act(env.observation, env.starts)
    before = jax.tree.leaves(cl.Agent(pi=pi))
    test_env = cl.envs.make("MemoryChain-v0", 5, length=3)
    assert training.evaluate(pi, test_env, 40, seed=0).tolist() == [1] * 40
    chex.assert_trees_all_equal(jax.tree.leaves(cl.Agent(pi=pi)), before)
    forgetful = training.evaluate(lambda S: np.zeros(len(S), int), test_env, 200, seed=0)
    assert forgetful.mean() == pytest.approx(0.5, abs=0.12)


def test_cartpole_without_velocities_shows_the_rest():
    whole, hidden = (cl.envs.make(f"CartPole{x}", 2, seed=0) for x in ("-v1", "NoVelocity-v0"))
    np.testing.assert_array_equal(hidden.step([0, 1]).S_next, whole.step([0, 1]).S_next[:, ::2])
    whole, hidden = (gymnasium.make(f"CartPole{x}") for x in ("-v1", "NoVelocity-v0"))
    np.testing.assert_array_equal(hidden.reset(seed=1)[0], whole.reset(seed=1)[0][::2])
    assert hidden.observation_space == cl.envs.make("CartPoleNoVelocity-v0").observation_space


def test_minibatches_keep_time_whole_and_each_carry_with_its_sequence():
    X = 10 * np.arange(3)[:, None] + np.arange(5)
    batches, carries = ops.shuffled_sequences(jax.random.key(0), X, np.arange(5), 2, num_epochs=3)
    np.testing.assert_array_equal(batches, 10 * np.arange(3)[:, None] + np.array(carries)[:, None])
    assert [len(np.unique(epoch)) for epoch in carries.reshape(3, 4)] == [4, 4, 4]
    with pytest.raises(ValueError, match="a row for each of 5"):
        ops.shuffled_sequences(jax.random.key(0), X, np.arange(3), 2)


def imitation(nets, data):
    (S, starts, A, logP), carry = data
    replayed = nets.pi.log_proba(nets.pi.unroll(S, starts, carry).output, A)
    return -replayed.mean(), {"gap": abs(replayed - logP).max()}


def make_agent(axis_name=None):
    env = cl.envs.make("CartPole-v1", 4, seed=0, max_episode_steps=3)
    pi = lstm_policy(env)
    learner = Learner(imitation, {"pi": pi}, optax.sgd(0.1), axis_name=axis_name)
    return cl.Agent(env=env, pi=pi, learner=learner)


def train_step(agent, t):
    def act(agent):
        S, starts = agent.env.observation, agent.env.starts
        A, logP = agent.pi.act(S, starts)
        agent.env.step(A)
        return S, starts, A, logP

    carry = agent.pi.carry
    return agent, agent.learner.update((training.collect(agent, act, 5), carry))


def test_devices_hold_the_carries_of_their_own_environments():
    agent, mesh = make_agent("d"), Mesh(np.array(jax.devices("cpu")), ("d",))
    result = run(train_step, agent, 2, mesh=mesh)
    assert (
        result.metrics["imitation/gap"].max() < 1e-5 < result.metrics["imitation/grads_max"].min()
    )
    assert agent.pi.carry["age"].tolist() == [2] * 4
    assert len(np.unique(agent.pi.carry["lstm"].hidden[:, 0])) == 4


def test_a_resumed_run_goes_on_from_its_carries(tmp_path):
    whole = run(train_step, make_agent(), 2, chunk_size=1).agent
    run(train_step, make_agent(), 1, checkpoint_dir=tmp_path)
    resumed = run(train_step, make_agent(), 2, checkpoint_dir=tmp_path).agent
    chex.assert_trees_all_equal(*map(jax.tree.leaves, (whole, resumed)))


def test_mistakes_are_named_and_change_nothing():
    q, S, starts = cl.RecurrentQ(summing_q, THREE, jnp.zeros), np.ones((3, 1)), np.zeros(3, bool)
    pi, build = cl.EpsilonGreedy(q), lambda f, initial: cl.RecurrentV(f, SPACES, initial)
    in_loss = Learner(lambda nets, S: nets.q.step(S, starts).sum(), {"q": q})
    for call, error, message in [
        (lambda: pi.act(S), TypeError, "pass env.starts"),
        (lambda: pi.act(S[:2], starts[:2]), ValueError, "each of 3 environments, got 2"),
        (lambda: pi.act(S, np.ones(3)), TypeError, "starts must be an array of bools"),
        (lambda: pi.act(S * np.nan, starts), ValueError, "gave NaN"),
        (lambda: pi.mode(S[0]), TypeError, "greedy=True"),
        (lambda: q.unroll(S, starts), ValueError, r"shape \(T, B\)"),
        (lambda: q.unroll(S[:, None], starts[None]), ValueError, r"leading axes \(1, 3\)"),
        (lambda: q.unroll(S[None], starts[None], np.zeros(2)), ValueError, "each of 3 sequences"),
        (lambda: q.unroll(S[None], starts[None], burn_in=1), ValueError, "less than the 1 steps"),
        (lambda: in_loss.update(S), TraceError, "changed nets.q.carry"),
        (lambda: cl.td_learning.QLearning(q), TypeError, "learners.Learner"),
        (lambda: build(summing, np.zeros(1)), TypeError, "function of the batch size"),
        (lambda: build(summing, lambda n: jnp.zeros(4)), TypeError, "one row"),
        (lambda: build(summing, lambda n: jnp.zeros(n, int)), TypeError, "an initial one of int"),
        (lambda: build(lambda S, carry, is_training: carry, jnp.zeros), TypeError, "output, carry"),
        (lambda: build(lambda S, carry, is_training: (carry, S), jnp.zeros), TypeError, "returns"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not q.carry.any()


def test_a_preprocessor_gets_one_batch_axis_in_an_unroll_too():
    def halved(rng, S):
        return jnp.atleast_2d(S) / 2

    v = cl.RecurrentV(summing, THREE, jnp.zeros, observation_preprocessor=halved)
    S = np.arange(6.0).reshape(2, 3, 1)
    unrolled = v.unroll(S, np.zeros((2, 3), bool), S_next=S)
    assert unrolled.output.tolist() == [[0, 0.5, 1], [1.5, 2.5, 3.5]]
    assert unrolled.next_output.tolist() == [[0, 1, 2], [3, 4.5, 6]]


def test_reset_serves_a_sweep_and_each_device():
    def make(seed):
        return cl.Agent(v=cl.RecurrentV(summing, THREE, jnp.ones, random_seed=seed))

    sweep = jax.vmap(make)(jnp.arange(2))
    sweep.v.reset()
    assert sweep.v.carry.tolist() == [[1] * 3] * 2

    def step(agent, t):
        agent.v.carry += 1
        agent.when(t == 1, lambda agent: agent.v.reset())
        return agent, {}

    agent = make(0)
    agent.v.reset(4)
    run(step, agent, 3, mesh=Mesh(np.array(jax.devices("cpu")), ("d",)))
    assert agent.v.carry.tolist() == [2] * 4
