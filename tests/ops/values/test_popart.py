import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from coaxlike import ops
from tests.ops.spreading import ROWS, SHARED, on_four_devices

TASKS = np.array([0, 0, 2, 2, 0, 2, 0, 2])  # four rows for each of two tasks, and none for task 1


def update(layer, old, G, W, axis_name=None):
    new = ops.popart_statistics(old, G, 0.4, W=W, axis_name=axis_name)
    return ops.popart_rescale(layer, old, new), new


spread = on_four_devices(lambda *args: update(*args, "i"), (SHARED, SHARED, ROWS, ROWS), SHARED)
ours, theirs = jax.jit(update), jax.jit(rlax.popart(3, 0.4 / 4, 1e-4, 1e6)[1])


@given(st.integers(0, 1000))
def test_agrees_with_rlax_and_keeps_the_values_on_one_device_or_four(seed):
    normal = np.random.default_rng(seed).normal
    w, b, mean, log_scale, G, X = (np.float32(normal(size=n)) for n in ((2, 3), 3, 3, 3, 8, (5, 2)))
    layer, scale, W = {"w": w, "b": b}, np.exp(log_scale), np.eye(3, dtype=bool)[TASKS]
    expected, state = theirs(layer, rlax.PopArtState(mean, scale, mean**2 + scale**2), G, TASKS)
    for function in ours, spread:
        got, new = jax.device_get(
            function(layer, (mean, scale), np.where(W, G[:, None], np.nan), W)
        )
        assert_allclose(new, state[:2], rtol=1e-4, atol=1e-5)
        for name in layer:
            assert_allclose(got[name], expected[name], rtol=1e-4, atol=1e-5)
        values = new[0] + new[1] * (X @ got["w"] + got["b"])
        assert_allclose(values, mean + scale * (X @ w + b), rtol=1e-4, atol=1e-5)


def test_the_scale_is_accurate_far_from_zero_and_has_a_floor_and_no_gradient():
    def scale(G):
        return ops.popart_statistics((1e6, 1.0), G, 1, min_scale=0.01)[1]

    G = np.float32([[1e6 - 2, 1e6 + 2], [5, 5]])
    scales, slopes = jax.jit(jax.vmap(jax.value_and_grad(scale)))(G)
    assert_allclose(scales, [2, 0.01])
    assert not slopes.any()


def test_a_flax_layer_keeps_its_keys_and_its_dtype():
    layer = {"kernel": jnp.full((2, 1), 6, jnp.bfloat16), "bias": jnp.ones(1, jnp.bfloat16)}
    got = ops.popart_rescale(layer, (0, 1), (5, 2))
    assert {name: x.tolist() for name, x in got.items()} == {"kernel": [[3], [3]], "bias": [-2]}
    assert {x.dtype for x in got.values()} == {np.dtype(jnp.bfloat16)}


def test_an_equinox_layer_has_its_outputs_first():
    got = ops.popart_rescale({"weight": [[6, 6], [6, 6]], "bias": [1, 1]}, TWO, ([5, 1], [2, 3]))
    assert_allclose(got["weight"], [[3, 3], [2, 2]])
    assert_allclose(got["bias"], [-2, 0])


LAYER, TWO = {"w": [[1]], "b": [0]}, ([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.popart_statistics((0, 0), [1], 0.1), ValueError, "scale must be positive"),
        (lambda: ops.popart_statistics(0, [1], 0.1), TypeError, r"a pair \(mean, scale\)"),
        (lambda: ops.popart_statistics(([[0]], [[1]]), [1], 0.1), ValueError, "or a vector"),
        (lambda: ops.popart_statistics(TWO, [1], 0.1), ValueError, "last axis of 2 outputs"),
        (lambda: ops.popart_statistics((0, 1), [1], 2), ValueError, "step_size must be in"),
        (lambda: ops.popart_rescale({"linear": LAYER}, TWO, TWO), TypeError, r"got \['linear'\]"),
        (lambda: ops.popart_rescale(LAYER, TWO, TWO), ValueError, "one number of outputs"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
