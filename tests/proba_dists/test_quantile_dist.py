import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from coaxlike.proba_dists import EmpiricalQuantileDist

KEY = jax.random.key(0)
DIST = EmpiricalQuantileDist(4)
MIDPOINTS = np.array([1, 3, 5, 7]) / 8
FRACTIONS = np.float32([0.9, 0.1, 0.5, 0.6])
mix = jax.jit(DIST._mix)


def params(values):
    values = np.float32(values)
    return {"values": values, "quantile_fractions": np.broadcast_to(FRACTIONS, values.shape)}


P = params([[5, 0, 1, 2], [4, 4, 5, 7]])


def test_summaries_are_taken_row_by_row():
    assert [DIST.postprocess_variate(KEY, DIST.mean(P), index=i) for i in (0, 1)] == [2, 5]
    assert DIST.mode(P).tolist() == DIST._mode_value(P, KEY).tolist() == [1.5, 4.5]
    assert DIST._expectation(P, jnp.square).tolist() == [7.5, 26.5]


def test_a_sample_is_one_of_the_values_of_its_own_row():
    X = np.asarray(jax.jit(DIST.sample)(params(np.tile(P["values"], (8_000, 1))), KEY))
    assert (set(X[::2]), set(X[1::2])) == ({0, 1, 2, 5}, {4, 5, 7})
    np.testing.assert_allclose([np.mean(X[1::2] == x) for x in (4, 7)], [0.5, 0.25], atol=0.03)


def test_information_is_that_of_the_point_masses():
    Q = params([[4, 5, 7, 7]])
    log_p, entropy, kl = jax.jit(
        lambda p: (DIST.log_proba(p, np.array([3, 4])), DIST.entropy(p), DIST.kl_divergence(p, Q))
    )(P)
    np.testing.assert_allclose(log_p, [-np.inf, np.log(0.5)])
    np.testing.assert_allclose(entropy, [np.log(4), stats.entropy([2, 1, 1])], rtol=1e-6)
    np.testing.assert_allclose(kl, [np.inf, stats.entropy([2, 1, 1], [1, 1, 2])], rtol=1e-5)


def test_affine_transform():
    p = params([[5, 0, 1, 2], [5, 0, 1, 2], [-np.inf, np.nan, 0, 1]])
    cube = (jnp.cbrt, lambda x: x**3)
    got = jax.jit(lambda p: DIST.affine_transform(p, np.array([2, -1, 0]), 8.0, cube))(p)
    expected = np.cbrt([[258, 8, 10, 24], [-117, 8, 7, 0], [8] * 4])
    np.testing.assert_allclose(got["values"], expected, atol=1e-5)
    np.testing.assert_allclose(got["quantile_fractions"], [FRACTIONS, 1 - FRACTIONS, FRACTIONS])


@given(st.integers(0, 1000), st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(0, 4)))
@example(0, (1, 1, 0))
def test_a_mixture_has_the_quantiles_of_the_pooled_values(seed, counts):
    values = np.random.default_rng(seed).normal(size=(2, 3, 4))
    got = mix(params(values), np.float32([counts, counts]) / sum(counts))
    pooled = np.repeat(values, counts, axis=1).reshape(2, -1)
    expected = np.quantile(pooled, MIDPOINTS, axis=1, method="averaged_inverted_cdf").T
    np.testing.assert_allclose(got["values"], expected, atol=1e-6)
    np.testing.assert_allclose(got["quantile_fractions"], [MIDPOINTS] * 2)


@pytest.mark.parametrize("junk", [np.nan, -np.inf])
@pytest.mark.parametrize(
    ("weights", "expected"), [([1, 0, 0], [5, 0, 1, 2]), ([0.5, 0, 0.5], [0.5, 3, 4.5, 6])]
)
def test_a_zero_weight_drops_an_action_and_a_full_one_keeps_it_as_it_is(junk, weights, expected):
    values = [[P["values"][0], [junk] * 4, P["values"][1]]] * 2
    got = mix(params(values), np.float32([[0, 0, 1], weights]))
    assert got["values"].tolist() == [[4, 4, 5, 7], expected]
    np.testing.assert_array_equal(got["quantile_fractions"][0], FRACTIONS)


def test_nan_in_a_mixture_is_not_hidden():
    values = np.ones((2, 3, 4))
    values[0, 2, 0] = np.nan
    got = mix(params(values), np.float32([[0.98, 0.01, 0.01], [np.nan] * 3]))
    assert np.isnan(got["values"]).all()


def test_loss_agrees_with_rlax():
    target, W = params([[0.5, 3, 1, -2], [9, 4.5, 4, 6]]), np.float32([0.1, 5])
    reference = jax.vmap(lambda *args: rlax.quantile_regression_loss(*args, huber_param=1.0))
    losses = jax.jit(reference)(P["values"], P["quantile_fractions"], target["values"])
    assert DIST._loss(target, P, W) == pytest.approx(float(np.mean(W * losses)), rel=1e-5)
