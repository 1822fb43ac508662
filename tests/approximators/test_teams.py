"""Policies and values for teams: with shared and separate weights, with memory, and mixed."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coaxlike as cl
from coaxlike import envs, ops, training
from coaxlike.learners import Learner
from coaxlike.normalizers import ObservationNormalizer, RewardNormalizer
from tests.envs.teams import games
from tests.envs.teams.games import Matrix, Relay, alternate, at, counts, logits, total, values

ENV = envs.make(Relay((2, 99, 99), limit=3), 2, seed=0)
AGENTS, CENTRAL = envs.each_agent(ENV), envs.each_agent(ENV, state=True)
SHARINGS = {"shared": None, "separate": [0, 1, 2], "two groups": [0, 1, 0]}


def team_of(make, sharing):
    parts = [make() for _ in set(sharing or [0])]
    return parts[0] if sharing is None else cl.Team([parts[i] for i in sharing])


@pytest.fixture(scope="module")
def steps():
    return games.rollout(ENV, 5)


def test_an_actor_is_not_shown_the_state_and_a_critic_may_be(steps):
    shown = []

    def worth(S, is_training):
        shown.append(set(S))
        return (S["observation"] + S.get("state", 0))[:, 0]

    local, central, S = cl.V(worth, AGENTS), cl.V(worth, CENTRAL), steps[0]
    assert shown[0] == {"agent", "alive", "observation"}
    seen, with_state = S["observation"][..., 0], S["observation"][..., 0] + S["state"]
    expected = np.where([True, False, True], with_state, seen)
    np.testing.assert_allclose(cl.Team([central, local, central]).batch(S), expected, rtol=1e-6)


@pytest.mark.parametrize("sharing", SHARINGS.values(), ids=SHARINGS)
def test_each_agent_has_a_memory_that_restarts_with_its_game(steps, sharing):
    S, starts, outcome = steps
    v = team_of(lambda: cl.RecurrentV(total, AGENTS, jnp.zeros), sharing)
    acted, carries = zip(*[(v.step(at(S, t), starts[t]), v.carry) for t in range(5)], strict=True)
    expected = np.array([[0, 1, 3, 0, 1]]).T + np.outer([1, 2, 3, 1, 2], [0, 100, 200])
    assert (np.array(acted) == expected[:, None]).all()

    later = at((S, starts), slice(1, None))
    V, V_next, carry = v.unroll(*later, carries[0], S_next=at(outcome.S_next, slice(1, None)))
    assert (expected[1:, None] == V).all() and V_next[1, 0].tolist() == [6, 406, 806]
    jax.tree.map(np.testing.assert_array_equal, carry, v.carry)
    v.reset(7)
    assert all(len(x) == 7 and not x.any() for x in jax.tree.leaves(v.carry))


def test_sequences_of_single_agents_unroll_as_any_others(steps):
    S = jax.tree.map(lambda x: x[:, :, 1], {**steps[0], "state": None})
    V = cl.RecurrentV(total, AGENTS, jnp.zeros).unroll(S, steps[1]).output
    assert V[:, 0].tolist() == [100, 201, 303, 100, 201]


def controller():
    def func(nets, key, S, count, greedy):
        return (count + S["agent"]) % 2, count + 1, {}

    return cl.Controller(func, {}, AGENTS, initial_carry=counts, random_seed=0)


def recurrent():
    return cl.RecurrentPolicy(alternate, AGENTS, counts, random_seed=0)


def on_values():
    return cl.EpsilonGreedy(cl.RecurrentQ(games.counting_values, AGENTS, counts, random_seed=0))


class Scored(Relay):
    """An agent's reward is its action."""

    def step(self, key, game, action):
        state, s_next, _, *ends, _ = super().step(key, game, action)
        return state, s_next, action.mean(), *ends, {"rewards": action}


