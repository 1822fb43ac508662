"""Returns and advantages over time-major batches that run across the ends of episodes.

Every array has the shape ``(T, ...)`` of the rewards. Step ``t`` brings its own successor's value,
so nothing is read across a reset. The last step is treated as truncated.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike.ops.arguments import as_array, as_count, as_floats, as_scalar
from coaxlike.typing import Array, ArrayLike, Scalar


def discounted_returns(
    R: ArrayLike, V_next: ArrayLike, terminated: ArrayLike, truncated: ArrayLike, gamma: Scalar
) -> jax.Array:
    r"""The discounted sum of rewards to the end of the episode or of the batch.

    .. math:: G_t = R_t + \gamma G_{t+1}

    A terminated step has :math:`G_t = R_t`. A truncated step, like the last of the batch, has
    :math:`G_t = R_t + \gamma V'_t`. A step that is both counts as terminated.

    All the returns in this module end in this way, and carry no gradient. Nothing crosses the end
    of an episode, not even NaN. No array is broadcast.

    Args:
        R: The rewards, of shape ``(T, ...)``: time first, then any batch axes.
        V_next: The value :math:`V'_t` of each step's true successor, which at the end of an episode
            is the final observation. It is not read where the step terminated.
        terminated: Bools: whether each step reached a terminal state.
        truncated: Bools: whether the episode was cut off after each step, as by a time limit.
        gamma: The discount, one number in ``[0, 1]``. It may be traced.

    Returns:
        Floats of the shape of ``R``.

    >>> discounted_returns([1, 2, 4], [0, 8, 8], [0, 0, 1], [0, 1, 0], gamma=0.5).tolist()
    [4.0, 6.0, 4.0]
    """
    return lambda_returns(R, V_next, terminated, truncated, gamma, 1.0)


def n_step_returns(
    R: ArrayLike,
    V_next: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: Scalar,
    n: int,
) -> jax.Array:
    r"""The next ``n`` rewards and then a value, or fewer where the episode or the batch ends.

    .. math:: G_t = \sum_{k<n} \gamma^k R_{t+k} + \gamma^n V'_{t+n-1}

    ``n`` is static under ``jit``. The other arguments and the result are those of
    :func:`discounted_returns`.

    >>> n_step_returns([1, 2, 4], [8, 8, 8], [0, 0, 1], [0, 0, 0], gamma=0.5, n=2).tolist()
    [4.0, 4.0, 4.0]
    """
    steps = _checked(R, V_next, terminated, truncated, gamma)
    return _n_step_returns(steps, as_count(n, "n"))


def lambda_returns(
    R: ArrayLike,
    V_next: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: Scalar,
    lambda_: Scalar,
) -> jax.Array:
    r"""The targets of TD(:math:`\lambda`) (Sutton and Barto, 2018, chapter 12).

    .. math:: G_t = R_t + \gamma \left((1 - \lambda) V'_t + \lambda G_{t+1}\right)

    ``lambda_`` is one number in ``[0, 1]``, and may be traced. The other arguments and the result
    are those of :func:`discounted_returns`.

    >>> lambda_returns([1, 2], [4, 8], [0, 1], [0, 0], gamma=1, lambda_=0.5).tolist()
    [4.0, 2.0]
    """
    return _evaluate(_lambda_returns, _checked(R, V_next, terminated, truncated, gamma, lambda_))


def gae(
    R: ArrayLike,
    V: ArrayLike,
    V_next: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: Scalar,
    lambda_: Scalar,
) -> jax.Array:
    r"""Generalised advantage estimates (Schulman et al., 2016). Add ``V`` for the value targets.

    .. math:: A_t = \delta_t + \gamma \lambda A_{t+1} \qquad \delta_t = R_t + \gamma V'_t - V_t

    ``V`` is the value of the observation at which each step began. The other arguments and the
    result are those of :func:`lambda_returns`.

    >>> gae([1, 1, 1], [1, 2, 3], [2, 10, 8], [0, 0, 0], [0, 1, 0], 0.5, 0.5).tolist()
    [2.0, 4.0, 2.0]
    """
    return _evaluate(_gae, _checked(R, V_next, terminated, truncated, gamma, lambda_, V=V))


def vtrace(
    R: ArrayLike,
    V: ArrayLike,
    V_next: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: Scalar,
    lambda_: Scalar = 1.0,
    *,
    log_ratio: ArrayLike,
    max_ratio: Scalar = 1.0,
) -> tuple[jax.Array, jax.Array]:
    r"""The off-policy value targets and advantages of IMPALA (Espeholt et al., 2018).

    .. math::

        G_t &= V_t + \rho_t \delta_t + \gamma c_t (G_{t+1} - V_{t+1}) \\
        A_t &= \rho_t \left(\delta_t + \gamma \lambda (G_{t+1} - V_{t+1})\right)

    Here :math:`\rho_t = \min(\bar\rho, \pi_t / \mu_t)` and
    :math:`c_t = \lambda \min(1, \pi_t / \mu_t)`. :math:`\delta_t` and the positional arguments are
    those of :func:`gae`.

    Args:
        log_ratio: :math:`\log(\pi_t / \mu_t)`: the log-probability of each step's action under the
            policy being learned, less that under the policy that chose it.
        max_ratio: The positive limit :math:`\bar\rho`.

    Returns:
        The targets :math:`G` and the advantages :math:`A`, each of the shape of ``R``.

    >>> G, Adv = vtrace([1, 2], [0, 1], [1, 9], [0, 1], [0, 0], gamma=1, log_ratio=[0.0, 5.0])
    >>> G.tolist(), Adv.tolist()
    ([3.0, 2.0], [3.0, 1.0])
    """
    steps = _checked(R, V_next, terminated, truncated, gamma, lambda_, V=V, log_ratio=log_ratio)
    max_ratio = as_scalar(max_ratio, "max_ratio")
    require(max_ratio > 0, ValueError, "max_ratio must be positive, got {got}", max_ratio)
    return _evaluate(_vtrace, steps._replace(extra=(*steps.extra, cast(jax.Array, max_ratio))))


def retrace(
    R: ArrayLike,
    Q: ArrayLike,
    V_next: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: Scalar,
    lambda_: Scalar = 1.0,
    *,
    log_ratio: ArrayLike,
) -> jax.Array:
    r"""The off-policy action-value targets of Retrace (Munos et al., 2016).

    .. math::

        G_t = R_t + \gamma V'_t + \gamma c_{t+1} (G_{t+1} - Q_{t+1})
        \qquad c_t = \lambda \min(1, \pi_t / \mu_t)

    ``Q`` is the value of the action that each step took, and ``V_next`` the mean action value of
    its successor under the policy being learned. The other arguments are those of :func:`vtrace`.

    Returns:
        The targets :math:`G`, of the shape of ``R``.

    >>> retrace([1, 2], [0, 1], [4, 9], [0, 1], [0, 0], gamma=1, log_ratio=[0.0, 0.0]).tolist()
    [6.0, 2.0]
    """
    steps = _checked(R, V_next, terminated, truncated, gamma, lambda_, Q=Q, log_ratio=log_ratio)
    return _evaluate(_retrace, steps)


class _Steps(NamedTuple):
    R: jax.Array
    V_next: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    gamma: jax.Array
    lambda_: jax.Array
    extra: tuple[jax.Array, ...]

    def one_step(self) -> jax.Array:
        return self.R + self.gamma * jnp.where(self.terminated, 0, self.V_next)

    def ends(self) -> jax.Array:
        return (self.terminated | self.truncated).at[-1:].set(True)

    def ahead(self, x: jax.Array) -> jax.Array:
        """``gamma * x[t + 1]``, or 0 where there is no next step in the episode."""
        return jnp.where(self.ends(), 0, self.gamma * jnp.roll(x, -1, axis=0))

    def accumulate(self, terms: jax.Array, traces: jax.Array) -> jax.Array:
        """Solve ``x[t] = terms[t] + traces[t] * ahead(x)[t]``."""

        def step(later: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            term, decay = row
            x = term + jnp.where(decay == 0, 0, decay * later)  # a bare product would carry NaN
            return x, x

        decays = jnp.where(self.ends(), 0, self.gamma * traces)
        start = jnp.zeros_like(terms + decays, shape=terms.shape[1:])
        return jax.lax.scan(step, start, (terms, decays), reverse=True)[1]

    def prepared(self) -> "_Steps":
        steps = jax.lax.stop_gradient(jax.tree.map(as_floats, self))
        return steps._replace(
            terminated=self.terminated.astype(bool), truncated=self.truncated.astype(bool)
        )


def _checked(
    R: ArrayLike,
    V_next: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: Scalar,
    lambda_: Scalar = 1.0,
    **extra: ArrayLike,
) -> _Steps:
    given = {"R": R, "V_next": V_next, "terminated": terminated, "truncated": truncated, **extra}
    arrays = {name: as_array(x, name) for name, x in given.items()}
    shape = arrays["R"].shape
    if not shape:
        raise ValueError("R must have a leading time axis, got a single value")
    for name, x in arrays.items():
        if x.shape != shape:
            raise ValueError(f"{name} must have the shape {shape} of R, got {x.shape}")
        # Floats here are discounts, or arguments in the wrong order.
        if name in ("terminated", "truncated") and x.dtype.kind not in "biu":
            raise TypeError(f"{name} must be an array of bools, got one of {x.dtype}")
    R, V_next, terminated, truncated, *others = arrays.values()
    gamma, lambda_ = _fraction(gamma, "gamma"), _fraction(lambda_, "lambda_")
    # Those on the host become JAX arrays when they enter the compiled formula.
    return _Steps._make((R, V_next, terminated, truncated, gamma, lambda_, tuple(others)))


def _fraction(value: Scalar, name: str) -> Array:
    value = as_scalar(value, name)
    ok = (value >= 0) & (value <= 1)
    require(ok, ValueError, f"{name} must be in [0, 1], got {{got}}", value)
    return value


@partial(jax.jit, static_argnums=0)
def _evaluate(formula: Callable[..., Any], steps: _Steps) -> Any:
    steps = steps.prepared()
    return formula(steps, *steps.extra)


@partial(jax.jit, static_argnums=1)
def _n_step_returns(steps: _Steps, n: int) -> jax.Array:
    s = steps.prepared()

    def lengthen(_: int | jax.Array, G: jax.Array) -> jax.Array:
        return jnp.where(s.ends(), s.one_step(), s.R + s.ahead(G))

    # The first pass is made outside the loop to give the carry its type under shard_map.
    G = s.one_step()
    return G if n == 1 else jax.lax.fori_loop(2, min(n, len(G)), lengthen, lengthen(1, G))


def _lambda_returns(s: _Steps) -> jax.Array:
    inner = s.R + jnp.where(s.lambda_ == 1, 0, s.gamma * (1 - s.lambda_) * s.V_next)
    return s.accumulate(jnp.where(s.ends(), s.one_step(), inner), s.lambda_)


def _gae(s: _Steps, V: jax.Array) -> jax.Array:
    return s.accumulate(s.one_step() - V, s.lambda_)


def _vtrace(
    s: _Steps, V: jax.Array, log_ratio: jax.Array, max_ratio: jax.Array
) -> tuple[jax.Array, jax.Array]:
    rho, delta = jnp.minimum(jnp.exp(log_ratio), max_ratio), s.one_step() - V
    correction = s.accumulate(rho * delta, _traces(s, log_ratio))
    return V + correction, rho * (delta + s.lambda_ * s.ahead(correction))


def _retrace(s: _Steps, Q: jax.Array, log_ratio: jax.Array) -> jax.Array:
    return Q + s.accumulate(s.one_step() - Q, jnp.roll(_traces(s, log_ratio), -1, axis=0))


def _traces(s: _Steps, log_ratio: jax.Array) -> jax.Array:
    return s.lambda_ * jnp.exp(jnp.minimum(log_ratio, 0))
