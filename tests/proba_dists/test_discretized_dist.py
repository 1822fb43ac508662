import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from gymnasium.spaces import Box, Discrete
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import special

from coaxlike.proba_dists import DiscretizedIntervalDist
from coaxlike.value_transforms import LogTransform

KEY = jax.random.key(0)
DIST = DiscretizedIntervalDist(Box(0, 4, ()), num_bins=4)
ATOMS = np.array([0.5, 1.5, 2.5, 3.5])
LOGITS = np.float32([[0, 1, 2, 0], [1, -np.inf, 0, -1]])
PROBAS = special.softmax(LOGITS, axis=1)
project = jax.jit(
    lambda scale, shift, transform: DIST.mean(
        DIST.affine_transform({"logits": LOGITS}, scale, shift, transform)
    ),
    static_argnums=2,
)
reference = jax.jit(jax.vmap(rlax.categorical_l2_project, (0, 0, None)))
pairs = st.tuples(st.floats(-3, 3), st.floats(-3, 3))


def test_attributes():
    assert (DIST.low, DIST.high, DIST.num_bins, DIST.gumbel_softmax_tau) == (0, 4, 4, 0.2)
    assert (DIST.space, DIST.space_orig) == (Discrete(4), Box(0, 4, ()))
    assert DIST.hyperparams == {"gumbel_softmax_tau": 0.2}


@pytest.mark.parametrize("transform", [None, LogTransform()])
@given(pairs, pairs)
@example((0, 1), (2, 1))
def test_projection_agrees_with_rlax(transform, scale, shift):
    scale, shift = np.float32(scale), np.float32(shift)
    f, f_inv = transform or (np.asarray, np.asarray)
    moved = f(shift[:, None] + scale[:, None] * np.asarray(f_inv(ATOMS)))
    expected = reference(moved, PROBAS, ATOMS)
    np.testing.assert_allclose(project(scale, shift, transform), expected, atol=1e-5)


def test_projection_onto_one_bin():
    dist = DiscretizedIntervalDist(Box(0, 4, ()), num_bins=1)
    assert jax.jit(dist.affine_transform)(dist.default_priors, 2.0, 1.0)["logits"].tolist() == [[0]]


def test_a_scale_for_another_batch_is_refused():
    with pytest.raises(ValueError, match=r"scale to be a scalar or of shape \(2,\)"):
        project(np.ones(4), 0.0, None)


def test_preprocess_finds_the_bin_that_holds_the_value():
    X = DIST.preprocess_variate(KEY, np.array([0, 0.5, 0.999, 1, 3.2, 4, -7, np.inf]))
    np.testing.assert_array_equal(X, np.eye(4)[[0, 0, 0, 1, 3, 3, 0, 3]])
    with pytest.raises(ValueError, match="got nan"):
        DIST.preprocess_variate(KEY, np.nan)


def test_samples_and_modes_are_atoms_while_the_mean_is_the_expectation():
    logits = np.float32([0.1, 0, 0, 0])

    @jax.jit
    def run(p):
        variates = DIST.sample(p, KEY), DIST.mode(p), DIST.mean(p)
        values = [DIST.postprocess_variate(KEY, X, batch_mode=True) for X in variates]
        return *values, DIST._mode_value(p, KEY), DIST._expectation(p, jnp.square)

    samples, mode, mean, mode_value, square = jax.device_get(
        run({"logits": np.tile(logits, (500, 1))})
    )
    assert set(samples) == set(ATOMS)
    assert set(mode) == set(mode_value) == {0.5}
    np.testing.assert_allclose(mean, special.softmax(logits) @ ATOMS, rtol=1e-5)
    np.testing.assert_allclose(square, special.softmax(logits) @ ATOMS**2, rtol=1e-5)


def test_the_most_likely_value_is_any_of_the_tied_atoms():
    logits = np.float32([[1, 0, 0, 1]] * 99 + [[0, np.nan, 0, 0]])
    values = np.asarray(jax.jit(DIST._mode_value)({"logits": logits}, KEY))
    assert set(values[:-1]) == {0.5, 3.5}
    assert np.isnan(values[-1])


def test_mixing_averages_probabilities_and_drops_zero_weights():
    logits = np.tile([*LOGITS, [np.nan] * 4, [-np.inf] * 4], (2, 1, 1))
    weights = np.float32([[0.75, 0.25, 0, 0], [0, 1, 0, 0]])

    def mixed(logits):
        return DIST.mean(DIST._mix({"logits": logits}, weights))

    got, slopes = jax.jit(lambda z: (mixed(z), jax.jacrev(mixed)(z)))(logits)
    np.testing.assert_allclose(got, weights[:, :2] @ PROBAS, rtol=1e-5)
    chex.assert_tree_all_finite(slopes)


def test_loss_is_the_weighted_cross_entropy():
    target = {"logits": np.float32([*LOGITS, [np.nan] * 4])}
    loss, slopes = jax.jit(jax.value_and_grad(DIST._loss, 1))(
        target, {"logits": np.zeros((3, 4), np.float32)}, np.float32([0.1, 5, 0])
    )
    assert loss == pytest.approx(5.1 * np.log(4) / 3)
    expected = [*(np.array([[0.1], [5]]) * (0.25 - PROBAS) / 3), [0] * 4]
    np.testing.assert_allclose(slopes["logits"], expected, atol=1e-6)


def test_loss_does_not_broadcast_weights():
    with pytest.raises(ValueError, match="one weight for each"):
        DIST._loss({"logits": LOGITS}, {"logits": LOGITS}, np.ones((2, 1)))
