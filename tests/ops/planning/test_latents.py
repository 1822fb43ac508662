import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from coaxlike import ops

KEY = jax.random.key(0)
seeds = st.integers(0, 1000)


def kl_and_slopes(posterior, prior, **options):
    def loss(*logits):
        return ops.balanced_kl(*logits, **options).mean()

    return jax.value_and_grad(loss, (0, 1))(np.float32(posterior), np.float32(prior))


def test_unimix_bounds_each_allowed_class_and_keeps_a_mask():
    logits = np.float32([[0, 1e4, -1e4], [np.log(3), 0, -np.inf]])
    probas, pull_back = jax.vjp(lambda z: jnp.exp(ops.unimix(z, 0.3)), logits)
    assert_allclose(probas, [[0.1, 0.8, 0.1], [0.675, 0.325, 0]], rtol=1e-6)
    slope = 0.7 * 0.75 * 0.25
    assert_allclose(pull_back(jnp.eye(3)[:2][::-1])[0], [[0, 0, 0], [slope, -slope, 0]], atol=1e-6)


def test_unimix_with_no_share_is_the_log_softmax_even_far_out():
    logits = np.float32([0, -1, -500])
    logP, slopes = jax.jvp(lambda z: ops.unimix(z, 0), (logits,), (np.float32([0, 0, 1]),))
    assert_allclose(logP, special.log_softmax(logits), rtol=1e-6)
    assert_allclose(slopes, [0, 0, 1], atol=1e-6)


def test_draws_are_exactly_one_hot_independent_and_follow_the_probabilities():
    probas = np.array([0.1, 0, 0.6, 0.3])
    logits = np.tile(np.log(probas, where=probas > 0, out=np.full(4, -np.inf)) + 7, (4_000, 2, 1))
    Z = np.asarray(ops.straight_through_sample(KEY, logits))
    assert set(Z.ravel()) == {0, 1} and (Z.sum(axis=-1) == 1).all()
    pairs, expected = Z[:, 0].T @ Z[:, 1], 4_000 * np.outer(probas, probas)
    assert not pairs[expected == 0].any()
    assert stats.chisquare(pairs[expected > 0], expected[expected > 0]).pvalue > 0.01


def test_a_draw_has_the_gradient_of_the_probabilities():
    logits = np.float32([0.5, -1, -np.inf, 2])
    p = special.softmax(logits)
    found = jax.jacrev(ops.straight_through_sample, 1)(KEY, logits)
    assert_allclose(found, np.diag(p) - np.outer(p, p), atol=1e-6)


def test_a_draw_from_broken_logits_is_nan():
    assert np.isnan(ops.straight_through_sample(KEY, [[0, np.nan], [-np.inf, -np.inf]])).all()


def test_free_nats_clip_each_row_after_the_sum_over_its_latents():
    KL = np.array([[0.75, 0.75], [0.25, 0.25]])  # a sure posterior has the KL -log p
    posterior = np.broadcast_to([0, -np.inf], (2, 2, 2))
    prior = np.log(np.stack([np.exp(-KL), 1 - np.exp(-KL)], axis=-1))
    loss, slopes = kl_and_slopes(posterior, prior, free_nats=1)
    assert_allclose(loss, 1.25, rtol=1e-6)
    assert np.isfinite(slopes).all() and slopes[1][0].all() and not slopes[1][1].any()


@given(seeds, st.sampled_from([0, 0.8, 1]))
def test_the_balance_shares_out_the_gradient_of_the_plain_kl(seed, balance):
    logits = np.random.default_rng(seed).normal(0, 1.2, (2, 4, 2, 3))
    q, p = special.softmax(logits, axis=-1)
    each = stats.entropy(q, p, axis=-1)
    is_on = (each.sum(axis=-1) > 1)[:, None, None]
    loss, (of_posterior, of_prior) = kl_and_slopes(*logits, balance=balance)
    assert_allclose(loss, np.maximum(each.sum(axis=-1), 1).mean(), rtol=1e-5)
    assert_allclose(of_prior, is_on * balance * (p - q) / 4, atol=1e-6)
    plain = q * (np.log(q / p) - each[..., None])
    assert_allclose(of_posterior, is_on * (1 - balance) * plain / 4, atol=1e-6)


def test_a_class_that_both_mask_counts_for_nothing():
    posterior, prior = [[[2, 0]]], [[[0, 1]]]
    loss, slopes = kl_and_slopes(posterior, prior, free_nats=0)
    masked, masked_slopes = kl_and_slopes([[[2, 0, -np.inf]]], [[[0, 1, -np.inf]]], free_nats=0)
    assert_allclose(masked, loss, rtol=1e-6)
    assert_allclose(masked_slopes, np.pad(slopes, [(0, 0)] * 3 + [(0, 1)]), rtol=1e-6)


def test_free_nats_do_not_hide_nan():
    assert np.isnan(ops.balanced_kl([[0, np.nan]], [[0, 0]]))


@given(seeds)
def test_simnorm_is_a_softmax_over_each_run_of_features(seed):
    x = np.random.default_rng(seed).normal(0, 30, (2, 3, 8))
    expected = np.concatenate([special.softmax(g, axis=-1) for g in np.split(x, 2, -1)], axis=-1)
    assert_allclose(ops.simnorm(x, 4), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.unimix([0, 0], 2), r"share must be in \[0, 1\]"),
        (lambda: ops.straight_through_sample(KEY, 0.0), "logits must have a last axis"),
        (lambda: ops.balanced_kl([0, 0], [0, 0]), r"shape \(..., L, K\)"),
        (lambda: ops.balanced_kl([[0, 0]], [[[0, 0]]]), r"prior must have the shape \(1, 2\)"),
        (lambda: ops.balanced_kl([[0]], [[0]], balance=5), r"balance must be in \[0, 1\]"),
        (lambda: ops.balanced_kl([[0]], [[0]], free_nats=-1), "free_nats must not be negative"),
        (lambda: ops.balanced_kl([[[0]]], [[[0]]], W=[[1]]), r"W must have the shape \(1,\)"),
        (lambda: ops.simnorm(np.zeros(12)), "must divide the 12 features of x, got 8"),
        (lambda: ops.simnorm(np.zeros(4), 1), "group_size must be at least 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
