"""Runs a coaxlike agent a piece at a time."""

from collections.abc import Callable
from typing import Any

import jax

import coaxlike
from coaxlike import training


def stepper(
    step: Any, agent: coaxlike.Agent, last: Any, sweep_axes: int = 0
) -> Callable[[int], None]:
    """A function that trains the agent in place for so many more calls of `step`.

    It waits for `last`, the network that a step changes last. Waiting for the whole agent would
    flatten it, after which the replay must be copied before it is written to.
    """
    t = 0

    def advance(steps: int) -> None:
        nonlocal t
        options: Any = {"chunk_size": steps, "sweep_axes": sweep_axes, "progress": False}
        t = training.run(step, agent, t + steps, start=t, **options).step
        jax.block_until_ready(last.params)

    return advance
