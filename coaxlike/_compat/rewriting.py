"""Replaces or drops single operations in the program that a function traces to."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import JaxprEqn, jaxpr_as_fun, subjaxprs
from jax.interpreters.partial_eval import dce_jaxpr

from coaxlike._base.statics import are_same
from coaxlike._compat import setting
from coaxlike.typing import PyTree

#: For an operation, a function of its operands that is to take its place, if there is one.
Rule = Callable[[JaxprEqn], Callable[..., jax.Array] | None]

# The operations that are searched, with the parameter that holds their inner programs.
_INNER = {"jit": "jaxpr", "scan": "jaxpr", "while": "body_jaxpr", "cond": "branches"}


def rewritten(function: Callable[..., PyTree], rule: Rule) -> Callable[..., PyTree]:
    """Apply a rule to each operation of a function, which must then be compiled as a whole."""

    @functools.wraps(function)
    def call(*args: PyTree) -> PyTree:
        if setting("jax_disable_jit") or setting("jax_debug_nans") or setting("jax_debug_infs"):
            return function(*args)  # JAX may now run it line by line
        # As one operation, the program is not gone through again when it is called.
        closed, shapes = jax.make_jaxpr(jax.jit(function), return_shape=True)(*args)
        leaves = jaxpr_as_fun(_rewrite(closed, rule, {}))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return call


def without_dead_code(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Drop the operations that neither the results nor the side effects of a function need.

    JAX drops that by itself before it lowers a program, except in the body of a ``while`` loop.
    """

    def call(*args: PyTree) -> PyTree:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
        leaves = jax.core.eval_jaxpr(jaxpr, closed.consts, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return call


def size_of(closed: Any) -> float:
    """Return the number of operations in a jaxpr, with its inner ones. With a loop, infinity."""
    jaxpr = getattr(closed, "jaxpr", closed)
    if any(eqn.primitive.name in ("scan", "while") for eqn in jaxpr.eqns):
        return math.inf
    return len(jaxpr.eqns) + sum(map(size_of, subjaxprs(jaxpr)))


def _rewrite(closed: Any, rule: Rule, done: dict[int, Any]) -> Any:
    """Rewrite a jaxpr. Shared inner jaxprs stay shared, so that JAX lowers each only once."""
    if isinstance(closed, tuple):
        branches = tuple(_rewrite(branch, rule, done) for branch in closed)
        return closed if are_same(branches, closed) else branches
    if id(closed) not in done:
        eqns = [_rewrite_one(eqn, rule, done) for eqn in closed.jaxpr.eqns]
        done[id(closed)] = closed
        if not are_same(eqns, closed.jaxpr.eqns):
            done[id(closed)] = closed.replace(jaxpr=closed.jaxpr.replace(eqns=eqns))
    return done[id(closed)]


def _rewrite_one(eqn: JaxprEqn, rule: Rule, done: dict[int, Any]) -> JaxprEqn:
    if (name := _INNER.get(eqn.primitive.name)) in eqn.params:
        inner = _rewrite(eqn.params[name], rule, done)
        return eqn if inner is eqn.params[name] else eqn.replace(params={**eqn.params, name: inner})
    if (replacement := rule(eqn)) is None:
        return eqn
    with eqn.ctx.manager:  # the settings under which the operation was traced
        [call] = jax.make_jaxpr(jax.jit(replacement))(*(var.aval for var in eqn.invars)).eqns
    return eqn.replace(primitive=call.primitive, params=call.params)
