"""Agents whose spaces differ."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from coaxlike import safe_sample
from coaxlike.envs.teams.padding import Roster

SIZES = st.integers(1, 4)
DISCRETE = st.builds(Discrete, SIZES, start=st.integers(-2, 2))
MULTI = st.builds(MultiDiscrete, st.lists(SIZES, min_size=1, max_size=3))
BOXES = st.builds(lambda low, n: Box(low, low + 1, (n,)), st.integers(-2, 2), SIZES)
NESTED = st.builds(lambda a, b: Dict(a=a, b=Tuple([b, MultiBinary(2)])), DISCRETE, BOXES)


def roster(observations, actions):
    return Roster(dict(enumerate(observations)), dict(enumerate(actions)), None)


@given(st.data(), st.sampled_from([DISCRETE, MULTI, BOXES]), st.integers(1, 3), st.booleans())
def test_each_agent_gets_an_action_of_its_own_space_and_the_game_fits_its_own(data, kind, n, alike):
    actions = [data.draw(kind) for _ in range(n)]
    seen = [data.draw(DISCRETE | MULTI | BOXES | NESTED) for _ in range(n)]
    seen = seen[:1] * n if alike else seen
    team = roster(seen, actions)
    s = team.observe(np, [safe_sample(x, 0) for x in seen], None, np.ones(n, bool), None)
    assert s in team.observation_space
    for seed in range(3):
        own = team.actions(np, safe_sample(team.action_space, seed))
        assert all(own[i] in space for i, space in enumerate(actions))


@pytest.mark.parametrize("xp", [np, jnp])
def test_observations_and_masks_are_padded_at_the_end(xp):
    team = roster([Box(0, 9, (3,)), Discrete(2, start=5)], [Discrete(2), Discrete(4, start=1)])
    s = team.observe(xp, [np.float32([1, 2, 3]), 6], [None, [0, 1, 0, 1]], np.ones(2, bool), None)
    assert jax.tree.map(lambda x: x.tolist(), s) == {
        "action_mask": [[1, 1, 0, 0], [0, 1, 0, 1]],
        "agent": [0, 1],
        "alive": [1, 1],
        "observation": [[1, 2, 3], [0, 1, 0]],
        "state": [1, 2, 3, 0, 1],
    }
    assert team.actions(xp, xp.array([1, 3])) == {0: 1, 1: 4}


def test_pictures_keep_their_axes_and_their_bytes():
    spaces = [Box(0, 255, shape, np.uint8) for shape in [(1, 2), (2, 1)]]
    team = roster(spaces, [Box(0, 1, (1,)), Box(-2, 2, (2,))])
    s = team.observe(np, [np.full(x.shape, 7, np.uint8) for x in spaces], None, np.ones(2), None)
    assert s["observation"].tolist() == [[[7, 7], [0, 0]], [[7, 0], [7, 0]]]
    assert s["observation"].dtype == s["state"].dtype == np.uint8 and "action_mask" not in s
    own = team.actions(np, np.full((2, 2), -1.5, np.float32))
    assert own[0].tolist() == [0] and own[1].tolist() == [-1.5, -1.5]


def test_masks_of_several_components_and_an_agent_with_no_action():
    team = roster([Discrete(1)] * 2, [MultiDiscrete([2, 3]), MultiDiscrete([2])])
    s = team.observe(np, [0, 0], [([0, 1], [0, 0, 0]), None], np.ones(2, bool), None)
    assert s["action_mask"].tolist() == [[[0, 1, 0], [1, 0, 0]], [[1, 1, 0], [1, 0, 0]]]
    with pytest.raises(ValueError, match="mask of 1 does not fit"):
        team.observe(np, [0, 0], [None, [[1, 1, 1]]], np.ones(2, bool), None)


def test_actions_of_different_kinds_are_refused():
    with pytest.raises(TypeError, match="must be of one kind"):
        roster([Discrete(1)] * 2, [Discrete(2), Box(0, 1)])
