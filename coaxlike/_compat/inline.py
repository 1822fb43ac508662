"""Has a CPU program run in the thread that calls it.

JAX hands all but the tiniest programs to another thread. The caller of an eager method soon waits
for the result, so it pays for two threads to wake: several times what a small network takes. JAX
makes an exception for a program that has a host callback, since that could deadlock. So one is
registered, which no operation calls. The program, and its key in the persistent cache, stay as
they were.
"""

from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from coaxlike._compat import setting
from coaxlike.typing import PyTree

QUICKLY_COMPILED = 500  # operations. Acting with a small network has fewer, and an update more.

_marked = Primitive("coaxlike_inline")
_marked.def_impl(lambda x: x)
_marked.def_abstract_eval(lambda x: x)


def _never_called() -> None:
    raise AssertionError("no operation refers to this callback")


def _with_callback(context: Any, x: Any) -> list[Any]:
    context.module_context.add_host_callback(_never_called)
    return [x]


mlir.register_lowering(_marked, lambda _, x: [x])
mlir.register_lowering(_marked, _with_callback, platform="cpu")


def inline(outputs: PyTree, num_operations: int = 0) -> PyTree:
    """The outputs of a function that ``jax.jit`` compiles as a whole program, marked to run so."""
    # Before JAX 0.11, the persistent cache does not keep a program that has a callback.
    is_cached = setting("jax_compilation_cache_dir") and setting("jax_enable_compilation_cache")
    if is_cached and num_operations > QUICKLY_COMPILED and jax.__version_info__ < (0, 11):
        return outputs
    leaves, structure = jax.tree.flatten(outputs)
    traced = [i for i, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)]
    if not traced:
        return outputs
    i = min(traced, key=lambda i: leaves[i].size)  # an argument handed straight back is now copied
    leaves[i] = _marked.bind(leaves[i])
    return jax.tree.unflatten(structure, leaves)
