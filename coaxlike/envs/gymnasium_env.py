"""Adapts Gymnasium's environments."""

from typing import Any

import gymnasium
import numpy as np

from coaxlike._base.checks import is_eager, is_traced
from coaxlike._base.public import stored
from coaxlike.envs.base import VectorEnv, checked_actions
from coaxlike.envs.dynamics import Info
from coaxlike.envs.outcome import Outcome
from coaxlike.envs.recognition import advice, suite_of
from coaxlike.envs.runners import Runner, SingleRunner, VectorRunner
from coaxlike.errors import TraceError
from coaxlike.ops.arguments import as_count
from coaxlike.typing import Batch, Seed


def from_gymnasium(
    env: str | gymnasium.Env | gymnasium.vector.VectorEnv,
    *,
    num_envs: int | None = None,
    seed: Seed = None,
) -> VectorEnv:
    """A batch of Gymnasium environments, for a Python loop. It takes them over, and resets them.

    Observations and outcomes are NumPy arrays, and actions may be NumPy's or JAX's. Every kind of
    environment gives the same transitions and statistics. The one difference is that a vector
    environment in the ``NEXT_STEP`` autoreset mode, Gymnasium's default, spends a step on each
    reset: ``Outcome.valid`` is false there.

    Args:
        env: A ``gymnasium.Env``, a ``gymnasium.vector.VectorEnv``, or an id for ``gymnasium.make``.
        num_envs: How many copies of an id to make, by default 1. They step in this process.
        seed: A non-negative integer. As in Gymnasium, environment ``i`` gets ``seed + i``.

    >>> env = from_gymnasium("CartPole-v1", num_envs=2, seed=0)
    >>> env.step([0, 1]).S_next.shape
    (2, 4)
    """
    seed = checked_seed(seed)
    size = None if num_envs is None else as_count(num_envs, "num_envs")
    runner: Runner
    if isinstance(env, str):
        runner = SingleRunner([gymnasium.make(env) for _ in range(size or 1)])
    elif suite_of(env) == "envpool":  # it passes for an Env
        raise TypeError(f"env must be a Gymnasium Env, VectorEnv or id.{advice(env)}")
    elif isinstance(env, gymnasium.Env):
        runner = SingleRunner([env])
    elif isinstance(env, gymnasium.vector.VectorEnv):
        runner = VectorRunner(env)
    else:
        raise TypeError(f"env must be a Gymnasium Env, VectorEnv or id, got {env!r}.{advice(env)}")
    if size not in (None, runner.size):
        raise ValueError(
            f"num_envs is {size}, but env holds {runner.size}: only an id can be copied. Pass an "
            "id, or a gymnasium.vector.SyncVectorEnv of that size."
        )
    runner.reset(seed)
    runner.seed = seed
    return GymnasiumEnv(runner)


@stored
class GymnasiumEnv(VectorEnv):
    """What :func:`from_gymnasium` and :func:`from_envpool` return. Only its static runner moves."""

    _on_host = True

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.observation_space, self.action_space = runner.observation_space, runner.action_space
        limits: Any = runner.time_limits()
        self.max_episode_steps = None if None in limits else int(max(limits))

    @property
    def num_envs(self) -> int:
        return self._runner.size

    @property
    def observation(self) -> Batch:
        _refuse_trace("be observed")
        self._runner.check_whole()
        return self._runner.observation

    @property
    def starts(self) -> np.ndarray:
        _refuse_trace("be observed")
        return self._runner.lengths == 0

    def step(self, A: Batch) -> Outcome:
        return self._step(A, None)

    def step_with_info(self, A: Batch) -> tuple[Outcome, Info]:
        info: Info = {}
        return self._step(A, info), info

    def _step(self, A: Batch, info: Info | None) -> Outcome:
        _refuse_trace("step")
        runner = self._runner
        return runner.step(checked_actions(runner.action_space, A, runner.size, np), info)

    def reset(self, seed: Seed = None) -> Batch:
        _refuse_trace("be reset")
        self._runner.reset(checked_seed(seed))
        return self._runner.observation

    def close(self) -> None:
        self._runner.close()

    def _resume(self, steps: int, salt: int) -> None:
        """Start episodes that a run with this seed has not played, and alike in each process."""
        runner = self._runner
        runner.reset(None if runner.seed is None else scrambled(runner.seed, salt))
        runner.steps = steps

    def __repr__(self) -> str:
        return f"VectorEnv({self._runner.envs[0]}, num_envs={self.num_envs})"


def scrambled(*numbers: int) -> int:
    """A seed far from that for other numbers. Near ones overlap: copy ``i`` gets ``seed + i``."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0] >> 2)


def _trace_error(what: str) -> TraceError:
    return TraceError(
        f"A Gymnasium environment runs in Python, so it cannot {what} under a JAX transform. Call "
        "the step function in a Python loop, or use a JAX environment from coaxlike.envs.make."
    )


def _refuse_trace(what: str) -> None:
    if not is_eager():
        raise _trace_error(what)


def checked_seed(seed: Seed) -> int | None:
    if is_traced(seed):
        raise _trace_error("take a traced seed")
    if seed is None:
        return None
    is_integer_array = getattr(seed, "shape", None) == () and "int" in str(
        getattr(seed, "dtype", "")
    )
    return as_count(int(seed) if is_integer_array else seed, "seed", least=0)
