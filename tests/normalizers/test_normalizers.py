import copy
import pickle
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import Mesh, PartitionSpec

from coaxlike.core.agent import Agent
from coaxlike.envs import Outcome
from coaxlike.normalizers import ObservationNormalizer, RewardNormalizer
from tests.counting import count_compilations

ENV = SimpleNamespace(observation_space=Box(0, 1, (2,)), action_space=Discrete(2), num_envs=4)
# Copies share compiled code.
OBSERVATIONS, REWARDS = ObservationNormalizer(ENV), RewardNormalizer(ENV, 0.5)


def samples(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def outcome(R, terminated=0, truncated=0, valid=1):
    R = np.asarray(R, np.float32)
    flags = (np.broadcast_to(x, R.shape).astype(bool) for x in (terminated, truncated, valid))
    return Outcome(None, R, *flags, R, np.zeros(R.shape, np.int32))


def scan(normalizer, inputs):
    return jax.lax.scan(lambda agent, x: (agent, agent.n(x)), Agent(n=normalizer), inputs)


@given(st.integers(0, 99), st.sampled_from([0, 1e3, -1e6]), st.sampled_from([1, 1e3]))
def test_statistics_are_those_of_all_samples(seed, offset, scale):
    normalizer, X = copy.copy(OBSERVATIONS), offset + scale * samples(20, 4, 2, seed=seed)
    for S in X:
        got = normalizer(S)
    mean, variance = X.mean((0, 1), float), X.var((0, 1), float)
    np.testing.assert_allclose(normalizer.mean, mean, rtol=1e-7, atol=1e-6 * scale)
    tolerance = 1e-5 + 1e-8 * abs(offset) / scale  # a tenth of the samples' own resolution
    np.testing.assert_allclose(normalizer.variance, variance, rtol=tolerance)
    np.testing.assert_allclose(got, (X[-1] - mean) / variance**0.5, atol=3 * tolerance)


def test_small_batches_still_count_after_a_billion_samples():
    normalizer, old, new = copy.copy(OBSERVATIONS), 1e9, 4e5
    normalizer._moments = normalizer._moments.at[..., 0].set(np.array([old, 1000, 1]))
    agent, _ = scan(normalizer, np.full((int(new) // 4, 4, 2), 1010, np.float32))
    share = new / (old + new)
    variance = (1 - share) * (1 + share * 100)
    np.testing.assert_allclose(agent.n.variance, variance, rtol=1e-6)
    expected = -10 * share / variance**0.5
    np.testing.assert_allclose(agent.n.normalize(np.full(2, 1000.0)), expected, rtol=1e-3)
    assert np.sum(np.asarray(agent.n._moments[0, 0]), dtype=float) == old + new


def test_nested_spaces():
    space = Dict([("z", Tuple([Box(0, 255, (), np.uint8), Discrete(9)])), ("a", Box(0, 9, (1, 1)))])
    normalizer = ObservationNormalizer(SimpleNamespace(**vars(ENV) | {"observation_space": space}))
    assert normalizer.action_space is ENV.action_space
    assert normalizer.observation_space == Dict(
        z=Tuple([Box(-10, 10, ()), Discrete(9)]), a=Box(-10, 10, (1, 1))
    )
    got = normalizer({"z": (np.uint8([250, 0]), np.array([7, 8])), "a": np.ones((2, 1, 1))})
    rounded = jax.tree.map(lambda x: np.asarray(x).round(6).tolist(), got)  # rsqrt is not exact
    assert rounded == {"a": [[[0]], [[0]]], "z": ([1, -1], [7, 8])}
    assert got["z"][0].dtype == np.float32
    assert normalizer.mean["z"] == (125, None) and normalizer.variance["z"] == (125**2, None)


def test_clipping_and_no_samples():
    assert copy.copy(OBSERVATIONS).normalize(np.array([3.0, -50.0])).tolist() == [3, -10]
    assert REWARDS.normalize(outcome([3, 50, -50, 0])).R.tolist() == [3, 10, -10, 0]
    unbounded = ObservationNormalizer(gymnasium.make_vec("MountainCar-v0", 3), clip=None)
    assert unbounded.normalize(np.array([3.0, -50.0])).tolist() == [3, -50]
    assert unbounded.observation_space == Box(-np.inf, np.inf, (2,))


def test_returns_restart_at_endings_and_skip_invalid_rows():
    normalizer = copy.copy(REWARDS)
    normalizer(outcome([2, 4, 6, 8], terminated=[1, 0, 0, 0], truncated=[0, 1, 0, 0]))
    normalizer(outcome([0, 1, 1, 1], valid=[0, 1, 1, 1]))
    step = outcome([1, 1, 1, 1])
    got = normalizer(step)
    returns = [2, 4, 6, 8, 1, 4, 5, 1, 1.5, 3, 3.5]
    np.testing.assert_allclose(got.R, 1 / np.std(returns), rtol=1e-6)
    assert all(x is y for x, y in zip(got[2:], step[2:], strict=True))
    normalizer._cut_episodes()
    normalizer(step)
    np.testing.assert_allclose(normalizer.variance, np.var([*returns, 1, 1, 1, 1]), rtol=1e-6)


def inputs_for(normalizer, *lead):
    if isinstance(normalizer, ObservationNormalizer):
        return 5 + samples(*lead, 4, 2)
    return outcome(samples(*lead, 4), terminated=samples(*lead, 4, seed=1) > 1)


def row(tree, i):
    return jax.tree.map(lambda x: x[i], tree)


def assert_close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-5), a, b)


both = pytest.mark.parametrize("fresh", [OBSERVATIONS, REWARDS], ids=["observations", "rewards"])


@both
def test_eager_equals_scan_under_vmap_and_after_pickling(fresh):
    X, normalizer = inputs_for(fresh, 2, 6), copy.copy(fresh)
    agents, members = jax.jit(jax.vmap(lambda x: scan(copy.copy(fresh), x)))(X)
    for t in range(6):
        if t == 5:
            normalizer = pickle.loads(pickle.dumps(normalizer))
        assert_close(normalizer(row(X, (1, t))), row(members, (1, t)))
    assert_close(normalizer.variance, agents.n.variance[1])


@both
def test_devices_pool_their_samples(fresh):
    X = inputs_for(fresh, 6)
    whole, expected = scan(copy.copy(fresh), X)

    def on_device(X):
        normalizer = copy.copy(fresh)
        normalizer.axis_name = "d"
        if isinstance(normalizer, RewardNormalizer):
            normalizer._returns = jnp.zeros_like(X.R[0])
        agent, got = scan(normalizer, X)
        return agent.n.variance, got

    split, replicated = PartitionSpec(None, "d"), PartitionSpec()
    mesh = Mesh(jax.devices("cpu"), "d")
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=split, out_specs=(replicated, split))
    assert_close(jax.jit(sharded)(X), (whole.n.variance, expected))


@both
def test_freezing_stops_the_statistics_and_compiles_nothing(fresh):
    X, normalizer = inputs_for(fresh, 2), copy.copy(fresh)
    for _ in range(2):
        normalizer(row(X, 0))
        normalizer.normalize(row(X, 0))
    variance, x = normalizer.variance, row(X, 1)
    with count_compilations() as compilations:
        normalizer.frozen, normalizer.epsilon = np.True_, 1
        got = normalizer(x)
        assert normalizer.frozen is True and np.array_equal(normalizer.variance, variance)
        normalizer.frozen = False
        assert_close(got, copy.copy(normalizer).normalize(x))
        normalizer(x)
    assert not np.array_equal(normalizer.variance, variance) and compilations() == 0
    jax.eval_shape(lambda x: normalizer.normalize(x), row(X, 1))  # closed over, so it may not write


@pytest.mark.parametrize(("bad", "message"), [(np.nan, "nan"), (-np.inf, "-inf"), (1e30, "small")])
def test_non_finite_input_is_refused_eagerly(bad, message):
    observations, rewards = copy.copy(OBSERVATIONS), copy.copy(REWARDS)
    with pytest.raises(ValueError, match=message):
        observations(np.float32([[1, bad]] + [[0, 0]] * 3))
    with pytest.raises(ValueError, match=message):
        rewards(outcome([1, 2, 3, bad]))
    assert not (observations._moments.any() or rewards._moments.any() or rewards._returns.any())


def test_non_finite_input_is_skipped_under_a_trace():
    X = np.float32([[1, np.nan, 3, np.inf], [1, 1, 1, 1]])
    agent, _ = scan(copy.copy(OBSERVATIONS), np.stack([X, np.full_like(X, 1e30) * X], axis=-1))
    assert_close(agent.n.variance[0], np.var([1, 3, 1, 1, 1, 1]))
    assert np.isfinite(agent.n._moments).all()
    agent, _ = scan(copy.copy(REWARDS), outcome(X))
    assert_close(agent.n.variance, np.var([1, 3, 1.5, 1, 2.5, 1]))


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: OBSERVATIONS(np.zeros((2, 3))), ValueError, r"shape \(2,\).*got \(2, 3\)"),
        (lambda: REWARDS(outcome([1])), ValueError, r"shape \(4,\)"),
        (lambda: REWARDS(np.zeros(4)), TypeError, "Outcome"),
        (lambda: setattr(REWARDS, "frozen", "no"), TypeError, "must be a bool"),
        (lambda: setattr(OBSERVATIONS, "clip", 3), AttributeError, "clip"),
        (lambda: ObservationNormalizer(ENV, clip=0), ValueError, "clip"),
        (lambda: ObservationNormalizer(Box(0, 1)), TypeError, "observation_space"),
        (lambda: RewardNormalizer(ENV, 1.5), ValueError, "gamma"),
        (lambda: RewardNormalizer(gymnasium.make("CartPole-v1"), 1), TypeError, "from_gymnasium"),
    ],
)
def test_mistakes(use, error, message):
    with pytest.raises(error, match=message):
        use()
