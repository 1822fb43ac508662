"""Checks, initialises and applies a user's network, whichever adapter it needs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.jit import seldom_run
from coaxlike._compat import depends_on
from coaxlike.approximators.adapters.arguments import ByPosition
from coaxlike.approximators.adapters.choosing import adapter_for
from coaxlike.approximators.adapters.interface import Call
from coaxlike.approximators.adapters.linen import LinenAdapter
from coaxlike.approximators.adapters.modules import ModuleAdapter
from coaxlike.core.closure_keys import note_draw
from coaxlike.typing import Batch, Key, Params, PyTree

#: A network as its user gives it, or as :func:`held` returns it. Modules are callable.
Func: TypeAlias = Callable[..., PyTree] | Sequence[Any] | ModuleAdapter | LinenAdapter

# Which inputs become float32. Weights may be made in the dtype of a layer's input, so a Box of
# bytes or of float16 must be cast, whereas an embedding needs integers. These rules are therefore
# tried in turn, and the first under which the network gets float weights is kept.
_CASTS: dict[str, Callable[[np.dtype], bool]] = {
    "narrow": lambda dtype: dtype.itemsize < 4,
    "integers": lambda dtype: dtype.itemsize < 4 or dtype.kind in "iu",
    "none": lambda dtype: False,
}


def held(func: Func) -> Func:
    """Return the form in which a part keeps a network, as a static attribute with no arrays."""
    adapter = adapter_for(func)
    if isinstance(adapter, ModuleAdapter):
        return adapter.without_arrays()
    # A Linen module is a dataclass, which each eager call would search for edits.
    return adapter if isinstance(adapter, LinenAdapter) else func


def match_signature(func: Func, options: Sequence[tuple[str, ...]]) -> int:
    """Return the position of the option that names the network's arguments."""
    wanted = " or ".join(f"func({', '.join(names)})" for names in options)
    adapter = adapter_for(func, f"expected a function {wanted}")
    for i, names in enumerate(options):
        if adapter.takes(names):
            return i
    error = TypeError(f"expected a function {wanted}, got func{adapter.signature}")
    if isinstance(adapter, ByPosition):
        error.add_note("The inputs must be in that order. is_training may be left out.")
    elif len(adapter.signature.parameters) == 1:
        error.add_note("If it builds an NNX or Equinox module, name its argument rngs or key.")
    raise error


def call_with(
    features: Sequence[Batch], cast: str, is_training: bool, carry: Sequence[Batch] = ()
) -> Call:
    """Make the call ``func(*features, *carry, is_training)``. A carry is never cast."""

    def as_input(x: jax.typing.ArrayLike) -> jax.Array:
        x = jnp.asarray(x)
        return x.astype(jnp.float32) if _CASTS[cast](x.dtype) else x

    args = *jax.tree.map(as_input, features), *carry
    return Call(args, {"is_training": is_training}, is_training)


def initialize(
    func: Func, key: Key, make_call: Callable[[], Call], check: Callable[[PyTree], None] | None
) -> tuple[Params, Params]:
    """Return a network's first weights and state. A vector of keys gives stacked arrays.

    ``make_call`` makes the example inside the one compiled program, and ``check`` raises if the
    output for that example is wrong. A module that was given already built is refused where its
    weights would have to differ, and so is its :func:`held` form.
    """
    adapter = adapter_for(func)

    def init(key: Key) -> tuple[Params, Params]:
        params, state, output = adapter.init(key, make_call())
        if check is not None:
            check(output)
        for path, leaf in jax.tree.leaves_with_path(params):
            if not jnp.issubdtype(leaf.dtype, jnp.inexact):
                name = jax.tree_util.keystr(path)
                raise TypeError(f"the weights {name} must be floats, got {leaf.dtype}")
        return params, state

    if isinstance(adapter, ModuleAdapter):
        adapter.check_start(key)
    return seldom_run(jax.vmap(init) if key.ndim else init)(key)


def initialize_with_cast(
    func: Func,
    key: Key,
    features: Sequence[Batch],
    carry: Sequence[Batch],
    check: Callable[[PyTree], None],
) -> tuple[Params, Params, str]:
    """Return the first weights and state, and the first rule for casting under which they exist."""
    dtypes = [leaf.dtype for leaf in jax.tree.leaves(features)]
    distinct: dict[tuple[bool, ...], str] = {}
    for cast, rule in _CASTS.items():
        distinct.setdefault(tuple(map(rule, dtypes)), cast)
    errors = []
    for cast in distinct.values():
        make_call = partial(call_with, features, cast, True, carry)
        try:
            return *initialize(func, key, make_call, check), cast
        except (TypeError, ValueError, AssertionError) as error:
            errors.append(error)
    raise errors[0]


def apply(func: Func, params: Params, state: Params, key: Key, call: Call) -> tuple[PyTree, Params]:
    """Return a network's output and its new state."""
    run = partial(adapter_for(func).apply, params, state, call=call)
    output, new_state, took_key = run(key)
    # A key that is taken may go unused, as by dropout at a rate of zero.
    if took_key and not call.is_training and depends_on(lambda key: run(key)[0], key):
        note_draw()
    return output, new_state


def check_output(output: PyTree, expected: PyTree) -> None:
    """Raise a ``TypeError`` unless an output is floats with the shapes of an example."""
    # Comparing paths, not structures, lets a list stand for a tuple.
    got, wanted = (dict(jax.tree.leaves_with_path(tree)) for tree in (output, expected))
    if got.keys() != wanted.keys() or not all(hasattr(x, "dtype") for x in got.values()):
        raise TypeError(f"func must return {_sketch(expected)}, got {_sketch(output)}")
    for path, leaf in got.items():
        what = f"func's output{jax.tree_util.keystr(path)}"
        if leaf.shape != wanted[path].shape:
            raise TypeError(
                f"for a batch of one, {what} must have shape {wanted[path].shape}, got {leaf.shape}"
            )
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise TypeError(f"{what} must have a float dtype, got {leaf.dtype}")


def _sketch(tree: PyTree) -> str:
    described = jax.tree.map(
        lambda x: f"<array {x.shape}>" if hasattr(x, "dtype") else f"<{type(x).__name__}>", tree
    )
    return str(described).replace("'<", "<").replace(">'", ">")
