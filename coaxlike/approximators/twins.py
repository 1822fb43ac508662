"""Refuses networks that are the same by accident, because they came from one built module."""

import itertools

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike.approximators.adapters.modules import ModuleAdapter
from coaxlike.approximators.base import Approximator
from coaxlike.core.component import Component
from coaxlike.core.graph import walk
from coaxlike.core.paths import component_paths


def refuse_twins(learner: Component) -> None:
    """Raise if two of a learner's networks have equal weights from built modules.

    A seed does not change such weights, so two critics, or a predictor and its random target, would
    stay equal for ever. A network and its ``copy()`` are meant to be equal.
    """
    graph, nodes = walk([learner])
    adapters = [(i, f, vars(f).get("_func")) for i, f in enumerate(nodes)]
    built = [
        (i, f, adapter)
        for i, f, adapter in adapters
        if isinstance(f, Approximator) and isinstance(adapter, ModuleAdapter) and adapter.is_built
    ]
    for (i, f, adapter), (j, other, _) in itertools.combinations(built, 2):
        first, second = jax.tree.leaves(f.params), jax.tree.leaves(other.params)
        is_alike = first and [x.shape for x in first] == [x.shape for x in second]
        if is_alike and f._lineage is not other._lineage:
            differ = jnp.stack([(x != y).any() for x, y in zip(first, second, strict=True)])
            paths = component_paths(graph)
            consequence = (
                f"{paths[i]} and {paths[j]} have the same weights, whatever their seeds. For a "
                "target network, use copy()"
            )
            require(differ.any(), ValueError, adapter.refusal(consequence))
