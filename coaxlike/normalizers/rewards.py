"""Scales rewards."""

from collections.abc import Hashable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Space

from coaxlike._base.per_env import for_rows, is_array
from coaxlike._base.public import stored
from coaxlike._base.transitions import TransitionBatch
from coaxlike.core.component import Component
from coaxlike.core.fields import Number, State
from coaxlike.core.methods import compiled
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.outcome import Outcome, episode_lengths
from coaxlike.envs.teams.outcome import (
    TeamOutcome,
    agent_rows,
    agent_space_of,
    check_level,
    for_each_agent,
    num_rows_for,
)
from coaxlike.envs.teams.spaces import EachAgent, spread
from coaxlike.experience_replay.samples import Sequences
from coaxlike.normalizers.base import Normalizer, finite_floats
from coaxlike.ops.arrays.arguments import checked_number
from coaxlike.ops.arrays.moments import mean_and_variance, no_moments
from coaxlike.ops.arrays.rows import by_row
from coaxlike.ops.values.streams import Episodic, check_streams, checked_episodic
from coaxlike.typing import Array, ArrayLike

Step = TypeVar("Step", Outcome, TeamOutcome)
Steps = TypeVar("Steps", Outcome, TeamOutcome, Sequences, TransitionBatch)


@stored
class RewardStream(Component):
    """Holds the discount of one of several streams, as a number that can be swept by itself."""

    gamma = Number(0, 1)


class _Discount(Number):
    """The discount of a normaliser. With several streams, it is the vector of theirs."""

    def __get__(self, component: Any, owner: type | None = None) -> Any:
        if component is None or not component.streams:
            return super().__get__(component, owner)
        gammas = (jnp.asarray(stream.gamma, jnp.float32) for stream in component.streams)
        return jnp.stack(jnp.broadcast_arrays(*gammas), axis=-1)

    def __set__(self, component: Any, value: Any) -> None:
        if not (streams := component.streams):
            return super().__set__(component, value)
        values = value if is_array(value) else [value] * len(streams)
        if len(values) != len(streams):
            raise ValueError(
                f"gamma must be one number, or one for each of the {len(streams)} streams, got "
                f"{len(values)} numbers"
            )
        gammas = [checked_number("each stream's gamma", x, 0, 1) for x in values]
        for stream, gamma in zip(streams, gammas, strict=True):
            stream.gamma = gamma


