import pickle
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from coaxlike.proba_dists import NormalDist
from coaxlike.value_transforms import LogTransform

KEY = jax.random.key(0)
DIST = NormalDist(Box(-2, 2, (2,)))
pairs = st.lists(st.floats(-4, 4), min_size=2, max_size=2).map(lambda x: np.float32([x]))


def params(mu, logvar):
    return {"mu": np.float32(mu), "logvar": np.float32(logvar)}


def round_trip(dist, raw):
    @jax.jit
    def run(X):
        A = dist.postprocess_variate(KEY, X, batch_mode=True)
        return A, dist.preprocess_variate(KEY, A)

    A, back = run(np.float32(raw))
    return np.array([dist._to_host(A, i) for i in range(len(A))]), np.asarray(back)


@given(pairs, pairs, pairs, pairs)
def test_agrees_with_scipy(mu_p, logvar_p, mu_q, logvar_q):
    P, Q = params(mu_p, logvar_p), params(mu_q, logvar_q)
    p, q = stats.norm(mu_p, np.exp(logvar_p / 2)), stats.norm(mu_q, np.exp(logvar_q / 2))
    # The log-density is quadratic, so its mean is that of the two points one deviation out.
    cross = -(q.logpdf(p.mean() - p.std()) + q.logpdf(p.mean() + p.std())) / 2
    for got, expected in [
        (DIST.log_proba(P, mu_q), p.logpdf(mu_q)),
        (DIST.entropy(P), p.entropy()),
        (DIST.cross_entropy(P, Q), cross),
        (DIST.kl_divergence(P, Q), cross - p.entropy()),
    ]:
        np.testing.assert_allclose(got, expected.sum(axis=1), rtol=1e-4, atol=1e-5)


def test_samples_are_normal_and_independent():
    P = params(np.tile([3, -1], (20_000, 1)), np.tile(np.log([4, 0.25]), (20_000, 1)))
    z = (np.asarray(jax.jit(DIST.sample)(P, KEY)) - [3, -1]) / [2, 0.5]
    assert stats.kstest(z.ravel(), "norm").statistic < 0.015
    assert abs(np.corrcoef(z.T)[0, 1]) < 0.035


def test_logvar_is_clipped_without_a_gradient():
    entropy, slopes = jax.jit(jax.value_and_grad(lambda p: DIST.entropy(p)[0]))(
        params([[0, 0]], [[50, 0]])
    )
    assert entropy == pytest.approx(np.log(2 * np.pi * np.e) + 10)
    np.testing.assert_array_equal(slopes["logvar"], [[0, 0.5]])


def test_affine_transform_scales_the_mean_and_the_spread_by_row():
    P = params(np.full((3, 2), 3), np.zeros((3, 2)))
    got = jax.jit(DIST.affine_transform)(P, np.float32([2, -1, 0]), 1.0)
    np.testing.assert_allclose(got["mu"], [[7, 7], [-2, -2], [1, 1]])
    np.testing.assert_allclose(np.exp(got["logvar"]), [[4, 4], [1, 1], [0, 0]], rtol=1e-6)


