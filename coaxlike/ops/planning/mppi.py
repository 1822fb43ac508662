"""Model predictive path integral control, which plans continuous actions by sampling."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike._base.limits import MOST_UNROLLED
from coaxlike.ops.arrays.arguments import as_array, as_count, as_floats, promoted
from coaxlike.ops.arrays.means import masked_product
from coaxlike.ops.arrays.rows import by_row, not_negative, positive, readable, shaped
from coaxlike.ops.sampling import draws
from coaxlike.typing import Array, ArrayLike, Key, Scalar

_categorical = draws.without_loop(jax.random.categorical)


class Plan(NamedTuple):
    """What :func:`mppi` gives. The leading axes ``...`` are those of its ``warm_start``.

    Attributes:
        A: The action to take now, of shape ``(..., D)``.
        warm_start: What to pass at the next step. It is ``mean`` without its first step, and with
            the middle of the bounds as its last.
        mean: The weighted mean of the last round's elites, of shape ``(..., H, D)``.
        std: Their deviation, of the same shape, within its limits and in the units of the actions.
        value: The weighted mean of their scores, of shape ``(...)``.

    >>> Plan._fields
    ('A', 'warm_start', 'mean', 'std', 'value')
    """

    A: jax.Array
    warm_start: jax.Array
    mean: jax.Array
    std: jax.Array
    value: jax.Array


class _Elites(NamedTuple):
    A: jax.Array  # (H, E, ..., D), with the best first
    weights: jax.Array  # (E, ...)
    value: jax.Array


def mppi(
    rng: Key,
    score: Callable[[jax.Array], ArrayLike],
    warm_start: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    *,
    proposals: ArrayLike | None = None,
    greedy: bool = False,
    num_samples: int = 512,
    num_elites: int = 64,
    num_iterations: int = 6,
    temperature: Scalar = 2.0,
    min_std: Scalar = 0.05,
    max_std: Scalar = 2.0,
) -> Plan:
    r"""Plan by MPPI (Williams et al., 2017), in the form of TD-MPC2 (Hansen et al., 2024).

    Each round draws sequences of ``H`` actions from a Gaussian, clips them to the bounds, and
    scores them. The Gaussian is then fitted to the best ones, the elites, with the weights

    .. math:: w_i \propto \exp(\text{score}_i / \tau)

    Each row plans by itself. The rounds are unrolled, so ``score`` may call any network, even one
    that draws. The result has no gradient. The counts and ``greedy`` are static under ``jit``.

    Args:
        rng: A JAX random key.
        score: A function from candidates of shape ``(H, N, ..., D)``, with time first, to their
            returns, of shape ``(N, ...)``. A score of ``-inf`` rules a candidate out, unless all
            have it. NaN or ``inf`` is an error, and under your own ``jit`` gives a plan of NaN.
        warm_start: The first round's mean, of shape ``(..., H, D)``, which is clipped to the
            bounds. Pass zeros when an episode starts, and then the last plan's ``warm_start``.
        low: The least action, as one finite number or with the shape ``(D,)``.
        high: The greatest action, in the same form.
        proposals: Further candidates for every round, such as a policy's, of shape
            ``(H, P, ..., D)``. They are clipped too. ``N`` is ``num_samples + P``.
        greedy: Whether the action is that of the best elite. Otherwise an elite is drawn by its
            weight, and gets noise of the fitted deviation, to explore.
        num_samples: The number of sequences that a round draws.
        num_elites: The number of candidates that the Gaussian is fitted to.
        num_iterations: The number of rounds.
        temperature: :math:`\tau`, in units of the score. TD-MPC2 multiplies by its 0.5, which is 2
            here. At infinity the weights are equal, as in the cross-entropy method.
        min_std: The least deviation, as a multiple of ``(high - low) / 2``.
        max_std: The greatest deviation, in the same units. Each call starts from it.

    >>> import jax, jax.numpy as jnp
    >>> def score(A):  # the best plan is 1, 2, 3
    ...     return -100 * jnp.square(A[..., 0].T - jnp.arange(1.0, 4.0)[None]).sum(axis=1)
    >>> plan = mppi(jax.random.key(0), score, jnp.zeros((3, 1)), low=-5, high=5, greedy=True)
    >>> plan.A.round().tolist(), plan.warm_start.round().tolist()
    ([1.0], [[2.0], [3.0], [0.0]])
    """
    if not callable(score):
        raise TypeError(f"score must be a function of the candidates, got {score!r}")
    if not isinstance(greedy, bool):
        raise TypeError(f"greedy must be True or False, got {greedy!r}")
    mean = _time_first(warm_start)
    bounds = _checked_bounds(low, high, mean)
    proposals = _checked_proposals(proposals, mean)
    num_samples, num_elites = _checked_sizes(num_samples, num_elites, proposals.shape[1])
    num_iterations = as_count(num_iterations, "num_iterations", most=MOST_UNROLLED)
    temperature = jnp.asarray(positive(temperature, "temperature"), mean.dtype)
    limits = _checked_limits(min_std, max_std, bounds)

    keys, std = draws.split(rng, num_iterations + 1), limits[1]
    is_broken = jnp.zeros(mean.shape[1:-1], bool)
    for i in range(num_iterations):
        A = _candidates(keys[i], mean, std, proposals, bounds, num_samples)
        scores = shaped(score(A), "the scores", A.shape[1:-1], "the candidates' axes (N, ...)")
        scores = jax.lax.stop_gradient(jnp.asarray(scores, mean.dtype))
        require(scores < jnp.inf, ValueError, "a score must be finite or -inf, got {got}", scores)
        is_broken |= ~(scores < jnp.inf).all(axis=0)
        elites, mean, std = _fit(A, scores, temperature, limits, num_elites)
    return _plan(keys[-1], elites, mean, std, bounds, is_broken, greedy)


def _finite(x: Array, name: str) -> Array:
    x = readable(x)
    require((x > -jnp.inf) & (x < jnp.inf), ValueError, f"{name} must be finite, got {{got}}", x)
    return x


def _time_first(warm_start: ArrayLike) -> jax.Array:
    mean = as_array(warm_start, "warm_start")
    if mean.ndim < 2 or 0 in mean.shape[-2:]:
        raise ValueError(
            "warm_start must have the shape (..., H, D), for H steps of actions of D numbers, got "
            f"{mean.shape}"
        )
    _finite(mean, "warm_start")
    return jnp.moveaxis(jax.lax.stop_gradient(as_floats(mean)), -2, 0)


def _checked_bounds(low: ArrayLike, high: ArrayLike, mean: jax.Array) -> jax.Array:
    """Return the two bounds, each in the shape of the mean."""
    bounds: list[Array] = []
    for name, given in {"low": low, "high": high}.items():
        bound = as_array(given, name)
        if bound.shape not in ((), mean.shape[-1:]):
            raise ValueError(
                f"{name} must be a single number or have the shape {mean.shape[-1:]} of an action, "
                f"got {bound.shape}"
            )
        bounds.append(_finite(bound, name))
    least, most = promoted(*bounds)
    require(least <= most, ValueError, "high must not be below low, got {got}", most)
    return jnp.stack([jnp.broadcast_to(jnp.asarray(x, mean.dtype), mean.shape) for x in bounds])


def _checked_proposals(proposals: ArrayLike | None, mean: jax.Array) -> jax.Array:
    if proposals is None:
        return mean[:, None][:, :0]
    proposals = as_array(proposals, "proposals")
    if proposals.ndim < 2 or (proposals.shape[0], *proposals.shape[2:]) != mean.shape:
        wanted = ", ".join(map(str, (mean.shape[0], "P", *mean.shape[1:])))
        raise ValueError(
            f"proposals must have the shape ({wanted}), with time first, got {proposals.shape}"
        )
    return jax.lax.stop_gradient(jnp.asarray(proposals, mean.dtype))


def _checked_sizes(num_samples: int, num_elites: int, num_proposals: int) -> tuple[int, int]:
    num_samples = as_count(num_samples, "num_samples")
    if as_count(num_elites, "num_elites") > num_samples + num_proposals:
        raise ValueError(
            f"num_elites must be at most the {num_samples + num_proposals} candidates, got "
            f"{num_elites}"
        )
    return num_samples, int(num_elites)


def _checked_limits(min_std: Scalar, max_std: Scalar, bounds: jax.Array) -> jax.Array:
    """Return the least and the greatest deviation, in the units of the actions."""
    limits = readable(not_negative(min_std, "min_std")), readable(positive(max_std, "max_std"))
    least, most = promoted(*limits)
    message = "max_std must be finite and at least min_std, got {got}"
    require((least <= most) & (most < jnp.inf), ValueError, message, most)
    half_width = (bounds[1] - bounds[0]) / 2
    return jnp.stack([jnp.asarray(x, bounds.dtype) * half_width for x in limits])


@partial(jax.jit, static_argnums=5)
def _candidates(
    rng: Key, mean: jax.Array, std: jax.Array, proposals: jax.Array, bounds: jax.Array, count: int
) -> jax.Array:
    noise = draws.normal(rng, (mean.shape[0], count, *mean.shape[1:]), mean.dtype)
    A = jnp.clip(mean, *bounds)[:, None] + std[:, None] * noise
    return jnp.clip(jnp.concatenate([A, proposals], axis=1), *bounds[:, :, None])


@partial(jax.jit, static_argnums=4)
def _fit(
    A: jax.Array, scores: jax.Array, temperature: jax.Array, limits: jax.Array, count: int
) -> tuple[_Elites, jax.Array, jax.Array]:
    """Return the elites, and the mean and the deviation of the Gaussian that is fitted to them."""
    best = jax.lax.top_k(jnp.moveaxis(scores, 0, -1), count)
    top, indices = (jnp.moveaxis(x, -1, 0) for x in best)
    A = jnp.take_along_axis(A, indices[None, ..., None], axis=1)
    logits = jnp.where(top == -jnp.inf, -jnp.inf, (top - top[:1]) / temperature)
    weights = jax.nn.softmax(jnp.where(top[:1] == -jnp.inf, 0, logits), axis=0)
    mean = (weights[None, ..., None] * A).sum(axis=1)
    variance = (weights[None, ..., None] * jnp.square(A - mean[:, None])).sum(axis=1)
    value = masked_product(weights, top).sum(axis=0)
    return _Elites(A, weights, value), mean, jnp.clip(jnp.sqrt(variance), *limits)


@partial(jax.jit, static_argnums=6)
def _plan(
    rng: Key,
    elites: _Elites,
    mean: jax.Array,
    std: jax.Array,
    bounds: jax.Array,
    is_broken: jax.Array,
    greedy: bool,
) -> Plan:
    A = elites.A[0, 0]
    if not greedy:
        keys = draws.split(rng)
        chosen = _categorical(keys[0], jnp.log(elites.weights), axis=0)
        A = jnp.take_along_axis(elites.A[0], chosen[None, ..., None], axis=0)[0]
        A = jnp.clip(A + std[0] * draws.normal(keys[1], A.shape, A.dtype), *bounds[:, 0])
    shifted = jnp.concatenate([mean[1:], bounds[:, :1].mean(axis=0)])
    fields = A, *(jnp.moveaxis(x, 0, -2) for x in (shifted, mean, std)), elites.value
    return Plan._make(jnp.where(by_row(is_broken, x), jnp.nan, x) for x in fields)
