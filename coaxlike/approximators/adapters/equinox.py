"""The adapter for Equinox modules."""

import functools
import sys
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike._base.public import stored
from coaxlike.approximators.adapters.arguments import is_module
from coaxlike.approximators.adapters.interface import Call
from coaxlike.approximators.adapters.modules import (
    Constructor,
    ModuleAdapter,
    Path,
    as_shape,
    is_array,
    plain,
    value_at,
)
from coaxlike.core.paths import nested
from coaxlike.ops.sampling import draws
from coaxlike.ops.sampling.keys import is_key
from coaxlike.ops.trees.joining import check_same_shapes
from coaxlike.typing import Key, Params, PyTree

LIBRARY = "equinox"


@stored
class EquinoxAdapter(ModuleAdapter):
    """An Equinox module, which takes one row. Its float arrays are the weights.

    The state is its other arrays, and what its stateful layers keep in an ``eqx.nn.State``.
    """

    _example = "lambda key: Net(key=key)"
    takes_one_row = True

    def __init__(self, module: Any, constructor: Constructor | None = None) -> None:
        self._skeleton = jax.tree.map(as_shape, _joined(module))
        super().__init__(module, constructor)
        self._class = type(self._skeleton)
        if _indices(self._skeleton) and "state" not in self._arguments.parameters:
            raise TypeError(
                f"{self._class.__name__} has stateful layers, so its __call__ must take an "
                "argument named state, and return the new state last"
            )

    @property
    def settings(self) -> object:
        return self._skeleton

    @property
    def _filled(self) -> Collection[str]:
        # An observation is often called a state too.
        return *super()._filled, *["state"] * bool(_indices(self._skeleton))

    def _weights(self, module: Any) -> tuple[Params, Params]:
        params: dict[Path, PyTree] = {}
        state: dict[Path, PyTree] = {}
        for path, leaf in jax.tree.leaves_with_path(module := _joined(module), is_leaf=_is_index):
            if is_key(leaf):
                raise TypeError(
                    f"{self._class.__name__}{jax.tree_util.keystr(path)} is a random key, which "
                    "would be the same in every call. Take an argument named key instead."
                )
            if _is_index(leaf):
                state[plain(path)] = leaf.init
            elif is_array(leaf):
                (params if _is_weight(leaf) else state)[plain(path)] = leaf
        return nested(params), nested(state | _first_statistics(module))

    def apply(
        self, params: Params, state: Params, key: Key | None, call: Call
    ) -> tuple[PyTree, Params, bool]:
        eqx, held = _eqx(), {}

        def fill(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
            if not (_is_index(leaf) or is_array(leaf)):
                return leaf
            if _is_weight(leaf):
                return value_at(params, plain(path))
            held[plain(path)] = value = value_at(state, plain(path))
            return _holding(leaf, value) if _is_index(leaf) else value

        module = jax.tree.map_with_path(fill, self._skeleton, is_leaf=_is_index)
        module, indices = eqx.nn.inference_mode(module, not call.is_training), _indices(module)

        def for_one_row(inputs: PyTree, key: Key | None) -> tuple[PyTree, dict[Path, PyTree]]:
            row = Call(inputs[0], inputs[1], call.is_training)
            if not indices:
                return self._call(module, key, row), {}
            output, new = _output_and_state(
                self._call(module, key, row, state=_state_class()(module))
            )
            return output, {path: new.get(index) for path, index in indices.items()}

        inputs = call.args, {k: x for k, x in call.keywords.items() if k != "is_training"}
        axes = jax.tree.map(lambda x: 0 if jnp.ndim(x) else None, inputs)
        sizes = [x.shape[0] for x in jax.tree.leaves(inputs) if jnp.ndim(x)]
        keys, run = key, for_one_row
        if sizes:
            keys = draws.split(key, sizes[0]) if self._takes_key else None
            run = jax.vmap(for_one_row, (axes, 0), (0, None), "batch")
        try:
            output, changed = run(inputs, keys)
        except Exception as error:
            error.add_note(
                "An Equinox module is given one row of a batch at a time, under "
                'jax.vmap(..., axis_name="batch").'
            )
            raise
        return output, nested(held | changed), self._takes_key


def is_equinox(value: object) -> bool:
    """Return whether a value is a module, alone or as ``eqx.nn.make_with_state`` returns it."""
    if isinstance(value, tuple) and len(value) == 2 and is_module(value[0], LIBRARY):
        return isinstance(value[1], _eqx().nn.State) and callable(value[0])
    return is_module(value, LIBRARY) and callable(value)


def _eqx() -> Any:
    return sys.modules[LIBRARY]  # the user's module has imported it


@functools.cache
def _state_class() -> Any:
    """Return a ``State`` that works under ``shard_map``.

    Equinox's own refuses a new value unless it is sharded exactly as the old one was.
    """
    base: Any = _eqx().nn.State

    @jax.tree_util.register_pytree_node_class
    class State(base):
        def set(self, index: Any, value: PyTree) -> Any:
            check_same_shapes("a layer's new state", old := self.get(index), value)
            value = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), value, old)
            new = self.update(base(_holding(index, value)))
            new.__class__ = State
            return new

    return State


def _is_weight(x: Any) -> bool:
    return is_array(x) and jnp.issubdtype(x.dtype, jnp.inexact)


def _is_index(x: object) -> bool:
    return isinstance(x, _eqx().nn.StateIndex)


def _indices(module: Any) -> dict[Path, Any]:
    leaves = jax.tree.leaves_with_path(module, is_leaf=_is_index)
    return {plain(path): leaf for path, leaf in leaves if _is_index(leaf)}


def _holding(index: Any, value: PyTree) -> Any:
    """Return the same index with another first value."""
    return _eqx().tree_at(lambda index: index.init, index, value)


def _joined(module: Any) -> Any:
    """Return a module that holds its own state, which ``make_with_state`` has taken out."""
    if isinstance(module, tuple):
        module, state = module
        return jax.tree.map(
            lambda x: _holding(x, state.get(x)) if _is_index(x) else x, module, is_leaf=_is_index
        )
    if any(is_module(x.init, LIBRARY) and not vars(x.init) for x in _indices(module).values()):
        raise TypeError(
            f"eqx.nn.make_with_state has taken the state out of this {type(module).__name__}. "
            "Give the pair (module, state), or build the module without that function."
        )
    return module


def _first_statistics(module: Any) -> dict[Path, PyTree]:
    """Start a running variance at 1. Equinox starts it at 0, by which a new network divides."""
    found: dict[Path, PyTree] = {}
    batch_norm = _eqx().nn.BatchNorm
    layers = jax.tree.leaves_with_path(module, is_leaf=lambda x: isinstance(x, batch_norm))
    for path, layer in layers:
        if isinstance(layer, batch_norm) and layer.ema_state_index is not None:
            is_new, (mean, variance) = layer.ema_first_time_index.init, layer.ema_state_index.init
            statistics = jnp.where(is_new, 0, mean), jnp.where(is_new, 1, variance)
            found[*plain(path), "ema_state_index"] = statistics
    return found


def _output_and_state(result: Any) -> tuple[PyTree, Any]:
    if not (isinstance(result, tuple) and result[1:] and isinstance(result[-1], _eqx().nn.State)):
        raise TypeError(
            f"a stateful module must return (output, state), got {type(result).__name__}"
        )
    return result[0] if len(result) == 2 else result[:-1], result[-1]
