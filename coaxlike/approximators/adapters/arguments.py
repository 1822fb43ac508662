"""Passes inputs by position, and the mode, a key and a state by the names that a network uses."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

from coaxlike.approximators.adapters.interface import Call
from coaxlike.typing import Key, PyTree

#: The names of an argument that tells the mode, each with its value in training.
MODES = {
    **dict.fromkeys(["is_training", "training", "train"], True),
    **dict.fromkeys(["deterministic", "inference", "use_running_average"], False),
}
#: The names of an argument that takes a random key.
KEYS = "key", "rng"

_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def modes(is_training: bool) -> dict[str, bool]:
    return {name: is_training == in_training for name, in_training in MODES.items()}


def is_required(parameter: Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind not in _VARIADIC


def without_first(function: Callable[..., Any], count: int = 1) -> Signature:
    """Return a function's signature without its first arguments, such as ``self``."""
    parameters = list(inspect.signature(function).parameters.values())
    return Signature([p for i, p in enumerate(parameters) if i >= count or p.kind in _VARIADIC])


def is_module(value: object, library: str) -> bool:
    """Return whether a value is a library's ``Module``. This never imports the library."""
    return isinstance(value, module_class(library))


def module_class(library: str) -> Any:
    """Return a library's ``Module`` or, if nobody has imported it, an empty tuple of classes."""
    return getattr(sys.modules.get(library), "Module", ())


def call_by_name(
    function: Callable[..., Any], signature: Signature, call: Call, offered: Mapping[str, Any]
) -> PyTree:
    """Call a function with the inputs, and with each offered value that its signature names."""
    named = {name: x for name, x in offered.items() if name in signature.parameters}
    named |= {name: x for name, x in call.keywords.items() if name != "is_training"}
    args: list[PyTree] = []
    inputs = list(call.args)
    # Whatever can go by position does, because Linen's vmap and scan drop keyword arguments.
    for name, parameter in signature.parameters.items():
        if parameter.kind not in _POSITIONAL or not (inputs or name in offered):
            break
        args.append(named.pop(name) if name in offered else inputs.pop(0))
    return function(*args, *inputs, **named)


class ByPosition:
    """The base of the adapters whose networks may give their inputs any names."""

    takes_one_row = False

    @property
    def _arguments(self) -> Signature:
        """All that the network takes, but for its weights."""
        raise NotImplementedError

    @property
    def _filled(self) -> Collection[str]:
        """The names of the arguments that the adapter fills."""
        return *MODES, *KEYS

    @property
    def signature(self) -> Signature:
        parameters = self._arguments.parameters.values()
        return Signature([p for p in parameters if p.name not in self._filled])

    def takes(self, names: Sequence[str]) -> bool:
        names = [name for name in names if name != "is_training"]
        parameters = list(self.signature.parameters.values())
        head = [p for p in parameters if p.kind in _POSITIONAL][: len(names)]
        if any(is_required(p) for p in parameters if p not in head):
            return False
        if len(head) < len(names):  # *args, as of a Sequential, stands for all but an action
            has_args = any(p.kind is Parameter.VAR_POSITIONAL for p in parameters)
            return has_args and "A" not in names
        # A name of ours must be in its place, since Flax's cells take the carry first.
        return all(
            p.name == name or (is_required(p) and p.name not in names)
            for p, name in zip(head, names, strict=True)
        )

    def _call(self, function: Callable[..., Any], key: Key | None, call: Call, **more: Any) -> Any:
        offered = modes(call.is_training) | dict.fromkeys(KEYS, key) | more
        return call_by_name(function, self._arguments, call, offered)

    @property
    def _takes_key(self) -> bool:
        return any(name in self._arguments.parameters for name in KEYS)
