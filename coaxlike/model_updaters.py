"""Supervised learning of models of the environment."""

from collections.abc import Hashable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax

from coaxlike._base.public import publish
from coaxlike._base.transitions import TransitionBatch
from coaxlike.approximators.action_values import RewardFunction, StochasticRewardFunction
from coaxlike.approximators.kinds import is_stochastic
from coaxlike.approximators.transition_models import StochasticTransitionModel, TransitionModel
from coaxlike.core.methods import compiled
from coaxlike.learners import Learner
from coaxlike.learners.arguments import (
    LossFunction,
    check_batch,
    check_kind,
    check_rows,
    checked_loss_function,
    field_of,
)
from coaxlike.learners.updates import BaseLearner
from coaxlike.ops.arrays.arguments import promoted
from coaxlike.ops.arrays.means import weighted_mean
from coaxlike.ops.sampling import draws
from coaxlike.proba_dists.base import Distribution
from coaxlike.regularizers.penalties import Regularizer
from coaxlike.typing import Batch, Key, Metrics, Params, PyTree

Model: TypeAlias = (
    TransitionModel | StochasticTransitionModel | RewardFunction | StochasticRewardFunction
)

__all__ = ["ModelUpdater"]


@Learner.register
class ModelUpdater(BaseLearner):
    """Fits a transition model to a batch's ``S_next``, or a reward function to its ``Rn``.

    Batches should hold single steps. A tracer repeats a terminal row's own ``S`` as its
    ``S_next``, so a transition model learns nothing from such a row. To teach it the last step of
    an episode, make the row with ``TransitionBatch.from_single`` and the true ``s_next``.

    The metrics are the regularizer's, and ``ModelUpdater/`` followed by ``loss``, ``loss_bare``,
    ``grads_max`` and ``grads_norm``.

    Args:
        model: A transition model or a reward function, plain or stochastic.
        optimizer: An optax optimiser. By default, Adam at 1e-3.
        loss_function: For a plain model, a function ``(target, prediction, weights)``. By default,
            :func:`~coaxlike.value_losses.huber`. A stochastic model is fitted by maximum
            likelihood instead, or by quantile regression if it predicts quantiles.
        regularizer: For a stochastic model, a penalty on its distribution.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which each batch is spread.

    >>> import coaxlike, gymnasium, haiku as hk, jax.numpy as jnp, optax
    >>> def func(S, is_training):
    ...     return hk.Linear(4, with_bias=False, w_init=jnp.zeros)(S)
    >>> r = coaxlike.RewardFunction(func, gymnasium.make("FrozenLake-v1"))
    >>> batch = TransitionBatch.from_single(14, 2, 0.0, r=1.0, done=True, gamma=0.9, s_next=15)
    >>> _ = ModelUpdater(r, optax.sgd(1.0)).update(batch)
    >>> float(r(14, 2))
    1.0
    """

    def __init__(
        self,
        model: Model,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        regularizer: Regularizer | None = None,
        *,
        axis_name: Hashable = None,
    ) -> None:
        check_kind("model", model, Model, "a transition model or a reward function")
        self.loss_function = checked_loss_function(loss_function)
        check_kind("regularizer", regularizer, Regularizer | None, "a Regularizer")
        if regularizer is not None and regularizer._spans_steps:
            raise TypeError(f"a {type(regularizer).__name__} serves only a policy, not a model")
        if regularizer is not None and not is_stochastic(model):
            raise TypeError(f"a regularizer needs a stochastic model, got {type(model).__name__}")
        self.model, self.regularizer = model, regularizer
        super().__init__(optimizer, axis_name, model)

    @property
    def hyperparams(self) -> dict[str, PyTree]:
        """The regularizer's ``hyperparams``, under the key ``"regularizer"``."""
        return {"regularizer": {} if self.regularizer is None else self.regularizer.hyperparams}

    def update(self, transition_batch: TransitionBatch) -> Metrics:
        """Take one gradient step on the model, and return the metrics.

        Raises:
            ~coaxlike.errors.NonFiniteError: As :meth:`coaxlike.learners.Learner.update` does.
        """
        return self._update(transition_batch)[0]

    @compiled
    def grads_and_metrics(
        self, transition_batch: TransitionBatch
    ) -> tuple[Params, Params, Metrics]:
        """Return ``(grads, function_state, metrics)``: the first half of :meth:`update`."""
        check_batch(batch := transition_batch)
        model, A = self.model, field_of(batch, "A", self)
        first, second = draws.split(self._next_key())

        def loss(params: Params) -> tuple[jax.Array, tuple[Params, Metrics, None]]:
            output, state = model._pipeline.evaluate(
                params, model.function_state, first, batch.S, A, is_training=True
            )
            total = self._bare_loss(check_rows("S", batch, output), second, batch)
            metrics = {self._label("loss_bare"): total}
            if self.regularizer is not None:
                numbers = self.hyperparams["regularizer"]
                penalty, reported = self.regularizer._penalties(output, numbers)
                total, metrics = total + weighted_mean(batch.W, penalty), {**metrics, **reported}
            return total, (state, metrics, None)

        return self._differentiate(loss)[:3]

    @property
    def _trained(self) -> Model:
        return self.model

    def _bare_loss(self, output: Batch, key: Key, batch: TransitionBatch) -> jax.Array:
        model = self.model
        if isinstance(model, RewardFunction | StochasticRewardFunction):
            target = model._head.backup(jax.lax.stop_gradient(output), 0, batch.Rn)
            return model._head.loss(target, output, batch.W, self.loss_function)
        S_next = field_of(batch, "S_next", self)
        W = jnp.where(_repeats_own_step(batch), 0, batch.W)
        if isinstance(model, StochasticTransitionModel):
            X = model.proba_dist.preprocess_variate(key, S_next)
            check_rows("S_next", batch, X)
            model.proba_dist._check_covers(S_next)
            return -weighted_mean(W, model.proba_dist.log_proba(output, X))
        targets = jax.tree.leaves(model.observation_preprocessor(key, S_next))
        check_rows("S_next", batch, targets)
        if isinstance(dist := getattr(model.observation_preprocessor, "__self__", 0), Distribution):
            dist._check_covers(S_next)
        pairs = zip(targets, jax.tree.leaves(output), strict=True)
        total = sum(y.size * self.loss_function(y, guess, W) for y, guess in pairs)
        return jnp.divide(total, sum(y.size for y in targets))


def _repeats_own_step(batch: TransitionBatch) -> jax.Array:
    """Return a mask of the terminal rows whose next step repeats their own, as a tracer's do."""
    size = batch.batch_size
    if batch.A_next is None or batch.logP_next is None:
        return jnp.zeros(size, bool)
    steps = (batch.S, batch.A), (batch.S_next, batch.A_next)
    repeats, pairs = jnp.asarray(batch.In) == 0, zip(*map(jax.tree.leaves, steps), strict=False)
    for now, after in pairs:
        if jnp.size(now) == jnp.size(after):  # a wrong shape gets its own error
            now, after = (jnp.reshape(x, (size, -1)) for x in promoted(now, after))
            repeats &= (now == after).all(axis=1)
    return repeats


publish(globals())
