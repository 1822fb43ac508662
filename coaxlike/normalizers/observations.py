"""Standardises observations."""

import copy
import re
from collections.abc import Hashable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Space, Tuple

from coaxlike._base.checks import is_traced
from coaxlike._base.transitions import TransitionBatch
from coaxlike.core.component import Component
from coaxlike.core.graph import walk
from coaxlike.core.methods import compiled
from coaxlike.envs.outcome import Outcome
from coaxlike.envs.reset_steps import ResetSteps
from coaxlike.envs.teams.outcome import TeamOutcome
from coaxlike.envs.teams.spaces import agents_sharing, alive_masks, spread, with_shared_state
from coaxlike.experience_replay.samples import Sequences
from coaxlike.normalizers.base import Normalizer, finite_floats
from coaxlike.ops.arrays.arguments import as_array
from coaxlike.ops.arrays.moments import mean_and_variance, no_moments, subtract_mean
from coaxlike.ops.arrays.rows import by_row
from coaxlike.ops.spaces.members import check_space, map_space, space_of
from coaxlike.typing import Array, ArrayLike, Batch, HasSpaces, PyTree, Scalar

_GOALS = "achieved_goal", "desired_goal"
_MASK_NAME = re.compile("mask|legal|avail|allowed|valid", re.IGNORECASE)


class ObservationNormalizer(Normalizer):
    r"""Standardises each element of an observation by its running mean and variance.

    .. math:: s \mapsto \operatorname{clip}\left(\frac{s - \mu}{\sqrt{\sigma^2 + \epsilon}}\right)

    Each Box of the space becomes float32, and other subspaces pass through. Goals and masks keep
    their values. Goals are a Dict's ``achieved_goal`` and ``desired_goal``, from which hindsight
    computes rewards. A mask is a ``MultiBinary``, a Box with the key ``action_mask``, or a
    ``Box(0, 1)`` in a Dict or Tuple that has an integer dtype, or has a key that contains ``mask``,
    ``legal``, ``avail``, ``allowed`` or ``valid``.

    The statistics are those of all samples so far (Chan, Golub and LeVeque 1979), and stay
    accurate after billions. Before the first sample, the mean is 0 and the variance 1. NaN or
    infinity is a ``ValueError``; under your own transform it is left out of the statistics.

    In :doc:`a team </teams>`, only the agents that are alive count. On
    :func:`~coaxlike.envs.each_agent` they share their statistics, and on the game each has its own.

    Give the normaliser as ``env`` to a function approximator. Its checkpoints, deep copies and
    exports then hold the statistics, and :func:`~coaxlike.training.evaluate` applies them.

    Args:
        env: The environment whose observations it will see, or anything else with an
            ``observation_space`` and an ``action_space``.
        clip: Results lie in ``[-clip, clip]``. ``None`` is no bound.
        epsilon: The :math:`\epsilon` above.
        axis_name: The axis of a ``shard_map`` or ``vmap`` over which to pool the samples.

    Attributes:
        observation_space: The space of the normalised observations.
        action_space: The action space of ``env``.
        frozen: Set it to stop the statistics from changing. That compiles nothing.

    >>> import numpy as np
    >>> from coaxlike.envs import make
    >>> normalizer = ObservationNormalizer(make("MountainCar-v0"))
    >>> normalizer(np.array([[1.0, 0.0], [5.0, 0.0]])).tolist()
    [[-1.0, 0.0], [1.0, 0.0]]
    >>> normalizer.normalize(np.array([7.0, 0.0])).tolist()
    [2.0, 0.0]
    """

    #: Whether it belongs to a deep copy of a function, and changes only with that copy's weights.
    _is_snapshot = False
    _reset_step_link: ResetSteps | None

    def __init__(
        self,
        env: HasSpaces,
        *,
        clip: float | None = 10.0,
        epsilon: float = 1e-8,
        axis_name: Hashable = None,
    ) -> None:
        super().__init__(clip, epsilon, axis_name)
        space = space_of(env, "observation")
        check_space(space)
        self.action_space = space_of(env, "action")
        self._num_envs: int = getattr(env, "num_envs", 1)
        parts = walk([env])[1] if isinstance(env, Component) else []  # env may wrap another
        links = (getattr(part, "_reset_step_link", None) for part in parts)
        self._reset_step_link = next(filter(None, links), None)
        self._moments = _first_moments(space)
        self.observation_space = normalized_space(space, self._moments, self._clip)

    @property
    def num_envs(self) -> int:
        """The ``num_envs`` of ``env``, or 1, so that any constructor takes this as its ``env``."""
        return self._num_envs

    def __call__(self, S: Batch, *, where: ArrayLike | None = None) -> Batch:
        """Add observations to the statistics, unless frozen, and then normalise them.

        Args:
            S: One observation, or a batch with any number of leading axes. It may also be a batch
                of steps, as for :meth:`normalize`, in which each valid row counts once.
            where: A mask of the observations that count, in the shape of the leading axes. By
                default all count, unless ``S`` is the ``observation`` of the environment that this
                was built from: then the rows whose next step only resets are left out.
        """
        if isinstance(S, TeamOutcome):
            return S._replace(game=self(S.game, where=where))
        if isinstance(S, TransitionBatch | Sequences | Outcome):
            seen = S.S_next if isinstance(S, Outcome) else S.S
            if where is None:
                where = as_array(S.W, "W") > 0 if isinstance(S, TransitionBatch) else S.valid
            self(seen[-1] if self._is_stacked(seen) else seen, where=where)
            return self.normalize(S)
        if where is not None:
            return self._add(S, as_array(where, "where"))
        link = self._reset_step_link
        return self._add(S, None if link is None else link.valid_rows(S))

    @compiled
    def _add(self, S: Batch, where: Array | None) -> Batch:
        space = self.observation_space

        def add(part: Box, X: ArrayLike, moments: jax.Array | None, alive: Any) -> Any:
            if moments is None:
                return None
            X = _as_box(part, X)
            rows, lead = X.reshape(-1, *part.shape), X.shape[: X.ndim - len(part.shape)]
            mask = where
            if mask is not None and agents_sharing(space) and lead and mask.shape == lead[:-1]:
                mask = spread(mask, lead)
            if mask is not None and (mask.shape, mask.dtype) != (lead, bool):
                raise ValueError(
                    f"where must be bools of shape {lead}, got {mask.dtype} of shape {mask.shape}"
                )
            counts = True if mask is None else mask.reshape(-1, *[1] * len(part.shape))
            if alive is not None:
                counts &= jnp.broadcast_to(by_row(alive, X), X.shape).reshape(rows.shape)
            return self._added(moments, rows, counts, "observations")

        seen = with_shared_state(space, S)
        self._moments = map_space(add, space, seen, self._moments, alive_masks(space, S))
        return self._normalize(S)

    def normalize(self, S: Batch) -> Batch:
        """Normalise observations by the statistics as they stand. This writes nothing.

        Args:
            S: Observations, or a ``TransitionBatch``, ``Sequences`` or ``Outcome``. Those three are
                returned as a copy, with ``S`` and ``S_next`` normalised.
        """
        if isinstance(S, TeamOutcome):
            return S._replace(game=self.normalize(S.game))
        if isinstance(S, Outcome):
            return S._replace(S_next=self._normalize_field(S.S_next))
        if isinstance(S, Sequences):
            return S._replace(S=self._normalize_field(S.S), S_next=self._normalize_field(S.S_next))
        if isinstance(S, TransitionBatch):
            batch = S.copy()
            batch.S, batch.S_next = map(self._normalize_field, (S.S, S.S_next))
            return batch
        return self._normalize(S)

    def _normalize_field(self, S: Batch) -> Batch:
        if self._is_stacked(S):
            return tuple(map(self._normalize, S))
        return None if S is None else self._normalize(S)

    def _is_stacked(self, S: Batch) -> bool:
        """Return whether replay has made each observation a tuple of frames."""
        space = self.observation_space
        while isinstance(space, Tuple) and isinstance(S, tuple) and S:
            space, S = space[0], S[0]
        return isinstance(S, tuple)

    def _snapshot(self) -> Self:
        snapshot = copy.copy(self)
        snapshot._is_snapshot = True
        return snapshot

    def _follow(self, other: "ObservationNormalizer", tau: Scalar) -> None:
        """Take the statistics that go with another function's weights, unless ``tau`` is 0."""
        if is_traced(tau):
            choose = partial(jnp.where, tau > 0)
            self._moments = jax.tree.map(choose, other._moments, self._moments)
        elif tau > 0:
            self._moments = other._moments

    @compiled
    def _normalize(self, S: Batch) -> Batch:
        def scale(part: Box, X: ArrayLike, moments: jax.Array | None) -> ArrayLike:
            if moments is None:
                return jnp.asarray(X, part.dtype) if isinstance(part, Box) else X
            return self._scaled(
                subtract_mean(moments, _as_box(part, X)), mean_and_variance(moments)[1]
            )

        return map_space(scale, self.observation_space, S, self._moments)

    @property
    def mean(self) -> PyTree:
        """The running means, nested as the space is, with ``None`` for an unscaled subspace."""
        return map_space(partial(_statistic, 0), self.observation_space, self._moments)

    @property
    def variance(self) -> PyTree:
        """The running variances, nested as :attr:`mean` is."""
        return map_space(partial(_statistic, 1), self.observation_space, self._moments)


