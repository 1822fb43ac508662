"""Flow policies, which carry Gaussian noise at time 0 to an action at time 1."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp

from coaxlike._base.limits import MOST_UNROLLED
from coaxlike.ops.arrays.arguments import as_array, as_count, as_floats
from coaxlike.ops.arrays.rows import row_losses, shaped, zero_rows
from coaxlike.ops.sampling import draws
from coaxlike.typing import ArrayLike, Key

#: Maps points of shape ``(..., D)`` and times of shape ``(..., 1)`` to velocities.
Velocity: TypeAlias = Callable[[jax.Array, jax.Array], ArrayLike]


def flow_matching_loss(
    rng: Key, velocity: Velocity, A: ArrayLike, *, W: ArrayLike | None = None
) -> jax.Array:
    r"""Compute the loss of flow matching on straight paths (Lipman et al., 2023), as FQL does.

    .. math:: \frac1D \bigl\| v\bigl((1 - t) z + t a, t\bigr) - (a - z) \bigr\|^2 \qquad
        z \sim N(0, I), \quad t \sim U(0, 1)

    Each row draws its own noise and time. :func:`flow_sample` then draws from what was learned.

    Args:
        rng: A JAX random key.
        velocity: The function :math:`v`, such as ``partial(network, S)``. It takes points in the
            shape of ``A`` and times of shape ``(..., 1)``, and gives an array in the shape of
            ``A``. The gradient flows through it.
        A: The actions, or any data, of shape ``(..., D)``. They get no gradient.
        W: Weights of shape ``(...)``, which multiply the losses. A row of weight 0 gives 0, and its
            action is not read.

    Returns:
        Floats of shape ``(...)``.

    >>> import jax
    >>> toward_3 = lambda X, t: (3 - X) / (1 - t)
    >>> bool(flow_matching_loss(jax.random.key(0), toward_3, [3.0]) < 1e-6)
    True
    """
    X = jax.lax.stop_gradient(_points(A, "A"))
    rows = X.shape[:-1]
    if W is not None:
        X = zero_rows(X, ~shaped(W, "W", rows, "the rows").astype(bool))
    X_t, t, target = _on_paths(rng, X)
    return row_losses(_mean_square, [_evaluate(velocity, X_t, t)], [target], W, rows)


def flow_sample(velocity: Velocity, noise: ArrayLike, num_steps: int = 10) -> jax.Array:
    r"""Carry noise along a flow by Euler's method, as flow Q-learning does (Park et al., 2025).

    .. math:: x_{k+1} = x_k + \frac1n v(x_k, k / n) \qquad k = 0, \dots, n - 1

    The steps are unrolled, so ``velocity`` may call any network, even one that draws or has state.
    The result has a gradient, and is not clipped to the space of actions.

    Args:
        velocity: The function :math:`v`, as in :func:`flow_matching_loss`.
        noise: The standard normal :math:`x_0`, of shape ``(..., D)``.
        num_steps: The number :math:`n`, which is static under ``jit``.

    Returns:
        The points :math:`x_n`, in the shape of ``noise``.

    >>> flow_sample(lambda X, t: X, [[4.0], [8.0]], num_steps=2).tolist()
    [[9.0], [18.0]]
    """
    X, num_steps = _points(noise, "noise"), as_count(num_steps, "num_steps", most=MOST_UNROLLED)
    for k in range(num_steps):
        t = jnp.full((*X.shape[:-1], 1), k / num_steps, X.dtype)
        X = X + _evaluate(velocity, X, t) / num_steps
    return X


def _points(X: ArrayLike, name: str) -> jax.Array:
    X = as_array(X, name)
    if X.shape[-1:] in ((), (0,)):
        raise ValueError(f"{name} must have the shape (..., D), with D above 0, got {X.shape}")
    return as_floats(X)


def _evaluate(velocity: Velocity, X: jax.Array, t: jax.Array) -> jax.Array:
    if not callable(velocity):
        raise TypeError(f"velocity must be a function of points and times, got {velocity!r}")
    return jnp.asarray(shaped(velocity(X, t), "the velocity", X.shape, "its points"), X.dtype)


@jax.jit
def _on_paths(rng: Key, A: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return a random point on a path from noise to each row, its time and its velocity."""
    keys = draws.split(rng)
    noise = draws.normal(keys[0], A.shape, A.dtype)
    t = draws.uniform(keys[1], (*A.shape[:-1], 1), A.dtype)
    return (1 - t) * noise + t * A, t, A - noise


def _mean_square(prediction: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.square(prediction - target).mean(axis=-1)
