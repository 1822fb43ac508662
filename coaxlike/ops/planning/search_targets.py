"""What a network learns from a search: its policy, and MuZero's targets over unrolled steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from coaxlike.ops.arrays.arguments import as_array, as_count, as_floats
from coaxlike.ops.arrays.means import masked_cross_entropy
from coaxlike.ops.arrays.rows import alike, row_losses, shaped, zero_rows
from coaxlike.ops.values.games import player_signs
from coaxlike.ops.values.returns import n_step_returns
from coaxlike.typing import ArrayLike


def softmax_cross_entropy(
    logits: ArrayLike, probas: ArrayLike, W: ArrayLike | None = None
) -> jax.Array:
    r"""Compute :math:`-\sum_a p_a \log \operatorname{softmax}(z)_a`, where logits may be masked.

    It is the policy's loss in AlphaZero (Silver et al., 2018). An action whose logit is ``-inf``
    and whose target is 0 adds nothing to the loss or to its gradient.

    Args:
        logits: The logits :math:`z`, of shape ``(..., n)``.
        probas: The target :math:`p`, of the same shape. It gets no gradient.
        W: A weight for each row. A row of weight 0 gives 0, even if it holds NaN.

    Returns:
        A loss for each row, of shape ``(...)``.

    >>> float(softmax_cross_entropy([0.0, float("-inf")], [1.0, 0.0]))
    0.0
    """
    logits, probas = alike(logits=logits, probas=probas)
    if not logits.ndim:
        raise ValueError("logits must have the shape (..., n), got a single value")
    return row_losses(masked_cross_entropy, [logits], [probas], W, logits.shape[:-1])


class UnrolledTargets(NamedTuple):
    """What :func:`muzero_targets` gives for a model that is unrolled for ``K`` steps.

    Position 0 is the first observation, and step ``k`` leads from position ``k`` to ``k + 1``.
    Each weight is 1 or 0, and a target of weight 0 is 0.

    Attributes:
        V: The value of each position, of shape ``(K + 1, ...)``.
        V_weight: Its weight.
        policy: The policy at each position, of shape ``(K + 1, ..., n)``.
        policy_weight: Its weight, of shape ``(K + 1, ...)``.
        R: The reward of each step, of shape ``(K, ...)``.
        terminated: Whether the episode has terminated in that step or before it.
        step_weight: The weight of ``R`` and of ``terminated``.

    >>> UnrolledTargets._fields[:2]
    ('V', 'V_weight')
    """

    V: jax.Array
    V_weight: jax.Array
    policy: jax.Array
    policy_weight: jax.Array
    R: jax.Array
    terminated: jax.Array
    step_weight: jax.Array


def muzero_targets(
    R: ArrayLike,
    V_next: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: ArrayLike,
    n: int,
    *,
    policy: ArrayLike,
    num_steps: int,
    player: ArrayLike | None = None,
    next_player: ArrayLike | None = None,
) -> UnrolledTargets:
    """Compute the targets for a model that is unrolled from the first step of each window.

    They are those of MuZero (Schrittwieser et al., 2020). Nothing is read from a later episode:

    - A termination leads to an absorbing state. From there on the values and the rewards are 0,
      which the model learns, and there is no policy to learn.
    - After a truncation, the final observation has its ``V_next`` and no policy. What would have
      followed is unknown, so it has no weight.

    Args:
        R: The rewards, of shape ``(T, ...)``. ``T`` must be above ``num_steps``. Every value has
            its ``n`` rewards if ``T`` is ``num_steps + n``.
        policy: The search's policy at each step, of shape ``(T, ..., n_actions)``.
        num_steps: The number ``K`` of steps that the model takes. It is static under ``jit``.
        player: In a zero-sum game of two, who moved in each step. Rewards and values are then for
            the player to move, as in :func:`zero_sum_returns`.
        next_player: Who moves at each step's successor. It goes with ``player``.

    The other arguments are those of :func:`n_step_returns`. The result has no gradient.

    >>> steps = [1, 2, 4, 8], [8, 8, 8, 8], [0, 1, 0, 0], [0, 0, 0, 0]
    >>> targets = muzero_targets(*steps, gamma=0.5, n=1, policy=[[1, 0]] * 4, num_steps=3)
    >>> targets.V.tolist(), targets.R.tolist(), targets.policy_weight.tolist()
    ([5.0, 2.0, 0.0, 0.0], [1.0, 2.0, 0.0], [1.0, 1.0, 0.0, 0.0])
    """
    R, policy = as_array(R, "R"), as_array(policy, "policy")
    V_next, K = shaped(V_next, "V_next", R.shape, "R"), as_count(num_steps, "num_steps", least=0)
    if (player is None) != (next_player is None):
        raise TypeError("player and next_player go together: pass both or neither")
    if player is None or next_player is None:
        G = n_step_returns(R, V_next, terminated, truncated, gamma, n)
    else:
        sign, next_sign = player_signs(player, next_player, R.shape)
        signed = sign * as_floats(R), next_sign * as_floats(V_next)
        G = sign * n_step_returns(*signed, terminated, truncated, gamma, n)
    if len(R) <= K:
        raise ValueError(f"{K} unrolled steps need windows of at least {K + 1} steps, got {len(R)}")
    if policy.shape[:-1] != R.shape:
        raise ValueError(
            f"policy must have the shape {R.shape} of R and then an axis of actions, got "
            f"{policy.shape}"
        )
    steps = R, V_next, as_array(terminated, "terminated"), as_array(truncated, "truncated")
    return _unrolled(G[: K + 1], policy[: K + 1], *(x[:K] for x in steps))


@jax.jit
def _unrolled(
    G: jax.Array,
    policy: jax.Array,
    R: jax.Array,
    V_next: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
) -> UnrolledTargets:
    def arrived(x: jax.Array) -> jax.Array:
        """Move what belongs to each step to the position that the step leads to."""
        return jnp.concatenate([jnp.zeros_like(x, shape=(1, *x.shape[1:])), x])

    terminated, truncated = terminated.astype(bool), truncated.astype(bool)
    is_over = arrived(jnp.cumsum(terminated | truncated, axis=0) > 0)
    is_absorbed = arrived(jnp.cumsum(terminated & ~is_over[:-1], axis=0) > 0)
    is_final = arrived(truncated & ~terminated & ~is_over[:-1])
    is_known = ~is_over | is_absorbed
    targets = UnrolledTargets(
        V=jnp.where(is_final, arrived(V_next.astype(G.dtype)), zero_rows(G, is_over)),
        V_weight=as_floats(is_known | is_final),
        policy=zero_rows(as_floats(policy), is_over),
        policy_weight=as_floats(~is_over),
        R=zero_rows(as_floats(R), is_over[:-1]),
        terminated=is_absorbed[1:],
        step_weight=as_floats(is_known[:-1]),
    )
    return jax.lax.stop_gradient(targets)
