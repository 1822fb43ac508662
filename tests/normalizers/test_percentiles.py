import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import coaxlike
from coaxlike import ops
from coaxlike.normalizers import PercentileNormalizer
from tests.ops.spreading import ROWS, SHARED, on_four_devices

RAMP = np.arange(101.0)  # its 5th and 95th percentiles are 90 apart


@given(st.integers(0, 1000))
def test_the_range_is_that_of_numpy_over_the_elements_that_count(seed):
    generator = np.random.default_rng(seed)
    x, where = generator.standard_cauchy((5, 8)), generator.random((5, 8)) < 0.7
    low, high = np.sort(generator.uniform(0, 100, 2))
    [expected] = np.diff(np.percentile(x[where], [low, high]))
    found = ops.percentile_range(np.where(where, x, np.nan), low, high, where=where)
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_the_range_shows_nan_and_is_0_for_no_elements_and_has_no_gradient():
    assert np.isnan(ops.percentile_range([1, 2, np.nan]))
    assert ops.percentile_range([1, 2, np.nan], where=[False] * 3) == 0
    assert not jax.grad(ops.percentile_range)(np.float32([1, 2, 4])).any()


def test_the_scale_is_a_weighted_mean_of_the_batches_with_no_pull_to_its_start():
    normalizer, scales = PercentileNormalizer(0.5), []
    for G in RAMP, 4 * RAMP - 1e3, 0 * RAMP:
        normalizer.update(G)
        scales.append(normalizer.scale)
    assert_allclose(scales, [90, (45 + 360) / 1.5, (22.5 + 180) / 1.75], rtol=1e-5)


def test_small_returns_are_not_scaled_up_and_no_mean_is_subtracted():
    normalizer = PercentileNormalizer()
    assert normalizer.normalize(3) == 3
    normalizer.update(50 + RAMP / 1000)
    assert normalizer.normalize(3) == 3
    normalizer.min_scale = 0.01
    assert_allclose(normalizer.normalize(0.18), 2, rtol=1e-3)


def test_a_batch_in_which_nothing_counts_changes_nothing():
    normalizer = PercentileNormalizer(1)
    for G, where in (RAMP, RAMP >= 0), (np.nan * RAMP, RAMP < 0), (3 * RAMP, RAMP >= 0):
        normalizer.update(G, where=where)
    assert_allclose(normalizer.scale, 180, rtol=1e-5)


def update(agent, G):
    agent.it.update(G)
    return agent


def test_nan_is_refused_or_under_jit_left_out():
    agent, G = coaxlike.Agent(it=PercentileNormalizer()), np.append(RAMP, [np.nan, np.inf])
    with pytest.raises(ValueError, match="G must be finite"):
        update(agent, G)
    assert agent.it.scale == 1
    assert_allclose(jax.jit(update)(agent, G).it.scale, 90, rtol=1e-5)


def test_devices_share_the_percentiles_of_the_whole_batch():
    agent, G = coaxlike.Agent(it=PercentileNormalizer(axis_name="i")), np.arange(104.0)
    G[-3:] = np.nan
    assert_allclose(on_four_devices(update, (SHARED, ROWS), SHARED)(agent, G).it.scale, 90, 1e-5)


def test_a_loss_reads_it_and_a_checkpoint_holds_it(tmp_path):
    normalizer, restored = PercentileNormalizer(), PercentileNormalizer()
    normalizer.update(RAMP)
    coaxlike.checkpoint.save(tmp_path / "it.safetensors", coaxlike.Agent(it=normalizer))
    restored = coaxlike.checkpoint.load(tmp_path / "it.safetensors", coaxlike.Agent(it=restored)).it

    def loss(nets, _):
        return nets.scale.normalize(nets.x.value)

    learner = coaxlike.learners.Learner(
        loss, {"x": coaxlike.Parameter(1.0)}, fixed={"scale": restored}
    )
    assert_allclose(learner.update(0)["loss/grads_max"], 1 / 90, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.percentile_range([]), "must not be empty"),
        (lambda: ops.percentile_range([1], 95, 5), "high must be above low, got 5"),
        (lambda: ops.percentile_range([1], high=101), r"high must be .* in \[0, 100\]"),
        (lambda: ops.percentile_range([1], where=[0.5]), "where must be an array of bools"),
        (lambda: PercentileNormalizer(1.5), r"decay must be .* in \[0, 1\]"),
        (lambda: PercentileNormalizer(low=50, high=50), "high must be above low"),
        (lambda: PercentileNormalizer(min_scale=0), "min_scale must be"),
        (lambda: PercentileNormalizer().update([1, 2], where=[True]), r"the shape \(2,\) of G"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
