"""The base of the built-in learners, which train one function on batches of transitions."""

import warnings
from collections.abc import Callable
from typing import Any

import jax

from coaxlike._base.transitions import TransitionBatch
from coaxlike.learners.arguments import check_batch
from coaxlike.learners.base import Learner, half
from coaxlike.typing import Metrics, PyTree


class TransitionLearner(Learner):
    """A subclass says which function, and supplies the loss by the pure ``function`` methods."""

    def update(self, transition_batch: TransitionBatch) -> Metrics:
        """Take one gradient step, and give the metrics.

        Raises:
            ~coaxlike.errors.NonFiniteError: If the loss or a gradient is not finite. Nothing has
                changed then. Under a JAX transform the step is counted in ``skipped_updates``.
        """
        return self._update(transition_batch)

    @half
    def grads_and_metrics(self, transition_batch: TransitionBatch) -> tuple[Any, ...]:
        """The first half of :meth:`update`. Gives ``(grads, function_state, metrics)``."""
        return self._gradients(transition_batch)[:3]

    def _gradients(self, batch: TransitionBatch, *args: Any) -> tuple[Any, ...]:
        check_batch(batch)
        return super()._gradients(batch, *args)

    def _differentiate(self, loss: Callable[[PyTree], Any], params: PyTree) -> Any:
        if not jax.tree.leaves(params):
            warnings.warn(
                f"{type(self).__name__} has nothing to train: the function makes no Haiku "
                "parameters. Get its weights from Haiku modules or from hk.get_parameter.",
                stacklevel=2,
            )
        return jax.value_and_grad(loss, has_aux=True)(params)
