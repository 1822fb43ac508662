"""The program that jax2onnx is given computes what the policy's own does. This needs no ONNX."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.extend.core import jaxpr_as_fun

from coaxlike._compat.programs import pickled
from coaxlike.ops.sampling import draws
from coaxlike.training.evaluation.onnx.operations import basic_program
from coaxlike.training.evaluation.onnx.replacements import REPLACEMENTS

X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype("float32")


def check(function, *inputs):
    program = pickle.loads(pickled(basic_program(function, *inputs)))
    expected = jax.tree.leaves(jax.jit(function)(*inputs))
    for got, right in zip(jax.jit(jaxpr_as_fun(program))(*inputs), expected, strict=True):
        np.testing.assert_allclose(got, right, rtol=1e-6, atol=1e-6, strict=True)
    return str(program)


def test_draws_keep_the_bits_of_jax():
    def function(words, seed):
        keys = jax.random.split(jax.random.wrap_key_data(words), 3)
        folded = jax.vmap(jax.random.fold_in, (0, None))(keys, seed)
        in_loop = lax.map(lambda key: draws.bits(key, (2,)), folded)
        return in_loop, jax.random.bits(keys[seed], (2, 2)), jax.random.bits(jax.random.key(seed))

    text = check(function, np.uint32([1, 2**32 - 1]), np.int32(2))
    assert not any(word in text for word in ["key<", "random_", "threefry", "platform_index"])


def test_indices_in_and_out_of_range():
    def function(x, i):
        return (
            *(x[i], x[:, i, 1:3], x[i, :, i], x.at[:, :, i].get(mode="fill")),
            jnp.take_along_axis(x, i.reshape(1, 4, 1), axis=2),
            jax.vmap(lambda row, start: lax.dynamic_slice(row, (start, 1), (2, 3)), (1, 0))(x, i),
            lax.dynamic_slice(x, i[:3], (2, 2, 2)),
        )

    check(function, X, np.int32([1, -1, 7, -9]))


def test_pooling_and_remainders():
    def function(x, n):
        window = (1, 2, 3), (1, 2, 1), ((0, 0), (1, 0), (1, 2)), (1, 1, 2), (1, 2, 1)
        pools = [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)]
        lowest = lax.reduce_window(n, np.int32(2**31 - 1), lax.min, (2,), (1,), "SAME")
        return [lax.reduce_window(x, *pool, *window) for pool in pools], lowest, n % -3, x % 0.5

    text = check(function, X, np.int32([-7, 2**30 + 1, 6]))
    assert not any(word in text for word in ["reduce_window", " rem ", " pad["])


@settings(max_examples=6)
@given(st.integers(-2, 2), st.integers(-2, 2), st.integers(0, 2))
def test_padding(before, after, between):
    config = [(0, 0, 0), (1, 0, 0), (before, after, between)]
    got = jax.jit(lambda x: REPLACEMENTS["pad"](x, np.float32(9), config))(X)
    np.testing.assert_array_equal(got, lax.pad(X, np.float32(9), config))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: jax.pure_callback(np.sin, x, x), "operation 'pure_callback'"),
        (lambda x: jax.debug.print("{}", x), "operation 'debug_"),
        (lambda x: x + lax.rng_uniform(0.0, 1.0, ()), "operation 'rng_uniform'"),
        (lambda x: jax.random.gamma(jax.random.key(0), x), "operation 'random_gamma'"),
        (lambda x: x + jax.random.normal(jax.random.key(0, impl="rbg")), "key<rbg>"),
    ],
)
def test_a_refusal_names_the_operation_and_its_line(function, cause):
    with pytest.raises(ValueError, match=rf"test_onnx_operations\.py:\d+.*{cause}"):
        basic_program(function, np.float32(1))
