"""Distributions over a finite set of categories."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from coaxlike.ops.arrays.arguments import positive_float
from coaxlike.ops.arrays.means import greedy_weights, masked_sum
from coaxlike.ops.arrays.short_axes import log_softmax
from coaxlike.ops.spaces.preprocessing import DefaultPreprocessor
from coaxlike.proba_dists.base import Distribution
from coaxlike.proba_dists.inputs import check_space_type, read_batch, read_param
from coaxlike.proba_dists.leading import over_leading_axes
from coaxlike.typing import Array, ArrayLike, Key, PyTree


class LogitsDistribution(Distribution):
    """The base of the distributions whose parameters are ``{"logits": (B, n)}``."""

    _n: int
    _tau: float

    def __init__(self, space: Discrete, tau: float, *arguments: object) -> None:
        self._tau = positive_float("gumbel_softmax_tau", tau)
        self._n = self._sample_width = int(space.n)
        super().__init__(space, *arguments)

    @property
    def gumbel_softmax_tau(self) -> float:
        """The temperature of the softmax that makes samples differentiable."""
        return self._tau

    @property
    def hyperparams(self) -> PyTree:
        return {"gumbel_softmax_tau": self._tau}

    @property
    def default_priors(self) -> PyTree:
        return {"logits": jnp.zeros((1, self._n))}

    @over_leading_axes
    def mean(self, dist_params: PyTree) -> jax.Array:
        """Return the probabilities, which are the mean of the one-hot vectors. Shape ``(B, n)``."""
        return jax.nn.softmax(self._logits(dist_params))

    @over_leading_axes
    def mode(self, dist_params: PyTree) -> jax.Array:
        return self._relax(self._log_probas(dist_params))

    @over_leading_axes
    def log_proba(self, dist_params: PyTree, X: ArrayLike) -> jax.Array:
        return masked_sum(self._variates(X), self._log_probas(dist_params))

    @over_leading_axes
    def cross_entropy(self, dist_params_p: PyTree, dist_params_q: PyTree) -> jax.Array:
        return -masked_sum(self.mean(dist_params_p), self._log_probas(dist_params_q))

    @over_leading_axes
    def kl_divergence(self, dist_params_p: PyTree, dist_params_q: PyTree) -> jax.Array:
        log_ratio = self._log_probas(dist_params_p) - self._log_probas(dist_params_q)
        return masked_sum(self.mean(dist_params_p), log_ratio)

    def _sample_from(self, dist_params: PyTree, U: jax.Array) -> tuple[jax.Array, jax.Array]:
        scores, logP = self._perturb(dist_params, U)
        return self._relax(scores), logP

    def _draw_from(self, dist_params: PyTree, U: jax.Array) -> tuple[jax.Array, jax.Array]:
        scores, logP = self._perturb(dist_params, U)
        return self._to_members(self._winner(scores)), logP

    def _perturb(self, dist_params: PyTree, U: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return scores whose argmax is a draw (the Gumbel-max trick), and its log-probability."""
        log_probas = self._log_probas(dist_params)
        scores = log_probas - jnp.log(-jnp.log(U))
        return scores, masked_sum(self._winner(scores), log_probas)

    def _relax(self, scores: jax.Array) -> jax.Array:
        """Return a differentiable approximation of :meth:`_winner`."""
        return jax.nn.softmax(scores / self._tau)

    def _winner(self, scores: jax.Array) -> jax.Array:
        return jax.nn.one_hot(jnp.argmax(scores, axis=-1), self._n, dtype=scores.dtype)

    def _random_winner(self, scores: jax.Array, U: jax.Array) -> jax.Array:
        return self._winner(greedy_weights(scores) * U)

    def _logits(self, dist_params: PyTree) -> jax.Array:
        return read_param(dist_params, "logits", (self._n,))

    def _log_probas(self, dist_params: PyTree) -> jax.Array:
        return log_softmax(self._logits(dist_params))

    def _variates(self, X: ArrayLike) -> jax.Array:
        return read_batch("X", X, (self._n,))


class CategoricalDist(LogitsDistribution, builtin=True):
    r"""The categorical distribution over a ``Discrete`` space.

    The parameters are ``{"logits": z}``, of shape ``(B, n)``, with probabilities
    :math:`p = \operatorname{softmax}(z)`. A logit of ``-inf`` masks its category: it is never
    drawn, and adds nothing to the entropy or to any gradient.

    Variates are one-hot vectors, of shape ``(B, n)``. So that they can be differentiated,
    :meth:`sample` and :meth:`mode` give soft one-hot vectors:

    .. math::

        \text{sample} = \operatorname{softmax}\bigl((z + g) / \tau\bigr), \qquad
        \text{mode} = \operatorname{softmax}(z / \tau),

    where :math:`g` is Gumbel noise (Jang et al. 2017, *Categorical Reparameterization with
    Gumbel-Softmax*). :meth:`postprocess_variate` picks the largest entry, with ties broken at
    random. For a sample, that is an exact draw from :math:`p`.

    Args:
        space: A ``Discrete`` space. Column 0 stands for ``space.start``.
        gumbel_softmax_tau: The temperature :math:`\tau`. A lower one gives vectors that are closer
            to one-hot.

    >>> import jax, jax.numpy as jnp
    >>> from gymnasium.spaces import Discrete
    >>> dist = CategoricalDist(Discrete(4, start=1))
    >>> params = {"logits": jnp.array([[1.0, 1.0, 1.0, -jnp.inf]])}
    >>> round(float(dist.entropy(params)[0]), 4)
    1.0986
    >>> dist.postprocess_variate(jax.random.key(0), jnp.array([[0.1, 0.7, 0.2, 0.0]]))
    2
    """

    def __init__(self, space: Discrete, gumbel_softmax_tau: float = 0.2) -> None:
        check_space_type(self, space, Discrete)
        self._start = int(space.start)
        self._tie_width = int(space.n)
        super().__init__(space, gumbel_softmax_tau, space, gumbel_softmax_tau)

    def preprocess_variate(self, rng: Key | None, X: ArrayLike) -> jax.Array:
        return DefaultPreprocessor(self.space)(rng, X)

    def _draw_from(self, dist_params: PyTree, U: jax.Array) -> tuple[jax.Array, jax.Array]:
        winners = self._perturb(dist_params, U)[0].argmax(axis=-1, keepdims=True)
        # Unlike a masked sum, this needs no kernel of its own.
        logP = jnp.take_along_axis(self._log_probas(dist_params), winners, -1, mode="clip")
        return self._start + winners[..., 0], logP[..., 0]

    def _harden_from(self, X: ArrayLike, U: jax.Array) -> jax.Array:
        return self._random_winner(self._variates(X), U)

    def _to_members(self, X: jax.Array) -> jax.Array:
        return self._start + jnp.argmax(X, axis=-1)

    def _as_features(self, X: ArrayLike) -> jax.Array:
        return self._variates(X)

    def _to_host(self, A: Array, index: int = 0) -> int:
        return int(np.asarray(A)[index])
