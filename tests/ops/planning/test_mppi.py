from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import coaxlike
from coaxlike import envs, ops, training
from tests.ops.spreading import ROWS, SHARED, on_four_devices

KEY = jax.random.key(0)
LOW, HIGH = np.float32([-1, 2]), np.float32([1, 8])
START = np.tile(np.float32([0, 5]), (2, 3, 1))  # two rows of three steps
mppi = partial(ops.mppi, num_samples=64, num_elites=8)


def near(goal):
    """A score that is best at a plan of the shape of a warm start."""
    goal = jnp.moveaxis(goal, -2, 0)[:, None]
    return lambda A: -30 * jnp.square((A - goal) / (HIGH - LOW)).sum(axis=(0, -1))


def recording(score):
    seen = []
    return seen, lambda A: seen.append(np.asarray(A)) or score(A)


def test_each_row_finds_its_own_best_plan_within_the_bounds():
    goal = np.random.default_rng(0).uniform(LOW, HIGH, START.shape)
    goal[1, 0] = 1.5, 1
    seen, score = recording(near(goal))
    plan = ops.mppi(KEY, score, START, LOW, HIGH, greedy=True)
    best = goal.clip(LOW, HIGH)
    assert_allclose((plan.mean - best) / (HIGH - LOW), 0, atol=0.03)
    assert_allclose((plan.A - best[:, 0]) / (HIGH - LOW), 0, atol=0.05)
    assert np.shape(seen) == (6, 3, 512, 2, 2) and (np.clip(seen, LOW, HIGH) == seen).all()


@pytest.mark.parametrize("temperature", [3, np.inf])
def test_a_round_fits_the_gaussian_to_the_weighted_elites(temperature):
    seen, score = recording(near(START))
    options = {"temperature": temperature, "min_std": 0.4, "max_std": 0.6, "greedy": True}
    plan = mppi(KEY, score, START, LOW, HIGH, num_iterations=1, **options)
    scores = np.asarray(near(START)(seen[0]))
    for row in range(2):
        order = np.argsort(-scores[:, row])[:8]
        elites, top = seen[0][:, order, row], scores[order, row]
        weights = special.softmax(top / temperature)
        mean = np.average(elites, 1, weights)
        std = np.sqrt(np.average((elites - mean[:, None]) ** 2, 1, weights))
        assert_allclose(plan.mean[row], mean, atol=1e-5)
        assert_allclose(plan.std[row], std.clip([0.4, 1.2], [0.6, 1.8]), atol=1e-5)
        assert_allclose([plan.value[row], *plan.A[row]], [weights @ top, *elites[0, 0]], rtol=1e-5)


def test_the_warm_start_is_the_rest_of_the_plan_and_the_next_call_begins_there():
    plan = mppi(KEY, near(START + 0.5), START, LOW, HIGH)
    assert (plan.warm_start[:, :2] == plan.mean[:, 1:]).all()
    assert plan.warm_start[:, 2].tolist() == [[0, 5]] * 2
    seen, score = recording(near(START))
    ops.mppi(KEY, score, plan.warm_start, LOW, HIGH, num_iterations=1, max_std=0.1)
    assert_allclose(seen[0].mean(axis=1).swapaxes(0, 1), plan.warm_start, atol=0.05)
    assert_allclose(seen[0].std(axis=1) / [0.1, 0.3], 1, atol=0.15)


def test_a_proposal_wins_where_no_draw_would():
    needle = np.float32([0.123, 4.56])

    def score(A):
        return jnp.where((needle == A).all(axis=(0, -1)), 0, -jnp.inf)

    plan = mppi(KEY, score, START, LOW, HIGH, proposals=np.tile(needle, (3, 1, 2, 1)), greedy=True)
    assert (needle == plan.A).all() and (plan.mean == needle).all() and not plan.value.any()


def test_exploration_draws_an_elite_by_its_weight_and_adds_the_fitted_noise():
    def score(A):  # only the two proposals are allowed, and the first has three times the weight
        return jnp.where(A[0, ..., 0] == 5, np.log(3), jnp.where(A[0, ..., 0] == -5, 0, -jnp.inf))

    proposals = np.broadcast_to(np.float32([5, -5])[None, :, None, None], (1, 2, 2_000, 1))
    options = {"num_samples": 1, "num_elites": 3, "num_iterations": 1, "temperature": 1}
    start = np.zeros((2_000, 1, 1))
    A = ops.mppi(KEY, score, start, -10, 10, proposals=proposals, max_std=0.05, **options).A
    assert abs((A > 0).mean() - 0.75) < 0.03 and abs((abs(A) - 5).std() - 0.5) < 0.03


