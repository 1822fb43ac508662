"""The gradient step that all learners share, in the order in which an update runs.

An update has two halves, which users may call or replace: ``grads_and_metrics`` and
``apply_grads``. Each learner defines the first half, which gives its loss to ``_differentiate``.
"""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from coaxlike._base.checks import collect_checks, is_eager, on_failure
from coaxlike._base.public import recipes
from coaxlike._compat import as_varying
from coaxlike.approximators.twins import refuse_twins
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.core.packing import Weights
from coaxlike.core.results import Results
from coaxlike.core.seeding import Seeded
from coaxlike.learners import guard, optimizers, restarts
from coaxlike.ops.trees.diagnostics import max_and_norm
from coaxlike.ops.trees.joining import check_same_shapes
from coaxlike.typing import Metrics, Params, PyTree

#: From weights to ``(loss, (new function state, metrics, any other results))``.
LossOfWeights: TypeAlias = Callable[[Params], tuple[jax.Array, tuple[Params, Metrics, PyTree]]]

_ADAM = optax.adam(1e-3)

WHERE_WEIGHTS_ARE = (
    "A function gets its weights from Haiku modules or from hk.get_parameter. A Flax or Equinox "
    "module must be given itself, and not inside a function that calls it."
)


class Gradients(NamedTuple):
    grads: Params
    function_state: Params
    metrics: Metrics
    extras: Any  # the loss's other results
    loss: optimizers.Loss


class JointUpdate(NamedTuple):
    """What the halves of an update share beyond their arguments, when they are traced together."""

    learner: object
    passes: list[Gradients]  # each gradient that the first half has computed

    @property
    def only_pass(self) -> Gradients | None:
        """The gradient of the whole update, unless a user's first half has combined several."""
        return self.passes[0] if len(self.passes) == 1 else None


_joint_update: ContextVar[JointUpdate | None] = ContextVar("joint_update", default=None)


