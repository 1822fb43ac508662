"""Keeps an optimiser's ``init`` callable after the JAX transform in which the optimiser was made.

In a sweep, ``init`` closes over traced numbers, such as the learning rate, which die with the
``vmap`` that built the agents. But ``optax.inject_hyperparams`` also puts them in the state. So
``init`` is traced while they live, and its program is later given the state's numbers.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.extend.core import Literal
from jax.tree_util import GetAttrKey

from coaxlike._base.checks import is_eager, is_traced
from coaxlike.errors import TraceError
from coaxlike.typing import Params


class TracedInit:
    """The program of an optimiser's ``init``, without the traced numbers that it closed over."""

    def __init__(self, closed: Any, shapes: optax.OptState) -> None:
        self._program, self._structure = closed.jaxpr, jax.tree.structure(shapes)
        self._constants = [None if is_traced(x) else x for x in closed.consts]
        # For each variable that is a constant, or a cast of one, the position of that constant.
        sources = {var: i for i, var in enumerate(self._program.constvars)}
        for eqn in self._program.eqns:
            is_cast = eqn.primitive.name == "convert_element_type"
            if is_cast and not isinstance(var := eqn.invars[0], Literal) and var in sources:
                sources[eqn.outvars[0]] = sources[var]
        outputs = zip(jax.tree.leaves_with_path(shapes), self._program.outvars, strict=True)
        self._places = {
            sources[var]: k
            for k, ((path, _), var) in enumerate(outputs)
            if GetAttrKey("hyperparams") in path and not isinstance(var, Literal) and var in sources
        }

    def __call__(self, params: Params, state: optax.OptState) -> optax.OptState:
        """Return the first state for some weights, under the numbers in the present state."""
        leaves, constants = jax.tree.leaves(state), list(self._constants)
        for i, var in enumerate(self._program.constvars):
            if constants[i] is not None:
                continue
            if i not in self._places:
                raise TraceError(
                    "The optimizer cannot start again, because its first state needs a number that "
                    "was traced when it was made. Keep that number in the optimiser's state, as in "
                    "optax.inject_hyperparams(optax.adagrad)(learning_rate, initial_value)."
                )
            constants[i] = jnp.asarray(leaves[self._places[i]], var.aval.dtype)
        outputs = jax.core.eval_jaxpr(self._program, constants, *jax.tree.leaves(params))
        return jax.tree.unflatten(self._structure, outputs)


def traced_init(optimizer: optax.GradientTransformation, params: Params) -> TracedInit | None:
    """Trace ``optimizer.init`` if it closes over traced numbers."""
    if is_eager():
        return None
    closed, shapes = jax.make_jaxpr(optimizer.init, return_shape=True)(params)
    return TracedInit(closed, shapes) if is_traced(closed.consts) else None