@pytest.mark.parametrize(
    "make", [recurrent, lambda: cl.Team([controller(), on_values(), recurrent()])]
)
def test_a_team_with_memory_is_evaluated_and_exported(make, steps, tmp_path):
    pi, env = make(), envs.make(Scored((9, 9, 9), limit=3), 5)
    assert training.evaluate(pi, env, 10, by_agent=True).tolist() == [[1, 2, 1]] * 10
    assert not any(x.any() for x in jax.tree.leaves(pi.carry))

    call = training.export_policy(pi, tmp_path / "team.jax", platforms="cpu").call
    S = {key: steps[0][key][0] for key in ("agent", "alive", "observation")}  # with no state
    A, carry = call(S, np.ones(2, bool), tuple(jax.tree.leaves(pi.carry)))
    assert A.tolist() == [[0, 1, 0]] * 2
    assert call(S, np.array([True, False]), carry)[0].tolist() == [[0, 1, 0], [1, 0, 1]]


@pytest.mark.slow
def test_a_shared_policy_can_be_exported_for_one_agent(steps, tmp_path):
    pi, S = cl.Policy(logits, AGENTS, random_seed=3), at(steps[0], 0)
    call = training.export_policy(pi, tmp_path / "one.jax", env=AGENTS, platforms="cpu").call
    own = {key: S[key][0] for key in ("agent", "alive", "observation")}
    assert call(own).tolist() == pi.batch_mode(S)[0].tolist()


def test_parts_with_one_seed_draw_differently_and_go_on_drawing():
    many = envs.make(Relay((9, 9, 9)), 400)
    pi = cl.Team([cl.RandomPolicy(envs.each_agent(many), 0) for _ in range(3)])
    A = np.hstack([pi.act(many.observation)[0] for _ in range(2)])
    assert (abs(np.corrcoef(A.T) - np.eye(6)) < 0.2).all()


def test_each_part_is_evaluated_through_its_own_normaliser(steps):
    def policy(mean):
        normalizer = ObservationNormalizer(AGENTS)
        S = at(steps[0], 0)
        normalizer({**S, "observation": mean + np.float32([-1, 0, 1] * 2).reshape(2, 3, 1)})
        return cl.Policy(
            lambda S, is_training: {"logits": S["observation"] * np.float32([[0, 1]])}, normalizer
        )

    env, low, high = envs.make(Scored((9, 9, 9), limit=3)), policy(-50), policy(500)
    pi = cl.Team({"C": low, "B": high, "A": low})
    assert training.evaluate(pi, env, 1, by_agent=True).tolist() == [[3, 0, 3]]


def test_a_number_is_assigned_to_every_part_and_may_differ_for_each_game(steps):
    S = at(steps[0], 0)
    for sharing in None, [0, 1, 0]:
        pi = team_of(lambda: cl.EpsilonGreedy(cl.Q(values, AGENTS, random_seed=0)), sharing)
        pi.epsilon = [0, 1]
        np.testing.assert_allclose(np.exp(pi.act(S)[1]), [[1] * 3, [0.5] * 3], rtol=1e-6)
    assert pi.epsilon.tolist() == [0, 1]
    with pytest.raises(AttributeError, match="has a number 'temperature'"):
        pi.temperature = 1


def test_a_copy_keeps_who_shares_weights_and_follows_part_by_part():
    q = team_of(lambda: cl.Q(values, AGENTS), [0, 1, 0])
    target = q.copy()
    assert target.parts[0] is target.parts[2] is not q.parts[0]
    for i, part in enumerate(q.parts[:2]):
        part.params = jax.tree.map(lambda x, i=i: jnp.full_like(x, i + 1), part.params)
    target.periodic_update(q, 4, 2)
    assert [set(part.params["linear"]["w"].ravel().tolist()) for part in target.parts] == [
        {1},
        {2},
        {1},
    ]
    with pytest.raises(ValueError, match="same agents must share weights"):
        target.soft_update(cl.Team([q.parts[0]] * 3), 0.5)


