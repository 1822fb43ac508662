"""The base class that turns a policy objective into a loss."""

import functools
from collections.abc import Hashable
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
import optax

from coaxlike._base.checks import require
from coaxlike._base.transitions import TransitionBatch
from coaxlike.approximators.policies import Policy
from coaxlike.core.methods import compiled
from coaxlike.learners import Learner
from coaxlike.learners.arguments import check_batch, check_kind, check_rows, field_of
from coaxlike.learners.updates import BaseLearner
from coaxlike.ops.arrays.arguments import as_array
from coaxlike.ops.arrays.means import weighted_mean
from coaxlike.ops.sampling import draws
from coaxlike.regularizers.penalties import Regularizer
from coaxlike.typing import Array, ArrayLike, Key, Metrics, Params, PyTree

#: The policy's output, the log-probabilities of the batch's actions if it has any, the new state.
Forward: TypeAlias = tuple[PyTree, Any, PyTree]


@Learner.register
class PolicyObjective(BaseLearner):
    """The base class of policy objectives. A subclass supplies :meth:`objective_func`.

    The loss is minus the objective, plus the weighted mean of the regularizer's penalty.

    Args:
        pi: The :class:`~coaxlike.Policy` to train.
        optimizer: An optax optimiser. By default, Adam at 1e-3.
        regularizer: A :class:`~coaxlike.regularizers.Regularizer`.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which each batch is spread. The update
            is then that for the joined batch.

    >>> import coaxlike, gymnasium, haiku as hk, jax.numpy as jnp, optax
    >>> class Imitation(PolicyObjective):
    ...     def objective_func(self, params, state, hyperparams, rng, transition_batch, Adv):
    ...         S = self.pi.observation_preprocessor(rng, transition_batch.S)
    ...         A = self.pi.proba_dist.preprocess_variate(rng, transition_batch.A)
    ...         dist_params, state = self.pi.function(params, state, rng, S, True)
    ...         log_pi = self.pi.proba_dist.log_proba(dist_params, A)
    ...         return log_pi.mean(), (dist_params, log_pi, state)
    >>> def func(S, is_training):
    ...     return {"logits": hk.Linear(4, w_init=jnp.zeros)(S)}
    >>> pi = coaxlike.Policy(func, gymnasium.make("FrozenLake-v1"))
    >>> batch = coaxlike.reward_tracing.TransitionBatch.from_single(0, 3, 0.0, 0.0, True, 0.9)
    >>> _ = Imitation(pi, optax.sgd(1.0)).update(batch, None)
    >>> pi.mode(0)
    3
    """

    #: Whether the objective needs the batch's ``logP``.
    REQUIRES_PROPENSITIES: ClassVar[bool | None] = None

    def __init__(
        self,
        pi: Policy,
        optimizer: optax.GradientTransformation | None = None,
        regularizer: Regularizer | None = None,
        *,
        axis_name: Hashable = None,
    ) -> None:
        check_kind("pi", pi, Policy, "a Policy")
        check_kind("regularizer", regularizer, Regularizer | None, "a Regularizer")
        self.pi, self.regularizer = pi, regularizer
        super().__init__(optimizer, axis_name, pi)

    @property
    def hyperparams(self) -> dict[str, PyTree]:
        """What :meth:`objective_func` needs besides the policy. It may change between calls."""
        return {"regularizer": {} if self.regularizer is None else self.regularizer.hyperparams}

    def objective_func(
        self,
        params: PyTree,
        state: PyTree,
        hyperparams: dict[str, PyTree],
        rng: Key,
        transition_batch: TransitionBatch,
        Adv: Array | None,
    ) -> tuple[jax.Array, Forward]:
        """Return the number to maximise. This is a pure function.

        Returns:
            ``(objective, (dist_params, log_pi, new state))``, where ``log_pi`` is the policy's
            log-probability of each of the batch's actions.
        """
        raise NotImplementedError(f"{type(self).__name__} must define objective_func")

    def update(self, transition_batch: TransitionBatch, Adv: ArrayLike | None) -> Metrics:
        """Take one gradient step.

        Args:
            Adv: The advantage of each row, of shape ``(B,)``. It is not normalised here.

        Returns:
            The metrics. Each key is the class's name, a slash, and one of ``loss``, ``loss_bare``
            (without the regularizer), ``kl_div_old`` (the weighted mean of the batch's ``logP``
            minus the policy's, unless that is deterministic), ``grads_max``, ``grads_norm`` and the
            regularizer's keys.

        Raises:
            ~coaxlike.errors.NonFiniteError: As :meth:`coaxlike.learners.Learner.update` does.
        """
        return self._update(transition_batch, None if Adv is None else as_array(Adv, "Adv"))[0]

    @compiled
    def grads_and_metrics(
        self, transition_batch: TransitionBatch, Adv: ArrayLike | None
    ) -> tuple[Params, Params, Metrics]:
        """Return ``(grads, function_state, metrics)``: the first half of :meth:`update`."""
        check_batch(batch := transition_batch)
        Adv = None if Adv is None else jnp.asarray(Adv)
        if Adv is not None and Adv.shape != batch.W.shape:
            raise ValueError(f"Adv must have shape {batch.W.shape}, as Rn has, got {Adv.shape}")
        if self.REQUIRES_PROPENSITIES:
            field_of(batch, "logP", self)
        key, hyperparams = self._next_key(), self.hyperparams

        def loss(params: Params) -> tuple[jax.Array, tuple[Params, Metrics, PyTree]]:
            objective, (dist_params, log_pi, state) = self.objective_func(
                params, self.pi.function_state, hyperparams, key, batch, Adv
            )
            total, metrics = -objective, {"loss_bare": -objective}
            if batch.logP is not None and log_pi is not None:
                metrics["kl_div_old"] = weighted_mean(batch.W, batch.logP - log_pi)
                if self.REQUIRES_PROPENSITIES:
                    self._require_given(batch, log_pi)
            if self.regularizer is not None:
                own_key, numbers = draws.fold_in(key, 2**31), hyperparams["regularizer"]
                penalty, reported = self.regularizer._on_batch(
                    self.pi, params, self.pi.function_state, own_key, batch, numbers, dist_params
                )
                total, metrics = total + weighted_mean(batch.W, penalty), {**metrics, **reported}
            return total, (state, self._labelled(metrics), (dist_params, key))

        return self._differentiate(loss)[:3]

    @property
    def _trained(self) -> Policy:
        return self.pi

    def _require_given(self, batch: TransitionBatch, log_pi: jax.Array) -> None:
        """Refuse the placeholder that tracers and buffers store for a missing ``logP``."""
        is_placeholder = (batch.logP == 0) & jnp.signbit(batch.logP)
        # A policy that is sure of its action may give exactly that number.
        is_missing = is_placeholder & (abs(log_pi) > 0.1) & (batch.W > 0)
        message = (
            f"{type(self).__name__} needs the log-probability of each action, which was never "
            "given. Get it with pi(s, return_logp=True) or pi.act(S), and pass it to the tracer or "
            "the buffer."
        )
        require(~is_missing, ValueError, message)

    def _forward(
        self,
        params: PyTree,
        state: PyTree,
        key: Key,
        batch: TransitionBatch,
        as_when_acting: bool = False,
        scores_actions: bool = True,
    ) -> Forward:
        """Run the policy, and return the second part of what :meth:`objective_func` returns."""
        first, second = draws.split(key)
        dist = self.pi.proba_dist
        evaluate = functools.partial(self.pi._pipeline.evaluate, params, state, first, batch.S)
        dist_params, state = evaluate(is_training=True)
        if as_when_acting:
            dist_params, _ = evaluate(is_training=False)
        check_rows("S", batch, dist_params)
        if batch.A is None or not scores_actions:
            return dist_params, None, state
        X = check_rows("A", batch, dist.preprocess_variate(second, batch.A))
        dist._check_covers(batch.A)
        return dist_params, dist.log_proba(dist_params, X), state
