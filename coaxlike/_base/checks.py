"""Checks on values that still fire when the code that makes them is compiled by the library."""

import enum
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from coaxlike._base.public import stored
from coaxlike._compat import current_trace, setting

PASSED = np.int32(-(2**31))
_MOST_CODES = 1024
NO_TRACE = current_trace()
_ON_HOST = np.ndarray, np.generic
_WIDE: dict[Any, type] = {np.dtype(np.int64): np.int32, np.dtype(np.uint64): np.uint32}
_local = threading.local()


@stored
def is_eager() -> bool:
    """Return whether the caller runs outside every JAX transform."""
    return current_trace() == NO_TRACE


def is_traced(*trees: object) -> bool:
    """Return whether any leaf of the given pytrees is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


class Failure(enum.Enum):
    """What happens when a check on a traced value fails."""

    IGNORED = "under a user's own transform"
    REPORTED = "in a compiled run, which stops after that step"
    ISOLATED = "in a compiled sweep, whose other members go on"
    RAISED = "in an eager call, which then writes nothing back"


class Check(NamedTuple):
    """The error of a failed check. ``{got}`` in the message stands for an offending value."""

    error: type[Exception]
    message: str
    size: int = 1  # the number of its codes

    def about(self, got: float | np.floating) -> Exception:
        return self.error(self.message.replace("{got}", f"{float(got):.7g}"))


@jax.tree_util.register_dataclass
@dataclass(eq=False)
class CheckResults:
    """The results of the checks made in one trace, as a pytree that the trace can return.

    A result is an int32 code: ``PASSED``, which is the least, or the bits of an offending float32.
    So the maximum of several codes is a failure if any of them is, even with a NaN. A check of few
    elements has a code for each, since to reduce them would take a kernel for each check.
    """

    checks: tuple[Check, ...] = field(default=(), metadata={"static": True})
    codes: Any = None

    def extend(self, other: "CheckResults") -> None:
        parts = [self.codes, other.codes] if self.checks else [other.codes]
        self.codes = jnp.concatenate(parts)
        self.checks += other.checks

    def passed(self) -> "CheckResults":
        """Return the results of the same checks as if all had passed."""
        return jax.tree.map(lambda x: jnp.full_like(x, PASSED), self)

    def worst(self) -> "CheckResults":
        """Reduce results that are stacked along leading axes, such as devices, to one set."""
        return jax.tree.map(lambda x: x.max(axis=tuple(range(x.ndim - 1))), self)

    def has_error(self, or_else: Any = False) -> Any:
        """Return whether a check has failed or a flag is set, which takes one kernel for both."""
        return ((self.codes != PASSED) | or_else).any() if self.checks else or_else

    def error(self) -> Exception | None:
        """Return the error of the first check that has failed. The codes must be concrete."""
        codes = np.asarray(self.codes) if self.checks else np.zeros(0, np.int32)
        for i in (codes != PASSED).nonzero()[0]:
            check = [check for check in self.checks for _ in range(check.size)][i]
            return check.about(codes[i].view(np.float32))
        return None

    def enforce(self) -> None:
        """Raise for the first failed check, or pass them all on if they are still traced."""
        if isinstance(self.codes, jax.core.Tracer):
            if on_failure() is not Failure.IGNORED:
                _local.collecting[2].extend(self)
        elif (error := self.error()) is not None:
            raise error


def on_failure() -> Failure:
    """Return what would happen here if a check on a traced value failed."""
    # A result computed under a nested transform could not be returned by the collecting trace.
    trace, failure, _ = getattr(_local, "collecting", (None, None, None))
    return failure if failure is not None and trace == current_trace() else Failure.IGNORED


@contextmanager
def collect_checks(failure: Failure) -> Iterator[CheckResults]:
    """Gather the checks on traced values that are made directly under the current trace.

    Code that opens a trace of its own passes ``on_failure()`` as it was outside that trace.
    """
    outer = getattr(_local, "collecting", (None, None, None))
    check_results = CheckResults()
    _local.collecting = current_trace(), failure, check_results
    try:
        yield check_results
    finally:
        _local.collecting = outer


def require(ok: ArrayLike, error: type[Exception], message: str, got: ArrayLike = 0.0) -> None:
    """Raise ``error(message)`` unless all of ``ok`` is true.

    A concrete ``ok`` is checked at once. For a traced one, see :class:`Failure`.

    Args:
        message: Says what was expected. ``{got}`` is replaced by an offending element of ``got``.
        got: The values that ``ok`` judges, element by element.
    """
    if not isinstance(ok, jax.core.Tracer):
        ok = np.asarray(ok)
        if np.count_nonzero(ok) < ok.size:  # faster than all()
            offending = np.broadcast_to(np.asarray(got), ok.shape)[~ok][0]
            raise Check(error, message).about(offending)
    elif on_failure() is not Failure.IGNORED and ok.size:
        got = jax.lax.stop_gradient(jnp.asarray(got, jnp.float32))
        bits = jnp.maximum(got.view(jnp.int32), PASSED + 1)  # those of -0.0 would pass
        codes = jnp.where(ok, PASSED, bits).ravel()
        codes = codes if codes.size <= _MOST_CODES else codes.max(keepdims=True)
        _local.collecting[2].extend(CheckResults((Check(error, message, codes.size),), codes))


def check_fits_jax(tree: object) -> None:
    """Raise if a NumPy integer would wrap round when JAX narrows it to 32 bits."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, _ON_HOST) and leaf.dtype in _WIDE and _wraps(leaf):
            _refuse_wrapping(tree)


def _wraps(x: np.ndarray | np.generic) -> bool:
    narrow: Any = x.astype(_WIDE[x.dtype])
    return narrow.astype(x.dtype).tobytes() != x.tobytes() and not setting("jax_enable_x64")


def _refuse_wrapping(tree: object) -> None:
    for path, leaf in jax.tree.leaves_with_path(tree):
        is_row_number = path[-1:] == (jax.tree_util.GetAttrKey("idx"),)  # those may wrap
        is_wide = isinstance(leaf, _ON_HOST) and leaf.dtype in _WIDE
        if is_wide and not is_row_number and _wraps(leaf):
            largest = max(leaf.min().item(), leaf.max().item(), key=abs)
            raise ValueError(
                f"the {leaf.dtype} {largest} does not fit the 32 bits that JAX would narrow it to. "
                "Scale it, make it a float, or set jax_enable_x64."
            )
