import copy
import pickle

import jax
import numpy as np
import pytest

from coaxlike.reward_tracing import TransitionBatch

SINGLE = {"s": np.zeros(2), "a": 1, "logp": -0.5, "r": 2.0, "done": False, "gamma": 0.9}


def single(**changes):
    return TransitionBatch.from_single(**{**SINGLE, "s_next": np.ones(2), **changes})


def test_fields_are_in_order_with_defaults():
    batch = TransitionBatch(*(np.full(3, i) for i in range(6)))
    names = "S A logP Rn In S_next A_next logP_next W idx extra_info"
    assert [name for name, _ in batch.items()] == names.split()
    assert batch[3] is batch.Rn and list(batch)[5] is batch.S_next
    assert (batch.W.tolist(), batch.idx.tolist(), batch.batch_size) == ([1, 1, 1], [0, 1, 2], 3)
    for function in len, hash:
        with pytest.raises(TypeError):
            function(batch)


@pytest.mark.parametrize("number", [float, np.float32, np.array, jax.numpy.array])
def test_from_single_takes_any_kind_of_number(number):
    batch = single(logp=number(2.0), r=number(3), w=number(0), done=np.True_, logp_next=number(1))
    got = batch.logP, batch.Rn, batch.W, batch.In, batch.logP_next
    assert np.concatenate(got).tolist() == [2, 3, 0, 0, 1]


@pytest.mark.parametrize(
    "bad", [{"done": 2}, {"gamma": 1.5}, {"w": -1}, {"w": np.nan}, {"r": "1"}, {"logp": [0, 0]}]
)
def test_from_single_names_a_bad_argument(bad):
    with pytest.raises(TypeError, match=f"^{next(iter(bad))} must"):
        single(**bad)


def test_from_single_copies_its_input():
    s = {"x": np.zeros(2)}
    batch = single(s=s)
    s["x"] += 1
    assert batch.S["x"].tolist() == [[0, 0]]


def test_equality_does_not_broadcast():
    one = single()
    two = jax.tree.map(lambda x: np.repeat(x, 2, axis=0), one)
    assert one != two and one != single(r=3.0) and one != single(a_next=0) and one != 1
    assert list(two.to_singles()) == [one, one]


def test_copies_pickles_and_transforms():
    batch = single(extra_info={"k": 1})
    assert batch.copy().S is batch.S and batch.copy(deep=True).S is not batch.S
    assert batch == copy.deepcopy(batch) == pickle.loads(pickle.dumps(batch))
    assert jax.jit(lambda b: b)(batch).extra_info["k"].tolist() == [1]
    assert jax.tree_util.keystr(jax.tree.leaves_with_path(batch)[0][0]) == ".S"
    assert "Rn=array(shape=(1,)" in repr(batch)
