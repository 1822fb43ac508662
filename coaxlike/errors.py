"""The exceptions that coaxlike raises besides Python's own.

A caller's mistake is a plain :class:`TypeError` or :class:`ValueError`.
"""

from coaxlike._base.public import publish

__all__ = [
    "EpisodeDoneError",
    "InsufficientCacheError",
    "NonFiniteError",
    "TraceError",
    "UnavailableActionError",
]


class EpisodeDoneError(RuntimeError):
    """A step was added to a tracer that still holds a finished episode."""


class InsufficientCacheError(RuntimeError):
    """A tracer was asked for a transition before it had one ready."""


class NonFiniteError(RuntimeError):
    """A gradient held NaN or infinity. The update was refused and nothing has changed."""


class TraceError(RuntimeError):
    """Something was done under a JAX transform that cannot work there."""


class UnavailableActionError(ValueError):
    """An action is in the action space, but is not allowed in the current state."""


publish(globals())
