"""``lax.cond`` and ``lax.scan`` for functions that change components in place."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike._base.checks import collect_checks, on_failure
from coaxlike._base.per_env import carried_shape
from coaxlike._compat.rewriting import size_of
from coaxlike.core.component import Component
from coaxlike.core.graph import Changes, leaves_of, run_on_copies, slots_of, walk, write_back
from coaxlike.core.programs import Constants
from coaxlike.typing import PyTree

# A larger function would gain little from being unrolled, and take long to compile.
_UNROLLED, _MOST_OPERATIONS = 8, 600


class _Effect:
    """``function(root, *args)`` as a pure function of the traced fields that it changes."""

    def __init__(
        self, root: Component, function: Callable[..., Any], where: str, *args: Any
    ) -> None:
        graph, self.nodes = walk([root])
        names = [(i, name) for i, name, _ in slots_of(graph)]
        self._values = dict(zip(names, leaves_of(graph, self.nodes), strict=True))
        failure, constants = on_failure(), Constants(root._trace)

        @jax.jit  # so that the function is traced once, for its shapes and for its use
        def run(values: list[PyTree], *args: Any) -> Any:
            with collect_checks(failure) as check_results, constants.recording():
                outputs = run_on_copies(graph, values, 1, lambda r: function(r, *args), where)
            return *outputs, check_results

        self._run = run
        self.result, changes, self.check_results = jax.eval_shape(
            run, [*self._values.values()], *args
        )
        self._args = args
        self.before = {name: self._values[name] for name in changes}
        for i, name in changes:
            self.nodes[i]._guard(name)
        constants.refuse_stale(self.nodes, changes)
        # A carry keeps one shape, so a scalar that becomes a vector is broadcast from the start.
        self._widened: list[tuple[int, str]] = []
        for (i, name), new in changes.items():
            old = self.before[i, name]
            if self.nodes[i]._field(name)._per_env and jnp.shape(old) != new.shape:
                shape = carried_shape(f"{type(self.nodes[i]).__name__}.{name}", old, new)
                self.before[i, name] = old + jnp.zeros_like(new, shape=shape)
                self._widened.append((i, name))

    @property
    def is_small(self) -> bool:
        """Whether the function has few operations, and no loop or call to the host among them."""
        traced = self._run.trace([*self._values.values()], *self._args)
        return not traced.jaxpr.effects and size_of(traced.jaxpr) <= _MOST_OPERATIONS

    def __call__(self, changed: Changes, *args: Any) -> Any:
        result, changes, check_results = self._run([*{**self._values, **changed}.values()], *args)
        changes |= {name: changes[name] + jnp.zeros_like(changed[name]) for name in self._widened}
        return result, changes, check_results


def run_if(root: Component, condition: jax.Array, function: Callable[..., Any]) -> PyTree:
    """Call ``function(root)`` if a traced condition holds, and otherwise return zeros."""
    effect = _Effect(root, function, "Agent.when")

    def skip(changed: Changes) -> Any:
        return jax.tree.map(jnp.zeros_like, effect.result), changed, effect.check_results.passed()

    result, changed, check_results = jax.lax.cond(condition, effect, skip, effect.before)
    check_results.enforce()
    write_back(effect.nodes, changed)
    return result


@jax.custom_batching.custom_vmap
def in_any_member(condition: jax.Array) -> jax.Array:
    """Reduce a condition by ``any`` over every ``vmap``, so that its branch is not batched."""
    return condition


@in_any_member.def_vmap
def _any_of_batch(_: int, is_batched: list[bool], condition: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_member(condition.any(axis=0) if is_batched[0] else condition), False


def run_loop(root: Component, function: Callable[..., Any], xs: PyTree, length: int) -> PyTree:
    """Call ``function(root, x)`` for each row of ``xs``, or ``function(root)`` if there is none."""
    args = () if xs is None else (xs,)
    first = jax.tree.map(lambda x: jnp.asarray(x)[0], args)
    effect = _Effect(root, function, "Agent.repeat or Agent.for_each", *first)

    def step(carry: Any, args: Any) -> Any:
        result, changed, check_results = effect(carry[0], *args)
        return (changed, jax.tree.map(jnp.maximum, carry[1], check_results)), result

    def loop(unroll: int = 1) -> Any:
        start = effect.before, effect.check_results.passed()
        return jax.lax.scan(step, start, args, length, unroll=unroll)

    def unrolled() -> Any:
        return loop(_UNROLLED)

    # On an accelerator, a round of a rollout spends half its kernels on storing its results and
    # on counting. Rounds that are unrolled share those.
    if length >= 2 * _UNROLLED and length % _UNROLLED == 0 and effect.is_small:
        final, results = jax.lax.platform_dependent(cpu=loop, default=unrolled)
    else:
        final, results = loop()
    changed, check_results = final
    check_results.enforce()
    write_back(effect.nodes, changed)
    return results
