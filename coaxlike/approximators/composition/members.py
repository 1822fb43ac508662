"""How many sets of weights a network has: one, or a stack with one for each member of an ensemble.

A learner trains every member through these, so an ensemble needs no learner of its own.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, cast

import jax
import jax.numpy as jnp

from coaxlike.approximators.adapters.interface import Call
from coaxlike.approximators.composition.heads import Head, ValueHead
from coaxlike.approximators.composition.pipeline import Pipeline
from coaxlike.approximators.composition.rows import num_rows, per_action, with_rows
from coaxlike.ops.sampling import draws
from coaxlike.reductions import Reduction
from coaxlike.typing import Batch, Key, Params, PyTree


class Single:
    """The only member of a function that is no ensemble. Its outputs have no axis of members."""

    size = 1

    def __init__(self, pipeline: Pipeline) -> None:
        self.reduced, self.evaluate = pipeline, pipeline.evaluate

    def mean(self, function: Callable[[Batch], PyTree], outputs: Batch) -> PyTree:
        return function(outputs)


class Stack:
    """The members of an ensemble, whose weights are stacked along a first axis.

    ``head`` is that of the reduced output, which may have more quantiles than a member's.
    """

    def __init__(self, member: Pipeline, size: int, reduction: Reduction, head: Head) -> None:
        self.size, self._member, self._reduction = size, member, reduction
        self.reduced = member._replace(network=self._reduce, head=head)

    def evaluate(self, *args: Any, **kwargs: Any) -> tuple[Batch, Params]:
        """Return what :meth:`Pipeline.evaluate` gives for each member, along a new first axis."""
        outputs, state = self._member._replace(network=self._apply_all).evaluate(*args, **kwargs)
        return _moved(outputs, -1, 0), state

    def mean(self, function: Callable[[Batch], PyTree], outputs: Batch) -> PyTree:
        """Apply a function to each member's share of :meth:`evaluate`, and average the results."""
        return jax.tree.map(lambda x: x.mean(axis=0), jax.vmap(function)(outputs))

    def _apply_all(
        self, params: Params, state: Params, key: Key, call: Call
    ) -> tuple[Batch, Params]:
        outputs, state = self._apply(params, state, draws.split(key, self.size + 1)[1:], call=call)
        return _moved(outputs, 0, -1), state  # the inputs expect rows and actions to come first

    def _reduce(self, params: Params, state: Params, key: Key, call: Call) -> tuple[Batch, Params]:
        keys = draws.split(key, self.size + 1)
        members, chosen = (params, state, keys[1:]), self._reduction._choose(keys[0], self.size)
        if chosen is None:
            outputs, state = self._apply(*members, call=call)
        elif call.is_training:  # the state of every member must be updated
            outputs, state = self._apply(*members, call=call)
            outputs = jax.tree.map(itemgetter(chosen), outputs)
        else:
            outputs, _ = self._apply(*jax.tree.map(itemgetter(chosen), members), call=call)
        reduce = partial(self._reduction._reduce, cast(ValueHead, self._member.head))
        if self._member.inputs.modeltype == 1:
            return reduce(_moved(outputs, 0, 1)), state
        return per_action(reduce, _moved(outputs, 0, 2)), state

    def _apply(
        self, params: Params, state: Params, keys: Key, *, call: Call
    ) -> tuple[Batch, Params]:
        def apply_one(params: Params, state: Params, key: Key, args: Any) -> tuple[Batch, Params]:
            output, state = self._member.network(params, state, key, call._replace(args=args))
            return with_rows(output, num_rows(args), self._member.head.shares_rows), state

        # Flat features are repeated for each member, or XLA would transpose the first weights in
        # each pass. Images are not, since that would make each convolution a grouped one.
        if any(jnp.ndim(x) != 2 for x in jax.tree.leaves(call.args)):
            return jax.vmap(apply_one, (0, 0, 0, None))(params, state, keys, call.args)
        repeated = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(keys), *x.shape)), call.args)
        return jax.vmap(apply_one)(params, state, keys, repeated)


def _moved(tree: PyTree, source: int, destination: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.moveaxis(x, source, destination), tree)
