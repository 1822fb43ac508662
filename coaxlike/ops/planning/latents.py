"""The latent states of world models: how they are drawn, normalised and compared."""

from functools import partial

import jax
import jax.numpy as jnp

from coaxlike.ops.arrays.arguments import as_array, as_count, as_floats
from coaxlike.ops.arrays.means import masked_sum
from coaxlike.ops.arrays.rows import alike, fraction, not_negative, row_losses
from coaxlike.ops.sampling import draws
from coaxlike.typing import Array, ArrayLike, Key, Scalar


def unimix(logits: ArrayLike, share: Scalar = 0.01) -> jax.Array:
    r"""Mix a categorical distribution with the uniform one, as in DreamerV3 (Hafner et al., 2023).

    .. math:: \log\left((1 - u) \operatorname{softmax}(z) + u / K\right)

    No class then becomes impossible, which bounds a KL divergence. A logit of ``-inf`` masks its
    class: it stays impossible, and does not count in :math:`K`.

    Args:
        logits: The logits :math:`z`, of shape ``(..., K)``.
        share: The uniform distribution's share :math:`u`, in ``[0, 1]``.

    Returns:
        Log-probabilities, which also serve as logits, in the shape of ``logits``.

    >>> import jax.numpy as jnp
    >>> [round(p, 3) for p in jnp.exp(unimix([0.0, 100.0], share=0.1)).tolist()]
    [0.05, 0.95]
    """
    return _unimix(_with_last_axis(logits, "logits"), fraction(share, "share"))


