"""A row of weight 0 counts for nothing in any loss or mean, whatever it holds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from coaxlike import ops

PADS = [0, 1e9, np.nan, -np.inf]
REAL = np.float32([1, 1, 0, 0])


def losses(x, y, W):
    X, Y = jnp.stack([x, y], axis=-1), jnp.stack([y, y, x], axis=-1)
    return jnp.stack(
        [
            ops.td_error(y, x, W=W),
            ops.policy_gradient_loss(x, y, W=W),
            ops.clipped_surrogate(x, -y, y, W=W),
            ops.clipped_value_loss(y, x, y, y, W=W),
            ops.approximate_kl(x, W=W),
            ops.deterministic_policy_loss(x, W=W),
            ops.soft_policy_loss(x, x, y + 1, W=W),
            ops.advantage_weighted_loss(x, y, y, W=W),
            ops.quantile_loss(Y, X, X / 8, W=W),
            ops.expectile_loss(y, x, 0.7, W=W),
            ops.expectile_loss(Y, X, [0.2, 0.7], W=W),
            ops.constraint_loss(X, [1, 2], 0.5, W=W),
            ops.conservative_penalty(Y, x, logP=Y, W=W),
            ops.two_hot_loss(y, Y, [0, 2, 4], W=W),
            ops.balanced_kl(X[:, None], -X[:, None], free_nats=0, W=W),
            ops.flow_matching_loss(jax.random.key(0), lambda Z, t: Z * X, X, W=W),
        ]
    )


@jax.jit
def losses_and_slopes(x, y, W):
    return jnp.stack([losses(x, y, W), jax.jacrev(lambda x: losses(x, y, W).sum(axis=1))(x)])


@jax.jit
def means(x, Adv, W):
    mean, slopes = jax.value_and_grad(ops.masked_mean)(x, W)
    explained = ops.explained_variance(2 * x, Adv, W=W)
    return mean, slopes, ops.normalize_advantages(Adv, W=W), explained


@pytest.mark.parametrize("pad", PADS)
def test_weights_multiply_each_loss_and_its_gradient(pad):
    x, y, W = np.float32([[2, 4, 1, 1], [1, 3, 2, 2], [0.5, 3, 0, 0]])
    plain = np.array(losses_and_slopes(x, y, None))
    assert plain[..., :2].all()
    x[2:] = y[2:] = pad
    got = np.array(losses_and_slopes(x, y, W))
    assert_allclose(got, W * plain, rtol=1e-6)


@pytest.mark.parametrize("pad", PADS)
def test_padding_does_not_count_in_a_mean(pad):
    got = means(np.float32([2, 4, pad, pad]), np.float32([1, 3, pad, pad]), REAL)
    assert_allclose(np.hstack(got), [3, 0.5, 0.5, 0, 0, -1, 1, 0, 0, 0.75], rtol=1e-6)


@pytest.mark.parametrize("pad", PADS)
def test_a_batch_of_only_padding_gives_zero(pad):
    x = np.full(4, pad, np.float32)
    assert_array_equal(np.hstack(means(x, x, 0 * REAL)), 0)


def test_a_mean_divides_by_the_sum_of_the_weights():
    assert ops.masked_mean([2, 6], [0.375, 0.125]) == 3
    assert ops.masked_mean([2, 6], None) == 4
    with pytest.raises(ValueError, match="not negative, got -1"):
        ops.masked_mean([2, 6], [1, -1])
    with pytest.raises(ValueError, match=r"W must have the shape \(2,\) of x, got \(2, 1\)"):
        ops.masked_mean([2, 6], [[1], [1]])


def test_explained_variance():
    G = np.float32([1, 2, 6])
    got = [ops.explained_variance(G, V) for V in (G + 5, 0 * G, -G)]
    assert_allclose(got, [1, 0, -3], atol=1e-6)
    assert ops.explained_variance(np.float32([0.1] * 3), G) == 0


def test_means_over_an_axis_are_those_of_the_joined_batch():
    G, V, W = np.random.default_rng(0).random((3, 2, 3))
    W[0] = 0, 0, 0.1

    def both(G, V, W):
        return [
            ops.masked_mean(G, W, axis_name="i"),
            ops.explained_variance(G, V, W=W, axis_name="i"),
        ]

    whole, left = (np.cov(x.ravel(), aweights=W.ravel()) for x in (G, G - V))
    got = jax.jit(jax.vmap(both, axis_name="i", out_axes=None))(G, V, W)
    assert_allclose(got, [np.average(G, weights=W), 1 - left / whole], rtol=1e-4)
