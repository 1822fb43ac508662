"""Brings the small results of an eager call to NumPy in one transfer, as a vector of words."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from coaxlike.typing import PyTree

_LARGEST = 8192  # elements. Beyond this, the copy costs more than a transfer of its own.
_IN_WORDS = np.float32, np.int32, np.uint32, np.bool_


class Results(NamedTuple):
    """What a compiled method may return, so that the small arrays ``for_host`` come as NumPy's."""

    for_host: PyTree
    rest: PyTree = None


class _Plan(NamedTuple):
    structure: PyTreeDef
    # For each leaf that is in the vector: its shape, its dtype and its offset in bytes.
    forms: tuple[tuple[tuple[int, ...], np.dtype, int] | None, ...]


@partial(jax.tree_util.register_dataclass, data_fields=["words", "rest"], meta_fields=["plan"])
class _Bundle:
    __slots__ = ("plan", "rest", "words")

    def __init__(self, words: Any, rest: list[Any], plan: _Plan) -> None:
        self.words, self.rest, self.plan = words, rest, plan


def bundled(tree: PyTree) -> _Bundle:
    """Inside the call: a tree, in the form that :func:`fetched` takes."""
    leaves, structure = jax.tree.flatten(tree)
    forms: list[Any] = []
    parts: list[jax.Array] = []
    rest = []
    for x in map(jnp.asarray, leaves):
        if x.size <= _LARGEST and x.dtype in _IN_WORDS:
            forms.append((x.shape, x.dtype, 4 * sum(part.size for part in parts)))
            parts.append((x.astype(np.uint32) if x.dtype == bool else x.view(np.uint32)).ravel())
        else:
            forms.append(None)
            rest.append(x)
    return _Bundle(jnp.concatenate(parts) if parts else None, rest, _Plan(structure, tuple(forms)))


def fetched(bundle: _Bundle) -> PyTree:
    """Outside the call: the tree again."""
    words, rest = np.asarray(bundle.words), iter(bundle.rest)
    leaves: list[Any] = []
    for form in bundle.plan.forms:
        if form is None:
            x = next(rest)
            leaves.append(np.asarray(x) if x.size <= _LARGEST and _is_numbers(x) else x)
        elif form[1].kind == "b":
            leaves.append(np.ndarray(form[0], np.uint32, words, form[2]).astype(bool))
        else:
            leaves.append(np.ndarray(form[0], form[1], words, form[2]))
    return bundle.plan.structure.unflatten(leaves)


def _is_numbers(x: jax.Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.number)  # and not random keys