class BaseLearner(Seeded):
    """An optimiser with its state, and the guard against steps that are not finite."""

    optimizer_state: State[optax.OptState] = Weights()
    skipped_updates = State[jax.Array]()
    _skip_level = State(default=lambda learner: jnp.zeros_like(learner.skipped_updates))
    _traced_init: restarts.TracedInit | None = None
    grads_and_metrics: Callable[..., tuple[Any, ...]]

    def __init__(
        self, optimizer: optax.GradientTransformation | None, axis_name: Hashable, seed_from: Seeded
    ) -> None:
        refuse_twins(self)
        self.axis_name = axis_name
        self._optimizer = optimizer  # None stays None, so that the default needs no cloudpickle
        self.optimizer_state = optimizers.initial_state(self.optimizer, self._trained.params)
        self._traced_init = restarts.traced_init(self.optimizer, self._trained.params)
        self.skipped_updates = self._skip_level = jnp.asarray(np.zeros((), np.int32))
        self._seed_from(seed_from, "learner")

    @property
    def _trained(self) -> Any:
        """The object whose ``params`` and ``function_state`` are updated."""
        raise NotImplementedError

    def _update(self, *data: Any, wanted: tuple[str, ...] = ()) -> tuple[Metrics, list[PyTree]]:
        """Take a step: as one dispatch if both halves are ``@compiled``, and otherwise in Python.

        Returns:
            The metrics and the results for each row, of which ``wanted`` may name some.
        """
        if not (self._is_compiled(self.grads_and_metrics) and self._is_compiled(self.apply_grads)):
            return self._step(data, wanted)
        if not is_eager():
            with self._jointly():
                return self._step(data, wanted)
        stacked, rows = self._dispatch_step(data, wanted)
        [(names, values)] = stacked.items()
        return dict(zip(names, np.asarray(values), strict=True)), rows

    @compiled(static=["wanted"])
    def _dispatch_step(self, data: tuple, wanted: tuple[str, ...]) -> Results:
        with self._jointly():
            metrics, rows = self._step(data, wanted)
        # Each array that leaves an eager call takes time, so the metrics leave as one.
        dtype = jnp.result_type(metrics.get(self._label("grads_max"), float))
        means = [jnp.mean(jnp.asarray(x, float)).astype(dtype) for x in metrics.values()]
        return Results({tuple(metrics): jnp.stack(means) if means else jnp.zeros(0)}, rows)

    def _step(self, data: tuple, wanted: tuple[str, ...]) -> tuple[Metrics, list[PyTree]]:
        grads, state, metrics, *rows = self.grads_and_metrics(*data)
        self.apply_grads(grads, state)
        return metrics, rows

    def _differentiate(
        self, loss: LossOfWeights, watch: Callable[[Params], Params] = lambda params: params
    ) -> Gradients:
        """Differentiate a loss at the trained weights, which first pass through ``watch``."""
        params, failure = _per_device(self._trained.params, self.axis_name), on_failure()
        if not jax.tree.leaves(params):
            warnings.warn(
                f"{type(self).__name__} has nothing to train: the function makes no parameters. "
                + WHERE_WEIGHTS_ARE,
                stacklevel=2,
            )

        def checked_loss(params: Params) -> tuple[jax.Array, Any]:
            with collect_checks(failure) as check_results:
                value, aux = loss(watch(params))
            return value, (*aux, check_results)

        (value, aux), grads = jax.value_and_grad(checked_loss, has_aux=True)(params)
        state, metrics, extras, check_results = aux
        check_results.enforce()
        metrics = {self._label("loss"): value, **metrics}
        grads, state, metrics = _mean_over(self.axis_name, (grads, state, metrics))
        metrics[self._label("grads_max")], metrics[self._label("grads_norm")] = max_and_norm(grads)

        def loss_at(params: Params) -> jax.Array:
            return _mean_over(self.axis_name, loss(params)[0])

        found = Gradients(grads, state, metrics, extras, (metrics[self._label("loss")], loss_at))
        self._joint.passes.append(found)
        return found

    @compiled
    def apply_grads(self, grads: Params, function_state: Params) -> None:
        """Take one step of the optimiser. This is the second half of :meth:`update`.

        ``grads`` is a tree like the weights, and ``function_state`` is the new state.
        """
        found = self._joint.only_pass
        self._apply(grads, function_state, found.loss if found else None)

    def _apply(self, grads: Params, state: Params, loss: optimizers.Loss | None) -> None:
        """Take the optimiser's step, if the loss, the gradient and the results are finite."""
        f = self._trained
        check_same_shapes("grads", f.params, grads)
        check_same_shapes("function_state", f.function_state, state)
        old = guard.Weights(f.params, self.optimizer_state, f.function_state)
        moves, optimizer_state = optimizers.updates(self.optimizer, *old[:2], grads, loss)
        new = guard.Weights(optax.apply_updates(old.params, moves), optimizer_state, state)
        new = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), new, old)
        new, skipped = guard.guarded(self._prefix, old, new, grads, loss[0] if loss else None)
        f.params, self.optimizer_state, f.function_state = new
        if skipped is not None:
            self.skipped_updates += skipped.astype(jnp.int32)
            self._skip_level = guard.skip_level(self._prefix, self._skip_level, skipped)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """The optimiser. A new one takes over the state, which must have the same structure.

        In :meth:`update`, one that takes extra arguments gets ``value``, ``grad`` and ``value_fn``,
        so ``optax.polyak_sgd`` and ``optax.lbfgs`` work. ``optax.lookahead``, which needs weights
        of another form, is refused.
        """
        return _ADAM if self._optimizer is None else self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: optax.GradientTransformation) -> None:
        fresh = optimizers.initial_state(optimizer, self._trained.params)
        try:
            check_same_shapes("the state of the new optimizer", self.optimizer_state, fresh)
        except TypeError as error:
            raise AttributeError(f"cannot replace the optimizer: {error}") from None
        self._optimizer = optimizer
        self._traced_init = restarts.traced_init(optimizer, self._trained.params)

    def _is_compiled(self, method: Any) -> bool:
        """Return whether a method of this learner is decorated with ``@compiled``."""
        return getattr(method, "__self__", None) is self and method.__func__ in recipes

    @contextmanager
    def _jointly(self) -> Iterator[None]:
        token = _joint_update.set(JointUpdate(self, []))
        try:
            yield
        finally:
            _joint_update.reset(token)

    @property
    def _joint(self) -> JointUpdate:
        """The update that is being traced. A half that runs alone gets an empty one."""
        joint = _joint_update.get()
        return joint if joint and joint.learner is self else JointUpdate(self, [])

    @property
    def _prefix(self) -> str:
        return type(self).__name__

    def _label(self, name: str) -> str:
        return f"{self._prefix}/{name}"

    def _labelled(self, metrics: Metrics) -> Metrics:
        return {self._label(name): value for name, value in metrics.items()}


def _per_device(params: Params, axis_name: Hashable) -> Params:
    """Under ``shard_map``, make the weights' gradient this device's own and not the sum of all."""
    is_manual = axis_name in jax.sharding.get_abstract_mesh().manual_axes
    return as_varying(params, frozenset([axis_name])) if is_manual else params


def _mean_over(axis_name: Hashable, tree: PyTree) -> PyTree:
    if axis_name is None:
        return tree

    def reduce(x: Any) -> jax.Array:
        is_float = jnp.issubdtype(jnp.result_type(x), jnp.inexact)
        return (jax.lax.pmean if is_float else jax.lax.pmax)(x, axis_name)

    return jax.tree.map(reduce, tree)
