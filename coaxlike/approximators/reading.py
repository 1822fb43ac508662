"""Evaluates a function with its present weights, as a call does, also inside a learner's loss."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax

from coaxlike.ops import draws
from coaxlike.typing import Batch, Key, PyTree

#: ``(params, state, key, is_training)`` to the output and the new state.
Evaluate = Callable[[PyTree, PyTree, Key, bool], tuple[Batch, PyTree]]


class _Loss(NamedTuple):
    trained: frozenset[int]
    calls: Iterator[int]


_loss: ContextVar[_Loss | None] = ContextVar("loss", default=None)


@contextmanager
def inside_loss(trained: Iterable[object]) -> Iterator[None]:
    """While a user's loss is traced: the given functions run in training mode."""
    token = _loss.set(_Loss(frozenset(map(id, trained)), itertools.count(2)))
    try:
        yield
    finally:
        _loss.reset(token)


def is_inside_loss() -> bool:
    return _loss.get() is not None


def read(f: Any, key: Key, evaluate: Evaluate, is_training: bool | None = None) -> Batch:
    """A function's output. Its state moves on only in a loss that trains it."""
    loss = _loss.get()
    is_trained = loss is not None and id(f) in loss.trained
    is_training = is_trained if is_training is None else is_training
    # Counting in Python gives each call its own key with no write, so also under a nested vmap.
    key = draws.fold_in(key, 0 if loss is None else next(loss.calls))
    output, state = evaluate(f.params, f.function_state, key, is_training)
    if is_trained and is_training and jax.tree.leaves(state):
        f.function_state = state
    return output


def refuse_batch(batch: Batch) -> None:
    """In a loss, a call that is for one observation would silently drop all other rows."""
    if is_inside_loss() and any(leaf.shape[:1] != (1,) for leaf in jax.tree.leaves(batch)):
        raise ValueError(
            "A function was called as for one observation, but with a batch. In a loss, use its "
            "batched methods: q.batch(S, A), v.batch(S), pi.act(S) or pi.batch_dist_params(S)."
        )
