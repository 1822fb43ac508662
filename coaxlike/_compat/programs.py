"""Reads the numbers in a traced program, and pickles one for a process with the same JAX."""

import io
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, primitives

#: JAX's operations on arrays, by name. Not all of them have a public one.
PRIMITIVES: dict[str, Primitive] = {
    x.name: x
    for name, module in list(sys.modules.items())
    if module is primitives or name.startswith("jax._src.lax.")
    for x in vars(module).values()
    if isinstance(x, Primitive)
}


def numbers_in(program: Any) -> Iterator[Any]:
    """Yield the constants of a jaxpr, open or closed, and those of the programs that it calls."""
    yield from getattr(program, "consts", ())
    jaxpr = getattr(program, "jaxpr", program)
    for operands in [*(eqn.invars for eqn in jaxpr.eqns), jaxpr.outvars]:
        yield from (var.val for var in operands if isinstance(var, Literal))
    for eqn in jaxpr.eqns:
        for value in eqn.params.values():
            for inner in value if isinstance(value, tuple) else [value]:
                if isinstance(inner, Jaxpr | core.ClosedJaxpr):
                    yield from numbers_in(inner)


def pickled(value: object) -> bytes:
    """Pickle a value that may hold jaxprs, if all their operations are in ``PRIMITIVES``."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, Primitive):
            return _primitive, (x.name,)
        if isinstance(x, JaxprEqn):  # without its traceback
            return core.new_jaxpr_eqn, (x.invars, x.outvars, x.primitive, x.params, x.effects)
        # JAX's own subclass of NumPy's array does not come back whole.
        if isinstance(x, np.ndarray | jax.Array) and type(x) is not np.ndarray:
            return np.asarray, (np.asarray(x),)
        return NotImplemented


def _primitive(name: str) -> Primitive:
    return PRIMITIVES[name]
