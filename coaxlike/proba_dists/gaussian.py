"""The diagonal Gaussian that the normal and the squashed normal distribution are built on."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from coaxlike.ops.policies.constraints import gaussian_kl
from coaxlike.ops.values.transforms import TransformPair
from coaxlike.proba_dists.base import Distribution
from coaxlike.proba_dists.bounds import Bounds, Edge
from coaxlike.proba_dists.inputs import apply_affine, read_param
from coaxlike.proba_dists.leading import over_leading_axes
from coaxlike.typing import Array, ArrayLike, PyTree

_LOG_2PI = math.log(2 * math.pi)
_SAME_POINT = 2e-5  # the rounding of a logit of up to 35


class GaussianDistribution(Distribution):
    """The base of the distributions whose parameters are ``{"mu": ..., "logvar": ...}``.

    The methods here are those of the Gaussian variable, before it is mapped into the box.
    """

    def __init__(
        self, bounds: Bounds, clip_logvar: tuple[float, float], *arguments: object
    ) -> None:
        self._bounds = bounds
        self._clip_logvar = clip_logvar
        self._sample_width = math.prod(bounds.space.shape)
        super().__init__(bounds.space, *arguments)

    @property
    def clip_logvar(self) -> tuple[float, float]:
        """The range that ``logvar`` is clipped to."""
        return self._clip_logvar

    @property
    def default_priors(self) -> PyTree:
        zeros = jnp.zeros((1, *self.space.shape))
        return {"mu": zeros, "logvar": zeros}

    @over_leading_axes
    def mean(self, dist_params: PyTree) -> jax.Array:
        return self._moments(dist_params)[0]

    @over_leading_axes
    def mode(self, dist_params: PyTree) -> jax.Array:
        return self.mean(dist_params)

    @over_leading_axes
    def entropy(self, dist_params: PyTree) -> jax.Array:
        _, logvar = self._moments(dist_params)
        return self._total(1 + _LOG_2PI + logvar) / 2

    @over_leading_axes
    def cross_entropy(self, dist_params_p: PyTree, dist_params_q: PyTree) -> jax.Array:
        return self.entropy(dist_params_p) + self.kl_divergence(dist_params_p, dist_params_q)

    @over_leading_axes
    def kl_divergence(self, dist_params_p: PyTree, dist_params_q: PyTree) -> jax.Array:
        p, q = self._moments(dist_params_p), self._moments(dist_params_q)
        return self._total(gaussian_kl(*p, *q))

    @over_leading_axes
    def affine_transform(
        self,
        dist_params: PyTree,
        scale: ArrayLike,
        shift: ArrayLike,
        value_transform: TransformPair | None = None,
    ) -> PyTree:
        """Return the parameters of ``shift + scale * X``, for the Gaussian ``X`` before squashing.

        ``scale`` and ``shift`` are scalars or have one number for each row. A ``value_transform``
        of ``(f, f_inv)`` gives ``f(shift + scale * f_inv(X))``. That variable is not Gaussian, so
        the map is linearised at ``mu``.
        """
        mu, logvar = self._moments(dist_params)
        mu, slope = jax.jvp(
            lambda x: apply_affine(x, scale, shift, value_transform), (mu,), (jnp.ones_like(mu),)
        )
        is_flat = slope == 0
        log_slope = jnp.log(jnp.abs(jnp.where(is_flat, 1, slope)))
        return {"mu": mu, "logvar": jnp.where(is_flat, -jnp.inf, logvar + 2 * log_slope)}

    def _sample_from(self, dist_params: PyTree, U: jax.Array) -> tuple[jax.Array, jax.Array]:
        mu, logvar = self._moments(dist_params)
        # XLA would repeat erf_inv in each kernel that needs z, but never a division: here, by 1.
        z = (math.sqrt(2) * jax.lax.erf_inv(2 * U - 1) / jnp.ceil(U)).reshape(mu.shape)
        return mu + z * jnp.exp(logvar / 2), -self._total(jnp.square(z) + logvar + _LOG_2PI) / 2

    def _rank_of(self, are_variates: bool) -> int:
        return len(self.space.shape)

    def _log_terms(
        self, dist_params: PyTree, u: jax.Array, edges: list[Edge], scale: float = 1.0
    ) -> tuple[jax.Array, list[jax.Array]]:
        """Return each element's log-density at ``u``, and a mask of the elements on each edge.

        All draws beyond some point are squashed to the outermost member, so an element on an edge
        gets the probability of that whole tail. The density of one point would bias a policy
        gradient.
        """
        mu, logvar = self._moments(dist_params)
        on_edges, depth = [], jnp.zeros_like(u)
        for edge in edges:
            point = np.asarray(scale * edge.point, u.dtype)[None]
            begins = np.asarray(scale * edge.begins, u.dtype)[None]
            on_edges.append((jnp.abs(u - point) < _SAME_POINT) & np.asarray(edge.exists)[None])
            depth = jnp.where(on_edges[-1], edge.sign * (mu - begins), depth)
        precision = jnp.exp(-logvar / 2)
        density = -(jnp.square((u - mu) * precision) + logvar + _LOG_2PI) / 2
        return jnp.where(on_edges[0] | on_edges[1], log_ndtr(depth * precision), density), on_edges

    def _values(self, X: ArrayLike) -> jax.Array:
        """Return the points of the Box that variates stand for."""
        return self._bounds.as_values(X)

    def _to_members(self, X: ArrayLike) -> jax.Array:
        return self._bounds.to_members(self._values(X))

    def _as_features(self, X: ArrayLike) -> jax.Array:
        return self._bounds.to_features(self._values(X))

    def _to_host(self, A: Array, index: int = 0) -> np.ndarray:
        return self._bounds.to_host(A, index)

    def _moments(self, dist_params: PyTree) -> tuple[jax.Array, jax.Array]:
        mu = read_param(dist_params, "mu", self.space.shape)
        logvar = read_param(dist_params, "logvar", self.space.shape)
        return mu, jnp.clip(logvar, *self._clip_logvar)

    def _total(self, terms: jax.Array) -> jax.Array:
        """Sum each row. A dimension with only one possible value adds 0."""
        is_free = np.asarray(self._bounds.is_free)[None]
        return jnp.where(is_free, terms, 0).sum(axis=tuple(range(1, terms.ndim)))
