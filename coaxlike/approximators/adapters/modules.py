"""The base of the adapters for modules that hold their own arrays, as in Flax NNX and Equinox."""

import copy
from collections.abc import Callable, Hashable
from inspect import Signature
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import is_traced
from coaxlike.approximators.adapters.arguments import ByPosition, without_first
from coaxlike.approximators.adapters.interface import Call
from coaxlike.ops.sampling import draws
from coaxlike.typing import Key, Params, PyTree

Path: TypeAlias = tuple[Hashable, ...]
Constructor: TypeAlias = Callable[[Key], Any]


class ModuleAdapter(ByPosition):
    """A module whose arrays are taken out into ``params`` and the state, as dicts by their paths.

    What is left is a skeleton, into which each call puts arrays again. So the user's own object is
    only ever read.

    Args:
        module: The module. Only its form counts if there is a constructor.
        constructor: A function from a key to a new module.
    """

    #: How a constructor is written, for an error's message.
    _example: str

    def __init__(self, module: Any, constructor: Constructor | None = None) -> None:
        self._class, self._constructor = type(module), constructor
        self._built = module if constructor is None else None

    def _weights(self, module: Any) -> tuple[Params, Params]:
        """Return a module's trainable arrays, and the others."""
        raise NotImplementedError

    @property
    def settings(self) -> object:
        raise NotImplementedError

    def apply(
        self, params: Params, state: Params, key: Key | None, call: Call
    ) -> tuple[PyTree, Params, bool]:
        raise NotImplementedError

    @property
    def _arguments(self) -> Signature:
        return without_first(self._class.__call__)

    @property
    def is_built(self) -> bool:
        """Whether the module was given already built, so that no seed changes its weights."""
        return self._constructor is None

    def without_arrays(self) -> Self:
        """Return an adapter that has forgotten a built module, whose arrays may be traced."""
        new = copy.copy(self)
        new._built = None
        return new

    def init(self, key: Key, call: Call) -> tuple[Params, Params, PyTree]:
        first, second = draws.split(key)
        module = self._built if self._constructor is None else self._constructor(first)
        weights = self._weights(module)
        params, state = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), weights)
        return params, state, self.apply(params, state, second, call)[0]

    def check_start(self, key: Key) -> None:
        """Refuse to make first weights from a built module, if they are meant to be new ones."""
        if not self.is_built:
            return
        if self._built is None:
            raise ValueError(self.refusal("there are no new weights to start again from"))
        if not (params := jax.tree.leaves(self._weights(self._built)[0])):
            return
        if key.ndim:
            raise ValueError(self.refusal("every member of the ensemble would have its weights"))
        if is_traced(words := jax.random.key_data(key)):
            self._check_sweep(words, params)

    def _check_sweep(self, words: jax.Array, params: list[jax.Array]) -> None:
        refusal = ValueError(self.refusal("every seed of the sweep would start with its weights"))
        if not is_traced(params):
            raise refusal

        # Under jit even constant weights are traced, and only vmap knows whether they differ.
        @jax.custom_batching.custom_vmap
        def check(words: jax.Array, params: list[jax.Array]) -> jax.Array:
            return words

        @check.def_vmap
        def for_members(size: int, differ: list[Any], *args: Any) -> tuple[jax.Array, bool]:
            if differ[0] and not any(differ[1]):
                raise refusal
            return check(*args), differ[0]

        check(words, params)

    def refusal(self, consequence: str) -> str:
        return (
            f"The {self._class.__name__} was given already built, so {consequence}. Give a "
            f"function that builds it instead, as in {self._example}. If the same weights are "
            "meant, as for a pretrained network, give lambda key: module."
        )


def is_array(x: object) -> bool:
    return isinstance(x, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)


def as_shape(x: Any) -> Any:
    return jax.ShapeDtypeStruct(x.shape, x.dtype) if is_array(x) else x


def plain(path: jax.tree_util.KeyPath) -> Path:
    """Return a JAX key path as the names of attributes, the keys and the positions in it."""
    names = "name", "key", "idx"
    return tuple(next(getattr(step, k) for k in names if hasattr(step, k)) for step in path)


def value_at(tree: PyTree, path: Path) -> PyTree:
    for step in path:
        tree = tree[step]
    return tree