def _first_moments(space: Space, key: Any = None) -> PyTree:
    """Return empty moments for each subspace that is scaled, and ``None`` for the others."""
    if key in _GOALS:
        return map_space(lambda _: None, space)
    if isinstance(space, Tuple):
        return tuple(_first_moments(part, i) for i, part in enumerate(space.spaces))
    if isinstance(space, Dict):
        return {key: _first_moments(part, key) for key, part in space.spaces.items()}
    return no_moments(space.shape) if isinstance(space, Box) and not _is_mask(space, key) else None


def _is_mask(space: Box, key: Any) -> bool:
    if key is None or key == "action_mask":  # a mask is never the whole observation
        return key is not None
    is_unit = bool((space.low == 0).all() and (space.high == 1).all())
    return is_unit and (space.low.dtype.kind != "f" or bool(_MASK_NAME.search(str(key))))


def normalized_space(space: Space, moments: PyTree, clip: float) -> Space:
    """Return the space of normalised observations. The subspaces that have moments are scaled."""
    if isinstance(space, Tuple):
        return Tuple(normalized_space(*pair, clip) for pair in zip(space, moments, strict=True))
    if isinstance(space, Dict):
        return Dict([(k, normalized_space(x, moments[k], clip)) for k, x in space.spaces.items()])
    if not isinstance(space, Box):
        return space
    if moments is None:
        return Box(space.low.astype(np.float32), space.high.astype(np.float32))
    return Box(-clip, clip, space.shape)


def _statistic(which: int, _: Space, moments: jax.Array | None) -> jax.Array | None:
    return None if moments is None else mean_and_variance(moments)[which]


def _as_box(space: Box, X: ArrayLike) -> jax.Array:
    X = finite_floats(X, "observations")
    if X.shape[max(X.ndim - len(space.shape), 0) :] != space.shape:
        raise ValueError(
            f"expected observations of shape {space.shape}, with or without leading batch axes, "
            f"got {X.shape}"
        )
    return X
