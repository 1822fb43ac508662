"""Evaluates an approximator with its present weights, in an ordinary call or in a user's loss."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax

from coaxlike._compat import current_trace, depends_on, staging_trace
from coaxlike.core.agent import Agent
from coaxlike.core.closure_keys import closure_key, draws_so_far
from coaxlike.core.seeding import Seeded
from coaxlike.errors import TraceError
from coaxlike.ops.sampling import draws
from coaxlike.typing import Batch, Key, Params

#: A function from ``(params, state, key, is_training)`` to the output and the new state.
Evaluate = Callable[[Params, Params, Key, bool], tuple[Batch, Params]]


class _Loss(NamedTuple):
    calls: Iterator[int]  # numbers the calls of networks
    trace: object  # the JAX trace whose components have been given new keys
    stage: object  # the innermost loop or branch, in each round of which those keys are new


_loss: ContextVar[_Loss | None] = ContextVar("loss", default=None)


@contextmanager
def inside_loss(trained: Iterable[Any] = ()) -> Iterator[None]:
    """Mark a block that traces a user's loss or controller, or a loop or a branch of its ``nets``.

    Args:
        trained: The loss's own copies of the functions that are to run in training mode. The
            copies that a loop makes of them do so too.
    """
    for f in trained:
        if not isinstance(f, Agent):  # it only holds parts, and would trace the flag
            f._is_trained = True
    calls = itertools.count(2) if (outer := _loss.get()) is None else outer.calls
    token = _loss.set(_Loss(calls, current_trace(), staging_trace()))
    try:
        yield
    finally:
        _loss.reset(token)


def is_inside_loss() -> bool:
    return _loss.get() is not None


@contextmanager
def key_for_reading(f: Seeded, peek: Callable[[Any], Key] | None = None) -> Iterator[Key]:
    """Give a block a key, and advance the function's random stream only if its network draws.

    A call of any other network then writes nothing back, and so costs less. ``peek`` takes the
    place of the function's method ``_peek_key``.
    """
    before, key = draws_so_far(), closure_key(f)
    yield (peek or type(f)._peek_key)(f) if key is None else key
    if draws_so_far() > before and f._is_writable() and not is_inside_loss():
        f._next_key()


def read_output(f: Any, key: Key, S: Batch, A: Batch = None, *, by_member: bool = False) -> Batch:
    """Return a function's output for observations and actions, or that of each of its members."""
    evaluate = (f._members if by_member else f._pipeline).evaluate
    return read(f, key, lambda params, state, key, mode: evaluate(params, state, key, S, A, mode))


def read(f: Any, key: Key, evaluate: Evaluate, is_training: bool | None = None) -> Batch:
    """Call ``evaluate`` with a function's weights. Only a loss that trains it updates its state."""
    loss = _loss.get()
    is_trained = loss is not None and getattr(f, "_is_trained", False)
    is_training = is_trained if is_training is None else is_training
    # A count in Python gives each call its own key with no write, so it works under a nested vmap.
    key = draws.fold_in(key, 0 if loss is None else next(loss.calls))
    params, state = f.params, f.function_state
    is_stale = loss is not None and (f._trace != loss.trace or staging_trace() is not loss.stage)
    if is_stale and depends_on(lambda key: evaluate(params, state, key, is_training)[0], key):
        raise TraceError(
            f"A {type(f).__name__} that draws random numbers would get the same ones each time "
            "that this part of the loss or controller runs. Loop or branch with nets.repeat, "
            "nets.for_each or nets.when, and call it through the nets that their function is "
            "given. Or pass keys of your own to its pure method `function`."
        )
    output, state = evaluate(params, state, key, is_training)
    if is_trained and is_training and jax.tree.leaves(state):
        f.function_state = state
    return output
