"""The axis of agents in outcomes, returns, tracers, replay, normalisers and reports."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import coaxlike as cl
from coaxlike import envs, ops, training
from coaxlike.experience_replay import SequenceBuffer, SimpleReplayBuffer
from coaxlike.normalizers import ObservationNormalizer, RewardNormalizer
from coaxlike.reward_tracing import NStep
from tests.envs.teams.games import Relay, at, rollout, total

ENV = envs.make(Relay(), 3, seed=0)
AGENTS, CENTRAL = envs.each_agent(ENV), envs.each_agent(ENV, state=True)
A, LOGP = np.zeros((3, 2), np.int32), np.tile(np.float32([-1, -2]), (3, 1))


@pytest.fixture(scope="module")
def steps():
    return rollout(ENV, 8)


def test_one_agent_terminates_and_the_other_is_truncated_later(steps):
    _, starts, outcome = steps
    assert starts[:, 0].tolist() == [1, 0, 0, 0] * 2  # one reset, after step 4
    assert outcome.valid[:4, 0].T.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert outcome.terminated[:4, 0].T.tolist() == [[0, 1, 0, 0], [0, 0, 0, 0]]
    assert outcome.truncated[:4, 0].T.tolist() == [[0, 0, 0, 0], [0, 0, 0, 1]]
    ends = outcome.terminated, outcome.truncated
    G = ops.n_step_returns(outcome.R, np.full_like(outcome.R, 10), *ends, 0.9, 1)
    np.testing.assert_allclose([G[1, 0, 0], G[3, 0, 1]], [1, 10], rtol=1e-6)


def test_a_tracer_gives_each_agent_its_own_rows(steps):
    tracer, buffer = NStep(1, 0.9).allocate(AGENTS), SimpleReplayBuffer(64, 0).allocate(AGENTS)
    for t in range(5):
        S, _, outcome = at(steps, t)
        batch, valid = tracer.step(S, A, LOGP, outcome)
        buffer.add(batch, where=valid)
    rows = buffer.sample(len(buffer))
    found = zip(rows.S["observation"].ravel(), rows.Rn + 10 * rows.In, rows.logP, strict=True)
    targets = [(0, 10, -1), (1, 1, -1), *[(100 + t, 10, -2) for t in range(4)]]
    assert sorted(np.round(list(found), 4).tolist()) == sorted(map(list, targets * 3))
    goes_on = np.asarray(rows.In > 0)
    assert ((rows.S_next["observation"] - rows.S["observation"])[goes_on] == 1).all()
    assert (rows.S["agent"] == rows.S["observation"].ravel() // 100).all()


def test_games_and_agents_are_flattened_in_one_order(steps):
    S, _, outcome = at(steps, 0)
    S = {**S, "state": np.float32([[10], [20], [30]])}
    R = np.float32([[11, 12], [21, 22], [31, 32]])
    critic = cl.V(lambda S, is_training: S["state"][:, 0], CENTRAL)
    assert critic.batch(S).T.ravel().tolist() == [10, 20, 30, 10, 20, 30]
    rows = ops.shuffled_epochs(jax.random.key(0), (CENTRAL.observe(S), R), 6, batch_axes=2)
    assert (rows[0]["state"][..., 0] + rows[0]["agent"] + 1 == rows[1]).all()

    tracer = NStep(1, [0.1, 0.2, 0.3]).allocate(CENTRAL)
    tracer.step(CENTRAL.observe(S), A.tolist(), LOGP, outcome._replace(R=R))
    rows, _ = tracer.step(S, A, LOGP, at(steps[2], 1))
    rows = at(ops.shuffled_epochs(jax.random.key(0), rows, 6), 0)
    assert rows.Rn.tolist() != R.ravel().tolist()
    assert (critic.batch(rows.S) + rows.S["agent"] + 1).tolist() == rows.Rn.tolist()
    np.testing.assert_allclose(rows.In, rows.S["state"].ravel() / 100, rtol=1e-6)

    v = cl.RecurrentV(total, AGENTS, jnp.zeros)
    v.carry = np.full((3, 2), 1000, np.float32)
    v.step(S, [False, True, False])
    assert np.flatnonzero(v.carry.T.ravel() < 1000).tolist() == [1, 4]


def test_the_successor_in_a_game_of_turns_is_the_players_own_next_observation():
    class Turns(envs.Dynamics):
        observation_space = Dict(player=Discrete(2), seen=Box(0, 99, ()))
        action_space = Discrete(1)

        def reset(self, key):
            return 1, {"player": 0, "seen": 1}

        def step(self, key, t, action):
            return t + 1, {"player": t % 2, "seen": t + 1}, jnp.zeros(2), False

    game = envs.make(Turns())
    for refused in envs.each_agent, cl.VDNMixer, lambda game: game.step_by_agent([0]):
        with pytest.raises(TypeError, match="take turns"):
            refused(game)
    outcome = (env := envs.against(game, lambda S: 0 * S["player"])).step([0])
    assert outcome.S_next["seen"].tolist() == [3] == env.observation["seen"].tolist()


@pytest.mark.parametrize("is_allocated", [False, True])
def test_replay_by_agent_holds_only_each_agents_own_steps(steps, is_allocated):
    buffer = SequenceBuffer(120, 0)
    if is_allocated:
        buffer.allocate(CENTRAL, extras=LOGP)
    for t in range(8):
        S, _, outcome = at(steps, t)
        buffer.add(S, A, outcome, logP=LOGP, extras=S["observation"][..., 0])
    assert len(buffer) == 36 and buffer.episode_returns().tolist() == [2, 2, 4, 4] * 3
    rows = buffer.sample(200, n=3, gamma=0.5)
    seen = np.asarray(rows.S["observation"]).ravel()
    assert set(zip(*np.array([seen, rows.Rn, rows.In]).tolist(), strict=True)) == {
        *[(0, 1.5, 0), (1, 1, 0)],
        *[(100, 1.75, 0.125), (101, 1.75, 0.125), (102, 1.5, 0.25), (103, 1, 0.5)],
    }
    assert (rows.extra_info == seen).all() and (rows.logP == -1 - rows.S["agent"]).all()
    assert (rows.S["state"] == rows.S_next["state"]).all()


def test_a_row_for_each_game_holds_the_probability_of_the_joint_action(steps):
    tracer, buffer = NStep(1, 0.5).allocate(ENV), SequenceBuffer(30, 0)
    for t in range(2):
        S, _, outcome = at(steps, t)
        rows, _ = tracer.step(S, A, LOGP, outcome.game)
        buffer.add(S, A, outcome.game, logP=LOGP)
    assert rows.logP.tolist() == [-3] * 3 == buffer.sample(3).logP.tolist()
    assert rows.A.shape == (3, 2) and rows.S["state"].shape == (3, 1) and len(buffer) == 6


@pytest.mark.parametrize(
    "make",
    [
        lambda env: NStep(1, 0.9).allocate(env).step,
        lambda env: lambda S, A, _, outcome: SequenceBuffer(12).allocate(env).add(S, A, outcome),
        lambda env: lambda *step: RewardNormalizer(env, 0.9)(step[-1]),
    ],
)
def test_an_outcome_of_the_other_kind_is_refused(steps, make):
    S, _, outcome = at(steps, 0)
    with pytest.raises(TypeError, match=r"takes outcome\.game"):
        make(ENV)(S, A, LOGP, outcome)
    with pytest.raises(TypeError, match="step_by_agent"):
        make(AGENTS)(S, A, LOGP, outcome.game)


def test_actions_with_the_agents_first_are_refused(steps):
    S, _, outcome = at(steps, 0)
    with pytest.raises(ValueError, match=r"A must have the leading axes \(3, 2\) of games"):
        NStep(1, 0.9).allocate(AGENTS).step(S, A.T, LOGP, outcome)


def test_observations_count_only_while_their_agent_is_alive(steps):
    S, living = at(steps[0], slice(4)), [0, 1, 100, 101, 102, 103]
    shared, own = ObservationNormalizer(CENTRAL), ObservationNormalizer(ENV)
    normalized = shared(S), own(S)
    np.testing.assert_allclose(shared.mean["observation"], [np.mean(living)], rtol=1e-5)
    np.testing.assert_allclose(shared.variance["observation"], [np.var(living)], rtol=1e-5)
    np.testing.assert_allclose(own.mean["observation"], [[0.5], [101.5]], rtol=1e-5)
    for normalizer, X in zip((shared, own), normalized, strict=True):
        np.testing.assert_allclose(normalizer.mean["state"], S["state"].mean(), rtol=1e-5)
        assert jax.tree.map(np.shape, X) == jax.tree.map(np.shape, S)
        assert (X["alive"] == S["alive"]).all() and (X["agent"] == S["agent"]).all()

    successors = ObservationNormalizer(AGENTS)
    outcome = successors(at(steps[2], 0))
    assert outcome.S_next["observation"][0].ravel().tolist() == pytest.approx([-1, 1])
    with pytest.raises(TypeError, match="other way round"):
        envs.each_agent(own)


def test_each_agent_has_its_own_return_in_a_reward_normaliser(steps):
    normalizer = RewardNormalizer(AGENTS, 0.5)
    scaled = [normalizer(at(steps[2], t)) for t in range(8)]
    variance = np.var([1, 1.5, 1, 1.5, 1.75, 1.875])
    np.testing.assert_allclose(normalizer.variance, variance, rtol=1e-5)
    np.testing.assert_allclose(scaled[-1].R, [[0, variance**-0.5]] * 3, rtol=1e-5)


@pytest.mark.parametrize("method", ["step", "step_by_agent"])
def test_steps_and_episodes_count_once_for_each_game(method):
    env = envs.make(Relay((5, 20, 99), limit=25), 2, seed=0)

    def step(agent, t):
        return agent, getattr(agent.env, method)(np.zeros((2, 3), int))

    metrics = training.run(
        step, cl.Agent(env=env, agents=envs.each_agent(env)), 25, chunk_size=25, progress=False
    ).metrics
    assert metrics["env_steps"].tolist() == [50] and metrics["episode_length"].tolist() == [25]
    np.testing.assert_allclose(metrics["episode_return"], [50 / 3], rtol=1e-5)


def test_an_evaluated_episode_is_one_game():
    env = envs.make(Relay((5, 20, 99), limit=25), 2, seed=0)
    pi, idle = cl.RandomPolicy(envs.each_agent(env), 0), lambda S: 0 * S["agent"]
    np.testing.assert_allclose(training.evaluate(idle, env, 2), [50 / 3] * 2, rtol=1e-5)
    for policy in pi, idle:  # compiled, and in a Python loop
        returns = training.evaluate(policy, env, 5, by_agent=True, max_episode_steps=21)
        assert returns.tolist() == [[5, 20, 21]] * 5
    with pytest.raises(TypeError, match="by_agent needs the environment of a team"):
        training.evaluate(idle, "CartPole-v1", 1, by_agent=True)


def test_a_transformed_reward_reaches_the_agents_and_frames_can_be_stacked():
    def shaped(S, A, outcome, info):
        return info["rewards"] + S["agent"] + 1

    env = envs.transform(envs.make(Relay(), 3), reward=shaped, info=lambda *step: {})
    env = envs.stack_frames(env, 2)
    S, _, outcome = rollout(env, 4)
    assert outcome.R[:, 0].T.tolist() == [[2, 2, 0, 0], [3] * 4]
    assert outcome.game.episode_return[-1].tolist() == [8] * 3
    v = cl.V(
        lambda S, is_training: (S[1]["observation"] - S[0]["observation"] + 0 * S[0]["state"])[
            :, 0
        ],
        envs.each_agent(env, state=True),
    )
    assert v.batch(S)[:, 0].T.tolist() == [[0, 1, 1, 1]] * 2

    common = envs.transform(envs.make(Relay(), 3), reward=lambda S, A, outcome, info: 5 * outcome.R)
    assert common.step_by_agent(A).R.tolist() == [[5, 5]] * 3
    with pytest.raises(ValueError, match=r"\(3,\) for the games, or \(3, 2\) for the agents"):
        envs.transform(envs.make(Relay(), 3), reward=lambda S, *_: S["state"]).step(A)


def test_a_reward_after_an_agents_ending_is_refused():
    class Generous(Relay):
        def step(self, *args):
            *step, info = super().step(*args)
            return *step, {**info, "rewards": np.full(2, 7.0)}

    env = envs.make(Generous((0, 9)), 3)
    with pytest.raises(ValueError, match="reward 7 after its return had ended"):
        env.step_by_agent(A)
    assert env.starts.all()


def test_spaces_of_the_wrong_form_are_refused():
    def game(**parts):
        space = Dict(agent=envs.AgentIds(2), **parts)
        return SimpleNamespace(observation_space=space, action_space=ENV.action_space)

    with pytest.raises(ValueError, match="'map' must have a first axis of 2 agents"):
        envs.each_agent(game(map=Box(0, 1, (5,))))
    with pytest.raises(ValueError, match="needs an observation with a 'state'"):
        envs.each_agent(game(), state=True)
    with pytest.raises(TypeError, match="pass the environment itself"):
        envs.each_agent(AGENTS)
    with pytest.raises(ValueError, match="distinct names"):
        envs.AgentIds("AA")
