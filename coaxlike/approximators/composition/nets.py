"""The copies of networks that a user's loss, or the function of a controller, is given."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from coaxlike._base.public import stored
from coaxlike._base.statics import Body
from coaxlike.approximators.composition.reading import inside_loss
from coaxlike.core.agent import Agent, Maybe
from coaxlike.core.component import Component
from coaxlike.core.graph import walk
from coaxlike.core.paths import component_paths, join
from coaxlike.core.seeding import Seeded
from coaxlike.errors import TraceError
from coaxlike.ops.arrays.arguments import is_integer
from coaxlike.ops.sampling import draws
from coaxlike.ops.sampling.keys import advance
from coaxlike.typing import Key, PyTree


@stored
class FixedParts(Agent):
    """Parts that are only read. Numbers become float32, so that no new one compiles again."""

    def __setattr__(self, name: str, value: Any) -> None:
        was_float = getattr(self._traced.get(name), "dtype", None) == np.float32
        if isinstance(value, float | np.floating) or (was_float and is_integer(value)):
            value = np.array(value, np.float32)
        super().__setattr__(name, value)


class Nets(Agent):
    """The parts that a function gets. Each gets new random numbers in each round of a loop."""

    def when(self, condition: jax.typing.ArrayLike, function: Callable[[Self], Any]) -> Maybe:
        return super().when(condition, partial(_with_new_keys, function))

    def _run_loop(self, body: Body, xs: PyTree, length: int) -> PyTree:
        return super()._run_loop(Body(partial(_with_new_keys, body.function)), xs, length)


def _with_new_keys(function: Callable[..., Any], nets: Nets, *args: PyTree) -> Any:
    for node in walk([nets])[1]:
        if isinstance(node, Seeded):
            node._key = advance(node._key)
    with inside_loss():
        return function(nets, *args)


def check_names(what: str, parts: Any) -> None:
    if not isinstance(parts, Mapping) or not all(str(k).isidentifier() for k in parts):
        raise TypeError(
            f"{what} must be a dict from the names that the function uses, as in "
            f'{{"model": model}}, got {type(parts).__name__}'
        )


def nets_of(copies: Iterable[Agent], key: Key) -> Nets:
    """Put copied parts together, and give each a random stream that follows from a key."""
    nets = Nets()
    for parts in copies:
        for name in [*vars(parts), *parts._unread, *parts._traced]:
            setattr(nets, name, getattr(parts, name))
    for i, node in enumerate(walk([nets])[1]):
        if isinstance(node, Seeded):
            node._key = jax.random.key_data(draws.fold_in(key, i))
    return nets


@contextmanager
def only_reading(
    nets: Nets, stateful: Iterable[Component], who: str, advice: str, may_add: bool = False
) -> Iterator[None]:
    """Raise if a block changes the copies, since that change would be lost.

    Args:
        stateful: The functions whose ``function_state`` the caller keeps.
        who: What the message calls the user's function.
        advice: The end of the message.
        may_add: Whether ``nets`` may gain arrays, by which a loop passes values between rounds.
    """
    graph, nodes = walk([nets])
    before, kept = [_held(node) for node in nodes], set(map(id, stateful))
    yield
    paths = component_paths(graph)
    for i, (node, old) in enumerate(zip(nodes, before, strict=True)):
        for name, new in _held(node).items():
            if name == "_key" or (name == "function_state" and id(node) in kept):
                continue
            if not (_same(old[name], new) if name in old else may_add and node is nets):
                raise TraceError(
                    f"The {who} changed nets.{join(paths[i], name.lstrip('_'))}, which would be "
                    f"lost: {advice}"
                )


def _held(node: Component) -> dict[str, list[Any]]:
    return {name: jax.tree.leaves(x) for name, x in node._traced.items()}


def _same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))
