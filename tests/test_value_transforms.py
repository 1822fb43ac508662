import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from coaxlike.value_transforms import IDENTITY, LogTransform, ValueTransform


@given(st.integers(-8, 20), st.sampled_from([-1, 1]), st.sampled_from([0.1, 1, 50]))
def test_the_log_transform_and_its_inverse_at_any_size(power, sign, scale):
    f, f_inv = LogTransform(scale)
    x = sign * 10.0**power
    assert_allclose(f(x), sign * scale * np.log1p(abs(x) / scale), rtol=1e-5)
    assert_allclose(f_inv(f(x)), x, rtol=1e-4)


def test_the_slope_is_one_at_zero():
    for f, side in zip(LogTransform(2), [0.5, np.e], strict=True):
        slopes = jax.jit(jax.vmap(jax.grad(f)))(np.float32([-2, 0, 2]))
        assert_allclose(slopes, [side, 1, side], rtol=1e-6)


def test_transforms_pickle():
    log, custom, identity = pickle.loads(
        pickle.dumps([LogTransform(3), ValueTransform(np.arcsinh, np.sinh), IDENTITY])
    )
    assert (log.scale, tuple(custom)) == (3, (np.arcsinh, np.sinh))
    assert identity is IDENTITY


@pytest.mark.parametrize(
    ("cls", "args", "error"),
    [
        (LogTransform, [0], ValueError),
        (LogTransform, [np.nan], ValueError),
        (LogTransform, ["1"], TypeError),
        (ValueTransform, [abs, None], TypeError),
    ],
)
def test_bad_arguments(cls, args, error):
    with pytest.raises(error, match="must be"):
        cls(*args)
