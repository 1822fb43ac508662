"""The interface of every batch of environments, and the checks on its actions."""

from abc import ABC, abstractmethod
from functools import partial
from types import ModuleType
from typing import Any, ClassVar

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from coaxlike._base.checks import require
from coaxlike.core.component import Component
from coaxlike.core.methods import compiled
from coaxlike.envs.dynamics import Dynamics
from coaxlike.envs.outcome import Outcome
from coaxlike.envs.reset_steps import ResetSteps
from coaxlike.envs.teams.outcome import TeamOutcome, by_agent
from coaxlike.envs.teams.spaces import team_names
from coaxlike.ops.spaces.members import map_space
from coaxlike.typing import Array, ArrayLike, Batch, Seed


class VectorEnv(Component, ABC):
    """A batch of environments that start a new episode whenever one ends.

    Get one from :func:`make`, :func:`from_gymnasium` or a suite's adapter. It is ready to step.

    Attributes:
        observation_space: The observation space of one environment.
        action_space: The action space of one environment.
        max_episode_steps: The time limit, or ``None`` if none is known.
        dynamics: The rules of one environment. Only JAX environments have this attribute.
        state: The states of ``dynamics`` that go with ``observation``, as a batch. Only JAX
            environments have this attribute.

    >>> from coaxlike.envs import make
    >>> env = make("CartPole-v1", num_envs=3, seed=0)
    >>> env.observation.shape
    (3, 4)
    >>> env.step([0, 1, 1]).R.tolist()
    [1.0, 1.0, 1.0]
    """

    _on_host: ClassVar[bool] = False  # whether only a Python loop can step it
    _reset_step_link: ResetSteps | None = None  # set if some of its steps only reset
    dynamics: Dynamics
    state: Batch
    observation_space: Space
    action_space: Space
    max_episode_steps: int | None = None

    @property
    @abstractmethod
    def num_envs(self) -> int:
        """The number of environments. Under ``shard_map``, the number on this device."""

    @property
    @abstractmethod
    def observation(self) -> Batch:
        """The batch of observations to act on next. Don't write to it."""

    @property
    def starts(self) -> Array:
        """A mask of the environments whose episode has had no step yet.

        It is also true before a step that only resets, so that such a step leaves no trace in a
        recurrent policy's carry.
        """
        raise NotImplementedError(f"{type(self).__name__} must define starts")

    @abstractmethod
    def step(self, A: Batch) -> Outcome:
        """Take one action in each environment.

        Args:
            A: The actions, of shape ``(num_envs, *action_space.shape)``, and nested as the space
                is. Those of a Box are not clipped here.
        """

    def step_with_info(self, A: Batch) -> tuple[Outcome, dict[str, Any]]:
        """Take a step, and return its outcome and the environments' info as a dict of batches.

        Where an episode ends, the info is that of its final step. Gymnasium's info has the form
        that its vector environments use: it has every key that any row has, and ``info["_key"]``
        is a mask of the rows that have it.

        >>> from coaxlike.envs import from_gymnasium
        >>> env = from_gymnasium("FrozenLakeNonSlippery-v0", num_envs=2)
        >>> outcome, info = env.step_with_info([1, 2])
        >>> info["prob"].tolist()
        [1.0, 1.0]
        """
        return self.step(A), {}

    def step_by_agent(self, A: Batch) -> TeamOutcome:
        """Take a step in the games of :doc:`a team </teams>`, and return each agent's outcome."""
        num_agents = len(team_names(self.observation_space, "step_by_agent"))
        step = self._compiled_step_by_agent if self._is_in_jax else self._step_by_agent
        return step(A, num_agents)

    def _step_by_agent(self, A: Batch, num_agents: int) -> TeamOutcome:
        return by_agent(*self.step_with_info(A), num_agents)

    _compiled_step_by_agent = compiled(static=["num_agents"])(_step_by_agent)

    @abstractmethod
    def reset(self, seed: Seed = None) -> Batch:
        """Start a new episode in every environment, and return :attr:`observation`.

        Args:
            seed: Restarts the random stream, as the same seed does at construction.
        """

    def close(self) -> None:
        """Release whatever the environments hold, such as processes."""

    @property
    def _is_in_jax(self) -> bool:
        """Whether its rules are JAX code. Any other may step in NumPy, in an eager call."""
        return isinstance(getattr(self, "dynamics", None), Dynamics)

    @property
    def _has_info(self) -> bool:
        """Whether :meth:`step_with_info` may be called."""
        return True

    def _send(self, A: Batch, with_info: bool) -> Array | bool:
        """Start the next step in the background, if that can be done. ``step(A)`` then ends it.

        Returns:
            True. If it is traced, the code that depends on it runs after the step has started.
        """
        return True

    def _wait_for(self, done: Array) -> None:
        """Make the end of the step depend on a true value, so that XLA computes that first."""


def shaped_actions(space: Space, A: Batch, num_envs: int, xp: ModuleType) -> Batch:
    """Check the shapes of a batch of actions, and return it as arrays of the module ``xp``."""
    return map_space(partial(_shaped, num_envs, xp), space, A)


def checked_actions(space: Space, A: Batch, num_envs: int, xp: ModuleType) -> Batch:
    """Check the shapes and values of a batch of actions, and copy it to the space's dtypes."""

    def convert(part: Any, given: ArrayLike) -> Array:
        array = _shaped(num_envs, xp, part, given)
        ok = in_space(part, array)
        if type(ok) is not np.ndarray or not ok.all():  # the message is too slow to write each step
            require(ok, ValueError, f"expected actions in {part}, got {{got}}", array)
        return array.astype(part.dtype if xp is np else jax.dtypes.canonicalize_dtype(part.dtype))

    return map_space(convert, space, A)


def _shaped(num_envs: int, xp: ModuleType, space: Any, given: ArrayLike) -> Array:
    array = xp.asarray(given)
    if array.shape != (shape := (num_envs, *space.shape)):
        raise ValueError(
            f"expected actions of shape {shape}, one for each of {num_envs} environments, "
            f"got shape {array.shape}"
        )
    return array


def in_space(space: Box | Discrete | MultiBinary | MultiDiscrete, A: Array) -> Array:
    """Return a mask of the elements of a batch that are valid for the space."""
    if isinstance(space, Discrete | MultiDiscrete):
        size = space.n if isinstance(space, Discrete) else space.nvec
        low = np.asarray(space.start, np.int64)  # in the space's own dtype, the end could wrap
        ok = _between(low, np.asarray(low + np.asarray(size, np.int64) - 1), A)
    elif isinstance(space, MultiBinary):
        ok = A == A if A.dtype.kind == "b" else (A == 0) | (A == 1)
    elif space.low.dtype.kind == "f":
        return A == A  # only NaN is refused: the environment clips what is out of bounds
    else:
        ok = _between(space.low, space.high, A)
    return ok if A.dtype.kind in "biu" else ok & (A % 1 == 0)


def _between(low: Array, high: Array, A: Array) -> Array:
    if not isinstance(A, np.ndarray):  # in JAX's 32 bits, a wider bound would wrap
        low, high, A = (x.astype(np.float32) for x in (low[None], high[None], A))
    return (low <= A) & (high >= A)
