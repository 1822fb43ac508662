"""Resets networks, with their optimisers' states and their target networks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike._base.checks import is_traced
from coaxlike.approximators.base import Approximator
from coaxlike.core.component import Component
from coaxlike.core.graph import walk
from coaxlike.core.methods import compiled
from coaxlike.ops.arrays.arguments import as_float32, checked_number
from coaxlike.ops.trees.tracking import blend
from coaxlike.plasticity.finding import Positions, key_for_weights, path_name, with_targets
from coaxlike.plasticity.moments import replace_weights
from coaxlike.typing import Params, PyTree, Scalar


def reset(
    agent: Component, networks: Any = None, *, keep: Scalar | Callable[[str], Scalar] = 0.0
) -> None:
    r"""Give networks new weights, in place, along with their targets and their optimisers' moments.

    .. math:: \theta \leftarrow \text{keep} \cdot \theta + (1 - \text{keep})\, \theta_\text{new}

    The default is a whole reset (Nikishin et al. 2022), and a ``keep`` between 0 and 1 is
    shrink-and-perturb (Ash and Adams 2020). Each call draws other weights from the network's own
    initialisers. A target network is moved towards the same new weights.

    Wherever ``keep`` is below 1, the weights take the steps of a new optimiser, in every learner
    that trains them. Adam has one count for all its weights, so it starts again as a whole.
    Schedules go on, and the numbers of ``optax.inject_hyperparams`` stay. The network's state, such
    as batch statistics, starts again only where ``keep`` is 0.

    Args:
        agent: An agent or a learner. It must hold the networks, their learners and their targets.
        networks: A network, a policy, a learner, or a list of them. By default, all networks that
            the agent trains. A network's target is its ``copy()`` that nothing trains, other than
            an environment's opponent. To name the targets yourself, give a dict from each network
            to its target, a list of them, or ``None``.
        keep: The share of the old weights to keep. It may be traced. It may also be a function from
            an array's path, such as ``"mlp/~/linear_0/w"``, to that array's share.

    Raises:
        ValueError: If it is not clear which network is a target. Nothing has changed then.

    >>> import coaxlike, haiku as hk, jax, jax.numpy as jnp
    >>> env = coaxlike.envs.make("CartPole-v1")
    >>> v = coaxlike.V(lambda S, is_training: hk.Linear(1, w_init=jnp.ones)(S)[:, 0], env)
    >>> v.params = jax.tree.map(lambda w: 5 * w, v.params)
    >>> learner = coaxlike.td_learning.SimpleTD(v, v.copy())
    >>> reset(learner, keep=0.5)
    >>> learner.v_targ.params["linear"]["w"].ravel().tolist()
    [3.0, 3.0, 3.0, 3.0]
    """
    positions = with_targets(agent, networks)
    nodes: list[Any] = walk([agent])[1]
    shares = [_shares(keep, nodes[i]) for i, _ in positions]
    if callable(keep) and not is_traced(shares) and all(x == 1 for x in jax.tree.leaves(shares)):
        paths = [path_name(path) for path, _ in jax.tree.leaves_with_path(shares[0][0])]
        raise ValueError(f"keep is 1 for every array, so nothing would be reset. Some are {paths}")
    _reset(agent, positions, shares)


def _shares(keep: Scalar | Callable[[str], Scalar], f: Approximator) -> tuple[PyTree, PyTree]:
    """Return how much to keep of each array of a network's weights, and of its state."""

    def checked(share: Scalar) -> Scalar:
        return as_float32(checked_number("keep", share, 0, 1))

    trees = f.params, f.function_state
    if not callable(keep):
        share = checked(keep)
        return jax.tree.map(lambda _: share, trees)
    return jax.tree.map_with_path(lambda path, _: checked(keep(path_name(path[1:]))), trees)


@compiled(static=["positions"])
def _reset(agent: Component, positions: Positions, shares: list[tuple[PyTree, PyTree]]) -> None:
    nodes: list[Any] = walk([agent])[1]
    for (i, targets), (keep, keep_state) in zip(positions, shares, strict=True):
        f = nodes[i]
        params, state = f._new_weights(key_for_weights(agent, f))
        is_new = jax.tree.map(lambda share: share < 1, keep)
        replace_weights(agent, f, _shrunk(f.params, params, keep), is_new)
        for j in targets:
            nodes[j].params = _shrunk(nodes[j].params, params, keep)
        # A running mean and its count cannot be blended: together they correct its bias. Weights
        # that are partly kept still need their statistics, which then follow by themselves.
        whole_or_none = jax.tree.map(jnp.ceil, keep_state)
        for j in (i, *targets):
            nodes[j].function_state = _shrunk(nodes[j].function_state, state, whole_or_none)


def _shrunk(old: Params, new: Params, keep: PyTree) -> Params:
    return jax.tree.map(lambda x, y, share: blend(x, y, 1 - share, None), old, new, keep)
