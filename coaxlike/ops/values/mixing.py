"""Mixes the action values of a team's agents into one value for the team."""

import jax
import jax.numpy as jnp

from coaxlike.ops.arrays.arguments import as_array, as_floats
from coaxlike.ops.arrays.rows import shaped
from coaxlike.typing import ArrayLike


def vdn(Q: ArrayLike, *, alive: ArrayLike | None = None) -> jax.Array:
    r"""Add up the agents' values, as value-decomposition networks do (Sunehag et al., 2018).

    .. math:: Q_\text{team} = \sum_i Q_i

    Args:
        Q: The value of each agent's chosen action, of shape ``(..., num_agents)``.
        alive: A mask of that shape. An agent that is not alive counts as 0 and gets no gradient,
            even if its value is NaN or infinite.

    Returns:
        Floats of shape ``(...)``.

    >>> vdn([[1, 2, 4]], alive=[[1, 1, 0]]).tolist()
    [3.0]
    """
    return _living(Q, alive).sum(axis=-1)


def qmix(
    Q: ArrayLike,
    W1: ArrayLike,
    b1: ArrayLike,
    W2: ArrayLike,
    b2: ArrayLike,
    *,
    alive: ArrayLike | None = None,
) -> jax.Array:
    r"""Mix the agents' values by the monotonic network of QMIX (Rashid et al., 2018).

    .. math:: Q_\text{team} = \operatorname{elu}(Q\,|W_1| + b_1) \cdot |W_2| + b_2

    The result never falls as an agent's value rises, so the agents' greedy actions are together
    the team's. :class:`~coaxlike.QMixer` computes the weights from the global state.

    Args:
        W1: Of shape ``(..., num_agents, units)``. Each row has weights of its own.
        b1: Of shape ``(..., units)``.
        W2: Of shape ``(..., units)``.
        b2: Of shape ``(...)``.

    The other arguments and the result are those of :func:`vdn`.

    >>> float(qmix([1, 2], [[-1], [2]], [1], [-2], 0.5))
    12.5
    """
    Q, W1 = _living(Q, alive), as_array(W1, "W1")
    if W1.shape[:-1] != Q.shape:
        raise ValueError(
            f"W1 must have the shape {Q.shape} of Q and then an axis of units, got {W1.shape}"
        )
    hidden, of = (*Q.shape[:-1], W1.shape[-1]), "the hidden layer"
    b1, W2 = as_floats(shaped(b1, "b1", hidden, of)), as_floats(shaped(W2, "W2", hidden, of))
    X = jax.nn.elu((Q[..., None] * abs(as_floats(W1))).sum(axis=-2) + b1)
    return (X * abs(W2)).sum(axis=-1) + as_floats(shaped(b2, "b2", Q.shape[:-1], "the result"))


def _living(Q: ArrayLike, alive: ArrayLike | None) -> jax.Array:
    Q = as_floats(as_array(Q, "Q"))
    if not Q.ndim:
        raise ValueError("Q must have a last axis of agents, got a single value")
    return (
        Q if alive is None else jnp.where(shaped(alive, "alive", Q.shape, "Q").astype(bool), Q, 0)
    )
