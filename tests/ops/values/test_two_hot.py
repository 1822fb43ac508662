"""The mean of probabilities on atoms is accurate in float32, wherever the library takes one."""

import math

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import coaxlike
from coaxlike import ops
from coaxlike.proba_dists import DiscretizedIntervalDist
from coaxlike.value_transforms import LogTransform

WIDE = np.float32(np.sinh(np.linspace(-20, 20, 255)))
seeds = st.integers(0, 1000)


def exact_mean(probas, atoms):
    return math.fsum(np.float64(probas) * np.float64(atoms))


def test_the_weights_are_linear_in_the_value_and_not_in_its_symlog():
    atoms = ops.symexp([0.0, 1.0])
    assert_allclose(ops.two_hot((np.e - 1) / 2, atoms), [0.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize("linspace", [np.linspace, jnp.linspace])
@pytest.mark.parametrize("count", [255, 256])
def test_a_symmetric_distribution_on_symexp_atoms_has_the_mean_0(linspace, count):
    def mean(logits):
        return ops.two_hot_mean(jax.nn.softmax(logits), ops.symexp(linspace(-20, 20, count)))

    noise = np.random.default_rng(0).normal(size=count)
    logits = np.float32([0 * noise, noise + noise[::-1]])
    assert_allclose([mean(logits), jax.jit(mean)(logits)], 0, atol=1e-8)


@given(seeds)
def test_a_small_mean_survives_beside_huge_tails(seed):
    generator = np.random.default_rng(seed)
    probas = generator.random(255, np.float32) / 300
    probas = np.maximum(probas, probas[::-1])
    probas[110:145] += generator.random(35, np.float32) / 100
    assert_allclose(ops.two_hot_mean(probas, WIDE), exact_mean(probas, WIDE), atol=1e-6)


@given(seeds, st.sampled_from([2, 5]))
def test_the_mean_and_its_gradient_on_atoms_that_are_not_symmetric(seed, count):
    generator = np.random.default_rng(seed)
    atoms = np.sort(generator.normal(generator.normal(), 3, count))
    probas = generator.dirichlet(np.ones(count))
    mean, slopes = jax.value_and_grad(ops.two_hot_mean)(probas, atoms)
    assert_allclose([mean, *slopes], [probas @ atoms, *atoms], atol=2e-6)


def test_the_gradient_of_the_mean_is_right_where_mirrored_probabilities_tie():
    assert_allclose(jax.grad(ops.two_hot_mean)(np.full(255, 1 / 255), WIDE), WIDE, rtol=1e-6)


@pytest.mark.parametrize("atoms", [WIDE, np.linspace(-1e9, 1e9, 255)], ids=["sinh", "even"])
def test_the_mean_gives_back_a_value_of_any_size_and_sign(atoms):
    x = np.float32([sign * 1.37 * 10.0**power for sign in (1, -1) for power in range(-6, 9)])
    assert_allclose(ops.two_hot_mean(ops.two_hot(x, atoms), atoms), x, rtol=1e-6)


def test_the_mean_shows_nan():
    assert np.isnan(ops.two_hot_mean(np.where(np.eye(3), np.nan, 0.5), [-1, 0, 1])).all()


@pytest.mark.parametrize("num_bins", [51, 254, 255])
def test_a_new_distributional_critic_of_a_wide_range_has_the_value_0(num_bins):
    def func(S, is_training):
        return {"logits": hk.Linear(num_bins, w_init=jnp.zeros)(S)}

    env = coaxlike.envs.make("CartPole-v1", 2)
    v = coaxlike.StochasticV(func, env, (-5e8, 5e8), num_bins, value_transform=LogTransform())
    assert_allclose(v.batch_mean(env.observation), 0, atol=1e-6)


def test_a_variate_on_a_wide_interval_keeps_its_small_mean():
    dist, X = DiscretizedIntervalDist(Box(-1e9, 1e9, ()), 51), np.full((1, 51), 1 / 51, np.float32)
    assert_allclose(dist.postprocess_variate(jax.random.key(0), X), 0, atol=1e-6)


def test_the_loss_is_a_cross_entropy_whose_target_has_no_gradient():
    logits, atoms = np.float32([[1, 2, 0], [0, 3, -np.inf]]), [0, 4, 6]
    weights, x = np.array([[0, 0.5, 0.5], [0.75, 0.25, 0]]), np.float32([5, 1])
    losses, pull_back = jax.vjp(lambda *args: ops.two_hot_loss(*args, atoms), x, logits)
    probas = special.softmax(logits, axis=1)
    assert_allclose(losses, -special.xlogy(weights, probas).sum(axis=1), rtol=1e-6)
    of_x, of_logits = pull_back(jnp.ones(2))
    assert not of_x.any()
    assert_allclose(of_logits, probas - weights, atol=1e-6)


def test_the_loss_is_least_where_the_mean_is_that_of_the_targets():
    x, atoms = np.float32([-3, 0.2, 0.2, 900]), np.sinh(np.arange(-8.0, 9))
    best = ops.two_hot(x, atoms).mean(axis=0)
    slopes = jax.grad(lambda z: ops.two_hot_loss(x, jnp.tile(z, (4, 1)), atoms).sum())
    assert_allclose(slopes(jnp.log(best)), 0, atol=1e-6)
    assert_allclose(ops.two_hot_mean(best, atoms), x.mean(), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.two_hot_mean([1, 0], [0, 1, 2]), r"a last axis of 3 atoms, got \(2,\)"),
        (lambda: ops.two_hot_mean([2, -1], [0, 1]), "got -1. If they are logits, pass their"),
        (lambda: ops.two_hot_mean([1, 0], [1, 0]), "increasing"),
        (lambda: ops.two_hot_loss([[0]], [[0, 0]], [0, 1]), r"x must have the shape \(1,\)"),
        (lambda: ops.two_hot_loss([0], [0], [0, 1]), "logits must have a last axis of 2 atoms"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