class RewardNormalizer(Normalizer):
    r"""Divides rewards by the running deviation of the discounted returns.

    .. math:: G_t = \gamma G_{t-1} + R_t, \qquad
        R_t \mapsto \operatorname{clip}\left(\frac{R_t}{\sqrt{\sigma_G^2 + \epsilon}}\right)

    Each environment has its own :math:`G`, which starts from 0 in each episode. No mean is
    subtracted, since that would change which policy is best. While all returns are equal, their
    size stands in for their deviation. This is the reward scaling of
    Engstrom et al. 2020, "Implementation matters in deep policy gradients". A NaN or infinite
    reward is a ``ValueError``; under your own transform it is left out of the statistics.

    Args:
        env: The :class:`~coaxlike.envs.VectorEnv` whose outcomes it will see. With
            :func:`~coaxlike.envs.each_agent`, each agent of a team has its own :math:`G`, and
            they share one deviation.
        gamma: The discount, or a vector with one for each environment. They share one deviation.
            With several streams, a vector has one for each stream.
        episodic: Whether :math:`G` starts anew in each episode. A tuple of such flags declares
            several streams of rewards, as in :func:`~coaxlike.ops.gae`. ``R`` then has a last axis
            of streams, and each stream has its own deviation.

    The other arguments, and the attribute ``frozen``, are those of :class:`ObservationNormalizer`.

    >>> import numpy as np
    >>> from coaxlike.envs import make
    >>> env = make("CartPole-v1", num_envs=2, seed=0)
    >>> normalizer = RewardNormalizer(env, gamma=0.99)
    >>> outcome = env.step([0, 1])._replace(R=np.array([2.0, 6.0]))
    >>> normalizer(outcome).R.tolist()
    [1.0, 3.0]
    """

    gamma = _Discount(0, 1, per_env=True)
    streams: tuple[RewardStream, ...] = ()
    _episodic: bool | tuple[bool, ...] = True
    _returns = State[jax.Array](per_device=True)
    _agent_space: Space | None = None  # set if its rows are the agents of a team

    def __init__(
        self,
        env: VectorEnv | EachAgent,
        gamma: ArrayLike,
        *,
        episodic: Episodic = True,
        clip: float | None = 10.0,
        epsilon: float = 1e-8,
        axis_name: Hashable = None,
    ) -> None:
        super().__init__(clip, epsilon, axis_name)
        if not hasattr(env, "num_envs"):
            raise TypeError(
                "env must be a coaxlike.envs.VectorEnv, as from coaxlike.envs.make or "
                f"coaxlike.envs.from_gymnasium; got {env!r}"
            )
        self._episodic = checked_episodic(episodic)
        if shape := np.shape(self._episodic):
            self.streams = tuple(RewardStream() for _ in range(shape[0]))
        self.gamma, self._moments = gamma, no_moments(shape)
        self._returns = jnp.zeros((num_rows_for(env), *shape), jnp.float32)
        self._agent_space = agent_space_of(env)

    @property
    def episodic(self) -> bool | tuple[bool, ...]:
        """Whether the returns of each stream stop at the end of an episode."""
        return self._episodic

    def __call__(self, outcome: Step) -> Step:
        """Add a step's returns to the statistics, unless frozen, and then scale its rewards.

        Only ``R`` changes: ``episode_return`` stays in the environment's own units.
        """
        _check_is_outcome(outcome)
        check_level(self, outcome, self._agent_space)
        flags = outcome.terminated, outcome.truncated, outcome.valid
        if isinstance(outcome, TeamOutcome):
            return outcome._replace(
                R=self._step_by_agent(outcome.R, flags, episode_lengths(outcome.game))
            )
        lengths = episode_lengths(outcome._replace(R=outcome.valid))
        return outcome._replace(R=self._step(outcome.R, *flags, lengths))

    def normalize(self, outcome: Steps) -> Steps:
        """Scale the rewards, of any shape, by the statistics as they stand. This writes nothing.

        Args:
            outcome: An ``Outcome``, ``Sequences`` or a ``TransitionBatch``. The ``Rn`` of the last
                is scaled and clipped as one reward is.
        """
        if isinstance(outcome, TransitionBatch):
            batch = outcome.copy()
            batch.Rn = self._scale(batch.Rn)
            return batch
        if not isinstance(outcome, Sequences):
            _check_is_outcome(outcome)
        return outcome._replace(R=self._scale(outcome.R))

    @property
    def variance(self) -> jax.Array:
        """The running variance of the discounted returns, with one for each of several streams."""
        return mean_and_variance(self._moments)[1]

    @property
    def _sweep_shape(self) -> tuple[int, ...]:
        return tuple(self._returns.shape[: -2 if self.streams else -1])

    @compiled
    def _step_by_agent(self, R: Array, flags: tuple[Array, ...], lengths: Array) -> jax.Array:
        lead = flags[0].shape
        rows = agent_rows((R, *flags, spread(lengths, lead)), lead, "each array of the outcome")
        return self._step(*rows).reshape(R.shape)

    @compiled
    def _step(
        self, R: Array, terminated: Array, truncated: Array, valid: Array, lengths: Array
    ) -> jax.Array:
        R, terminated, truncated, valid = map(jnp.asarray, (R, terminated, truncated, valid))
        check_streams(R, self._episodic)
        rows, expected = (x.shape[:-1] if self.streams else x.shape for x in (R, self._returns))
        shapes = {rows, terminated.shape, truncated.shape, valid.shape}
        if shapes != {expected}:
            raise ValueError(
                f"expected an outcome of shape {expected}, one row for each environment, got the "
                f"shapes {sorted(shapes)}"
            )
        masks = lengths == 1, terminated | truncated, valid
        starts, done, valid = (by_row(mask.astype(bool), R) for mask in masks)
        self._returns = self._restarted(self._returns, starts)  # as after env.reset()
        if self.streams:
            gamma = jnp.broadcast_to(self.gamma, R.shape)
        else:
            gamma = for_each_agent(self.gamma, self._agent_space)
            gamma = for_rows("RewardNormalizer.gamma", gamma, R.shape)
        returns = gamma * self._returns + R.astype(jnp.float32)
        counts = valid & jnp.isfinite(returns)
        self._moments = self._added(self._moments, returns, counts, "returns")
        self._returns = self._restarted(jnp.where(counts, returns, self._returns), done)
        return self._scale(R)

    @compiled
    def _scale(self, R: Array) -> jax.Array:
        R = finite_floats(R, "rewards")
        check_streams(R, self._episodic)
        mean, variance = mean_and_variance(self._moments)
        # Returns that are all equal, as the first are, have no deviation: their size stands in.
        return self._scaled(R, jnp.where(variance > 0, variance, mean**2))

    def _cut_episodes(self) -> None:
        """Forget the episodes under way, for when the environments start afresh."""
        self._returns = self._restarted(self._returns, True)

    def _restarted(self, returns: jax.Array, where: bool | Array) -> jax.Array:
        """Set the returns of the episodic streams to 0 in some environments."""
        return jnp.where(where & np.broadcast_to(self._episodic, returns.shape), 0, returns)


def _check_is_outcome(outcome: object) -> None:
    if not isinstance(outcome, Outcome | TeamOutcome):
        raise TypeError(
            f"expected the Outcome of env.step, got {type(outcome).__name__}. A batch from replay "
            "can be scaled, by normalize, but not added to the statistics."
        )
