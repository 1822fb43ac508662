"""Brings the small results of an eager call to NumPy."""

from typing import NamedTuple

import jax
import numpy as np

from coaxlike.ops.sampling.keys import is_key
from coaxlike.typing import PyTree

_LARGEST = 8192  # elements. A larger array is more likely to go back into JAX than to be read.


class Results(NamedTuple):
    """A compiled method's result, of which the small arrays in ``for_host`` arrive as NumPy's."""

    for_host: PyTree
    rest: PyTree = None


def fetched(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x if x.size > _LARGEST or is_key(x) else np.asarray(x), tree)
