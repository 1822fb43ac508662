"""Keeps a step that is not finite from being taken."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from coaxlike._base.checks import Failure, is_traced, on_failure, require
from coaxlike.errors import NonFiniteError
from coaxlike.ops.trees.diagnostics import max_and_norm, stays_finite
from coaxlike.typing import PyTree

# Each skipped update raises a learner's skip level by 9, and each other update lowers it by 1. So
# it reaches its limit after ten skips in a row, or soon if more than one in ten are skipped.
_RISE, SKIP_LIMIT = 9, 90


class Weights(NamedTuple):
    """All that a step changes."""

    params: PyTree
    optimizer_state: PyTree
    function_state: PyTree


def guarded(
    who: str, old: Weights, new: Weights, grads: PyTree, loss: jax.Array | None
) -> tuple[Weights, jax.Array | None]:
    """Return the result of a step. Where no error can be raised, skip a bad step.

    Returns:
        The new values, and whether the step was skipped, or ``None`` if a bad one raises.
    """
    ok = stays_finite(old, new, given=(grads, loss))
    if on_failure() is Failure.RAISED or not is_traced(ok):
        message = (
            f"{who} met a gradient or a loss of {{got}}, which is not finite or gives weights or "
            "a state that are not, and has changed nothing. Look for NaN and huge numbers in the "
            "batch, the networks and the learning rate."
        )
        largest, _ = max_and_norm(grads)
        if loss is not None:
            largest = jnp.where(jnp.isfinite(loss), largest, loss.astype(largest.dtype))
        require(ok, NonFiniteError, message, largest)
        return new, None
    return jax.tree.map(lambda x, y: jnp.where(ok, x, y), new, old), ~ok


def skip_level(who: str, level: jax.Array, skipped: jax.Array) -> jax.Array:
    """Return the level after one more update. A compiled run stops if it reaches its limit."""
    level = jnp.clip(level + jnp.where(skipped, _RISE, -1), 0, SKIP_LIMIT).astype(level.dtype)
    require(level < SKIP_LIMIT, NonFiniteError, keeps_skipping(who))
    return level


def keeps_skipping(who: str) -> str:
    return (
        f"{who} keeps skipping its updates, because a gradient or a loss is not finite. Look for "
        "NaN and huge numbers in the batches, the networks and the learning rate."
    )
