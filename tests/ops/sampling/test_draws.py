import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coaxlike.ops import argmax
from coaxlike.ops.arrays.means import greedy_weights
from coaxlike.ops.sampling import draws
from coaxlike.ops.sampling.keys import as_key
from tests.lowering import cuda_operations


def numbers(random, key):
    key = random.fold_in(random.split(key, 3)[2], 7)
    return (
        jax.random.key_data(key),
        random.bits(key, (2, 3)),
        random.bits(key, (5,), jnp.uint8),
        random.uniform(key, (2,)),
        random.choice(key, 9, (3,)),
    )


compiled = jax.jit(numbers, static_argnums=0)


@given(st.lists(st.integers(0, 2**32 - 1), min_size=2, max_size=2))
def test_the_bits_are_those_of_jax(words):
    key = as_key(np.array(words, np.uint32))
    jax.tree.map(np.testing.assert_array_equal, compiled(draws, key), compiled(jax.random, key))


@pytest.mark.parametrize("make", [jax.random.PRNGKey, lambda i: jax.random.key(i, impl="rbg")])
def test_other_keys_give_what_jax_gives(make):
    jax.tree.map(
        np.testing.assert_array_equal, *(compiled(r, make(1)) for r in (draws, jax.random))
    )


def test_separate_keys_are_those_of_split():
    key = jax.random.key(3)
    assert (jnp.stack(draws.separate_keys(key, 3)) == jax.random.split(key, 3)).all()


def test_there_is_no_loop_and_keys_stay_jax_own():
    key = jax.random.key(0)
    assert "while" not in compiled.lower(draws, key).as_text()
    assert jax.jit(draws.split)(key).dtype == key.dtype


def test_a_gpu_gets_the_operations_of_jax():
    def operations(random):
        return cuda_operations(lambda key: numbers(random, key), jax.random.key(0))

    assert operations(draws) == operations(jax.random)


def test_no_kernel_repeats_a_draw_when_a_chain_of_them_is_unrolled():
    def step(key, _):
        key, other = draws.split(key)
        x = draws.uniform(draws.fold_in(other, 1), (3,))
        return key, (x.max(), x + 1)

    unrolled = jax.jit(lambda key: jax.lax.scan(step, key, length=6, unroll=2))
    text = unrolled.lower(jax.random.key(0)).compile().as_text()
    assert text.count(" shift-left(") == 2 * 3 * 20  # steps, draws and rounds


def test_the_size_of_a_draw_may_be_symbolic():
    def draw(key, x):
        return draws.uniform(draws.fold_in(key, 1), x.shape), argmax(key, x)

    key, x = jax.random.key(0), np.ones((5, 3), np.float32)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    exported = jax.export.export(jax.jit(draw), platforms=["cpu", "cuda"])(key, rows)
    jax.tree.map(np.testing.assert_array_equal, exported.call(key, x), draw(key, x))


def test_greedy_weights_sum_to_one_however_their_input_is_fused():
    def weights(a, b, c):
        return greedy_weights(a * b + jnp.tanh(c) * a)

    inputs = np.random.default_rng(0).normal(size=(3, 4096, 2)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(weights)(*inputs).sum(-1), 1)
