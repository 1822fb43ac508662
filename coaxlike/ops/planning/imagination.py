"""The returns and the weights of the steps that a model imagines.

Step ``t`` takes an action in state ``t``, and leads to state ``t + 1``. State 0 is the root. Each
array holds what *follows* the action: its reward, whether the episode goes on, and the next value.
"""

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike.ops.arrays.arguments import as_array, as_floats
from coaxlike.ops.arrays.rows import as_flags, fraction, shaped
from coaxlike.ops.values.returns import lambda_returns
from coaxlike.ops.values.timelines import decayed
from coaxlike.typing import Array, ArrayLike, Scalar


def imagined_returns(
    R: ArrayLike,
    V_next: ArrayLike,
    continues: ArrayLike,
    gamma: Scalar,
    lambda_: Scalar,
    *,
    differentiable: bool = False,
) -> jax.Array:
    r"""Compute the :math:`\lambda`-returns of imagined steps, as in Dreamer (Hafner et al., 2023).

    .. math:: G_t = R_t + \gamma c_t \left((1 - \lambda) V'_t + \lambda G_{t+1}\right)

    The last step has :math:`G_t = R_t + \gamma c_t V'_t`. Nothing is read beyond a :math:`c_t` of
    0, not even NaN. With ``lambda_=1``, the first return is the score of a plan.

    Args:
        R: The reward of each step, of shape ``(H, ...)``.
        V_next: The value :math:`V'_t` of the state that each step leads to, of the same shape.
        continues: The probability :math:`c_t` that the episode goes on after each step, of the same
            shape. Bools will do, and so will one number for all steps.
        gamma: The discount, in ``[0, 1]``.
        lambda_: As in :func:`lambda_returns`.
        differentiable: Whether a gradient passes through the result, as it must for an actor that
            learns through the model's dynamics. This argument is static under ``jit``.

    Returns:
        Floats of the shape of ``R``.

    >>> imagined_returns([1, 4, 100], [9, 9, 0], [1, 0, 1], gamma=0.5, lambda_=1).tolist()
    [3.0, 4.0, 100.0]
    """
    R = as_array(R, "R")
    if np.shape(continues := as_array(continues, "continues")):
        shaped(continues, "continues", R.shape, "R")
    discounts = jnp.broadcast_to(_discounts(continues, gamma), R.shape)
    never = jnp.zeros_like(discounts, bool)
    args = R, V_next, never, never, discounts, lambda_
    return lambda_returns(*args, differentiable=differentiable)


def imagined_weights(
    continues: ArrayLike, gamma: Scalar, *, root_terminated: ArrayLike | None = None
) -> jax.Array:
    r"""Weigh each imagined step by the discounted probability that it is taken at all.

    .. math:: W_t = \prod_{k<t} \gamma c_k

    The step that ends an episode still counts, and those after it do not. These are the weights of
    Dreamer's actor and critic (Hafner et al., 2023). For a model that is unrolled along a replayed
    window, pass ``~(terminated | truncated)``, and TD-MPC's :math:`\rho` as ``gamma``.

    Args:
        continues: The probability :math:`c_t` that the episode goes on after each step, or bools,
            of shape ``(H, ...)``.
        gamma: The discount, in ``[0, 1]``.
        root_terminated: Bools of shape ``(...)``, which are true where the first state is terminal.
            All the weights of such a row are 0.

    Returns:
        Floats of the shape of ``continues``, which have no gradient.

    >>> imagined_weights([1, 0, 1], gamma=0.5).tolist()
    [1.0, 0.5, 0.0]
    """
    continues = as_array(continues, "continues")
    if not continues.ndim:
        raise ValueError("continues must have a leading time axis, got a single value")
    rows = continues.shape[1:]
    if root_terminated is None:
        root_terminated = np.zeros(rows, bool)
    is_over = as_flags(root_terminated, "root_terminated", rows, "one step of continues")
    return _weights(_discounts(continues, gamma), is_over)


def _discounts(continues: Array, gamma: Scalar) -> jax.Array:
    probas = as_floats(fraction(continues, "continues", continues.shape))
    return probas * jnp.asarray(fraction(gamma, "gamma"), probas.dtype)


@jax.jit
def _weights(discounts: jax.Array, is_over: jax.Array) -> jax.Array:
    discounts = jax.lax.stop_gradient(discounts)
    root = jnp.where(is_over.astype(bool)[None], 0, jnp.ones_like(discounts[:1]))
    # Unlike cumprod, this product stays 0 where a model gives NaN beyond the end of an episode.
    return jax.lax.associative_scan(decayed, jnp.concatenate([root, discounts[:-1]]))
