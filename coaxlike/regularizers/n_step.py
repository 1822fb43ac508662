"""The entropy bonus for the steps inside an n-step transition."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.transitions import TransitionBatch
from coaxlike.approximators.composition.rows import per_action, stacked
from coaxlike.approximators.distributions import StateDistribution
from coaxlike.core.fields import Number
from coaxlike.learners.arguments import check_kind
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.sampling import draws
from coaxlike.regularizers.penalties import EntropyRegularizer, entropy_metrics
from coaxlike.typing import ArrayLike, Key, Metrics, PyTree


class NStepEntropyRegularizer(EntropyRegularizer):
    r"""The penalty :math:`-\beta \sum_{k \in n} \gamma^k H[\pi(\cdot|s_{t+k})]`.

    It works in a TD target and in a policy objective. A step after the end of its episode
    adds nothing. Batches must come from an ``NStep(..., record_extra_info=True)``.

    Args:
        f: A policy.
        n: The offsets :math:`k`, such as ``[0, 1, 2]``. No offset may exceed the tracer's ``n``.
        beta: The strength :math:`\beta`. It can be assigned at any time.
        gamma: The discount.

    >>> import coaxlike, gymnasium
    >>> env = gymnasium.make("FrozenLake-v1")
    >>> pi = coaxlike.Policy(lambda S, is_training: {"logits": S[:, :4]}, env)
    >>> NStepEntropyRegularizer(pi, [0, 1]).valid_from_done([[False], [True], [True]]).tolist()
    [[True], [True], [False]]
    """

    f: StateDistribution
    gamma = Number(0, 1)
    _spans_steps = True

    def __init__(
        self, f: StateDistribution, n: Sequence[int], beta: float = 0.001, gamma: float = 0.99
    ) -> None:
        check_kind("f", f, StateDistribution, "a policy")
        check_kind("n", n, list | tuple | range | np.ndarray | jax.Array, "a sequence of offsets")
        if not len(n):
            raise ValueError("n must hold at least one offset, got none")
        super().__init__(f, beta)
        self.n = tuple(as_count(k, "each of n", least=0) for k in np.asarray(n).tolist())
        self.gamma = gamma

    def valid_from_done(self, dones: ArrayLike) -> jax.Array:
        """Given flags of shape ``(steps, B)``, return a mask of the steps of the first episode."""
        dones = jnp.asarray(dones, jnp.int32)
        return jnp.cumsum(dones, axis=0) == dones

    def function(  # type: ignore[override]
        self, dist_params: PyTree, dones: ArrayLike, beta: float | jax.Array
    ) -> jax.Array:
        """Return the penalties ``(B,)`` for ``dist_params`` with leading axes ``(len(n), B)``."""
        return -beta * self._entropies(dist_params, dones)[0]

    def metrics_func(  # type: ignore[override]
        self, dist_params: PyTree, dones: ArrayLike, beta: float | jax.Array
    ) -> Metrics:
        total, count = self._entropies(dist_params, dones)
        return entropy_metrics(beta, total / jnp.maximum(count, 1))

    def _on_batch(
        self,
        f: StateDistribution,
        params: PyTree,
        state: PyTree,
        key: Key,
        batch: TransitionBatch,
        hyperparams: dict[str, PyTree],
        dist_params: PyTree,
    ) -> tuple[jax.Array, Metrics]:
        info = batch.extra_info
        if not isinstance(info, Mapping) or not {"states", "dones"} <= info.keys():
            raise TypeError(
                "transition_batch.extra_info must hold 'states' and 'dones': trace with "
                "NStep(..., record_extra_info=True)"
            )
        if max(self.n) >= len(info["states"]):
            raise ValueError(
                f"n must not exceed the tracer's {len(info['states']) - 1} steps, got {self.n}"
            )
        evaluate, states = f._pipeline_for_learners.evaluate, info["states"]
        steps = [evaluate(params, state, draws.fold_in(key, k), states[k])[0] for k in self.n]
        return self._penalties(stacked(steps, 0), {"dones": info["dones"], **hyperparams})

    def _entropies(self, dist_params: PyTree, dones: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Return each row's discounted sum of entropies, and the number of its terms."""
        offsets = np.array(self.n)
        valid = self.valid_from_done(dones)[offsets]
        entropies = per_action(self.f.proba_dist.entropy, dist_params)
        terms = self.gamma ** offsets[:, None].astype(entropies.dtype) * entropies
        return jnp.where(valid, terms, 0).sum(axis=0), valid.sum(axis=0, dtype=terms.dtype)
