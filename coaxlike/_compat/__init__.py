"""Wraps each private or experimental name of JAX and of Python that the library uses."""

import _signal
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax._src.distributed import global_state
from jax._src.xla_bridge import backends_are_initialized
from jax.extend.core import get_opaque_trace_state
from jax.extend.random import threefry_2x32
from jax.interpreters.partial_eval import dce_jaxpr

from coaxlike.typing import PyTree


def current_trace() -> object:
    """Return a token that is equal for two calls only if they run under the same JAX trace."""
    return get_opaque_trace_state()


@contextmanager
def computing_now() -> Iterator[None]:
    """Compute on concrete values at once, even under a trace.

    Inside ``shard_map``, JAX's own context manager fails unless the mesh is hidden too.
    """
    no_mesh = jax.sharding.AbstractMesh((), ())
    with jax.ensure_compile_time_eval(), jax.sharding.use_abstract_mesh(no_mesh):
        yield


def setting(name: str) -> object:
    """Return the current value of one of JAX's settings, such as ``"jax_disable_jit"``."""
    return getattr(jax.config, name)


def encrypt(key: jax.typing.ArrayLike, block: jax.typing.ArrayLike) -> jax.Array:
    """Encrypt a block of two uint32 words by Threefry, with a key of two others."""
    # JAX's own function forgets that its result differs between devices if its arguments do.
    return as_varying(threefry_2x32(key, block), varying_axes((key, block)))


def depends_on(function: Callable[[jax.Array], PyTree], x: jax.Array) -> bool:
    """Return whether any result of a function is computed from its argument."""
    jaxpr = jax.make_jaxpr(function)(x).jaxpr
    return bool(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][0])


def staging_trace() -> object:
    """Return a token for the innermost ``jit``, loop or branch being traced, or ``None``."""
    return getattr(jax.lax.iota("int32", 1), "_trace", None)


def varying_axes(tree: object) -> frozenset[Hashable]:
    """Return the axes of a ``shard_map`` along which any leaf may differ between devices."""
    kinds: list[Any] = [jax.typeof(leaf) for leaf in jax.tree.leaves(tree)]
    return frozenset().union(*(k.mat.varying if hasattr(k, "mat") else k.vma for k in kinds))


def as_varying(tree: PyTree, axes: frozenset[Hashable]) -> PyTree:
    """Mark the leaves of a tree as varying along some axes of a ``shard_map``."""

    def cast(leaf: jax.Array) -> jax.Array:
        missing = tuple(axes - varying_axes(leaf))
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(cast, tree)


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def has_started() -> bool:
    """Return whether JAX has set up its devices, and with them its threads."""
    return bool(backends_are_initialized())


def all_processes_meet(place: str, seconds: float) -> bool:
    """Wait at a barrier with a time limit, and return whether every process has reached it."""
    client: Any = global_state.client
    try:
        client.wait_at_barrier(place, int(1000 * seconds))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def cpu_threads() -> int:
    """Return the size of XLA's thread pool for one CPU device, by XLA's own rule."""
    given = os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or ""
    if given.isdecimal():
        return int(given)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def set_cpu_threads(number: int) -> None:
    os.environ["PJRT_NPROC"] = str(number)


# The wrappers of these in the module signal take ten times as long.
get_signal_handler = _signal.getsignal
set_signal_handler = _signal.signal
