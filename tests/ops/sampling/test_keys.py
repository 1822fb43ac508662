import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from coaxlike.ops.sampling.keys import advance, as_key, subkey, subkeys

LAST = 2**32 - 1


def test_a_stream_carries_into_its_high_word():
    words = jnp.array([7, LAST - 1], jnp.uint32)
    assert [(words := advance(words)).tolist() for _ in range(3)] == [[7, LAST], [8, 0], [8, 1]]


@pytest.fixture(scope="module", params=[0, 0x9ABCDEF1])
def tree(request):
    """Three generations of subkeys, a row for each of 2,000 keys that are as alike as can be."""
    counter = np.arange(2_000, dtype=np.uint32)
    roots = as_key(np.stack([np.full_like(counter, request.param), counter], axis=1))
    generations = [roots[:, None]]
    for _ in range(3):
        children = jax.vmap(jax.vmap(lambda key: subkeys(key, 4)))(generations[-1])
        generations.append(children.reshape(len(roots), -1))
    return jnp.concatenate(generations, axis=1)


def test_no_two_descendants_of_neighbouring_keys_are_equal(tree):
    words = np.asarray(jax.random.key_data(tree)).reshape(-1, 2)
    assert len(np.unique(words, axis=0)) == 2_000 * 85


def test_their_draws_are_uniform_and_uncorrelated(tree):
    U = np.asarray(jax.vmap(jax.vmap(jax.random.uniform))(tree))
    assert stats.kstest(U.ravel(), "uniform").pvalue > 1e-3
    with_next_step = np.corrcoef(np.hstack([U[:-1], U[1:]]).T) - np.eye(170)
    assert np.abs(with_next_step).max() < 5.5 / np.sqrt(len(U))  # 1 in 1,800 for so many pairs


@pytest.mark.parametrize(
    "key", [jax.random.key(1), jax.random.PRNGKey(1), jax.random.key(1, impl="rbg")]
)
def test_a_subkey_is_of_its_parents_kind_however_its_index_is_given(key):
    found = subkey(key, 5), jax.jit(subkey)(key, 5), subkeys(key, (2, 3))[1, 2]
    assert all(x.dtype == key.dtype and x.shape == key.shape for x in found)
    assert len({tuple(jax.random.key_data(x).tolist()) for x in found}) == 1


def test_an_array_of_keys_is_refused():
    with pytest.raises(ValueError, match="one random key"):
        subkeys(jax.random.split(jax.random.key(0)))
