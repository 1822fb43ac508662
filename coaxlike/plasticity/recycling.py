"""Finds a network's dormant units, and recycles them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike.approximators.adapters import calling
from coaxlike.approximators.base import Approximator
from coaxlike.core.component import Component
from coaxlike.core.graph import parts_in
from coaxlike.core.methods import compiled
from coaxlike.learners.updates import BaseLearner
from coaxlike.ops.arrays.arguments import as_array, as_float32, checked_number
from coaxlike.ops.trees.plasticity import activity, along, is_dormant
from coaxlike.plasticity.finding import (
    key_for_weights,
    only_network,
    path_name,
    position_in,
    sharing_axes,
)
from coaxlike.plasticity.moments import replace_weights
from coaxlike.plasticity.wiring import HiddenLayer, hidden_layers
from coaxlike.typing import Params, PyTree, Scalar


def dormant_units(network: Any, *inputs: PyTree, threshold: Scalar = 0.1) -> dict[str, jax.Array]:
    """Return a mask of the dormant units in each hidden layer of a network (Sokar et al. 2023).

    A unit is dormant if its mean absolute activation over a batch is at most ``threshold`` times
    the mean of its layer. A feature map is one unit. The network runs in evaluation mode.

    A hidden layer is a dense or convolutional one whose units go only to other such layers, through
    activations, normalisation and pooling. So a layer that feeds a residual sum, a concatenation,
    attention or a recurrent cell is left out.

    Args:
        network: A function with weights, or a policy or a learner that has just one.
        *inputs: A batch: ``S``, then ``A`` if the network takes actions, then ``carry`` if it has a
            memory. For a :class:`~coaxlike.Network`, its own arguments.
        threshold: From 0, for only the units that are silent, to 1.

    Returns:
        The masks, by ``"dormant/"`` and the path of the layer's kernel. An ensemble's have an axis
        of members first. In a step's report, each becomes the share of the layer that is dormant.

    >>> import coaxlike, haiku as hk, jax.numpy as jnp
    >>> def func(X):
    ...     return hk.nets.MLP([3, 1], w_init=hk.initializers.Identity())(X)
    >>> X = jnp.array([[1.0, -1.0, 2.0], [3.0, -2.0, 0.0]])
    >>> dormant_units(coaxlike.Network(func, X), X)["dormant/mlp/~/linear_0/w"].tolist()
    [False, True, False]
    """
    return _dormant_units(only_network(network), *_checked(inputs, threshold))


def recycle(
    agent: Component, network: Any, *inputs: PyTree, threshold: Scalar = 0.1
) -> dict[str, jax.Array]:
    """Recycle a network's dormant units, in place. This is ReDo (Sokar et al. 2023).

    Each dormant unit gets new incoming weights, with its bias and its share of a normalisation's
    weights, and its outgoing weights become 0. So the output changes only by what those units had
    added to it, unless a normalisation pools them with the others. The target network stays.

    These weights then take the steps of a new optimiser, in every learner that trains the network.
    Adam has one count for all its weights, so it starts again as a whole if any unit is dormant.

    ``agent`` is an agent or a learner, which holds the network and its learners. The other
    arguments, and the result, are those of :func:`dormant_units`.

    >>> import coaxlike, haiku as hk
    >>> env = coaxlike.envs.make("CartPole-v1", num_envs=32)
    >>> q = coaxlike.Q(lambda S, is_training: hk.nets.MLP([16, 2])(S), env)
    >>> masks = recycle(coaxlike.td_learning.QLearning(q), q, env.observation)
    >>> bool(q.params["mlp/~/linear_1"]["w"][masks["dormant/mlp/~/linear_0/w"]].any())
    False
    """
    position_in(agent, f := only_network(network))
    if not parts_in(agent, BaseLearner):
        raise ValueError(
            "expected an agent that holds a learner, or a learner, so that its optimiser's "
            f"moments start again too, got {type(agent).__name__}"
        )
    return _recycle(agent, f, *_checked(inputs, threshold))


def _checked(inputs: PyTree, threshold: Scalar) -> tuple[PyTree, Scalar]:
    arrays = jax.tree.map(lambda x: as_array(x, "each input"), inputs)
    return arrays, as_float32(checked_number("threshold", threshold, 0, 1))


@compiled
def _dormant_units(f: Approximator, inputs: PyTree, threshold: Scalar) -> dict[str, jax.Array]:
    return _by_name(f, *_find(f, f, inputs, threshold))


@compiled
def _recycle(
    agent: Component, f: Approximator, inputs: PyTree, threshold: Scalar
) -> dict[str, jax.Array]:
    layers, masks = _find(agent, f, inputs, threshold)
    fresh, _ = f._new_weights(key_for_weights(agent, f))

    def recycled(params: Params, fresh: Params, masks: list[jax.Array]) -> tuple[Params, PyTree]:
        old, structure = jax.tree.flatten(params)
        incoming, outgoing = _weights_of_units(layers, masks, old)
        rows = zip(old, jax.tree.leaves(fresh), incoming, outgoing, strict=True)
        new = [jnp.where(out, 0, jnp.where(into, y.astype(x.dtype), x)) for x, y, into, out in rows]
        is_new = map(jnp.logical_or, incoming, outgoing)
        return jax.tree.unflatten(structure, new), jax.tree.unflatten(structure, is_new)

    replace_weights(agent, f, *_for_each_member(f, recycled)(f.params, fresh, masks))
    return _by_name(f, layers, masks)


def _find(
    agent: Component, f: Approximator, inputs: PyTree, threshold: Scalar
) -> tuple[list[HiddenLayer], list[jax.Array]]:
    """Return a network's hidden layers, and a mask of the dormant units in each."""
    key, layers = f._peek_key(), list[HiddenLayer]()

    def measure(params: Params, state: Params) -> list[jax.Array]:
        def network(params: Params, inputs: PyTree) -> PyTree:
            return calling.apply(f._func, params, state, key, f._call_on(key, inputs))[0]

        found = hidden_layers(network, params, inputs)
        layers.extend(layer for layer, _ in found)
        return [activity(activations) for _, activations in found]

    activities = _for_each_member(f, measure)(f.params, f.function_state)
    if not layers:
        raise ValueError(
            f"this {type(f).__name__} has no hidden layer: a dense or convolutional one whose "
            "units go only to other such layers, outside any jit, scan or remat of its own"
        )
    if axes := sharing_axes(agent, f, activities):
        activities = jax.lax.pmean(activities, axes)
    return layers, [is_dormant(x, threshold) for x in activities]


def _weights_of_units(
    layers: list[HiddenLayer], masks: list[jax.Array], weights: list[jax.Array]
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Return for each array of weights a mask of those into dormant units, and of those out."""
    incoming, outgoing = ([jnp.zeros(x.shape, bool) for x in weights] for _ in range(2))
    for hidden, mask in zip(layers, masks, strict=True):
        incoming[hidden.layer.kernel] = along(mask, hidden.layer.out_axis, hidden.layer.shape)
        for i in hidden.vectors:
            incoming[i] |= mask.reshape(weights[i].shape)
        for x in hidden.readers:
            outgoing[x.kernel] = along(hidden.spread(mask, x), x.in_axis, x.shape)
    return incoming, outgoing


def _for_each_member(f: Approximator, function: Callable[..., Any]) -> Callable[..., Any]:
    return function if f._num_members is None else jax.vmap(function)


def _by_name(
    f: Approximator, layers: list[HiddenLayer], masks: list[jax.Array]
) -> dict[str, jax.Array]:
    paths = [path for path, _ in jax.tree.leaves_with_path(f.params)]
    names = [f"dormant/{path_name(paths[hidden.layer.kernel])}" for hidden in layers]
    return dict(zip(names, masks, strict=True))
