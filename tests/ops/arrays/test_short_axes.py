import jax
import numpy as np
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from coaxlike.ops.arrays.short_axes import log_softmax, max_along

SHAPES = st.tuples(st.just(3), st.sampled_from([1, 2, 4, 5]))
NUMBERS = st.integers(-400, 400).map(lambda n: n / 4)


@given(arrays(np.float32, SHAPES, elements=NUMBERS | st.sampled_from([np.nan, np.inf, -np.inf])))
def test_the_maxima_are_those_of_numpy(x):
    for axis in 0, 1:
        np.testing.assert_array_equal(max_along(x, axis), x.max(axis))


@given(arrays(np.float32, SHAPES, elements=NUMBERS | st.just(-np.inf)))
def test_log_softmax_and_its_gradient_are_those_of_scipy(x):
    x[:, 0] = 1  # so that no row is all masked
    expected = scipy.special.log_softmax(np.float64(x), axis=-1)
    np.testing.assert_allclose(log_softmax(x), expected, rtol=1e-6, atol=1e-6)
    gradient = jax.grad(lambda x: log_softmax(x)[:, 0].sum())(x)
    np.testing.assert_allclose(gradient, np.eye(x.shape[1])[0] - np.exp(expected), atol=1e-6)