def test_affine_transform_linearises_a_value_transform():
    got = jax.jit(lambda p: DIST.affine_transform(p, 2.0, 1.0, LogTransform()))(
        params([[3, 1]], [[0, 1]])
    )
    # log(1 + 1 + 2 (exp(x) - 1)) = x + log 2
    chex.assert_trees_all_close(got, params(np.log(2) + np.array([[3, 1]]), [[0, 1]]), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_saturated_variates_stay_inside_and_come_back_no_larger(dtype):
    space = Box(
        np.array([-2, -1, -1, 0, 300], dtype), np.array([2, 0.1, 0, 7, 400], dtype), None, dtype
    )
    raw = np.tile([[-np.inf], [-30], [-18], [-1], [0], [2], [18], [30], [1e9]], 5)
    A, back = round_trip(NormalDist(space), raw)
    assert A.dtype == dtype
    assert np.all((space.low < A) & (space.high > A))
    assert np.all(np.abs(back) < np.minimum(np.abs(raw), 30) + 0.7)
    expected = space.low + (space.high.astype(float) - space.low) * special.expit(raw[3:6])
    np.testing.assert_allclose(A[3:6], expected, rtol=4 * np.finfo(dtype).eps + 1e-6, atol=1e-6)
    np.testing.assert_allclose(back[3:6], raw[3:6], atol=0.02 if dtype == np.float16 else 1e-4)


def test_a_saturated_draw_has_a_probability_ratio_of_one():
    dist = NormalDist(Box(-1, 0.1, ()))
    P = params(np.linspace(-40, 40, 999), np.zeros(999))
    A, logP = jax.jit(dist._draw)(P, KEY)
    scored = jax.jit(lambda A: dist.log_proba(P, dist.preprocess_variate(KEY, A)))(A)
    np.testing.assert_allclose(logP, scored, atol=1e-3)


def test_the_bounds_and_beyond_have_finite_variates():
    X = DIST.preprocess_variate(KEY, np.float32([[-2, 2], [-3, 3]]))
    np.testing.assert_allclose(X, [[-34.54, 34.54]] * 2, atol=0.01)


def test_postprocess_is_differentiable_at_the_centre():
    slopes = jax.jit(jax.grad(lambda X: DIST.postprocess_variate(KEY, X, batch_mode=True).sum()))
    np.testing.assert_allclose(slopes(np.float32([[0, np.log(3)]])), [[1, 0.75]], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_an_integer_box_is_squashed_and_then_rounded(dtype):
    dist = NormalDist(Box(0, 10, (), dtype))
    A, back = round_trip(dist, [-30, -0.9, 1.5, 30])
    assert (A.tolist(), A.dtype) == ([0, 3, 8, 10], dtype)
    np.testing.assert_allclose(back, special.logit([0.025, 0.3, 0.8, 0.975]), rtol=1e-5)
    slope = jax.jit(jax.grad(lambda x: dist._as_features(x[None])[0]))(jnp.float32(0))
    assert slope == 2.5


def test_a_dimension_with_one_value_is_certain():
    space = Box(np.array([0, 0.1]), np.array([1, 0.1]), dtype=np.float64)
    dist = NormalDist(space)
    A, back = round_trip(dist, [[0, 5]])
    assert (A.tolist(), back.tolist()) == ([[0.5, 0.1]], [[0, 0]])
    assert dist.log_proba(params([[0, 9]], [[0, 3]]), back)[0] == pytest.approx(
        stats.norm.logpdf(0)
    )


@pytest.mark.parametrize(
    ("bounds", "options", "expected"),
    [
        ((-500, 500), {}, (-500, 500)),
        ((2e6, 3e6), {}, (2e6, 3e6)),
        ((-np.inf, np.inf), {}, (-256, 256)),
        ((-3e38, 3e38), {}, (-256, 256)),
        ((0, 1e7), {}, (0, 256)),
        ((300, np.inf), {}, (300, 600)),
        ((-np.inf, -300), {}, (-600, -300)),
        ((-500, 500), {"clip_box": (-256.0, 256.0)}, (-256, 256)),
        ((-1, np.inf), {"clip_box": (-5, 1000)}, (-1, 1000)),
    ],
)
def test_only_enormous_bounds_are_cut_unless_asked(bounds, options, expected):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dist = NormalDist(Box(*bounds, ()), **options)
        assert len(caught) == (bounds != expected)
        clone = pickle.loads(pickle.dumps(dist))
    for d in dist, clone:
        ends = d.postprocess_variate(KEY, np.float32([-30, 30]), batch_mode=True)
        np.testing.assert_allclose(ends, expected, rtol=1e-6, atol=1e-6)


def test_axes_in_another_order_are_refused():
    with pytest.raises(ValueError, match=r"\(2, 3\)"):
        NormalDist(Box(0, 1, (2, 3))).preprocess_variate(KEY, np.zeros((3, 2)))
