"""Checks what learners are given."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import require
from coaxlike._base.transitions import TransitionBatch
from coaxlike.approximators.memory import has_memory
from coaxlike.typing import Batch

_NUMBERS = ("logP", "Rn", "In", "logP_next", "W")  # the fields with one number a row
_ARRAY = jax.Array | np.ndarray | np.generic | float | int | None


def check_kind(name: str, value: Any, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        hint = ". Train one with memory by learners.Learner" if has_memory(value) else ""
        raise TypeError(f"{name} must be {wanted}, got {type(value).__name__}{hint}")


def check_batch(batch: Any) -> None:
    """Raise unless every field has the same number of rows, and the numbers are one a row."""
    check_kind("transition_batch", batch, TransitionBatch, "a TransitionBatch")
    for name in _NUMBERS:
        check_kind(f"transition_batch.{name}", getattr(batch, name), _ARRAY, "an array")
    size = jnp.shape(batch.Rn)
    if len(size) != 1 or size == (0,):
        raise ValueError(f"transition_batch.Rn must have shape (B,) with B > 0, got {size}")
    for name, field in batch.items():
        is_flat = name in _NUMBERS
        if name in ("idx", "extra_info") or field is None:
            continue
        for shape in [jnp.shape(field)] if is_flat else map(jnp.shape, jax.tree.leaves(field)):
            if (shape if is_flat else shape[:1]) != size:
                wanted = f"shape {size}" if is_flat else f"{size[0]} rows"
                raise ValueError(
                    f"transition_batch.{name} must have {wanted}, as Rn has, got shape {shape}"
                )
    # A NaN passes here, and is caught with the gradient.
    W, In = batch.W, batch.In
    require(~(W < 0), ValueError, "transition_batch.W must not be negative, got {got}", W)
    if In is not None:  # a negative discount serves a game in which two players take turns
        message = "transition_batch.In must be a discount, of size 1 at most, got {got}"
        require(~(abs(In) > 1) | (W == 0), ValueError, message, In)


def field_of(batch: TransitionBatch, name: str, user: object) -> Batch:
    """A field of a batch that may not be ``None``."""
    if (value := getattr(batch, name)) is None:
        raise ValueError(f"{type(user).__name__} needs transition_batch.{name}, got None")
    return value
