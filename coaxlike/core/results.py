"""Brings the small results of an eager call to NumPy."""

from typing import NamedTuple

import jax
import numpy as np

from coaxlike.typing import PyTree

_LARGEST = 8192  # elements. A larger array is more likely to go back into JAX than to be read.


class Results(NamedTuple):
    """A compiled method's result, of which the small arrays in ``for_host`` arrive as NumPy's."""

    for_host: PyTree
    rest: PyTree = None


def fetched(tree: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [np.asarray(x) if _suits_numpy(x) else x for x in leaves])


def _suits_numpy(x: jax.Array) -> bool:
    return x.size <= _LARGEST and isinstance(x.dtype, np.dtype)  # a typed key has no NumPy dtype
