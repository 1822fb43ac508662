"""The two ways in which mctx spends its simulations, with their settings."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike._base.extras import import_extra
from coaxlike.core.component import Component
from coaxlike.core.fields import Number
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.sampling import draws
from coaxlike.typing import Key, Scalar

# Both methods stretch a node's action values to [0, 1]. Without a least range, the rounding errors
# of equal values would be stretched too. It is this share of the node's value.
_LEAST_RANGE = 1e-3


def load_mctx() -> ModuleType:
    return import_extra("mctx", "search")


def _stretched(qtransform: Callable[..., jax.Array], tree: Any, node: jax.Array) -> jax.Array:
    return qtransform(tree, node, epsilon=_LEAST_RANGE * abs(tree.node_values[node]) + 1e-8)


class Gumbel(Component):
    """Sequential halving among actions drawn with Gumbel noise (Danihelka et al., 2022).

    It improves on the network's policy even with very few simulations. The search's policy is the
    softmax of the logits plus the scaled action values. A greedy search has no noise.

    Args:
        max_considered: The most actions that are tried at the root.
        value_scale: How much the action values count beside the logits. They are stretched to
            ``[0, 1]``, and multiplied by this times ``50 +`` the visits of the most visited action.
        noise_scale: The scale of the Gumbel noise. At 1, actions are drawn without replacement
            from the network's policy.

    >>> Gumbel(max_considered=4).max_considered
    4
    """

    value_scale = Number(0)
    noise_scale = Number(0)

    def __init__(
        self, max_considered: int = 16, *, value_scale: Scalar = 0.1, noise_scale: Scalar = 1.0
    ) -> None:
        self.max_considered = as_count(max_considered, "max_considered")
        self.value_scale, self.noise_scale = value_scale, noise_scale

    def _search(self, greedy: bool, num_actions: int, **arguments: Any) -> Any:
        mctx, most = load_mctx(), as_count(self.max_considered, "max_considered")
        completed = partial(mctx.qtransform_completed_by_mix_value, value_scale=self.value_scale)
        return mctx.gumbel_muzero_policy(
            qtransform=partial(_stretched, completed),
            max_num_considered_actions=min(most, num_actions),
            gumbel_scale=0.0 if greedy else self.noise_scale,
            **arguments,
        )


class PUCT(Component):
    """The upper confidence bounds of AlphaZero and MuZero (Schrittwieser et al., 2020).

    The search's policy is each action's share of the visits, so it needs several simulations for
    each action. A greedy search has no noise, and takes the most visited action.

    Args:
        c1: How much the network's policy counts beside the action values.
        c2: The number of visits from which it counts for more.
        noise_fraction: The share of Dirichlet noise in the policy at the root. The noise is drawn
            over all actions, and that of masked ones is dropped.
        noise_alpha: The concentration of that noise.
        temperature: Actions are drawn in proportion to ``visits ** (1 / temperature)``.

    >>> PUCT(temperature=0.5).temperature
    0.5
    """

    c1 = Number(0)
    c2 = Number(1)
    noise_fraction = Number(0, 1)
    noise_alpha = Number(0)
    temperature = Number(0)

    def __init__(
        self,
        *,
        c1: Scalar = 1.25,
        c2: Scalar = 19_652,
        noise_fraction: Scalar = 0.25,
        noise_alpha: Scalar = 0.3,
        temperature: Scalar = 1.0,
    ) -> None:
        self.c1, self.c2, self.temperature = c1, c2, temperature
        self.noise_fraction, self.noise_alpha = noise_fraction, noise_alpha

    def _search(self, greedy: bool, num_actions: int, rng_key: Key, **arguments: Any) -> Any:
        mctx, (search_key, action_key) = load_mctx(), draws.split(rng_key)
        require(self.noise_alpha > 0, ValueError, "PUCT.noise_alpha must be above 0")
        output = mctx.muzero_policy(
            rng_key=search_key,
            qtransform=partial(_stretched, mctx.qtransform_by_parent_and_siblings),
            dirichlet_fraction=0.0 if greedy else self.noise_fraction,
            dirichlet_alpha=1.0 if greedy else self.noise_alpha,
            pb_c_init=self.c1,
            pb_c_base=self.c2,
            **arguments,
        )
        found = output.search_tree.summary()
        visits, most = found.visit_counts, found.visit_counts.max(axis=1, keepdims=True)
        if greedy:  # of the most visited actions, take the one of the highest value
            A = jnp.where(visits == most, found.qvalues, -jnp.inf).argmax(axis=1)
        else:  # at a high temperature, mctx's own draw would also take masked actions
            logits = jnp.log(visits / most) / jnp.maximum(self.temperature, 1e-6)
            A = jax.random.categorical(action_key, logits)
        return output.replace(action=A)