def straight_through_sample(rng: Key, logits: ArrayLike) -> jax.Array:
    r"""Draw one-hot vectors that have the gradient of their probabilities (Bengio et al., 2013).

    .. math:: \operatorname{onehot}(k) + p - \operatorname{sg}(p) \qquad
        k \sim p = \operatorname{softmax}(z)

    This is the latent of DreamerV2 (Hafner et al., 2021). Its entries are exactly 0 and 1.

    Args:
        rng: A JAX random key.
        logits: The logits :math:`z`, of shape ``(..., K)``. Each vector along the last axis gets a
            draw of its own. A logit of ``-inf`` masks its class.

    Returns:
        Floats in the shape of ``logits``. A vector is NaN if a logit is, or if all are masked.

    >>> import jax
    >>> straight_through_sample(jax.random.key(0), [[0.0, 50.0], [50.0, 0.0]]).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    return _straight_through(rng, _with_last_axis(logits, "logits"))


def balanced_kl(
    posterior: ArrayLike,
    prior: ArrayLike,
    *,
    balance: Scalar = 0.8,
    free_nats: Scalar = 1.0,
    W: ArrayLike | None = None,
) -> jax.Array:
    r"""Compute Dreamer's KL loss, with balancing and free bits (Hafner et al., 2021 and 2023).

    .. math:: \alpha \max\bigl(f, \operatorname{KL}(\operatorname{sg}(q) \| p)\bigr)
        + (1 - \alpha) \max\bigl(f, \operatorname{KL}(q \| \operatorname{sg}(p))\bigr)

    The divergence is summed over a row's latents before it is clipped, and each row is clipped by
    itself. A row at or below :math:`f` has no gradient.

    Args:
        posterior: The logits of :math:`q`, of shape ``(..., L, K)``, for ``L`` latents of ``K``
            classes each. A single latent still needs its axis, of length 1.
        prior: The logits of :math:`p`, of the same shape.
        balance: The share :math:`\alpha` of the gradient that trains the prior. The rest trains
            the posterior. DreamerV2 has 0.8. DreamerV3's weights of 1 and 0.1 give 1.1 times this
            loss at a balance of 1 / 1.1.
        free_nats: The divergence :math:`f` that costs nothing more.
        W: Weights of shape ``(...)``, which multiply the losses. A row of weight 0 gives 0.

    Returns:
        Floats of shape ``(...)``.

    >>> import numpy as np
    >>> sure, unsure = np.array([[0, -np.inf]] * 3), np.zeros((3, 2))  # three latents
    >>> [round(x, 3) for x in balanced_kl([sure, unsure], [unsure, unsure]).tolist()]
    [2.079, 1.0]
    """
    posterior, prior = alike(posterior=posterior, prior=prior)
    if posterior.ndim < 2 or not posterior.shape[-1]:
        raise ValueError(
            "posterior must have the shape (..., L, K), for L latents of K classes, got "
            f"{posterior.shape}"
        )
    numbers = [fraction(balance, "balance"), not_negative(free_nats, "free_nats")]
    return row_losses(_balanced_kl, [posterior, prior], numbers, W, posterior.shape[:-2])


def simnorm(x: ArrayLike, group_size: int = 8) -> jax.Array:
    """Take a softmax over each group of adjacent features, as TD-MPC2 does (Hansen et al., 2024).

    This simplicial normalisation keeps a latent state bounded, however long a model is unrolled.

    Args:
        x: Features of shape ``(..., D)``.
        group_size: The number of features in a group, which must divide ``D``. It is static under
            ``jit``.

    Returns:
        Floats in the shape of ``x``. Each group sums to 1.

    >>> simnorm([3.0, 3.0, 0.0, -200.0], group_size=2).tolist()
    [0.5, 0.5, 1.0, 0.0]
    """
    x, size = _with_last_axis(x, "x"), as_count(group_size, "group_size", least=2)
    if x.shape[-1] % size:
        raise ValueError(f"group_size must divide the {x.shape[-1]} features of x, got {size}")
    return _simnorm(x, size)


def _with_last_axis(x: ArrayLike, name: str) -> Array:
    x = as_array(x, name)
    if x.shape[-1:] in ((), (0,)):
        raise ValueError(f"{name} must have a last axis that is not empty, got the shape {x.shape}")
    return x


@jax.jit
def _unimix(logits: jax.Array, share: jax.Array) -> jax.Array:
    logits = as_floats(logits)
    share, is_allowed = share.astype(logits.dtype), logits != -jnp.inf
    count = is_allowed.astype(logits.dtype).sum(axis=-1, keepdims=True)
    probas = (1 - share) * jax.nn.softmax(logits) + share / count
    # With a share of 0 a probability can round to 0, and the slope of its logarithm is infinite.
    is_mixed = is_allowed & (share > 0)
    return jnp.where(is_mixed, jnp.log(jnp.where(is_mixed, probas, 1)), jax.nn.log_softmax(logits))


@jax.jit
def _straight_through(rng: Key, logits: jax.Array) -> jax.Array:
    probas = jax.nn.softmax(logits := as_floats(logits))
    U = draws.uniform(rng, logits.shape, logits.dtype, minval=jnp.finfo(logits.dtype).tiny)
    # Each class runs an exponential race at the rate of its probability, and the first one wins.
    winners = jnp.argmax(probas / -jnp.log(U), axis=-1)
    one_hot = jax.nn.one_hot(winners, logits.shape[-1], dtype=logits.dtype)
    return one_hot + (probas - jax.lax.stop_gradient(probas))


def _balanced_kl(
    posterior: jax.Array, prior: jax.Array, balance: jax.Array, free_nats: jax.Array
) -> jax.Array:
    def kl(logQ: jax.Array, logP: jax.Array) -> jax.Array:
        return masked_sum(jnp.exp(logQ), logQ - logP).sum(axis=-1)

    logQ, logP = jax.nn.log_softmax(posterior), jax.nn.log_softmax(prior)
    dynamics = kl(jax.lax.stop_gradient(logQ), logP)
    representation = kl(logQ, jax.lax.stop_gradient(logP))
    both = masked_sum(jnp.stack([balance, 1 - balance]), jnp.stack([dynamics, representation], -1))
    return jnp.where(both <= free_nats, free_nats, both)  # the two terms have the same value


@partial(jax.jit, static_argnums=1)
def _simnorm(x: jax.Array, size: int) -> jax.Array:
    groups = as_floats(x).reshape(*x.shape[:-1], x.shape[-1] // size, size)
    return jax.nn.softmax(groups).reshape(x.shape)
