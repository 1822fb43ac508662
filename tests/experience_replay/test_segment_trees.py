import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from coaxlike.experience_replay.segment_trees import MaxTree, MinTree, SegmentTree, SumTree


def sum_tree(values, **kwargs):
    tree = SumTree(len(values), **kwargs)
    tree.set_values(..., values)
    return tree


@pytest.mark.parametrize("cls", [SumTree, MinTree, MaxTree])
@given(st.lists(st.integers(-9, 9), min_size=1, max_size=17))
def test_every_range_agrees_with_numpy(cls, values):
    tree = cls(len(values))
    tree.set_values(None, 5)
    tree.set_values(np.arange(len(values)), values)
    start, stop = np.triu_indices(len(values) + 1)
    expected = [
        tree.reducer.reduce(tree.values[i:j], initial=tree.init_value)
        for i, j in zip(start, stop, strict=True)
    ]
    assert tree.values.tolist() == values and tree.root_value == tree.reducer.reduce(values)
    assert tree.partial_reduce(start, stop).tolist() == expected


def test_a_reducer_need_not_commute():
    tree = SegmentTree(7, lambda a, b: np.where(b == 0, a, b), 0)  # the last that isn't 0
    tree.set_values(slice(1, None), np.arange(1, 7))
    assert tree.partial_reduce(1, [2, 4, 6, 7]).tolist() == [1, 3, 5, 6]


def test_heights_negative_positions_and_repeats():
    assert [SumTree(n).height for n in (1, 2, 3, 4, 5, 8, 9)] == [1, 2, 3, 3, 4, 4, 5]
    tree = sum_tree([1, 2, 0, 3, 4])
    tree.set_values([-1, 0, 0], [5, 9, 1])
    assert (tree.root_value, tree.partial_reduce(-2), tree.partial_reduce(0, -1)) == (11, 8, 6)


def test_inverse_cdf_never_gives_a_zero():
    tree = sum_tree([0, 1, 0, 3, 0])
    assert tree.inverse_cdf([0, 0.24, 0.25, 1]).tolist() == [1, 1, 3, 3]
    assert tree.inverse_cdf(1.0).shape == () and sum_tree([2]).inverse_cdf(1) == 0


def test_samples_are_seeded_and_in_proportion():
    draws, again = (sum_tree([1, 2, 5], random_seed=0).sample(800) for _ in range(2))
    assert (draws == again).all()
    assert scipy.stats.chisquare(np.bincount(draws), [100, 200, 500]).pvalue > 1e-4


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (IndexError, lambda tree: tree.partial_reduce(0, 7)),
        (IndexError, lambda tree: tree.partial_reduce(3, 1)),
        (TypeError, lambda tree: tree.partial_reduce(1.5)),
        (IndexError, lambda tree: tree.set_values([0, 5], 9)),
        (ValueError, lambda tree: tree.set_values([0, 1], [1, 2, 3])),
        (ValueError, lambda tree: tree.set_values([0, 1], [9, np.nan])),
        (ValueError, lambda tree: tree.inverse_cdf(1.5)),
        (ValueError, lambda _: SumTree(3).sample(1)),
        (ValueError, lambda _: sum_tree([-1, 2]).sample(1)),
        (ValueError, lambda _: SumTree(0)),
    ],
)
def test_bad_input_changes_nothing(error, call):
    tree = sum_tree([1] * 5)
    with pytest.raises(error):
        call(tree)
    assert tree.values.tolist() == [1] * 5 and tree.root_value == 5
