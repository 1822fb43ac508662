import copy

import gymnasium
import jax
import pytest
from gymnasium.spaces import Dict, Discrete, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

from coaxlike._base.transitions import is_frozen
from coaxlike.wrappers import FrameStacking
from tests.wrappers.stubs import Counter


def counts(stack):
    return [frame.item() for frame in stack]


@given(st.integers(1, 5), st.integers(0, 8))
def test_stacks_keep_their_frames_though_the_environment_reuses_its_array(size, steps):
    env = FrameStacking(Counter(length=99), size)
    for _ in range(2):
        stacks = [env.reset()[0], *(env.step(0)[0] for _ in range(steps))]
        for t, stack in enumerate(stacks):
            assert counts(stack) == [max(0, t - age) for age in reversed(range(size))]
            assert stack in env.observation_space
        frames = {id(frame): frame for stack in stacks for frame in stack}
        assert len(frames) == steps + 1
        assert all(map(is_frozen, frames.values()))


def test_each_array_of_a_nested_observation_is_frozen():
    inner = Counter()
    box = inner.observation_space
    space = Dict([("z", Tuple([box, Discrete(2)])), ("a", box), ("t", Text(2))])
    nested = gymnasium.wrappers.TransformObservation(
        inner, lambda s: {"z": (s, 1), "a": s[:], "t": "hi"}, space
    )
    env = FrameStacking(nested, 2)
    env.reset()
    env.step(0)
    for same in (copy.deepcopy(env), env):
        stack = same.step(0)[0]
        assert stack in same.observation_space and list(stack[0]) == ["z", "a", "t"]
        arrays = [x for x in jax.tree.leaves(stack) if not isinstance(x, int | str)]
        assert counts(arrays) == [1, 1, 2, 2]
        assert all(map(is_frozen, arrays))


def test_an_automatic_reset_starts_a_new_stack():
    env = FrameStacking(gymnasium.wrappers.Autoreset(Counter(length=2)), 2)
    env.reset()
    assert [counts(env.step(0)[0]) for _ in range(4)] == [[0, 1], [1, 2], [0, 0], [0, 1]]


@pytest.mark.parametrize("size", [0, -1, 1.5, "2"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(TypeError, match="positive int"):
        FrameStacking(Counter(), size)


def test_a_step_needs_a_reset_first():
    with pytest.raises(gymnasium.error.ResetNeeded):
        FrameStacking(Counter(), 2).step(0)
