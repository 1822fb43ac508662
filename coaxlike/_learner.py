"""The one gradient step that all learners share."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from coaxlike._checks import collect_checks, is_collecting, is_eager, is_traced, require
from coaxlike._transitions import TransitionBatch
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.core.packing import Weights, check_same_shapes
from coaxlike.core.seeding import Seeded
from coaxlike.errors import NonFiniteError, TraceError
from coaxlike.ops.diagnostics import max_and_norm
from coaxlike.proba_dists.categorical import masked_sum
from coaxlike.typing import Key, PyTree

Metrics = dict[str, Any]

_ADAM = optax.adam(1e-3)
_NUMBERS = ("logP", "Rn", "In", "logP_next", "W")  # the fields with one number a row
_ARRAY = jax.Array | np.ndarray | np.generic | float | int | None


class Learner(Seeded):
    """Trains one function. A subclass says which, and supplies the loss.

    Attributes:
        optimizer_state: The optimiser's state, as optax nests it.
        skipped_updates: How many updates were skipped for a gradient or a loss that was not
            finite. That happens only under a JAX transform: an eager update raises instead.
        axis_name: The axis of ``shard_map`` or ``vmap`` over which each batch is spread, if any.
    """

    optimizer_state = Weights()
    skipped_updates = State()
    grads_and_metrics: Any

    def _start(self, optimizer: Any, axis_name: Hashable, parent: Seeded | None = None) -> None:
        """A constructor's last step, once all its arguments have passed their checks."""
        self.axis_name = axis_name
        self._optimizer = optimizer  # None stays None, so that the default needs no cloudpickle
        self.optimizer_state = _initial_state(self.optimizer, self._trained.params)
        self.skipped_updates = jnp.asarray(np.zeros((), np.int32))
        self._seed_from(parent or self._trained, "learner")

    @property
    def _trained(self) -> Any:
        """What has the ``params`` and ``function_state`` to update."""
        raise NotImplementedError

    def _loss(
        self, params: PyTree, key: Key, batch: TransitionBatch, *args: Any
    ) -> tuple[jax.Array, tuple[PyTree, Metrics, Any]]:
        """The loss, and with it the new function state, the metrics and anything for each row."""
        raise NotImplementedError

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """The optimiser. A new one takes over the state, which must have the same structure."""
        return _ADAM if self._optimizer is None else self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: optax.GradientTransformation) -> None:
        fresh = _initial_state(optimizer, self._trained.params)
        try:
            check_same_shapes("the state of the new optimizer", self.optimizer_state, fresh)
        except TypeError as error:
            raise AttributeError(f"cannot replace the optimizer: {error}") from None
        self._optimizer = optimizer

    @compiled
    def apply_grads(self, grads: PyTree, function_state: PyTree) -> None:
        """The second half of :meth:`update`: take one step of the optimiser.

        Args:
            grads: A tree like the function's ``params``.
            function_state: The function's new state.
        """
        check_same_shapes("grads", self._trained.params, grads)
        self._apply(grads, function_state, max_and_norm(grads)[0])

    def _update(self, batch: TransitionBatch, *args: Any, per_row: bool = False) -> Any:
        """One whole step. Gives the metrics and, on request, what the loss has for each row."""
        halves = self.grads_and_metrics, self.apply_grads
        if not all(half.__module__.startswith("coaxlike.") for half in halves):
            grads, state, metrics, *rows = self.grads_and_metrics(batch, *args)
            self.apply_grads(grads, state)
            return (metrics, *rows) if per_row else metrics
        eager = is_eager()
        metrics, rows = self._step(batch, args, per_row, eager)
        if eager:
            [(names, values)] = metrics.items()
            metrics = dict(zip(names, np.asarray(values), strict=True))
        return (metrics, rows) if per_row else metrics

    @compiled(static=["per_row", "stack"])
    def _step(self, batch: TransitionBatch, args: tuple, per_row: bool, stack: bool) -> Any:
        grads, state, metrics, rows = self._gradients(batch, *args)
        loss, largest = metrics[self._label("loss")], metrics[self._label("grads_max")]
        self._apply(grads, state, jnp.where(jnp.isfinite(loss), largest, loss))
        # Every array that leaves an eager call has a price.
        stacked = stack and {tuple(metrics): jnp.stack([jnp.mean(x) for x in metrics.values()])}
        return stacked or metrics, rows if per_row else None

    def _gradients(self, batch: TransitionBatch, *args: Any) -> tuple[PyTree, PyTree, Metrics, Any]:
        check_batch(batch)
        key, checked = self._next_key(), is_collecting()

        def loss_of(params: PyTree) -> tuple[jax.Array, Any]:
            with collect_checks(checked) as verdicts:
                loss, aux = self._loss(params, key, batch, *args)
            return loss, (aux, verdicts)

        params = _own_copy(self._trained.params, self.axis_name)
        (loss, (aux, verdicts)), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
        verdicts.enforce()
        state, metrics, rows = aux
        metrics = {self._label("loss"): loss, **metrics}
        grads, state, metrics = _mean_over(self.axis_name, (grads, state, metrics))
        metrics[self._label("grads_max")], metrics[self._label("grads_norm")] = max_and_norm(grads)
        return grads, state, metrics, rows

    def _apply(self, grads: PyTree, state: PyTree, witness: jax.Array) -> None:
        """Take the optimiser's step, provided that ``witness`` is finite."""
        f = self._trained
        check_same_shapes("function_state", f.function_state, state)
        old = f.params, f.function_state, self.optimizer_state
        updates, optimizer_state = self.optimizer.update(grads, self.optimizer_state, f.params)
        new = optax.apply_updates(f.params, updates), state, optimizer_state
        new = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), new, old)
        ok = jnp.isfinite(witness)
        message = (
            f"{type(self).__name__} met a gradient or a loss of {{got}}, and has changed nothing. "
            "Look for NaN or infinity in the batch and in the networks' outputs."
        )
        if not require(ok, NonFiniteError, message, witness):
            new = jax.tree.map(lambda x, y: jnp.where(ok, x, y), new, old)
            self.skipped_updates += ~ok
        f.params, f.function_state, self.optimizer_state = new

    def _label(self, name: str) -> str:
        return f"{type(self).__name__}/{name}"

    def _labelled(self, metrics: Metrics) -> Metrics:
        return {self._label(name): value for name, value in metrics.items()}


