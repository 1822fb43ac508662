import math
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from coaxlike.wrappers import BoxActionsToDiscrete, BoxActionsToReals
from tests.wrappers.stubs import Counter

LARGEST = float(np.finfo(np.float32).max)
BOXES = [
    Box(-1, 0.1, (2, 2)),
    Box(3, 3, (1,)),
    Box(0, 1, ()),
    Box(-LARGEST, LARGEST, (1,)),
    Box(-100, 100, (2,), np.int8),
    Box(5, 6, (2,), np.float64),
]


def received(env, action):
    a_orig = env.step(action)[-1]["a_orig"]
    assert len(a_orig) == 1 and a_orig[0] is env.unwrapped.actions[-1]
    return a_orig[0]


@pytest.mark.parametrize("make", [list, np.array, np.float32, jnp.array])
def test_reals_go_through_the_logistic_function(make):
    env = BoxActionsToReals(Counter(action_space=Box(10, 14, (2, 2))))
    assert env.action_space == Box(-1e15, 1e15, (4,))
    action = make([0, math.log(3), -math.log(3), math.inf])
    np.testing.assert_allclose(received(env, action), [[12, 13], [11, 14]], rtol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("box", BOXES)
@given(st.floats(allow_nan=False), st.integers(0, 2))
def test_the_environment_receives_a_member_of_its_box(box, real, bin_):
    size = math.prod(box.shape)
    assert received(BoxActionsToReals(Counter(action_space=box)), [real] * size) in box
    assert received(BoxActionsToDiscrete(Counter(action_space=box), 3, 0), [bin_] * size) in box


def test_points_are_spread_over_the_chosen_bins():
    env = BoxActionsToDiscrete(Counter(action_space=Box(0, 12, (1, 2))), (2, 3), random_seed=0)
    assert env.action_space == MultiDiscrete([2, 3])
    points = np.concatenate([received(env, [1, 0]) for _ in range(500)])
    np.testing.assert_allclose(points.min(0), [6, 0], atol=0.2)
    np.testing.assert_allclose(points.max(0), [12, 4], atol=0.2)
    np.testing.assert_allclose(points.mean(0), [9, 2], atol=0.4)  # five standard errors


def test_points_follow_the_wrappers_seed_or_else_the_resets():
    def point(random_seed, reset_seed):
        env = BoxActionsToDiscrete(Counter(action_space=Box(0, 1, (1,))), 2, random_seed)
        assert env.action_space == Discrete(2)
        env.reset(seed=reset_seed)
        return received(env, 1).item()

    assert point(1, 5) == point(1, 6) != point(2, 5)
    assert point(None, 5) == point(None, 5) != point(None, 6)


def test_nested_wrappers_list_their_actions_from_the_inside_out():
    inner = Counter(action_space=Box(0, 1, (1,)))
    info = BoxActionsToReals(BoxActionsToReals(inner)).step([0])[-1]
    assert [a.item() for a in info["a_orig"]] == [0.5, 0]
    assert inner.info == {}


@pytest.mark.parametrize("wrap", [BoxActionsToReals, partial(BoxActionsToDiscrete, num_bins=2)])
def test_unfit_spaces_and_actions_are_refused(wrap):
    with pytest.raises(NotImplementedError, match="needs a Box"):
        wrap(Counter())
    with pytest.raises(ValueError, match="finite bounds"):
        wrap(Counter(action_space=Box(0, np.inf, (1,))))
    env = wrap(Counter(action_space=Box(0, 1, (2,))))
    for action in (0, [0, 0, 0], [0, np.nan]):
        with pytest.raises(ValueError, match="expected an action"):
            env.step(action)
    assert env.unwrapped.actions == []


def test_unfit_bins_are_refused():
    inner = Counter(action_space=Box(0, 1, (2,)))
    for num_bins, error in [(1.5, TypeError), (0, ValueError), ((2, 2, 2), ValueError)]:
        with pytest.raises(error, match="num_bins"):
            BoxActionsToDiscrete(inner, num_bins)
    for action in ([0, 2], [-1, 0], [0.5, 0]):
        with pytest.raises(ValueError, match="expected an action"):
            BoxActionsToDiscrete(inner, 2).step(action)
