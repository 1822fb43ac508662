"""Makes environments, and runs a coaxlike agent a piece at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import gymnasium
import jax
import numpy as np

import coaxlike
from benchmarks.harness.protocol import Dispatch
from coaxlike import envs, training
from coaxlike._compat.options import GPU_LOOP_OPTIONS
from coaxlike.core.graph import walk
from coaxlike.training.chunk_program import by_donation


def _vector(name: str, num_envs: int, seed: int) -> envs.VectorEnv:
    # In Gymnasium's default mode a step is spent on each reset, which no peer would count.
    mode = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    env = gymnasium.make_vec(name, num_envs, "sync", vector_kwargs=mode)
    return envs.from_gymnasium(env, seed=seed, compiled=True)


#: The loop is compiled round a JAX environment, round plain Gymnasium environments or round a
#: SyncVectorEnv. Or it is a Python loop round plain ones.
SOURCES: dict[str, Callable[..., envs.VectorEnv]] = {
    "jax": envs.make,
    "gymnasium": partial(envs.from_gymnasium, compiled=True),
    "vector": _vector,
    "loop": envs.from_gymnasium,
}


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


def dispatched_on_a_gpu(step: Any, agent: coaxlike.Agent) -> Dispatch:
    """Return the call that `training.run` would make if a GPU were its device."""

    class Caught(Exception):
        pass

    def catch(_: Any, compiled: Any, values: list[Any], stop: int) -> None:
        groups = by_donation(walk([agent])[0], values)
        raise Caught(compiled.program.run, (*groups, np.int32(0), np.int32(stop)))

    try:
        with (
            mock.patch("coaxlike.core.tuning.has_accelerator", lambda: True),
            mock.patch("coaxlike._compat.options.for_loop", lambda jaxpr: None),
            mock.patch("coaxlike.training.chunks.CompiledSteps._in_jax", catch),
        ):
            # A new function, since the agent keeps the program that it has for a CPU.
            training.run(lambda agent, t: step(agent, t), agent, 1, progress=False)
    except Caught as caught:
        return Dispatch(*caught.args, options=GPU_LOOP_OPTIONS)
    raise RuntimeError("the run made no compiled call")
