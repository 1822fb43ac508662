"""Checks on values that still fire when the code that makes them is compiled by the library."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

_LOWEST = np.finfo(np.float32).min
_local = threading.local()


def current_trace() -> Any:
    """A token that is equal for two calls only if they run under the same JAX trace."""
    return get_opaque_trace_state()


_NO_TRACE = current_trace()


def is_eager() -> bool:
    """Whether the caller runs outside every JAX transform."""
    return bool(current_trace() == _NO_TRACE)


def is_traced(*trees: Any) -> bool:
    """Whether any leaf of the given pytrees is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


class Complaint(NamedTuple):
    """What to raise if a check fails. ``{got}`` in the message stands for an offending value."""

    error: type[Exception]
    message: str

    def about(self, got: Any) -> Exception:
        return self.error(self.message.replace("{got}", f"{float(got):.7g}"))


@jax.tree_util.register_pytree_node_class
class Verdicts:
    """The outcomes of the checks made in one trace, as a pytree that the trace can return.

    Each outcome is one number: ``-inf`` for a pass, and otherwise an offending value.
    """

    def __init__(self, complaints: Sequence[Complaint] = (), outcomes: Any = None) -> None:
        self.complaints = tuple(complaints)
        self.outcomes = outcomes

    def tree_flatten(self) -> tuple[tuple[Any], tuple[Complaint, ...]]:
        return (self.outcomes,), self.complaints

    @classmethod
    def tree_unflatten(cls, complaints: tuple[Complaint, ...], children: Any) -> "Verdicts":
        return cls(complaints, *children)

    def extend(self, other: "Verdicts") -> None:
        parts = [self.outcomes, other.outcomes] if self.complaints else [other.outcomes]
        self.outcomes = jnp.concatenate(parts)
        self.complaints += other.complaints

    def over_steps(self) -> "Verdicts":
        """From the verdicts that a scan has stacked, those of the scan as a whole."""
        return jax.tree.map(_worst, self)

    def enforce(self) -> None:
        """Raise for the first failed check, or pass them all on if they are still traced."""
        if not self.complaints:
            return
        if isinstance(self.outcomes, jax.core.Tracer):
            if (collected := _collector()) is not None:
                collected.extend(self)
            return
        for complaint, got in zip(self.complaints, np.asarray(self.outcomes).tolist(), strict=True):
            if got != -np.inf:
                raise complaint.about(-np.inf if got == _LOWEST else got)


def _collector() -> Verdicts | None:
    # An outcome computed under a nested transform could not be returned by the collecting trace.
    trace, verdicts = getattr(_local, "collecting", (None, None))
    return verdicts if verdicts is not None and trace == current_trace() else None


def is_collecting() -> bool:
    """Whether a check made here on a traced value would be enforced."""
    return _collector() is not None


@contextmanager
def collect_checks(enabled: bool = True) -> Iterator[Verdicts]:
    """Gather the checks on traced values that are made directly under the current trace.

    Code that opens a trace of its own passes ``is_collecting()`` as it was outside that trace.
    """
    outer = getattr(_local, "collecting", (None, None))
    verdicts = Verdicts()
    _local.collecting = current_trace(), verdicts if enabled else None
    try:
        yield verdicts
    finally:
        _local.collecting = outer


def require(ok: Any, error: type[Exception], message: str, got: Any = 0.0) -> bool:
    """Raise ``error(message)`` unless every element of ``ok`` is true.

    A concrete ``ok`` is checked at once. A traced one is checked when the eager call of a
    component's method returns, and not at all under a user's own transform.

    Args:
        ok: A bool, or an array of them.
        error: The class to raise.
        message: Says what was expected. ``{got}`` is replaced by an offending element of ``got``.
        got: The values that ``ok`` judges, element by element.

    Returns:
        Whether the check is made. If it isn't, the caller may have to cope with a bad value.
    """
    if not isinstance(ok, jax.core.Tracer):
        ok = np.asarray(ok)
        if np.count_nonzero(ok) < ok.size:  # faster than all()
            offending = np.broadcast_to(np.asarray(got), ok.shape)[~ok][0]
            raise Complaint(error, message).about(offending)
    elif (collected := _collector()) is not None:
        got = jax.lax.stop_gradient(jnp.asarray(got, jnp.float32))
        outcomes = jnp.where(ok, -jnp.inf, jnp.maximum(got, _LOWEST))
        collected.extend(Verdicts([Complaint(error, message)], _worst(outcomes.reshape(-1, 1))))
    else:
        return False
    return True


def _worst(outcomes: jax.Array) -> jax.Array:
    """Reduce the first axis to an outcome that fails if any does."""
    worst = jnp.max(outcomes, axis=0, initial=-jnp.inf)
    # XLA's max does not promise to carry a NaN through a reduction.
    return jnp.where(jnp.isnan(outcomes).any(axis=0), jnp.nan, worst)
