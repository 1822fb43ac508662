"""Rewrites a traced function in those basic operations of JAX that jax2onnx converts."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from coaxlike._base.checks import is_traced
from coaxlike._compat import computing_now
from coaxlike._compat.programs import PRIMITIVES
from coaxlike._compat.rewriting import without_dead_code
from coaxlike.ops.sampling.keys import is_key
from coaxlike.training.evaluation.onnx.replacements import REPLACEMENTS

REFUSAL = "the policy cannot be converted to ONNX."

# The operations that hold programs, with the parameters in which they do.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_CONTROL_FLOW = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"], "cond": ["branches"]}
# These change no value.
_IDENTITIES = {
    *("random_wrap", "random_unwrap", "random_clone"),
    *("device_put", "sharding_constraint", "optimization_barrier", "stop_gradient", "name"),
}


class _Unsupported(ValueError):
    """Names what has no conversion, until the line that uses it is found."""


def basic_program(function: Callable[..., Any], *inputs: Any) -> ClosedJaxpr:
    """Trace a function to a program that has no calls, no typed keys and no choice of platform.

    A key becomes its two words, and a draw becomes arithmetic on them that gives JAX's own bits.
    Left to itself, jax2onnx either ignores the key or needs a fixed batch size. Whatever does not
    depend on the inputs is computed now.

    Raises:
        ValueError: If the function has an operation that cannot be written so.
    """
    return _rewritten(jax.make_jaxpr(without_dead_code(function))(*inputs))


def _rewritten(program: Any) -> Any:
    if isinstance(program, tuple):
        return tuple(map(_rewritten, program))
    forms = [jax.eval_shape(_untyped, form) for form in program.in_avals]
    return jax.make_jaxpr(without_dead_code(partial(_run, program)))(*forms)


def _untyped(x: Any) -> Any:
    with computing_now():
        return jax.random.key_data(x) if is_key(x) else x


def _run(program: Any, *inputs: Any, kept: str | None = None) -> list[Any]:
    """Evaluate a program by basic operations. A replacement may use ``kept``, which it replaces."""
    jaxpr = getattr(program, "jaxpr", program)  # that of jax.checkpoint comes with no constants
    constants = map(_untyped, getattr(program, "consts", ()))
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(var: Any) -> Any:
        return _untyped(var.val) if isinstance(var, Literal) else values[var]

    for eqn in jaxpr.eqns:
        try:
            results = _apply(eqn, [read(var) for var in eqn.invars], kept)
        except _Unsupported as cause:
            if place := source_info_util.summarize(eqn.source_info):
                raise ValueError(f"{REFUSAL} At {place} it uses {cause}") from None
            raise  # inside a function of JAX's own, whose call has the place
        values.update(zip(eqn.outvars, jax.tree.leaves(results), strict=True))
    return [read(var) for var in jaxpr.outvars]


def _apply(eqn: JaxprEqn, operands: list[Any], kept: str | None) -> Any:
    name, params = eqn.primitive.name, eqn.params
    if name in _CALLS:
        return _run(params[_CALLS[name]], *operands, kept=kept)
    if name == "platform_index":  # the default branch, which is last, or else that of a CPU
        fit = [i for i, names in enumerate(params["platforms"]) if names is None or "cpu" in names]
        if not fit:
            raise _Unsupported("lax.platform_dependent, with no branch for a CPU and no default")
        return np.int32(fit[-1])
    if name == "cond" and not is_traced(operands[0]):
        return _run(params["branches"][int(operands[0])], *operands[1:])
    if name in _CONTROL_FLOW:
        inner = {key: _rewritten(params[key]) for key in _CONTROL_FLOW[name]}
        return eqn.primitive.bind(*operands, **{**params, **inner})

    in_axes, out_axes = ([_key_axis(x) for x in xs] for xs in (eqn.invars, eqn.outvars))
    if name in _IDENTITIES:
        return operands
    # The rest of these would get words for a key or, if they draw with no key, draw once, now.
    is_draw = name.startswith(("random_", "rng_"))
    if name not in REPLACEMENTS and (name not in PRIMITIVES or is_draw or eqn.effects):
        raise _Unsupported(f"JAX's operation {name!r}, for which there is no conversion")
    is_replaced = name in REPLACEMENTS and name != kept
    function = partial(REPLACEMENTS[name] if is_replaced else eqn.primitive.bind, **params)
    if any(out_axes) and not is_draw:  # it moves keys, and so each of their words
        function = jax.vmap(function, in_axes, -1)
    elif not is_replaced:
        with nullcontext() if is_traced(operands) else computing_now():
            return function(*operands)
    return _run(jax.make_jaxpr(function)(*operands), *operands, kept=name if is_replaced else kept)


def _key_axis(var: Any) -> int | None:
    """Return the axis of the words of a variable that holds keys, and otherwise ``None``."""
    dtype = getattr(var.aval, "dtype", bool)  # a token has none
    if not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return None
    if not str(dtype).startswith("key<fry"):
        raise _Unsupported(f"a {dtype}, and only keys of JAX's default generator are converted")
    return -1
