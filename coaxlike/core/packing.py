"""Holds weights as a few flat vectors between eager calls.

An eager call pays for every array that goes in or comes out, and a small network with its Adam
state has dozens. Nothing outside this file sees a flat vector: the tree is rebuilt inside the
compiled call, and on the host when someone reads it.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._checks import is_eager
from coaxlike.core.fields import State
from coaxlike.typing import PyTree

# Beyond this size, copying a leaf in and out of a vector costs more than passing it alone.
_LARGEST_PACKED = 8192
# Up to this many weights, element-wise arithmetic takes less time than a dispatch does.
_LARGEST_PENDING = 32768


class _Plan(NamedTuple):
    structure: Any
    places: tuple[tuple[int, int | None, tuple[int, ...]], ...]  # (array, offset in it, shape)
    size: int


@partial(jax.tree_util.register_dataclass, data_fields=["arrays"], meta_fields=["plan"])
class _Packed:
    """A packed tree, and the tree itself once someone has read it."""

    __slots__ = ("arrays", "plan", "seen")

    def __init__(self, plan: _Plan, arrays: Any) -> None:
        self.plan, self.arrays = plan, arrays
        self.seen: tuple[PyTree, list[Any]] | None = None

    def remember(self, tree: PyTree) -> None:
        self.seen = tree, jax.tree.leaves(tree)

    def was_edited(self) -> bool:
        """Whether a reader has changed the tree in place, as in ``params["linear"]["w"] = w``."""
        if self.seen is None:
            return False
        leaves, structure = jax.tree.flatten(self.seen[0])
        return structure != self.plan.structure or not all(map(operator.is_, leaves, self.seen[1]))


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["mine", "theirs", "number"],
    meta_fields=["function"],
)
@dataclass(slots=True)
class _Pending:
    """The result of :func:`combine`, until the next call or read that needs it works it out."""

    function: Callable[..., Any]
    mine: _Packed
    theirs: _Packed
    number: Any

    def result(self) -> _Packed:
        return _map_pairs(self.function, self.mine, self.theirs, self.number)


def pack(tree: PyTree) -> _Packed:
    leaves, structure = jax.tree.flatten(tree)
    groups: dict[Any, list[jax.Array]] = {}
    places = []
    for i, leaf in enumerate(map(jnp.asarray, leaves)):
        small = leaf.size <= _LARGEST_PACKED and jnp.issubdtype(leaf.dtype, jnp.number)
        label = leaf.dtype.name if small else i
        group = groups.setdefault(label, [])
        offset = sum(member.size for member in group) if small else None
        places.append((list(groups).index(label), offset, leaf.shape))
        group.append(leaf.ravel() if small else leaf)
    arrays = [jnp.concatenate(g) if isinstance(k, str) else g[0] for k, g in groups.items()]
    return _Packed(_Plan(structure, tuple(places), sum(x.size for x in arrays)), arrays)


def _unpack(packed: _Packed) -> PyTree:
    return packed.plan.structure.unflatten(
        packed.arrays[i]
        if offset is None
        else packed.arrays[i][offset : offset + math.prod(shape)].reshape(shape)
        for i, offset, shape in packed.plan.places
    )


_pack_eagerly = jax.jit(pack)
_unpack_eagerly = jax.jit(_unpack)


class Weights(State):
    """State made of many small arrays. An assigned value must fit the one that it replaces."""

    def _accept(self, component: Any, value: Any) -> Any:
        if not all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
            value = jax.tree.map(jnp.array, value)  # a NumPy leaf could change without notice
        if (old := component._traced.get(self.name)) is not None:
            check_same_shapes(f"{type(component).__name__}.{self.name}", old, value)
        return value

    def _read(self, held: dict[str, Any], name: str) -> Any:
        if type(held[name]) is _Pending:
            with jax.ensure_compile_time_eval():  # the reader may have closed over the component
                held[name] = held[name].result()
        value = held[name]
        if type(value) is not _Packed:
            return value
        if value.seen is None:
            with jax.ensure_compile_time_eval():
                value.remember(_unpack_eagerly(value))
        return value.seen[0]  # type: ignore[index]

    def _send(self, held: dict[str, Any], name: str) -> Any:
        value = held[name]
        kind = type(value)
        if (kind is _Packed and not value.was_edited()) or kind is _Pending or _is_empty(value):
            return value
        tree = self._read(held, name)
        if not jax.tree.leaves(tree):
            return tree
        held[name] = packed = _pack_eagerly(tree)
        packed.remember(tree)
        return packed

    def _settle(self, sent: Any) -> Any:
        return sent.result() if type(sent) is _Pending else sent

    def _open(self, sent: Any) -> Any:
        return _unpack(sent) if type(sent) is _Packed else sent

    def _close(self, value: Any) -> Any:
        return pack(value) if jax.tree.leaves(value) else value


def combine(
    component: Any,
    other: Any,
    names: Sequence[str],
    function: Callable[..., Any],
    number: Any,
    may_wait: bool,
) -> None:
    """Replace each weight in some fields by ``function(mine, theirs, number)``, element-wise.

    Such a function gives the same for flat vectors, so an eager call unpacks nothing. If it
    ``may_wait``, a small network's arithmetic is left to the next call that uses these fields. That
    saves a dispatch each time, and compiles that call a second time.
    """
    component._guard(names[0])
    if is_eager():
        mine, theirs = _settled(component, names), _settled(other, names)
        if all(map(_lie_alike, mine, theirs)):
            for name, first, second in zip(names, mine, theirs, strict=True):
                if type(first) is _Packed:
                    component._traced[name] = _Pending(function, first, second, number)
                    may_wait = may_wait and first.plan.size <= _LARGEST_PENDING
            if not may_wait:
                _settled(component, names)
            return
    mine, theirs = ([getattr(part, name) for name in names] for part in (component, other))
    for name, first, second in zip(names, mine, theirs, strict=True):
        check_same_shapes(f"other.{name}", first, second)
    component._traced.update(zip(names, _map_pairs(function, mine, theirs, number), strict=True))


def _settled(component: Any, names: Sequence[str]) -> list[Any]:
    """Some fields as an eager call takes them, after one dispatch for all that are pending."""
    held = component._traced
    if pending := {name: held[name] for name in names if type(held[name]) is _Pending}:
        held.update(_results(pending))
    return [component._fields[name]._send(held, name) for name in names]


@jax.jit
def _results(pending: dict[str, _Pending]) -> dict[str, _Packed]:
    return {name: value.result() for name, value in pending.items()}


def _is_empty(value: Any) -> bool:
    return type(value) is dict and not value


def _lie_alike(first: Any, second: Any) -> bool:
    if type(first) is _Packed and type(second) is _Packed:
        return first.plan == second.plan
    return _is_empty(first) and _is_empty(second)


@partial(jax.jit, static_argnums=0)
def _map_pairs(function: Callable[..., Any], mine: PyTree, theirs: PyTree, number: Any) -> PyTree:
    return jax.tree.map(lambda first, second: function(first, second, number), mine, theirs)


def unpack_on_host(packed: Any) -> PyTree:
    """The tree that a compiled call has packed, in which the small arrays are NumPy's."""
    flat = {i for i, offset, _ in packed.plan.places if offset is not None}
    arrays = [np.asarray(x) if i in flat else x for i, x in enumerate(packed.arrays)]
    return _unpack(_Packed(packed.plan, arrays))


def check_same_shapes(name: str, expected: PyTree, got: PyTree) -> None:
    """Raise a TypeError unless two trees have the same structure and leaves of the same shapes."""
    expected = expected.mine if type(expected) is _Pending else expected
    if type(expected) is _Packed:
        structure, shapes = expected.plan.structure, [place[2] for place in expected.plan.places]
    else:
        structure = jax.tree.structure(expected)
        shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(expected)]
    leaves, got_structure = jax.tree.flatten_with_path(got)
    if got_structure != structure:
        raise TypeError(f"{name} must have the structure {structure}, got {got_structure}")
    for (path, leaf), shape in zip(leaves, shapes, strict=True):
        if jnp.shape(leaf) != shape:
            where = name + jax.tree_util.keystr(path)
            raise TypeError(f"{where} must have shape {shape}, got {jnp.shape(leaf)}")
