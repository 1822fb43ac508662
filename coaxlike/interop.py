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

import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._conversion import (
    as_jax,
    as_numpy,
    as_torch,
    dtype_name,
    is_array,
    is_key,
    is_writable,
    shares_memory,
)
from coaxlike._extras import import_extra
from coaxlike._public import publish
from coaxlike.typing import PyTree

__all__ = ["content_hash", "to_jax", "to_numpy", "to_torch"]

_SCALARS = bool, int, float, complex, str, bytes


def to_numpy(pytree: PyTree, *, dtype: Any = None, copy: bool | None = None) -> PyTree:
    """A pytree with NumPy arrays. One that shares a JAX array's memory is read-only.

    >>> import jax.numpy as jnp
    >>> to_numpy({"a": jnp.arange(2), "r": jnp.ones(1)}, dtype={"float32": "float64"})
    {'a': array([0, 1], dtype=int32), 'r': array([1.])}
    """

    def convert(x: Any, dtype: str | None) -> np.ndarray:
        array = as_numpy(x, dtype)
        # JAX keeps the read-only copy that it makes of an array on an accelerator.
        needs_own = copy and (not array.flags.writeable or shares_memory(x, array))
        return array.copy() if needs_own else array

    return _convert(convert, pytree, dtype, copy)


def to_jax(
    pytree: PyTree, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> PyTree:
    """A pytree with JAX arrays, on a ``jax.Device`` or a sharding if one is given.

    Unless ``jax_enable_x64`` is set, 64-bit numbers become 32-bit, and an integer that does not
    fit is a ``ValueError``. On a CPU, JAX can share only contiguous memory aligned to 64 bytes.

    >>> import numpy as np
    >>> to_jax({"a": np.arange(2), "name": "run"})
    {'a': Array([0, 1], dtype=int32), 'name': 'run'}
    """

    def convert(x: Any, dtype: str | None) -> jax.Array:
        array = as_jax(x, dtype, device)
        if copy or (copy is None and is_writable(x) and shares_memory(x, array)):
            array = jnp.copy(array)
        # A copy is made in the background, and the caller may write to the source next.
        return array.block_until_ready() if is_writable(x) else array

    return _convert(convert, pytree, dtype, copy)


def to_torch(
    pytree: PyTree, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> PyTree:
    """A pytree with PyTorch tensors, on a ``torch.device`` if one is given. Needs PyTorch.

    >>> import numpy as np, pytest
    >>> torch = pytest.importorskip("torch")
    >>> to_torch({"r": np.ones(2)}, dtype=torch.float32)
    {'r': tensor([1., 1.])}
    """
    import_extra("torch", "torch")

    def convert(x: Any, dtype: str | None) -> Any:
        tensor = as_torch(x, dtype, device)
        needs_own = copy or (copy is None and not is_writable(x))
        return tensor.clone() if needs_own and shares_memory(x, tensor) else tensor

    return _convert(convert, pytree, dtype, copy)


def _convert(convert: Callable[..., Any], pytree: PyTree, dtype: Any, copy: Any) -> PyTree:
    if not isinstance(copy, bool | None):
        raise TypeError(f"copy must be None, True or False, got {copy!r}")
    renamed, default = {}, None
    if isinstance(dtype, Mapping):
        renamed = {dtype_name(old): dtype_name(new) for old, new in dtype.items()}
    elif dtype is not None:
        default = dtype_name(dtype)

    def convert_leaf(x: Any) -> Any:
        if not is_array(x):
            return x
        result = convert(x, renamed.get(dtype_name(x.dtype), default))
        if copy is False and not shares_memory(x, result):
            raise ValueError(
                "copy=False, but the memory cannot be shared: the dtype or the device changes, or "
                "the other library cannot take its layout"
            )
        return result

    return jax.tree.map_with_path(partial(_naming_the_leaf, convert_leaf), pytree)


def _naming_the_leaf(function: Callable[[Any], Any], path: Any, leaf: Any) -> Any:
    try:
        return function(leaf)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"pytree{jax.tree_util.keystr(path)}: {error}") from error


def content_hash(pytree: PyTree) -> str:
    """The SHA-256 of a pytree's structure and of its leaves' dtypes, shapes and bytes, in hex.

    It is the same in any process, and whichever library, device or memory layout holds an array.
    A leaf may also be a Python number, a string or bytes. Of an :class:`~coaxlike.Agent` it covers
    the traced state, and so not the rows of a replay buffer on the host.

    >>> import jax.numpy as jnp, numpy as np
    >>> content_hash({"w": np.ones(2, np.float32)}) == content_hash({"w": jnp.ones(2)})
    True
    >>> content_hash(np.zeros(2, np.float32)) == content_hash(np.zeros(2, np.int32))
    False
    """
    digest = hashlib.sha256()
    for piece in _pieces(pytree, ()):
        data = piece.encode() if isinstance(piece, str) else piece
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def _pieces(node: PyTree, path: tuple[Any, ...]) -> Iterator[Any]:
    structure: Any
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    if structure.node_data() is None:
        yield from _naming_the_leaf(_leaf_pieces, path, node)
        return
    yield f"{type(node).__name__} of {len(children)}: {_static(structure.node_data()[1])}"
    for key, child in children:
        yield jax.tree_util.keystr(key)
        yield from _pieces(child, path + key)


def _static(value: Any) -> str:
    """A node's static data, less whatever could print an address."""
    if isinstance(value, tuple | list):
        return f"({','.join(map(_static, value))})"
    return repr(value) if isinstance(value, _SCALARS) else type(value).__name__


def _leaf_pieces(leaf: Any) -> list[Any]:
    if not is_array(leaf):
        if not isinstance(leaf, _SCALARS):
            raise TypeError(f"expected an array, a number or a string, got {type(leaf).__name__}")
        return [repr(leaf)]
    array = as_numpy(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    if array.dtype.hasobject or array.dtype.names:
        raise TypeError(f"expected an array of numbers or strings, got {array.dtype}")
    flat = np.ascontiguousarray(array, array.dtype if array.dtype.isnative else array.dtype.name)
    return [f"{dtype_name(leaf.dtype)}{array.shape}", flat.reshape(-1).view(np.uint8)]


publish(globals())
