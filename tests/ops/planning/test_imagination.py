import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from coaxlike import ops

seeds = st.integers(0, 1000)


def test_the_step_that_ends_an_episode_counts_and_the_next_does_not():
    R, continues = [1, 4, 100], [1, 0, 1]
    assert ops.imagined_returns(R, [7, 7, 7], continues, 0.5, 1)[0] == 3
    assert ops.imagined_weights(continues, 0.5).tolist() == [1, 0.5, 0]


def test_nothing_counts_from_a_terminal_root():
    W = ops.imagined_weights([[1, 1], [0, 0], [1, 1]], 0.5, root_terminated=[False, True])
    assert W.T.tolist() == [[1, 0.5, 0], [0, 0, 0]]


def test_nothing_is_read_beyond_an_ending():
    R, V_next, continues = [1, 4, np.nan, 0], [2, np.nan, np.nan, 0], [1, 0, np.nan, 1]
    assert ops.imagined_returns(R, V_next, continues, 0.5, 0.5)[:2].tolist() == [2.5, 4]
    assert ops.imagined_weights(continues, 0.5).tolist() == [1, 0.5, 0, 0]


@given(seeds)
def test_the_returns_and_their_gradients_agree_with_rlax(seed):
    arrays = np.random.default_rng(seed).random((3, 5), np.float32)
    assert_allclose(*both_with_slopes(arrays), atol=1e-6)


@jax.jit
def both_with_slopes(arrays):
    def ours(x):
        return ops.imagined_returns(*x, 0.9, 0.7, differentiable=True)

    def theirs(x):
        return rlax.lambda_returns(x[0], 0.9 * x[2], x[1], 0.7)

    return [jnp.append(f(arrays), jax.jacfwd(f)(arrays)) for f in (ours, theirs)]


@given(seeds)
def test_the_weighted_rewards_sum_to_the_root_return(seed):
    R, continues = np.random.default_rng(seed).random((2, 7, 2, 3))
    G = ops.imagined_returns(R, 0 * R, continues, 0.9, 1)
    assert_allclose((ops.imagined_weights(continues, 0.9) * R).sum(axis=0), G[0], rtol=1e-5)


def test_by_default_nothing_has_a_gradient():
    def total(x):
        return (ops.imagined_returns(x, x, x, 0.9, 0.9) + ops.imagined_weights(x, 0.9)).sum()

    assert not jax.jit(jax.grad(total))(np.full(3, 0.5)).any()


def test_one_number_stands_for_every_step_and_one_step_is_enough():
    assert ops.imagined_returns([1, 1], [0, 8], 1, 0.5, 1).tolist() == [3.5, 5]
    assert ops.imagined_weights([0], 0.5).tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.imagined_returns([0], [0, 0], [1], 1, 1), r"V_next must have the shape \(1,"),
        (lambda: ops.imagined_returns([0], [0], [1, 1], 1, 1), "continues must have the shape"),
        (lambda: ops.imagined_returns([0], [0], [4], 1, 1), r"continues must be in \[0, 1\]"),
        (lambda: ops.imagined_returns([0], [0], [0], 2, 1), r"gamma must be in \[0, 1\]"),
        (lambda: ops.imagined_returns(0, 0, 1, 1, 1), "a leading time axis"),
        (lambda: ops.imagined_weights(1, 1), "a leading time axis"),
        (lambda: ops.imagined_weights([[1]], 1, root_terminated=[[0]]), r"the shape \(1,\) of"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
