"""The adapter for a pair of pure functions ``(init, apply)``."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike.approximators.adapters.arguments import (
    KEYS,
    ByPosition,
    call_by_name,
    modes,
    without_first,
)
from coaxlike.approximators.adapters.interface import Call
from coaxlike.ops.sampling import draws
from coaxlike.typing import Key, Params, PyTree


class PairAdapter(ByPosition):
    """``init(key, *inputs)`` and ``apply(params, *inputs)``.

    If the latter begins ``apply(params, state, key)``, each also returns a state.
    """

    def __init__(self, init: Callable[..., Any], apply: Callable[..., Any]) -> None:
        self._init, self._apply = self.settings = init, apply
        # The key must follow, because an observation is often called a state too.
        names = list(inspect.signature(apply).parameters)[1:3]
        self._has_state = any(names == ["state", name] for name in KEYS)

    @property
    def _arguments(self) -> inspect.Signature:
        return without_first(self._apply, 1 + self._has_state)

    def init(self, key: Key, call: Call) -> tuple[Params, Params, PyTree]:
        first, second = draws.split(key)
        if (arguments := without_first(self._init)).parameters:
            made = call_by_name(partial(self._init, first), arguments, call, modes(True))
        else:
            made = self._init(first)
        weights = self._with_state(made, "init must return (params, state)")
        params, state = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), weights)
        return params, state, self.apply(params, state, second, call)[0]

    def apply(
        self, params: Params, state: Params, key: Key | None, call: Call
    ) -> tuple[PyTree, Params, bool]:
        weights = (params, state) if self._has_state else (params,)
        result = self._call(partial(self._apply, *weights), key, call)
        return *self._with_state(result, "apply must return (output, state)"), self._takes_key

    def _with_state(self, result: Any, rule: str) -> tuple[PyTree, Params]:
        if not self._has_state:
            return result, {}
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"since apply takes a state, {rule}, got {type(result).__name__}")
        return result