def weighted_mean(W: Any, values: Any) -> jax.Array:
    """The mean of ``W * values``, in which a row of weight zero may hold anything."""
    return masked_sum(W, values) / len(W)


def check_kind(name: str, value: Any, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"{name} must be {wanted}, got {type(value).__name__}")


def check_batch(batch: Any) -> None:
    """Raise unless every field has the same number of rows, and the numbers are one a row."""
    check_kind("transition_batch", batch, TransitionBatch, "a TransitionBatch")
    for name in _NUMBERS:
        check_kind(f"transition_batch.{name}", getattr(batch, name), _ARRAY, "an array")
    size = jnp.shape(batch.Rn)
    if len(size) != 1 or size == (0,):
        raise ValueError(f"transition_batch.Rn must have shape (B,) with B > 0, got {size}")
    for name, field in batch.items():
        is_flat = name in _NUMBERS
        if name in ("idx", "extra_info") or field is None:
            continue
        for shape in [jnp.shape(field)] if is_flat else map(jnp.shape, jax.tree.leaves(field)):
            if (shape if is_flat else shape[:1]) != size:
                wanted = f"shape {size}" if is_flat else f"{size[0]} rows"
                raise ValueError(
                    f"transition_batch.{name} must have {wanted}, as Rn has, got shape {shape}"
                )


def field_of(batch: TransitionBatch, name: str, user: object) -> Any:
    """A field of a batch that may not be ``None``."""
    if (value := getattr(batch, name)) is None:
        raise ValueError(f"{type(user).__name__} needs transition_batch.{name}, got None")
    return value


def _initial_state(optimizer: Any, params: PyTree) -> PyTree:
    if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
        raise TypeError(f"optimizer must be an optax optimiser, got {optimizer!r}")
    state = jax.jit(optimizer.init)(params)
    if not is_eager() and is_traced(jax.make_jaxpr(optimizer.update)(params, state, params).consts):
        raise TraceError(
            "The optimizer closes over a traced number, such as its learning rate, which would "
            "leak out of this JAX transform. Keep the number in the optimiser's state instead: "
            "optax.inject_hyperparams(optax.adam)(learning_rate)."
        )
    return state


def _own_copy(params: PyTree, axis_name: Hashable) -> PyTree:
    """Under ``shard_map``, weights whose gradient is this device's own and not the sum of all."""
    if axis_name not in jax.sharding.get_abstract_mesh().manual_axes:
        return params
    return jax.tree.map(
        lambda x: x if axis_name in _varying(x) else jax.lax.pcast(x, axis_name, to="varying"),
        params,
    )


def _varying(x: jax.Array) -> Any:
    kind: Any = jax.typeof(x)
    return kind.mat.varying if hasattr(kind, "mat") else kind.vma


def _mean_over(axis_name: Hashable, tree: PyTree) -> PyTree:
    if axis_name is None:
        return tree

    def reduce(x: Any) -> jax.Array:
        is_float = jnp.issubdtype(jnp.result_type(x), jnp.inexact)
        return (jax.lax.pmean if is_float else jax.lax.pmax)(x, axis_name)

    return jax.tree.map(reduce, tree)