def test_a_row_with_no_allowed_plan_still_acts():
    plan = mppi(KEY, lambda A: jnp.full(A.shape[1:-1], -jnp.inf), START, LOW, HIGH)
    assert (plan.A.clip(LOW, HIGH) == plan.A).all() and (plan.value == -np.inf).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_broken_score_is_an_error_or_under_jit_spoils_only_its_row(bad):
    def plan():
        score = lambda A: near(START)(A).at[40, 1].set(bad)  # noqa: E731
        return mppi(KEY, score, START, LOW, HIGH, num_iterations=1)

    with pytest.raises(ValueError, match=f"a score must be finite or -inf, got {bad}"):
        plan()
    for x in jax.jit(plan)():
        assert np.isfinite(x[0]).all() and np.isnan(x[1]).all()


@pytest.mark.slow
def test_a_sweep_on_devices_equals_eager_calls_and_has_no_gradient():
    def act(key, goal, temperature):
        return mppi(key, near(goal), START[0], LOW, HIGH, temperature=temperature, num_iterations=2)

    goals, temperatures = np.float32([START[0] + x for x in range(4)]), np.float32([1, 2, 3, 4])
    swept = on_four_devices(jax.vmap(act, (None, 0, 0)), (SHARED, ROWS, ROWS), ROWS)
    assert_allclose(swept(KEY, goals, temperatures).A[2], act(KEY, goals[2], 3).A, atol=1e-4)
    assert not jax.jit(jax.grad(lambda x: act(KEY, x, 1).value))(goals[0]).any()


def pendulum_plan(nets, key, S, warm_start, greedy):
    """Plan by the equations of Pendulum-v1."""

    def step(state, A):
        angle, spin, torque = *state, A[..., 0]
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + 0.05 * (15 * jnp.sin(angle) + 3 * torque), -8, 8)
        return jnp.stack([angle + 0.05 * spin, spin]), -cost

    def score(A):
        root = jnp.stack([jnp.arctan2(S[:, 1], S[:, 0]), S[:, 2]])[:, None]
        return jax.lax.scan(step, jnp.tile(root, (1, A.shape[1], 1)), A)[1].sum(axis=0)

    plan = mppi(key, score, nets.warmth * warm_start, -2, 2, greedy=greedy, num_iterations=2)
    return plan.A, plan.warm_start, {"value": plan.value}


@pytest.mark.slow
def test_a_controller_swings_the_pendulum_up_and_exports(tmp_path):
    env = envs.make("Pendulum-v1", 10, seed=0)
    start = lambda n: jnp.zeros((n, 20, 1))  # noqa: E731
    pi = coaxlike.Controller(pendulum_plan, {"warmth": 1.0}, env, initial_carry=start)
    warm = training.evaluate(pi, env, 10, seed=0).mean()
    training.export_policy(pi, tmp_path / "policy.jax", keyed=True)
    pi.networks.warmth = 0.0
    assert warm > -250 and warm > training.evaluate(pi, env, 10, seed=0).mean()

    call = jax.export.deserialize(bytearray((tmp_path / "policy.jax").read_bytes())).call
    S, starts = np.float32([[np.cos(x), np.sin(x), 0] for x in (0.3, -0.3)]), np.ones(2, bool)
    A, (carry,) = call(S, starts, (start(2),), jax.random.key_data(KEY))
    assert A[0, 0] < 0 < A[1, 0] and carry.shape == (2, 20, 1)


def plan_with(score=lambda A: A.sum(axis=(0, -1)), start=START, low=LOW, high=HIGH, **options):
    return mppi(KEY, score, start, low, high, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": None}, "score must be a function"),
        ({"score": lambda A: A[0]}, r"scores must have the shape \(64, 2\) .* got \(64, 2, 2\)"),
        ({"start": np.zeros(3)}, r"warm_start must have the shape \(..., H, D\)"),
        ({"start": START * np.nan}, "warm_start must be finite"),
        ({"low": np.zeros(3)}, r"low must be a single number or have the shape \(2,\)"),
        ({"high": np.inf}, "high must be finite, got inf"),
        ({"high": 1}, "high must not be below low, got 1"),
        ({"proposals": START}, r"proposals must have the shape \(3, P, 2, 2\), with time first"),
        ({"num_samples": 4}, "num_elites must be at most the 4 candidates, got 8"),
        ({"num_iterations": 0}, "num_iterations must be at least 1"),
        ({"temperature": 0}, "temperature must be positive"),
        ({"min_std": 3}, "max_std must be finite and at least min_std, got 2"),
        ({"greedy": 1}, "greedy must be True or False"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plan_with(**options)
