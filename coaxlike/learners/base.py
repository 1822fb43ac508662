"""The one gradient step that all learners share."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from coaxlike._base.checks import Failure, collect_checks, is_eager, is_traced, on_failure, require
from coaxlike._base.transitions import TransitionBatch
from coaxlike._compat import as_varying
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.core.packing import Weights
from coaxlike.core.seeding import Seeded
from coaxlike.errors import NonFiniteError
from coaxlike.learners import optimizers
from coaxlike.learners.arguments import check_batch
from coaxlike.ops.diagnostics import max_and_norm, ordinary_limit, stays_finite
from coaxlike.ops.trees import check_same_shapes
from coaxlike.typing import Key, Metrics, PyTree

_ADAM = optax.adam(1e-3)
_HALVES: set[Callable[..., Any]] = set()

F = TypeVar("F", bound=Callable[..., Any])


class _Unusual(Exception):
    """An eager step met a gradient that calls for the full check of its results."""


def half(method: F) -> F:
    """Compile one of the library's own halves of an update. Two such are run as one dispatch."""
    _HALVES.add(method := compiled(method))
    return method


class Learner(Seeded):
    """Trains one function. A subclass says which, and supplies the loss.

    Attributes:
        optimizer_state: The optimiser's state, as optax nests it.
        skipped_updates: How many updates were skipped for a gradient, a loss or a result that
            was not finite. That happens only under a JAX transform: an eager update raises instead.
        axis_name: The axis of ``shard_map`` or ``vmap`` over which each batch is spread, if any.
    """

    optimizer_state = Weights()
    skipped_updates = State()
    grads_and_metrics: Any

    def _start(
        self,
        optimizer: optax.GradientTransformation | None,
        axis_name: Hashable,
        parent: Seeded | None = None,
    ) -> None:
        """A constructor's last step, once all its arguments have passed their checks."""
        self.axis_name = axis_name
        self._optimizer = optimizer  # None stays None, so that the default needs no cloudpickle
        self.optimizer_state = optimizers.initial_state(self.optimizer, self._trained.params)
        self.skipped_updates = jnp.asarray(np.zeros((), np.int32))
        self._seed_from(parent or self._trained, "learner")

    @property
    def _trained(self) -> Any:
        """What has the ``params`` and ``function_state`` to update."""
        raise NotImplementedError

    def _loss(
        self, params: PyTree, key: Key, batch: TransitionBatch, *args: Any
    ) -> tuple[jax.Array, tuple[PyTree, Metrics, Any]]:
        """The loss, and with it the new function state, the metrics and the rows' targets."""
        raise NotImplementedError

    def _rows(self, key: Key, batch: TransitionBatch, target: PyTree) -> dict[str, jax.Array]:
        """What an update can give for each row, by name."""
        return {}

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """The optimiser. A new one takes over the state, which must have the same structure."""
        return _ADAM if self._optimizer is None else self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: optax.GradientTransformation) -> None:
        fresh = optimizers.initial_state(optimizer, self._trained.params)
        try:
            check_same_shapes("the state of the new optimizer", self.optimizer_state, fresh)
        except TypeError as error:
            raise AttributeError(f"cannot replace the optimizer: {error}") from None
        self._optimizer = optimizer

    @half
    def apply_grads(self, grads: PyTree, function_state: PyTree) -> None:
        """The second half of :meth:`update`: take one step of the optimiser.

        Args:
            grads: A tree like the function's ``params``.
            function_state: The function's new state.
        """
        check_same_shapes("grads", self._trained.params, grads)
        self._apply(grads, function_state, max_and_norm(grads)[0], None)

    def _is_one_step(self) -> bool:
        """Whether neither half of the update has been replaced."""
        halves = self.grads_and_metrics, self.apply_grads
        return all(getattr(method, "__func__", None) in _HALVES for method in halves)

    def _update(self, batch: TransitionBatch, *args: Any, per_row: tuple[str, ...] = ()) -> Any:
        """One whole step. Gives the metrics, and then some of what the loss has for each row."""
        if not self._is_one_step():
            grads, state, metrics, *rows = self.grads_and_metrics(batch, *args)
            self.apply_grads(grads, state)
            return (metrics, *rows) if per_row else metrics
        if not is_eager():
            metrics, rows = self._step(batch, args, per_row, False, False)
        else:
            try:
                metrics, rows = self._step(batch, args, per_row, True, True)
            except _Unusual:
                metrics, rows = self._step(batch, args, per_row, True, False)
            [(names, values)] = metrics.items()
            metrics = dict(zip(names, np.asarray(values), strict=True))
        return (metrics, *rows) if per_row else metrics

    @compiled(static=["per_row", "stack", "hopeful"])
    def _step(
        self,
        batch: TransitionBatch,
        args: tuple,
        per_row: tuple[str, ...],
        stack: bool,
        hopeful: bool,
    ) -> Any:
        grads, state, metrics, rows, loss_of = self._gradients(batch, *args)
        loss, largest = metrics[self._label("loss")], metrics[self._label("grads_max")]
        witness = jnp.where(jnp.isfinite(loss), largest, loss.astype(largest.dtype))
        wanted = [*map(rows().get, per_row)] if per_row else []
        self._apply(grads, state, witness, (loss, loss_of), hopeful)
        if stack:  # every array that leaves an eager call has a price
            means = [jnp.mean(jnp.asarray(x, float)) for x in metrics.values()]
            metrics = {tuple(metrics): jnp.stack([x.astype(witness.dtype) for x in means])}
        return metrics, wanted

    def _gradients(self, batch: TransitionBatch, *args: Any) -> tuple[Any, ...]:
        """``(grads, function state, metrics, rows, loss)``. The last two are functions."""
        check_batch(batch)
        if not jax.tree.leaves(self._trained.params):
            warnings.warn(
                f"{type(self).__name__} has nothing to train: the function makes no Haiku "
                "parameters. Get its weights from Haiku modules or from hk.get_parameter.",
                stacklevel=2,
            )
        key, failure = self._next_key(), on_failure()

        def checked_loss(params: PyTree) -> tuple[jax.Array, Any]:
            with collect_checks(failure) as verdicts:
                loss, aux = self._loss(params, key, batch, *args)
            return loss, (aux, verdicts)

        def loss_of(params: PyTree) -> jax.Array:
            return _mean_over(self.axis_name, self._loss(params, key, batch, *args)[0])

        params = _own_copy(self._trained.params, self.axis_name)
        (loss, (aux, verdicts)), grads = jax.value_and_grad(checked_loss, has_aux=True)(params)
        verdicts.enforce()
        state, metrics, target = aux
        metrics = {self._label("loss"): loss, **metrics}
        grads, state, metrics = _mean_over(self.axis_name, (grads, state, metrics))
        metrics[self._label("grads_max")], metrics[self._label("grads_norm")] = max_and_norm(grads)
        return grads, state, metrics, lambda: self._rows(key, batch, target), loss_of

    def _apply(
        self,
        grads: PyTree,
        state: PyTree,
        witness: jax.Array,
        loss: optimizers.Loss | None,
        hopeful: bool = False,
    ) -> None:
        """Take the optimiser's step, provided that ``witness`` and the results are finite."""
        f = self._trained
        check_same_shapes("function_state", f.function_state, state)
        old = f.params, self.optimizer_state, f.function_state

        def stepped() -> PyTree:
            new = *optimizers.step(self.optimizer, old[0], old[1], grads, loss), state
            return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), new, old)

        def is_sound(new: PyTree) -> jax.Array:
            return jnp.isfinite(witness) & jnp.stack([*map(stays_finite, old, new)]).all()

        def is_plain(new: PyTree) -> jax.Array:
            # Reading all that is new costs a small network 15%. An ordinary gradient overflows
            # nothing, and a learning rate that is not finite shows in any one leaf.
            probes = (_smallest(tree[0]) for tree in (old, new))
            is_ordinary = witness < ordinary_limit(old)
            return is_ordinary & stays_finite(*probes) & stays_finite(old[2], new[2])

        new = stepped()
        if hopeful:
            require(is_plain(new), _Unusual, "")
        elif on_failure() is Failure.RAISED or not is_traced(witness, new):
            message = (
                f"{type(self).__name__} met a gradient or a loss of {{got}}, which is not "
                "finite or gives weights or a state that are not, and has changed nothing. Look "
                "for NaN and huge numbers in the batch, the networks and the learning rate."
            )
            require(is_sound(new), NonFiniteError, message, witness)
        else:
            plain = is_plain(new)
            ok = jax.lax.cond(plain, lambda: plain, lambda: plain | is_sound(stepped()))
            new = jax.tree.map(lambda x, y: jnp.where(ok, x, y), new, old)
            self.skipped_updates += (~ok).astype(jnp.int32)
        f.params, self.optimizer_state, f.function_state = new

    def _label(self, name: str) -> str:
        return f"{type(self).__name__}/{name}"

    def _labelled(self, metrics: Metrics) -> Metrics:
        return {self._label(name): value for name, value in metrics.items()}


def _smallest(tree: PyTree) -> jax.Array | None:
    return min(jax.tree.leaves(tree), key=jnp.size, default=None)


def _own_copy(params: PyTree, axis_name: Hashable) -> PyTree:
    """Under ``shard_map``, weights whose gradient is this device's own and not the sum of all."""
    is_manual = axis_name in jax.sharding.get_abstract_mesh().manual_axes
    return as_varying(params, frozenset([axis_name])) if is_manual else params


def _mean_over(axis_name: Hashable, tree: PyTree) -> PyTree:
    if axis_name is None:
        return tree

    def reduce(x: Any) -> jax.Array:
        is_float = jnp.issubdtype(jnp.result_type(x), jnp.inexact)
        return (jax.lax.pmean if is_float else jax.lax.pmax)(x, axis_name)

    return jax.tree.map(reduce, tree)
