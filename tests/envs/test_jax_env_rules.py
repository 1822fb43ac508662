"""Our environments against Gymnasium's own, from the same states."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from coaxlike import envs
from coaxlike.core.agent import Agent

N = 512


def play(env, actions):
    """The state before each step, and the outcomes."""

    def step(agent, A):
        before = agent.env._state
        return agent, (before, agent.env.step(A))

    return jax.device_get(jax.lax.scan(step, Agent(env=env), actions)[1])


def actions_for(space, *shape):
    rng = np.random.default_rng(0)
    if isinstance(space, gymnasium.spaces.Discrete):
        return rng.integers(space.n, size=shape)
    return rng.uniform(-3, 3, (*shape, 1)).astype(np.float32)  # partly out of bounds


# Options, the bounds of a start, and bounds on states that reach every wall, limit and goal.
CONTROL = [
    ("CartPole-v1", {}, ([-0.05] * 4, [0.05] * 4), [2.45, 3, 0.22, 3]),
    ("CartPole-v1", {"sutton_barto_reward": True}, None, [2.45, 3, 0.22, 3]),
    ("Pendulum-v1", {}, ([-np.pi, -1], [np.pi, 1]), [np.pi, 8]),
    ("Pendulum-v1", {"g": 3.7}, None, [np.pi, 8]),
    ("Acrobot-v1", {}, ([-0.1] * 4, [0.1] * 4), [np.pi, np.pi, 8, 16]),
    ("MountainCar-v0", {}, ([-0.6, 0], [-0.4, 0]), [(-1.2, 0.6), 0.07]),
    ("MountainCar-v0", {"goal_velocity": 0.03}, None, [(-1.2, 0.6), 0.07]),
]


@pytest.mark.parametrize(("name", "options", "start", "reach"), CONTROL)
def test_control_problems_follow_gymnasium(name, options, start, reach):
    env, reference = envs.make(name, N, seed=0, **options), gymnasium.make(name, **options)
    assert env.observation_space == reference.observation_space
    assert env.action_space == reference.action_space
    assert env.max_episode_steps == reference.spec.max_episode_steps

    if start is not None:
        starts = np.asarray(env._state)
        for column, low, high in zip(starts.T, *start, strict=True):
            if low == high:
                assert (column == low).all()
            else:
                assert low <= column.min() and column.max() <= high
                assert stats.kstest(column, "uniform", (low, high - low)).pvalue > 1e-4
        varying = starts[:, starts.std(axis=0) > 0]
        assert np.abs(np.triu(np.atleast_2d(np.corrcoef(varying.T)), 1)).max() < 4 / N**0.5

    low, high = np.array([r if isinstance(r, tuple) else (-r, r) for r in reach]).T
    env._state = np.random.default_rng(1).uniform(low, high, (N, len(low))).astype(np.float32)
    actions = actions_for(env.action_space, 2, N)
    states, got = play(env, actions)

    expected = []
    reference = reference.unwrapped
    for t, i in np.ndindex(2, N):
        reference.state, reference.steps_beyond_terminated = states[t, i].astype(float), None
        expected.append(reference.step(actions[t, i])[:3])
    S_next, R, terminated = (np.reshape(x, (2, N, -1)) for x in zip(*expected, strict=True))
    tolerance = 1e-3 if name == "Acrobot-v1" else 2e-6  # it spins at up to 28 radians a second
    np.testing.assert_allclose(got.S_next, S_next, atol=tolerance)
    np.testing.assert_allclose(got.R, R[..., 0], atol=1e-5)
    np.testing.assert_array_equal(got.terminated, terminated[..., 0])
    assert terminated.any() == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_a_whole_episode_follows_gymnasium(name):
    env, reference = envs.make(name, seed=0), gymnasium.make(name)
    actions = actions_for(env.action_space, 200, 1)
    states, got = play(env, actions)
    reference.reset(seed=0)
    total = 0.0
    for t, A in enumerate(actions):
        reference.unwrapped.state = states[t, 0].astype(float)
        s, r, terminated, truncated, _ = reference.step(A[0])
        total += r
        np.testing.assert_allclose(got.S_next[t, 0], s, atol=2e-6)
        assert (got.terminated[t, 0], got.truncated[t, 0]) == (terminated, truncated)
        if terminated or truncated:
            break
    assert got.done[t, 0] and got.episode_length[t, 0] == t + 1
    assert got.episode_return[t, 0] == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLakeNonSlippery-v0", {"map_name": "8x8"}),
        (
            "FrozenLake-v1",
            {"desc": ["SFH", "FSG"], "success_rate": 0.7, "reward_schedule": (5, -2, -0.5)},
        ),
    ],
)
def test_frozen_lake_follows_gymnasium(name, options):
    size = 20_000
    env, reference = envs.make(name, size, seed=0, **options), gymnasium.make(name, **options)
    assert env.observation_space == reference.observation_space
    assert env.action_space == reference.action_space
    assert env.max_episode_steps == reference.spec.max_episode_steps
    lake = reference.unwrapped
    starts = np.bincount(env.observation, minlength=lake.desc.size) / size
    np.testing.assert_allclose(starts, lake.initial_state_distrib, atol=0.02)

    open_tiles = np.flatnonzero(np.isin(lake.desc, [b"S", b"F"]))
    S, A = np.random.default_rng(1).choice(open_tiles, size), actions_for(env.action_space, size)
    env._state = jnp.asarray(S)
    got = jax.device_get(env.step(A))
    for s, a in ((s, a) for s in open_tiles for a in range(4)):
        rows = (s == S) & (a == A)
        chances = {}
        for p, *result in lake.P[s][a]:
            chances[tuple(result)] = chances.get(tuple(result), 0) + p
        seen = list(zip(got.S_next[rows], got.R[rows], got.terminated[rows], strict=True))
        assert set(seen) == set(chances)
        for result, p in chances.items():
            assert abs(seen.count(result) / len(seen) - p) <= 2.5 / len(seen) ** 0.5  # 5 sigma
