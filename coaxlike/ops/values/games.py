"""Returns in games whose players take turns."""

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike.ops.arrays.arguments import as_array
from coaxlike.ops.arrays.rows import shaped
from coaxlike.ops.values.returns import lambda_returns
from coaxlike.typing import ArrayLike, Scalar


def zero_sum_returns(
    R: ArrayLike,
    V_next: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: ArrayLike,
    lambda_: Scalar,
    *,
    player: ArrayLike,
    next_player: ArrayLike,
    differentiable: bool = False,
) -> jax.Array:
    r"""Compute the :math:`\lambda`-returns of a two-player zero-sum game, for each step's mover.

    .. math:: G_t = R_t + \sigma_t \gamma \left((1 - \lambda) V'_t + \lambda G_{t+1}\right)

    :math:`\sigma_t` is 1 if the same player moves again, and otherwise -1.

    Args:
        R: The reward of the player who moved, of shape ``(T, ...)``.
        V_next: The value of each step's true successor to the player who moves there.
        player: The player who moved, 0 or 1, as in ``S["player"]``.
        next_player: The player who moves at the successor, as in ``S_next["player"]``.

    The other arguments and the result are those of :func:`lambda_returns`.

    >>> turns = {"player": [0, 1, 0], "next_player": [1, 0, 1]}
    >>> zero_sum_returns([0, 0, 1], [0, 0, 0], [0, 0, 1], [0, 0, 0], 1, 1, **turns).tolist()
    [1.0, -1.0, 1.0]
    """
    R = as_array(R, "R")
    V_next = shaped(V_next, "V_next", R.shape, "R")
    sign, next_sign = player_signs(player, next_player, R.shape)
    # Seen from player 0, the game is an ordinary sequence of rewards.
    args = sign * R, next_sign * V_next, terminated, truncated, gamma, lambda_
    return sign * lambda_returns(*args, differentiable=differentiable)


def player_signs(
    player: ArrayLike, next_player: ArrayLike, shape: tuple[int, ...]
) -> tuple[jax.Array, jax.Array]:
    """Return 1 for player 0 and -1 for player 1, before and after each step."""
    return _sign(player, "player", shape), _sign(next_player, "next_player", shape)


def _sign(player: ArrayLike, name: str, shape: tuple[int, ...]) -> jax.Array:
    player = shaped(player, name, shape, "R")
    message = f"{name} must be 0 or 1, got {{got}}"
    require((player == 0) | (player == 1), ValueError, message, player)
    return jnp.where(player == 0, 1.0, -1.0)
