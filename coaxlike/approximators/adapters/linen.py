"""The adapter for Flax Linen modules."""

import dataclasses
from inspect import Signature
from typing import Any

from coaxlike._base.public import stored
from coaxlike.approximators.adapters.arguments import ByPosition, is_module, modes, without_first
from coaxlike.approximators.adapters.interface import Call
from coaxlike.ops.sampling import draws
from coaxlike.typing import Key, Params, PyTree

LIBRARY = "flax.linen"


@stored
class LinenAdapter(ByPosition):
    """A Linen module. Its collection ``"params"`` is the weights, and the others are the state."""

    def __init__(self, module: Any) -> None:
        if module.scope is not None:
            raise TypeError(
                f"This {type(module).__name__} is bound to variables, which would be ignored. Give "
                "the unbound module, and then assign params and function_state."
            )
        self._module = module

    @property
    def _arguments(self) -> Signature:
        return without_first(type(self._module).__call__)

    @property
    def settings(self) -> object:
        return _fields(self._module)

    def init(self, key: Key, call: Call) -> tuple[Params, Params, PyTree]:
        rngs, forward = self._prepared(key, call)
        output, variables = self._in_mode(call).init_with_output(rngs, method=forward)
        state = dict(variables)
        return state.pop("params", {}), state, output

    def apply(
        self, params: Params, state: Params, key: Key | None, call: Call
    ) -> tuple[PyTree, Params, bool]:
        rngs, forward = self._prepared(key, call)
        output, new = self._in_mode(call).apply(
            {"params": params, **state}, rngs=rngs, method=forward, mutable=list(state)
        )
        return output, dict(new), True

    def _prepared(self, key: Key | None, call: Call) -> tuple[dict[str, Key], Any]:
        # Any other stream falls back on "params", but nn.scan and nn.vmap split "dropout" by name.
        first, second, third = draws.split(key, 3)
        return {"params": first, "dropout": second}, lambda module: self._call(module, third, call)

    def _in_mode(self, call: Call) -> Any:
        """Return the module with its mode set, if it has that as a field and not as an argument."""
        names = {field.name for field in dataclasses.fields(self._module)}
        names -= self._arguments.parameters.keys()
        mode = {name: x for name, x in modes(call.is_training).items() if name in names}
        return self._module.clone(**mode) if mode else self._module


def _fields(value: Any) -> object:
    """Return a module's fields. Its other attributes hold a serial number, which is no setting."""
    if isinstance(value, list | tuple):
        return [_fields(item) for item in value]
    if not is_module(value, LIBRARY):
        return value
    names = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
    return {name: _fields(getattr(value, name)) for name in names}
