"""The adapter for Flax NNX modules."""

import sys
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike._base.public import stored
from coaxlike.approximators.adapters.arguments import MODES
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
from coaxlike.typing import Key, Params, PyTree

LIBRARY = "flax.nnx"


@stored
class NnxAdapter(ModuleAdapter):
    """An NNX module. Its ``nnx.Param`` are the weights, and its other arrays are the state.

    Its random streams are neither: each call starts them anew from the call's key.
    """

    _example = "lambda rngs: Net(rngs=rngs)"

    def __init__(self, module: Any, constructor: Constructor | None = None) -> None:
        super().__init__(module, constructor)
        self._graph, variables = _split(module)
        self._skeleton = jax.tree.map(as_shape, variables)
        self._settings = {
            ".".join(map(str, path)) or "self": {
                name: x
                for name, x in vars(node).items()
                if type(x) in (bool, int, float, str) and name not in MODES
            }
            for path, node in _nnx().iter_graph(module)
            if isinstance(node, _nnx().Module)
        }

    @property
    def settings(self) -> object:
        return self._settings

    @property
    def _filled(self) -> Collection[str]:
        return *super()._filled, "rngs"

    def _weights(self, module: Any) -> tuple[Params, Params]:
        params, state = _by_path(_split(module)[1])
        return nested(params), nested(state)

    def apply(
        self, params: Params, state: Params, key: Key | None, call: Call
    ) -> tuple[PyTree, Params, bool]:
        nnx = _nnx()
        streams: list[Key] = []

        def next_key() -> Key:
            streams.append(draws.fold_in(key, len(streams)))
            return streams[-1]

        def fill(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
            if isinstance(leaf, nnx.RngKey):  # it has a shape in a stack of layers
                shape = leaf.get_raw_value().shape
                value = draws.split(next_key(), shape) if shape else next_key()
            elif isinstance(leaf, nnx.RngCount):
                value = jnp.zeros_like(leaf.get_raw_value())
            elif _is_variable(leaf) or is_array(leaf):
                value = value_at(params if isinstance(leaf, nnx.Param) else state, plain(path))
            else:
                return leaf
            return jax.tree.unflatten(jax.tree.structure(leaf), jax.tree.leaves(value))

        variables = jax.tree.map_with_path(fill, self._skeleton, is_leaf=_is_variable)
        module = nnx.merge(self._graph, variables)
        (module.train if call.is_training else module.eval)()
        rngs = rngs_from(next_key()) if "rngs" in self._arguments.parameters else None
        output = self._call(module, next_key() if self._takes_key else None, call, rngs=rngs)
        # What the call has added, as by sow, is no part of the state.
        after = _by_path(nnx.split(module)[1])[1]
        new = nested({path: after[path] for path in _by_path(self._skeleton)[1]})
        return output, new, bool(streams)


def rngs_from(key: Key) -> Any:
    return _nnx().Rngs(key)


def _nnx() -> Any:
    return sys.modules[LIBRARY]  # the user's module has imported it


def _split(module: Any) -> tuple[Any, PyTree]:
    """Return a module's graph and its variables, among which are the arrays that it holds bare."""
    nnx = _nnx()
    # NNX counts a bare array as static if it was traced, as it is when a constructor is compiled.
    for _, node in nnx.iter_graph(module := nnx.clone(module)):
        if isinstance(node, nnx.Module):
            for name, value in list(vars(node).items()):
                if isinstance(value, jax.Array):
                    setattr(node, name, nnx.data(value))
    return nnx.split(module)


def _is_variable(x: object) -> bool:
    return isinstance(x, _nnx().Variable)


def _by_path(variables: PyTree) -> tuple[dict[Path, PyTree], dict[Path, PyTree]]:
    """Return the values of the weights and of the state."""
    params: dict[Path, PyTree] = {}
    state: dict[Path, PyTree] = {}
    for path, leaf in jax.tree.leaves_with_path(variables, is_leaf=_is_variable):
        if is_array(leaf):
            state[plain(path)] = leaf
        elif _is_variable(leaf) and not isinstance(leaf, _nnx().RngState):
            (params if isinstance(leaf, _nnx().Param) else state)[plain(path)] = (
                leaf.get_raw_value()
            )
    return params, state
