"""Lets batched methods keep leading axes, such as time, while a network sees one batch axis."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Space

from coaxlike.envs.teams.spaces import with_shared_state
from coaxlike.ops.arrays.arguments import as_array
from coaxlike.ops.arrays.rows import Shape
from coaxlike.ops.spaces.encoders import OneHotEncoder, encoder_for
from coaxlike.ops.spaces.members import map_space
from coaxlike.typing import Action, Batch, Observation, PyTree

F = TypeVar("F", bound=Callable[..., Any])


def leading_axes(space: Space, X: Batch) -> Shape:
    """Return the axes that stand before the members of a space.

    They are ``()`` if ``X`` has any other form, which a preprocessor may yet accept or explain.
    """
    leads = set()

    def note(part: Space, x: Any) -> None:
        shape = x.shape if hasattr(x, "shape") else as_array(x, "a member of a space").shape
        count = -1 if part.shape is None else len(shape) - len(part.shape)
        leads.add(shape[:count] if count > 0 and shape[count:] == part.shape else ())

    try:
        map_space(note, space, X)
    except (TypeError, ValueError):
        return ()
    return leads.pop() if len(leads) == 1 else ()


def has_sample_axes(lead: Shape, rows: Shape) -> bool:
    """Return whether leading axes are those of some rows, with more axes in front."""
    return 0 < len(rows) < len(lead) and lead[-len(rows) :] == rows


def merged(space: Space, X: Batch, lead: Shape) -> Batch:
    """Broadcast members of a space to the leading axes ``lead``, and merge those into one."""

    def merge(part: Any, x: Any) -> Batch:
        x = as_array(x, "a member of a space")
        xp: Any = np if isinstance(x, np.ndarray) else jnp
        return xp.broadcast_to(x, (*lead, *part.shape)).reshape(math.prod(lead), *part.shape)

    return map_space(merge, space, X)


def restored(result: PyTree, lead: Shape, axis: int = 0) -> PyTree:
    """Give the batch axis of each array the shape ``lead``."""
    return jax.tree.map(lambda x: x.reshape(*x.shape[:axis], *lead, *x.shape[axis + 1 :]), result)


def as_rows(space: Space, X: Batch) -> Batch:
    """Check members of a space, and give them exactly one batch axis. Nothing else changes."""

    def rows_of(part: Space, x: Batch) -> jax.Array:
        encoder = encoder_for(part, clips=False)
        x = encoder.prepare(x)
        if isinstance(encoder, OneHotEncoder):  # it has subtracted the space's start
            x = x + np.array([encoder.starts], x.dtype)
        return jnp.asarray(encoder.as_rows(x))

    return map_space(rows_of, space, X)


def _flattened(f: Any, S: Batch, A: Batch) -> tuple[Shape, Batch, Batch]:
    """Return the leading axes of a call, and its observations and actions with one batch axis."""
    S = with_shared_state(f.observation_space, S)
    lead = leading_axes(f.observation_space, S)
    if A is not None and len(own := leading_axes(f.action_space, A)) > 1:
        if has_sample_axes(own, lead):
            lead = own
        if own == lead:
            A = merged(f.action_space, A, lead)
        elif len(lead) > 1 and own != (*lead, 1):
            raise ValueError(
                f"expected actions with the leading axes {lead} of the observations, or with "
                f"more axes in front of those, got the leading axes {own}"
            )
    return lead, merged(f.observation_space, S, lead) if len(lead) > 1 else S, A


def keeping_axes(method: F, axis: int = 0) -> F:
    """Decorate a method of a batch ``S``, and perhaps ``A``, so that it takes any leading axes.

    This goes inside ``compiled``, so that it adds nothing to the cost of an eager call. ``axis``
    is the batch axis of the method's result.
    """
    signature = inspect.signature(method)

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(self, *args, **kwargs).arguments
        lead, given["S"], A = _flattened(self, given["S"], given.get("A"))
        result = method(**given) if A is None else method(**{**given, "A": A})
        return restored(result, lead, axis) if len(lead) > 1 else result

    return cast(F, wrapper)


def single(f: Any, s: Observation) -> Observation:
    """Prepare the argument of a call for one observation, so that a batch shows as its rows."""
    return _with_one_axis(f.observation_space, s)


def single_pair(f: Any, s: Observation, a: Action) -> tuple[Observation, Action]:
    """Do what :func:`single` does, for an observation and an action or ``None``."""
    return single(f, s), a if a is None else _with_one_axis(f.action_space, a)


def _with_one_axis(space: Space, x: Any) -> Any:
    if type(x) is int or getattr(x, "ndim", math.inf) <= len(space.shape or ()) + 1:
        return x  # the usual case, which an eager call must not pay for
    return merged(space, x, lead) if len(lead := leading_axes(space, x)) > 1 else x
