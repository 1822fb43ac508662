"""Both stores against plain lists, over random histories."""

from functools import cache

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st

from coaxlike import Agent
from tests.experience_replay.steps import new, outcome, spaces

ENVS, STEPS, SPAN, FRAMES = 2, 7, 3, 2
EVENTS = st.sampled_from([*["on"] * 4, "terminated", "truncated", "reset", "idle"])
HISTORIES = st.lists(st.tuples(EVENTS, EVENTS), min_size=1, max_size=30)


@cache
def empty(width):
    return Agent(buffer=new("device", ENVS * STEPS, spaces(ENVS, Box(0, 999, (width,)))))


def play(history, width, buffers):
    """Each environment's steps. Every observation is a number of its own."""
    played, numbers, running = [[] for _ in range(ENVS)], iter(range(1, 999)), [False] * ENVS
    for events in history:
        now = []
        for steps, event, env in zip(played, events, range(ENVS), strict=True):
            goes_on = running[env] and event != "reset"
            stack = steps[-1]["S_next"] if goes_on else [next(numbers)] * FRAMES
            step = {"S": stack, "S_next": [*stack[1:], next(numbers)], "starts": not goes_on}
            step |= {name: event == name for name in ("terminated", "truncated")}
            step["length"] = steps[-1]["length"] + 1 if goes_on else 1
            now.append(step)
            if event != "idle":
                if running[env] and not goes_on:
                    steps[-1]["truncated"] = True
                steps.append(step)
                running[env] = event in ("on", "reset")
        x = {name: np.array([step[name] for step in now]) for name in now[0]}
        S, S_next = (np.float32(x[name][:, -1:].repeat(width, 1)) for name in ("S", "S_next"))
        valid = [event != "idle" for event in events]
        result = outcome(S_next, 1, x["terminated"], x["truncated"], valid, x["length"])
        for buffer in buffers:
            buffer.add(S, np.zeros(ENVS, np.int32), result)
    return played


def num_held(steps, room):
    """The most steps whose observations fit, where each episode takes one more than its steps."""
    sizes = range(1, min(len(steps), STEPS) + 1)
    fitting = (n for n in sizes if n + 1 + sum(x["starts"] for x in steps[-n:][1:]) <= room)
    return max(fitting, default=0)


@pytest.mark.parametrize(("width", "room"), [(1, 2 * STEPS), (256, STEPS + 2)])
@settings(max_examples=40, deadline=None, derandomize=True)
@given(history=HISTORIES)
def test_every_whole_window_and_no_other_is_drawn(width, room, history):
    buffers = new("host", ENVS * STEPS), jax.tree.map(lambda x: x, empty(width)).buffer
    played, expected = play(history, width, buffers), {}
    for env, steps in enumerate(played):
        dropped = len(steps) - num_held(steps, room)
        for t in range(dropped + FRAMES - 1 if dropped else 0, len(steps) - SPAN + 1):
            expected[ENVS * t + env] = steps[t : t + SPAN]
    for buffer in buffers:
        assert buffer.size == sum(num_held(steps, room) for steps in played)
        if not expected:
            with pytest.raises(ValueError, match="too few"):
                buffer.sample_sequences(200, SPAN, num_frames=FRAMES)
            continue
        got = jax.device_get(buffer.sample_sequences(200, SPAN, num_frames=FRAMES))
        got = got._replace(**{k: np.stack(getattr(got, k), -1)[:, :, 0] for k in ("S", "S_next")})
        assert set(got.idx.tolist()) == set(expected)
        for name in "S", "S_next", "starts", "terminated", "truncated":
            wanted = [[step[name] for step in expected[i]] for i in got.idx.tolist()]
            assert getattr(got, name).swapaxes(0, 1).tolist() == wanted
