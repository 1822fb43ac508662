"""A categorical distribution over the bins of an interval."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from coaxlike._base.checks import require
from coaxlike.ops.arrays.arguments import as_count, as_floats
from coaxlike.ops.arrays.means import masked_sum
from coaxlike.ops.values.histograms import mean_of_atoms, project_evenly
from coaxlike.ops.values.transforms import TransformPair
from coaxlike.proba_dists.base import ValueDistribution, uniform_noise
from coaxlike.proba_dists.bounds import Bounds
from coaxlike.proba_dists.categorical import LogitsDistribution
from coaxlike.proba_dists.inputs import apply_affine, check_space_type, read_param
from coaxlike.proba_dists.leading import over_leading_axes
from coaxlike.typing import Array, ArrayLike, Key, PyTree

# The probability that a projection leaves in an empty bin, so that its logit is finite.
_FLOOR = 1e-16


class DiscretizedIntervalDist(LogitsDistribution, ValueDistribution, builtin=True):
    """A distribution over an interval that is cut into equal bins.

    The parameters are ``{"logits": ...}``, of shape ``(B, num_bins)``. Each bin's probability
    sits on its centre, its *atom*, so no value lies at the very ends of the interval.

    Variates are weights on the atoms, of shape ``(B, num_bins)``, and
    :meth:`postprocess_variate` gives the weighted sum of the atoms, as a member of
    :attr:`space_orig`. :meth:`mean` gives the probabilities, whose weighted sum is the expected
    value. :meth:`sample` and :meth:`mode` give exact one-hot vectors, with the gradients of the
    soft vectors of :class:`CategoricalDist`. If bins are tied, the mode is the first of them.

    Args:
        space: A ``Box`` that holds one number, with finite bounds. It is kept as
            :attr:`space_orig`, while :attr:`space` is ``Discrete(num_bins)``.
        num_bins: The number of bins.
        gumbel_softmax_tau: The temperature of the softmax that gives samples their gradient.

    >>> from gymnasium.spaces import Box
    >>> dist = DiscretizedIntervalDist(Box(0.0, 4.0, ()), num_bins=4)
    >>> dist.atoms.tolist()
    [0.5, 1.5, 2.5, 3.5]
    >>> params = dist.affine_transform(dist.default_priors, scale=2.0, shift=1.0)
    >>> [round(p, 3) for p in dist.mean(params)[0].tolist()]
    [0.0, 0.125, 0.125, 0.75]
    """

    def __init__(self, space: Box, num_bins: int = 20, gumbel_softmax_tau: float = 0.2) -> None:
        check_space_type(self, space, Box)
        if math.prod(space.shape) != 1:
            raise TypeError(f"expected a Box that holds one number, got shape {space.shape}")
        num_bins = as_count(num_bins, "num_bins")
        self._bounds = Bounds(space)
        if self.low == self.high:
            raise ValueError(f"expected a Box with low < high, got {space}")
        self._edges = np.linspace(self.low, self.high, num_bins + 1)
        self._atoms = (self._edges[:-1] + self._edges[1:]) / 2
        super().__init__(
            Discrete(num_bins), gumbel_softmax_tau, space, num_bins, gumbel_softmax_tau
        )

    @property
    def space_orig(self) -> Box:
        """The interval, as it was given."""
        return self._bounds.space

    @property
    def low(self) -> float:
        """The lower end of the interval."""
        return self._bounds.low.item()

    @property
    def high(self) -> float:
        """The upper end of the interval."""
        return self._bounds.high.item()

    @property
    def num_bins(self) -> int:
        """The number of bins."""
        return self._n

    @property
    def atoms(self) -> jax.Array:
        """The centres of the bins, of shape ``(num_bins,)``."""
        return jnp.asarray(self._atoms)

    @over_leading_axes
    def affine_transform(
        self,
        dist_params: PyTree,
        scale: ArrayLike,
        shift: ArrayLike,
        value_transform: TransformPair | None = None,
    ) -> PyTree:
        """Return the distribution of ``shift + scale * X``, projected back onto the atoms.

        Each moved atom shares its probability between the two nearest atoms, in the proportion
        that keeps the mean (Bellemare et al. 2017, *A Distributional Perspective on
        Reinforcement Learning*). Probability that falls beyond an outer atom goes to that atom.
        ``scale`` and ``shift`` are scalars or have one number for each row, and a
        ``value_transform`` of ``(f, f_inv)`` gives ``f(shift + scale * f_inv(X))``.
        """
        probas = self.mean(dist_params)
        atoms = jnp.broadcast_to(self.atoms, probas.shape)
        moved = apply_affine(atoms, scale, shift, value_transform)
        per_unit = self._n / (self.high - self.low)
        projected = project_evenly(moved, probas, self._atoms[0], per_unit, self._n)
        return {"logits": jnp.log(jnp.maximum(projected, _FLOOR))}

    def preprocess_variate(self, rng: Key | None, X: ArrayLike) -> jax.Array:
        """Return the one-hot vector of the bin that holds each value, or of the nearest bin."""
        values = self._bounds.as_values(X).reshape(-1, 1)
        require(~jnp.isnan(values), ValueError, "expected a number to bin, got {got}", values)
        return jax.nn.one_hot(jnp.sum(values >= self._edges[None, 1:-1], axis=-1), self._n)

    def _relax(self, scores: jax.Array) -> jax.Array:
        soft = super()._relax(scores)
        return self._winner(scores) + (soft - jax.lax.stop_gradient(soft))

    def _harden(self, X: ArrayLike, rng: Key | None) -> jax.Array:
        X = self._variates(X)
        return self._random_winner(X, uniform_noise(rng, X, self._n))

    def _members_of(self, X: ArrayLike, rng: Key | None) -> jax.Array:
        return self._to_members(X)

    def _to_members(self, X: ArrayLike) -> jax.Array:
        return self._bounds.to_members(self._values(X))

    def _as_features(self, X: ArrayLike) -> jax.Array:
        return self._bounds.to_features(self._values(X))

    def _to_host(self, A: Array, index: int = 0) -> np.ndarray:
        return self._bounds.to_host(A, index)

    def _values(self, X: ArrayLike) -> jax.Array:
        return self._bounds.as_values(mean_of_atoms(self._variates(X), self.atoms))

    def _expectation(self, dist_params: PyTree, f: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return mean_of_atoms(self.mean(dist_params), f(self.atoms))

    def _mode_value(self, dist_params: PyTree, rng: Key) -> jax.Array:
        logits = self._logits(dist_params)
        values = masked_sum(self._harden(logits, rng), self.atoms)
        return jnp.where(jnp.isnan(logits).any(axis=-1), jnp.nan, values)

    def _mix(self, dist_params: PyTree, weights: jax.Array) -> PyTree:
        weights = as_floats(weights)[..., None]
        logits = read_param(dist_params, "logits", (weights.shape[1], self._n))
        is_dropped, is_masked = weights == 0, jnp.isneginf(logits).all(axis=-1, keepdims=True)
        each = jax.nn.softmax(jnp.where(is_dropped | is_masked, 0, logits))
        probas = jnp.sum(weights * each, axis=1)
        is_empty = (probas == 0) | (is_masked & ~is_dropped).any(axis=1)  # as a mean with -inf is
        return {"logits": jnp.where(is_empty, -jnp.inf, jnp.log(jnp.where(is_empty, 1, probas)))}

    def _distance(self, target_params: PyTree, dist_params: PyTree) -> jax.Array:
        return jnp.maximum(self.kl_divergence(target_params, dist_params), 0)

    def _loss(self, target_params: PyTree, dist_params: PyTree, W: Array | None) -> jax.Array:
        targets, logits = self.mean(target_params), self._logits(dist_params)
        W = jnp.ones(len(logits)) if W is None else as_floats(W)
        if targets.shape != logits.shape or W.shape != logits.shape[:1]:
            raise ValueError(
                "expected one target and one weight for each prediction, got shapes "
                f"{targets.shape}, {W.shape} and {logits.shape}"
            )
        # Masking the inputs keeps whatever a row of weight zero holds out of the gradient.
        targets, logits = (jnp.where(W[:, None] == 0, 0, x) for x in (targets, logits))
        return -jnp.mean(W * self.log_proba({"logits": logits}, targets))
