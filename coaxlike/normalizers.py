"""Scales observations and rewards by running statistics."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Space, Tuple

from coaxlike._checks import require
from coaxlike._moments import add_samples, mean_and_variance, no_moments, subtract_mean
from coaxlike._public import publish
from coaxlike.core.component import Component
from coaxlike.core.fields import Number, State, checked_number
from coaxlike.core.methods import compiled
from coaxlike.envs.outcome import Outcome
from coaxlike.ops.arguments import as_count
from coaxlike.ops.spaces import check_space, map_space
from coaxlike.typing import Batch, PyTree

__all__ = ["ObservationNormalizer", "RewardNormalizer"]


class _Flag(State):
    """One bool, which is traced."""

    def _accept(self, component: Any, value: Any) -> Any:
        if jnp.shape(value) != () or getattr(value, "dtype", type(value)) not in (bool,):
            raise TypeError(f"{type(component).__name__}.{self.name} must be a bool, got {value!r}")
        return value if isinstance(value, jax.core.Tracer) else bool(value)

    def _as_leaves(self, held: dict[str, Any], name: str) -> Any:
        return np.array(held[name]) if type(held[name]) is bool else held[name]

    _send = _as_leaves


class _Normalizer(Component):
    frozen = _Flag()
    epsilon = Number(1e-30)
    _moments = State()

    def __init__(self, clip: float | None, epsilon: float, axis_name: Any) -> None:
        if isinstance(clip, jax.core.Tracer):
            raise TypeError("clip must be concrete, because it bounds a space; got a traced value")
        self._clip = math.inf if clip in (None, math.inf) else checked_number("clip", clip, 1e-30)
        self.epsilon, self.axis_name, self.frozen = epsilon, axis_name, False

    @property
    def clip(self) -> float:
        """The bound on the size of a result."""
        return self._clip

    def _added(self, moments: jax.Array, X: jax.Array, where: Any, what: str) -> jax.Array:
        where = where & jnp.isfinite(X) & ~self.frozen
        new = add_samples(moments, X, where, self.axis_name)
        ok = jnp.isfinite(new).all(axis=(-2, -1), keepdims=True)
        require(ok, ValueError, f"{what} must be small enough for float32 to hold their variance")
        return jnp.where(ok, new, moments)

    def _scaled(self, X: jax.Array, moments: jax.Array) -> jax.Array:
        deviation = jnp.sqrt(mean_and_variance(moments)[1] + self.epsilon)
        return jnp.clip(X / deviation, -self._clip, self._clip)


class ObservationNormalizer(_Normalizer):
    r"""Standardises each element of an observation by its running mean and variance.

    .. math:: s \mapsto \operatorname{clip}\left(\frac{s - \mu}{\sqrt{\sigma^2 + \epsilon}}\right)

    Each Box of the space becomes float32, and its other parts pass through. The statistics are
    those of all samples so far (Chan, Golub and LeVeque 1979), and stay accurate after billions.
    Before the first sample they are 0 and 1. NaN or infinity is a ``ValueError``; under your own
    transform such an element is left out of the statistics.

    Give the normaliser as ``env`` to a function approximator, which would otherwise clip its input
    to the bounds of the raw observations.

    Args:
        env: Anything with an ``observation_space`` and an ``action_space``.
        clip: Results lie in ``[-clip, clip]``. ``None`` is no bound.
        epsilon: The :math:`\epsilon` above.
        axis_name: The axis of a ``shard_map`` or ``vmap`` over which to pool the samples.

    Attributes:
        observation_space: The space of the normalised observations.
        action_space: That of ``env``.
        frozen: Set it to stop the statistics from changing. That compiles nothing.

    >>> import numpy as np
    >>> from coaxlike.envs import make
    >>> normalizer = ObservationNormalizer(make("MountainCar-v0"))
    >>> normalizer(np.array([[1.0, 0.0], [5.0, 0.0]])).tolist()
    [[-1.0, 0.0], [1.0, 0.0]]
    >>> normalizer.normalize(np.array([7.0, 0.0])).tolist()
    [2.0, 0.0]
    """

    def __init__(
        self,
        env: Any,
        *,
        clip: float | None = 10.0,
        epsilon: float = 1e-8,
        axis_name: Any = None,
    ) -> None:
        super().__init__(clip, epsilon, axis_name)
        if not hasattr(env, "observation_space") or not hasattr(env, "action_space"):
            raise TypeError(f"env must have an observation_space and an action_space, got {env!r}")
        space = getattr(env, "single_observation_space", env.observation_space)
        check_space(space)
        self.observation_space = _normalized_space(space, self._clip)
        self.action_space = getattr(env, "single_action_space", env.action_space)
        self._moments = map_space(
            lambda part: no_moments(part.shape) if isinstance(part, Box) else None, space
        )

    @compiled
    def __call__(self, S: Batch) -> Batch:
        """Add observations to the statistics, unless frozen, and then normalise them.

        Args:
            S: One observation, or a batch with any number of leading axes.
        """

        def add(part: Any, X: Any, moments: Any) -> Any:
            if moments is None:
                return None
            rows = _as_box(part, X).reshape(-1, *part.shape)
            return self._added(moments, rows, True, "observations")

        self._moments = map_space(add, self.observation_space, S, self._moments)
        return self.normalize(S)

    @compiled
    def normalize(self, S: Batch) -> Batch:
        """Normalise observations by the statistics as they stand. This writes nothing."""

        def scale(part: Any, X: Any, moments: Any) -> Any:
            if moments is None:
                return X
            return self._scaled(subtract_mean(moments, _as_box(part, X)), moments)

        return map_space(scale, self.observation_space, S, self._moments)

    @property
    def mean(self) -> PyTree:
        """The running means, nested as the space is, with ``None`` for a part that is no Box."""
        return map_space(partial(_statistic, 0), self.observation_space, self._moments)

    @property
    def variance(self) -> PyTree:
        """The running variances, nested as :attr:`mean` is."""
        return map_space(partial(_statistic, 1), self.observation_space, self._moments)


class RewardNormalizer(_Normalizer):
    r"""Divides rewards by the running deviation of the discounted returns.

    .. math:: G_t = \gamma G_{t-1} + R_t, \qquad
        R_t \mapsto \operatorname{clip}\left(\frac{R_t}{\sqrt{\sigma_G^2 + \epsilon}}\right)

    Each environment has its own :math:`G`, which starts from 0 in each episode. No mean is
    subtracted, since that would change which policy is best. This is the reward scaling of
    Engstrom et al. 2020, "Implementation matters in deep policy gradients". A NaN or infinite
    reward is a ``ValueError``; under your own transform it is left out of the statistics.

    Args:
        env: The :class:`~coaxlike.envs.VectorEnv` whose outcomes it will see.
        gamma: The discount.
        clip: Results lie in ``[-clip, clip]``. ``None`` is no bound.
        epsilon: The :math:`\epsilon` above.
        axis_name: The axis of a ``shard_map`` or ``vmap`` over which to pool the returns.

    Attributes:
        frozen: Set it to stop the statistics from changing. That compiles nothing.

    >>> import numpy as np
    >>> from coaxlike.envs import make
    >>> env = make("CartPole-v1", num_envs=2, seed=0)
    >>> normalizer = RewardNormalizer(env, gamma=0.99)
    >>> outcome = env.step([0, 1])._replace(R=np.array([2.0, 6.0]))
    >>> normalizer(outcome).R.tolist()
    [1.0, 3.0]
    """

    gamma = Number(0, 1)
    _returns = State(per_device=True)

    def __init__(
        self,
        env: Any,
        gamma: float,
        *,
        clip: float | None = 10.0,
        epsilon: float = 1e-8,
        axis_name: Any = None,
    ) -> None:
        super().__init__(clip, epsilon, axis_name)
        if not hasattr(env, "num_envs"):
            raise TypeError(
                "env must be a coaxlike.envs.VectorEnv, as from coaxlike.envs.make or "
                f"coaxlike.envs.from_gymnasium; got {env!r}"
            )
        self.gamma, self._moments = gamma, no_moments(())
        self._returns = jnp.zeros(as_count(env.num_envs, "env.num_envs"), jnp.float32)

    def __call__(self, outcome: Outcome) -> Outcome:
        """Add a step's returns to the statistics, unless frozen, and then scale its rewards.

        Only ``R`` changes: ``episode_return`` stays in the environment's own units.
        """
        _check_is_outcome(outcome)
        R = self._step(outcome.R, outcome.terminated, outcome.truncated, outcome.valid)
        return outcome._replace(R=R)

    def normalize(self, outcome: Outcome) -> Outcome:
        """Scale the rewards, of any shape, by the statistics as they stand. This writes nothing."""
        _check_is_outcome(outcome)
        return outcome._replace(R=self._scale(outcome.R))

    @property
    def variance(self) -> jax.Array:
        """The running variance of the discounted returns."""
        return mean_and_variance(self._moments)[1]

    @compiled
    def _step(self, R: Any, terminated: Any, truncated: Any, valid: Any) -> jax.Array:
        R, terminated, truncated, valid = map(jnp.asarray, (R, terminated, truncated, valid))
        if (shapes := {x.shape for x in (R, terminated, truncated, valid)}) != {
            self._returns.shape
        }:
            raise ValueError(
                f"expected an outcome of shape {self._returns.shape}, one row for each "
                f"environment, got the shapes {sorted(shapes)}"
            )
        returns = self.gamma * self._returns + R.astype(jnp.float32)
        counts = valid.astype(bool) & jnp.isfinite(returns)
        self._moments = self._added(self._moments, returns, counts, "returns")
        returns = jnp.where(counts, returns, self._returns)
        self._returns = jnp.where(terminated | truncated, 0, returns)
        return self._scale(R)

    @compiled
    def _scale(self, R: Any) -> jax.Array:
        return self._scaled(_finite_floats(R, "rewards"), self._moments)

    def _cut_episodes(self) -> None:
        """Forget the episodes under way, for when the environments start afresh."""
        self._returns = jnp.zeros_like(self._returns)


def _normalized_space(space: Space, clip: float) -> Space:
    if isinstance(space, Tuple):
        return Tuple(_normalized_space(part, clip) for part in space.spaces)
    if isinstance(space, Dict):
        return Dict([(key, _normalized_space(part, clip)) for key, part in space.spaces.items()])
    return Box(-clip, clip, space.shape) if isinstance(space, Box) else space


def _statistic(which: int, _: Space, moments: Any) -> Any:
    return None if moments is None else mean_and_variance(moments)[which]


def _finite_floats(X: Any, what: str) -> jax.Array:
    X = jnp.asarray(X, jnp.float32)
    require(jnp.isfinite(X), ValueError, f"{what} must be finite, got {{got}}", X)
    return X


def _as_box(space: Box, X: Any) -> jax.Array:
    X = _finite_floats(X, "observations")
    if X.shape[max(X.ndim - len(space.shape), 0) :] != space.shape:
        raise ValueError(
            f"expected observations of shape {space.shape}, with or without leading batch axes, "
            f"got {X.shape}"
        )
    return X


def _check_is_outcome(outcome: Any) -> None:
    if not isinstance(outcome, Outcome):
        raise TypeError(f"expected the Outcome of env.step, got {type(outcome).__name__}")


publish(globals())
