"""Converts pytrees between NumPy, JAX and PyTorch, and hashes them alike in all three.

Leaves that are not arrays pass through. A tensor that needs gradients is detached. The conversions
have these keywords in common:

``dtype``
    One dtype for every array, or a dict from old dtypes to new ones, such as
    ``{"float64": "float32"}``. A dtype is a name, or that of any of the libraries.

``copy``
    ``None`` shares memory where it can and that is safe: where no write could reach an array that
    is meant to be immutable. ``True`` always copies. ``False`` never does, and raises a
    ``ValueError`` if it cannot share; you must then not write to memory that JAX holds.
"""

from coaxlike._base.public import publish
from coaxlike.interop.hashing import content_hash
from coaxlike.interop.trees import to_jax, to_numpy, to_torch

__all__ = ["content_hash", "to_jax", "to_numpy", "to_torch"]

publish(globals())
