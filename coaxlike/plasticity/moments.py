"""Restarts what optimisers have accumulated for weights that have been replaced."""

from collections import defaultdict

import jax
import jax.numpy as jnp
from jax.tree_util import GetAttrKey, KeyPath

from coaxlike.approximators.base import Approximator
from coaxlike.core.component import Component
from coaxlike.core.graph import parts_in
from coaxlike.learners.updates import BaseLearner
from coaxlike.typing import Params, PyTree

# The fields by which optax.inject_hyperparams and optax.MultiSteps hold numbers and schedules.
_SETTINGS = frozenset(map(GetAttrKey, ["hyperparams", "hyperparams_states", "gradient_step"]))


def replace_weights(agent: Component, f: Approximator, params: Params, masks: PyTree) -> None:
    """Give a network new weights, and restart their moments in each learner that trains it.

    ``masks`` is a tree like ``params``, of bools that broadcast: which elements are new.
    """
    f.params = params
    # A learner nests the weights in its own way, so they are recognised by their identity.
    by_id = dict(zip(map(id, jax.tree.leaves(f.params)), jax.tree.leaves(masks), strict=True))
    for learner in parts_in(agent, BaseLearner):
        seen = learner._trained.params
        if any(id(x) in by_id for x in jax.tree.leaves(seen)):
            weights = {
                path: (jnp.shape(x), jnp.asarray(by_id.get(id(x), False)))
                for path, x in jax.tree.leaves_with_path(seen)
            }
            state, init = learner.optimizer_state, learner._traced_init
            first = learner.optimizer.init(seen) if init is None else init(seen, state)
            learner.optimizer_state = _restarted(state, first, weights)


def _restarted(
    state: PyTree, first: PyTree, weights: dict[KeyPath, tuple[tuple[int, ...], jax.Array]]
) -> PyTree:
    """Take parts of an optimiser's state from its first state, given each weight's shape and mask.

    A moment is a leaf whose path ends in that of a weight, and a record is the node that holds
    trees of moments. If a record has other leaves, such as Adam's count, they describe all its
    moments at once, so the record restarts as a whole when any of its weights is new. Under its old
    count, Adam would take steps of up to 6.6 times the usual size on the new weights.

    A schedule's count lies in no record, and so goes on.
    """
    leaves = {p: x for p, x in jax.tree.leaves_with_path(state) if _SETTINGS.isdisjoint(p)}
    records: dict[KeyPath, dict[KeyPath, jax.Array]] = defaultdict(dict)
    for path, x in leaves.items():
        if (start := next((k for k in range(len(path) + 1) if path[k:] in weights), None)) is None:
            continue
        shape, mask = weights[path[start:]]
        fits = jnp.shape(x)[max(jnp.ndim(x) - len(shape), 0) :] == shape
        is_like_bare = fits and jnp.issubdtype(jnp.result_type(x), jnp.inexact)
        if start < len(path) or is_like_bare:  # a bare array's empty path ends every other
            records[path[: max(start - 1, 0)]][path] = mask if fits else mask.any()

    masks = {path: mask for moments in records.values() for path, mask in moments.items()}
    others = leaves.keys() - masks.keys()
    for record, moments in records.items():
        if shared := [path for path in others if path[:-1] == record]:
            has_new = jnp.stack([mask.any() for mask in moments.values()]).any()
            masks |= dict.fromkeys([*moments, *shared], has_new)

    def choose(path: KeyPath, old: jax.Array, new: jax.Array) -> jax.Array:
        if path not in masks:
            return old
        return jnp.where(jnp.broadcast_to(masks[path], old.shape), jnp.asarray(new, old.dtype), old)

    return jax.tree.map_with_path(choose, state, first)
