"""The TD loss, which every TD learner applies to a target of its own."""

import copy
import functools
from collections.abc import Hashable
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
import optax

from coaxlike._base.checks import Failure, collect_checks, on_failure
from coaxlike._base.transitions import TransitionBatch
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
from coaxlike.ops.arrays.means import weighted_mean
from coaxlike.ops.sampling import draws
from coaxlike.regularizers import Regularizer
from coaxlike.td_learning.controllers import weights_of
from coaxlike.td_learning.successors import Successors
from coaxlike.typing import Array, Batch, Key, Metrics, Params, PyTree

# A compiled run measures td_error_targ on every seventh row of a batch that has this many. An odd
# stride meets each source of a batch whose rows alternate.
_STRIDE, _MANY_ROWS = 7, 128


@Learner.register
class TDLearner(BaseLearner):
    """Moves a value function towards the target that :meth:`target_func` gives.

    A built-in subclass sets the attributes that ``_roles`` names, and defines ``_target``.
    """

    #: The attributes that hold the trained function, its target networks and any target policies.
    _roles: tuple[str, ...] = ("q", "q_targ")

    def __init__(
        self,
        optimizer: optax.GradientTransformation | None,
        loss_function: LossFunction | None,
        policy_regularizer: Regularizer | None,
        raw_td_error: bool,
        axis_name: Hashable,
    ) -> None:
        self.loss_function = checked_loss_function(loss_function)
        check_kind("policy_regularizer", policy_regularizer, Regularizer | None, "a Regularizer")
        self.policy_regularizer, self.raw_td_error = policy_regularizer, bool(raw_td_error)
        super().__init__(optimizer, axis_name, self._trained)

    @overload
    def update(
        self, transition_batch: TransitionBatch, return_td_error: Literal[False] = False
    ) -> Metrics: ...
    @overload
    def update(
        self, transition_batch: TransitionBatch, return_td_error: Literal[True]
    ) -> tuple[Metrics, jax.Array]: ...
    @overload
    def update(
        self,
        transition_batch: TransitionBatch,
        return_td_error: Literal[False] = False,
        *,
        return_priority: Literal[True],
    ) -> tuple[Metrics, jax.Array]: ...
    @overload
    def update(
        self,
        transition_batch: TransitionBatch,
        return_td_error: Literal[True],
        *,
        return_priority: Literal[True],
    ) -> tuple[Metrics, jax.Array, jax.Array]: ...
    @overload
    def update(
        self,
        transition_batch: TransitionBatch,
        return_td_error: bool = False,
        *,
        return_priority: bool = False,
    ) -> Any: ...
    def update(
        self,
        transition_batch: TransitionBatch,
        return_td_error: bool = False,
        *,
        return_priority: bool = False,
    ) -> Any:
        """Take one gradient step.

        Returns:
            The metrics or, on request, a tuple of the metrics, :meth:`td_error` and
            :meth:`priority`, from before the step and in that order.
            Each key is the class's name, a slash, and one of ``loss``, ``td_error`` (the
            weighted mean), ``td_error_targ`` (the same, of online minus target network),
            ``grads_max`` and ``grads_norm``. For an ensemble the loss is the sum over the members,
            and errors and priorities are the means over them. ``td_error_targ`` costs a pass of
            the target network, so a compiled run, which shows only its mean over many steps,
            estimates it from a seventh of any batch of 128 rows or more.

        Raises:
            ~coaxlike.errors.NonFiniteError: As :meth:`coaxlike.learners.Learner.update` does.
        """
        wanted = ("td_error",) * bool(return_td_error) + ("priority",) * bool(return_priority)
        metrics, rows = self._update(transition_batch, wanted=wanted)
        return (metrics, *rows) if wanted else metrics

    def _step(self, data: tuple, wanted: tuple[str, ...]) -> tuple[Metrics, list[PyTree]]:
        before = copy.copy(self) if "priority" in wanted else self  # it keeps the random stream
        grads, state, metrics, *td_error = self.grads_and_metrics(*data)
        rows = td_error if "td_error" in wanted else []
        if "priority" in wanted:
            found = self._joint.only_pass
            rows.append(found.extras["priority"] if found else before.priority(*data))
        self.apply_grads(grads, state)
        return metrics, rows

    @compiled
    def grads_and_metrics(
        self, transition_batch: TransitionBatch
    ) -> tuple[Params, Params, Metrics, jax.Array]:
        """Return ``(grads, function_state, metrics, td_error)``: the first half of an update."""
        check_batch(batch := transition_batch)
        keys = draws.separate_keys(self._next_key(), 4)
        target = self.target_func(self.target_params, self.target_function_state, keys[1], batch)
        target, reported = self._regularized(target, keys[2], batch)
        f, head, members = self._trained, self._trained._head, self._trained._members
        inputs = self._inputs(batch)
        lagged, W_lagged = self._lagged_with_weights(keys[3], batch)

        def assess(output: Batch) -> list[jax.Array]:
            loss = head.loss(target, check_rows("S", batch, output), batch.W, self.loss_function)
            prediction = head.raw_mean(jax.lax.stop_gradient(output))
            errors = self._error(head.raw_mean(target), prediction), self._error(prediction, lagged)
            return [loss, *map(weighted_mean, (batch.W, W_lagged), errors)]

        with collect_checks(Failure.IGNORED):  # the loss makes the same checks
            errors = self._row_errors(target, keys[0], batch)

        def loss(params: Params) -> tuple[jax.Array, tuple[Params, Metrics, PyTree]]:
            outputs, state = members.evaluate(
                params, f.function_state, keys[0], *inputs, is_training=True
            )
            mean_loss, td_error, gap = members.mean(assess, outputs)
            metrics = {**reported, "td_error": td_error, "td_error_targ": gap}
            return members.size * mean_loss, (state, self._labelled(metrics), errors)

        return *self._differentiate(loss)[:3], errors["td_error"]

    @compiled
    def target_func(
        self,
        target_params: PyTree,
        target_state: PyTree,
        rng: Key,
        transition_batch: TransitionBatch,
    ) -> Batch:
        """Return each row's target, in the form of the trained network's output.

        This is a pure function, and no gradient flows into it.
        """
        return self._target(Successors(self, target_params, target_state, rng, transition_batch))

    def _target(self, after: Successors) -> Batch:
        raise NotImplementedError

    @property
    def target_params(self) -> dict[str, PyTree]:
        """The weights that :meth:`target_func` gets, by the names of their functions."""
        regularizer = self.policy_regularizer
        hyperparams = None if regularizer is None else regularizer.hyperparams
        return {**self._gather("params"), "reg_hparams": hyperparams}

    @property
    def target_function_state(self) -> dict[str, PyTree]:
        """The function states that :meth:`target_func` gets."""
        return self._gather("function_state")

    @compiled
    def td_error(self, transition_batch: TransitionBatch) -> jax.Array:
        """Return minus the slope of the unweighted loss in each row's prediction. Shape ``(B,)``.

        With the default loss, that is target minus prediction clipped to ``[-1, 1]``. With
        ``raw_td_error`` it is the plain difference. It is in transformed units, and compares the
        means of distributions. The network runs in evaluation mode.
        """
        return self._errors_without_update(transition_batch)["td_error"]

    @compiled
    def priority(self, transition_batch: TransitionBatch) -> jax.Array:
        """Return how far each row's prediction is from its target, for prioritised replay.

        For plain values that is the size of :meth:`td_error`. For a distribution it is the KL
        divergence from the target (Hessel et al. 2018), or the row's quantile loss.
        Shape ``(B,)``.
        """
        return self._errors_without_update(transition_batch)["priority"]

    @property
    def _trained(self) -> Any:
        return getattr(self, self._roles[0])

    @property
    def _functions(self) -> dict[str, Any]:
        """The functions by their keys in ``target_params``."""
        functions = {role.removesuffix("_list"): getattr(self, role) for role in self._roles}
        return functions | {"reg": getattr(self.policy_regularizer, "f", None)}

    def _gather(self, attribute: str) -> dict[str, PyTree]:
        return jax.tree.map(lambda f: getattr(weights_of(f), attribute), self._functions)

    def _inputs(self, batch: TransitionBatch) -> tuple[Batch, Batch]:
        takes_actions = self._trained._modeltype is not None
        return batch.S, field_of(batch, "A", self) if takes_actions else None

    def _regularized(
        self, target: Batch, key: Key, batch: TransitionBatch
    ) -> tuple[Batch, Metrics]:
        """Subtract the regularizer's penalty from a target, and return its metrics too."""
        if (regularizer := self.policy_regularizer) is None:
            return target, {}
        params, state = self.target_params, self.target_function_state
        penalty, metrics = regularizer.batch_eval(
            params["reg"], params["reg_hparams"], state["reg"], key, batch
        )
        return self._trained._head.backup(target, 1, -penalty), metrics

    @property
    def _target_networks(self) -> list[Any]:
        return jax.tree.leaves(getattr(self, self._roles[1]))

    def _lagged_prediction(self, key: Key, inputs: tuple[Batch, Batch]) -> jax.Array:
        """Return the target networks' lowest value for each row's own observation and action."""
        head, values = self._trained._head, []
        for f in self._target_networks:
            output, _ = f._pipeline.evaluate(f.params, f.function_state, key, *inputs)
            values.append(head.raw_mean(head.adopt(output, f._head)))
        return functools.reduce(jnp.minimum, values)

    def _lagged_with_weights(self, key: Key, batch: TransitionBatch) -> tuple[jax.Array, Array]:
        """Return the lagged predictions, and each row's weight in the metric ``td_error_targ``.

        A compiled run evaluates only some rows of a large batch. The others get a weight of 0.
        """
        inputs, size = self._inputs(batch), batch.batch_size
        is_compiled_run = on_failure() in (Failure.REPORTED, Failure.ISOLATED)
        # Without a separate target network, XLA merges this pass with that of the loss.
        is_free = all(f is self._trained for f in self._target_networks)
        is_sharded = bool(jax.sharding.get_abstract_mesh().explicit_axes)
        if not is_compiled_run or is_free or is_sharded or size < _MANY_ROWS:
            return self._lagged_prediction(key, inputs), batch.W
        values = self._lagged_prediction(key, jax.tree.map(lambda x: x[::_STRIDE], inputs))
        shares = np.float32(size / len(values)) * (np.arange(size) % _STRIDE == 0)
        return jnp.repeat(values, _STRIDE)[:size], shares * batch.W

    def _errors_without_update(self, batch: TransitionBatch) -> dict[str, jax.Array]:
        check_batch(batch)
        keys = draws.separate_keys(self._peek_key(), 4)
        target = self.target_func(self.target_params, self.target_function_state, keys[1], batch)
        return self._row_errors(self._regularized(target, keys[2], batch)[0], keys[0], batch)

    def _row_errors(self, target: Batch, key: Key, batch: TransitionBatch) -> dict[str, jax.Array]:
        """Return each row's TD error and priority, from a pass in evaluation mode.

        In an update, XLA drops this pass if it is not asked for, and merges it with the loss's pass
        if the mode changes nothing.
        """
        f, head, members = self._trained, self._trained._head, self._trained._members
        outputs, _ = members.evaluate(f.params, f.function_state, key, *self._inputs(batch))

        def assess(output: Batch) -> dict[str, jax.Array]:
            prediction = head.raw_mean(check_rows("S", batch, output))
            td_error = self._error(head.raw_mean(target), prediction)
            return {"td_error": td_error, "priority": head.priority(target, output, td_error)}

        return members.mean(assess, outputs)

    def _error(self, target: jax.Array, prediction: jax.Array) -> jax.Array:
        if self.raw_td_error:
            return target - prediction
        slope = jax.grad(self.loss_function, 1)(target, prediction, jnp.ones_like(prediction))
        return -len(prediction) * slope