def test_input_of_the_wrong_form_is_refused(steps):
    q, (S, starts, _) = cl.Q(values, AGENTS), at(steps, 0)
    v, team = cl.RecurrentV(total, AGENTS, jnp.zeros), cl.Team([q, q, q])
    rows = jax.tree.map(lambda x: x[0], S)
    other = cl.RandomPolicy(envs.each_agent(envs.make(Relay())))
    for call, error, message in [
        (lambda: cl.Team([q, q]), ValueError, r"each of the agents \['A', 'B', 'C'\], got 2"),
        (lambda: cl.Team(dict.fromkeys("ABD", q)), ValueError, "got .'A', 'B', 'D'"),
        (lambda: cl.Team(q), TypeError, "a list or a dict"),
        (lambda: cl.Team([q, q, other]), ValueError, "different teams"),
        (lambda: cl.Team([cl.RandomPolicy(ENV)] * 3), TypeError, "each_agent"),
        (lambda: cl.EpsilonGreedy(team), TypeError, "a policy for each of its parts"),
        (lambda: cl.Policy(logits, ENV), TypeError, "For a network of one agent"),
        (lambda: cl.Q(values, ENV), TypeError, "For a network of one agent"),
        (lambda: team.batch(rows), ValueError, "whole games"),
        (lambda: team.batch({**S, "agent": S["agent"][:, ::-1]}), ValueError, "in order"),
        (lambda: team.batch(S, np.zeros((2, 2), int)), ValueError, r"A must have .* \(2, 3\)"),
        (lambda: team.act(S), TypeError, "its Q has none"),
        (lambda: v.step(S, [True] * 3), ValueError, r"starts must have shape \(2,\)"),
        (lambda: v.step(rows, starts), ValueError, "3 agents in each of 2 games, got 3 rows"),
        (lambda: v.unroll(*steps[:2], np.zeros(6)), ValueError, r"carry must have .* \(2, 3\)"),
        (lambda: cl.VDNMixer(ENV)(q.batch(S), S), ValueError, "take_actions"),
        (lambda: cl.VDNMixer(ENV)(np.ones((2, 3)), S["state"]), TypeError, "whole observations"),
        (lambda: cl.QMixer(AGENTS), TypeError, "pass the environment itself"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_mixing_of_qmix_on_paper():
    # The hidden layer is elu([1 * 1 + 2 * 2, 1 * 0 + 2 * 1] + [0, -3]) = [5, 1 / e - 1].
    args = [1, 2, np.nan], [[-1, 0], [2, -1], [9, 9]], [0, -3], [2, -1], 0.5
    assert ops.qmix(*args, alive=[1, 1, 0]) == pytest.approx(10 + np.exp(-1) - 1 + 0.5)
    gradient = jax.grad(lambda Q: ops.vdn(Q, alive=[1, 0]))(jnp.array([1, -jnp.inf]))
    assert gradient.tolist() == [1, 0]
    with pytest.raises(ValueError, match="b1 must have the shape"):
        ops.qmix([1, 2], np.ones((2, 3)), [0], np.ones(3), 0)


@pytest.fixture(scope="module")
def mixer():
    return cl.QMixer(ENV, units=4, hyper_units=4, random_seed=0)


@given(seed=st.integers(0, 2**31))
def test_the_agents_best_actions_are_the_best_of_the_team(mixer, seed):
    rng, joint = np.random.default_rng(seed), np.array(list(np.ndindex(2, 2, 2)))
    Q, alive = rng.normal(0, 3, (3, 2)), rng.random(3) < 0.7
    s = {"agent": np.arange(3), "alive": alive, "state": rng.normal(0, 3, 1)}
    mixed = np.asarray(mixer(Q[np.arange(3), joint], games.stacked([s] * 8)))
    best = mixed[(joint == Q.argmax(axis=1))[:, alive].all(axis=1)]  # a dead agent has no say
    np.testing.assert_allclose(best, mixed.max(), rtol=1e-5, atol=1e-5)


@pytest.mark.slow
def test_qmix_learns_a_payoff_that_vdn_can_only_approximate():
    """The second state of the two-step game of Rashid et al., with separate weights."""
    payoffs = (0.0, 1.0), (1.0, 8.0)
    env, A = envs.make(Matrix(payoffs), 4, seed=0), np.array(list(np.ndindex(2, 2)))
    S, R = env.observation, env.step_by_agent(A).R[:, 0]
    S = {**S, "state": np.ones((4, 1), np.float32)}

    def fitted(networks, fixed):
        q = cl.Team([cl.Q(values, envs.each_agent(env), random_seed=i) for i in range(2)])
        loss = lambda nets, _: jnp.mean((nets.mixer(nets.q.batch(S, A), S) - R) ** 2)  # noqa: E731
        learner = Learner(loss, {"q": q, **networks}, optax.adam(0.02), fixed=fixed)
        cl.Agent(learner=learner).repeat(lambda agent: agent.learner.update(None), 1_000)
        return (networks | fixed)["mixer"](q.batch(S, A), S)

    np.testing.assert_allclose(fitted({"mixer": cl.QMixer(env, random_seed=0)}, {}), R, atol=0.1)
    additive = fitted({}, {"mixer": cl.VDNMixer(env)})
    np.testing.assert_allclose(additive, [-1.5, 2.5, 2.5, 6.5], atol=0.1)


def recurrent_team(seed, sharing, axis_name=None):
    def actor(S, carry, is_training):
        X, carry = hk.GRU(4)(games.features(S), carry)
        return {"logits": hk.Linear(2)(X)}, carry

    env = envs.make(Scored((9, 9, 9), limit=3), 16, seed=seed)
    agents = envs.each_agent(env)
    pi = team_of(
        lambda: cl.RecurrentPolicy(actor, agents, lambda n: jnp.zeros((n, 4)), random_seed=seed),
        sharing,
    )
    learner = Learner(reinforce, {"pi": pi}, optax.adam(0.1), axis_name=axis_name)
    rewards = RewardNormalizer(agents, 0.5, axis_name=axis_name)
    return cl.Agent(env=env, pi=pi, learner=learner, rewards=rewards)


def reinforce(nets, sequences):
    (S, starts, A, R), carry = sequences
    logP = nets.pi.log_proba(nets.pi.unroll(S, starts, carry).output, A)
    return -jnp.mean(logP * (R - R.mean()) * np.float32([[[1, -1, 1]]]))  # B learns to lose


def learn(agent, t):
    def act(agent):
        S, starts = agent.env.observation, agent.env.starts
        A, _ = agent.pi.act(S, starts)
        return S, starts, A, agent.rewards(agent.env.step_by_agent(A))

    carry, (*steps, outcome) = agent.pi.carry, training.collect(agent, act, 4)
    batches = ops.shuffled_sequences(agent.pi.rng, (*steps, outcome.R), carry, 4)
    return agent, (outcome, agent.for_each(lambda agent, x: agent.learner.update(x), batches))


@pytest.mark.slow
def test_a_team_with_memory_learns_on_several_devices_and_is_saved(tmp_path):
    mesh, agent = (
        jax.sharding.Mesh(jax.devices("cpu")[:2], "data"),
        recurrent_team(0, [0, 1, 0], "data"),
    )
    whole = training.run(learn, agent, 20, mesh=mesh, progress=False)
    cl.checkpoint.save(tmp_path / "pi.safetensors", cl.Agent(pi=agent.pi))
    template = cl.Agent(pi=recurrent_team(0, [0, 1, 0]).pi)
    loaded = cl.checkpoint.load(tmp_path / "pi.safetensors", template).pi
    for got, saved in (
        (loaded.carry, agent.pi.carry),
        (loaded.parts[1].params, agent.pi.parts[1].params),
    ):
        jax.tree.map(np.testing.assert_array_equal, got, saved)
    assert loaded.parts[0] is loaded.parts[2] and loaded.carry[0].any()
    assert whole.metrics["env_steps"][-1] == 20 * 4 * 16
    env = envs.make(Scored((9, 9, 9), limit=3))
    assert training.evaluate(whole.agent.pi, env, 1, by_agent=True).tolist() == [[3, 0, 3]]


@pytest.mark.slow
def test_a_sweep_of_shared_policies_with_memory_learns():
    agents = jax.vmap(lambda seed: recurrent_team(seed, None))(jnp.arange(2))
    training.run(learn, agents, 30, sweep_axes=1, progress=False)
    returns = training.evaluate(agents.pi, agents.env, 1, by_agent=True)
    assert returns.tolist() == [[[3, 0, 3]]] * 2
