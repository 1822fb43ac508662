"""The methods of the functions whose output is the parameters of a distribution."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from coaxlike._base.checks import require
from coaxlike.approximators.base import ActionApproximator
from coaxlike.approximators.composition.axes import (
    keeping_axes,
    single,
    single_pair,
)
from coaxlike.approximators.composition.heads import DistributionHead
from coaxlike.approximators.composition.pipeline import Pipeline
from coaxlike.approximators.composition.reading import is_inside_loss, key_for_reading, read_output
from coaxlike.approximators.composition.rows import check_one_row, first_row, per_action, unbatched
from coaxlike.core.methods import compiled
from coaxlike.core.results import Results
from coaxlike.core.seeding import Seeded
from coaxlike.layers.noisy import without_noise
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.sampling import draws
from coaxlike.proba_dists.base import Distribution
from coaxlike.typing import Action, Batch, Key, Observation, Params, PyTree, SpaceElement


class StateDistribution(Seeded):
    """A distribution for each observation. The weights may be another function's."""

    proba_dist: Distribution

    @property
    def _head(self) -> DistributionHead:
        return DistributionHead(self.proba_dist)

    @property
    def _pipeline(self) -> Pipeline:
        raise NotImplementedError

    @property
    def _pipeline_for_learners(self) -> Pipeline:
        """The pipeline for a batch whose rows are not environments."""
        return self._pipeline

    def __call__(self, s: Observation, return_logp: bool = False) -> Any:
        """Draw for one observation. With ``return_logp``, return the log-probability too."""
        X, logp = self._draw_first(s, bool(return_logp))
        x = self._head.first(X)
        return (x, logp) if return_logp else x

    def mean(self, s: Observation) -> SpaceElement:
        """Return the mean for one observation. For a discrete action, that is the mode."""
        return self._head.first(self.batch_mean(single(self, s)))

    def mode(self, s: Observation) -> SpaceElement:
        """Return the mode for one observation. A tie is broken at random, anew after each draw."""
        return self._head.first(self.batch_mode(single(self, s)))

    def dist_params(self, s: Observation) -> PyTree:
        """Return the parameters of the distribution for one observation, without a batch axis."""
        return first_row(self.batch_dist_params(single(self, s)))

    @compiled(static=["return_logp"])
    @keeping_axes
    def batch(self, S: Batch, return_logp: bool = False) -> Any:
        """Draw for each of a batch of observations, and return JAX arrays."""
        X, logP = self._summary(self._head.draw, self._next_key(), S)
        return (X, logP) if return_logp else X

    @compiled(static=["num_samples"])
    @partial(keeping_axes, axis=1)
    def sample(self, S: Batch, num_samples: int) -> tuple[Batch, jax.Array]:
        """Draw several times for each observation, from one pass of the network.

        Returns:
            The draws and their log-probabilities, with a new first axis of size ``num_samples``.
            Draws from a ``Box`` of floats are reparameterised, so a gradient passes through them.
        """
        count = as_count(num_samples, "num_samples")

        def draw(output: Batch, key: Key) -> Batch:
            tiled = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), output)
            return per_action(lambda rows: self._head.sample(rows, key), tiled)

        return self._summary(draw, self._next_key(), S)

    @compiled
    @keeping_axes
    def batch_mean(self, S: Batch) -> Batch:
        """Return :meth:`mean` for a batch of observations."""
        with key_for_reading(self) as key:
            return self._for_any_rows()._summary(self._head.mean, key, S)

    @compiled
    @keeping_axes
    def batch_mode(self, S: Batch) -> Batch:
        """Return :meth:`mode` for a batch of observations."""
        with key_for_reading(self) as key, choosing(greedy=True):
            return self._for_any_rows()._summary(self._head.mode, key, S)

    @compiled
    @keeping_axes
    def batch_dist_params(self, S: Batch) -> Batch:
        """Return :meth:`dist_params` for a batch of observations."""
        with key_for_reading(self) as key:
            return read_output(self, key, S)

    @compiled
    def log_proba(self, dist_params: PyTree, X: Batch) -> jax.Array:
        """Return the log-probabilities of members of the space, such as the actions taken.

        ``dist_params`` are as :meth:`batch_dist_params` gives them, with any leading axes, and
        ``X`` has a member for each of their rows. It may have more axes in front, as the draws of
        :meth:`sample` do.
        """
        return self._head.log_proba(dist_params, X, self._peek_key())

    @compiled(static=["is_training"])
    def function(
        self, params: Params, state: Params, rng: Key, S: Batch, is_training: bool
    ) -> tuple[Batch, Params]:
        """Return ``(dist_params, new state)`` for preprocessed inputs. This is a pure function."""
        return self._pipeline.apply(params, state, rng, S, None, is_training)

    @compiled
    def sample_func(
        self, params: Params, state: Params, rng: Key, S: Batch
    ) -> tuple[Batch, jax.Array]:
        """Draw differentiable variates from :meth:`function`, with their log-probabilities."""
        first, second = draws.split(rng)
        dist_params, _ = self.function(params, state, first, S, False)
        return self.proba_dist._sample_with_logp(dist_params, second)

    @compiled
    def mean_func(self, params: Params, state: Params, rng: Key, S: Batch) -> Batch:
        """Return the means of what :meth:`function` gives, as variates."""
        return self.proba_dist.mean(self.function(params, state, rng, S, False)[0])

    @compiled
    def mode_func(self, params: Params, state: Params, rng: Key, S: Batch) -> Batch:
        """Return the modes of what :meth:`function` gives, as variates."""
        return self.proba_dist.mode(self.function(params, state, rng, S, False)[0])

    @compiled(static=["return_logp"])
    def _draw_first(self, s: Observation, return_logp: bool) -> Results:
        X, logP = self.batch(single(self, s), True)
        check_one_row(logP)  # inside the call, so that a refusal leaves the random stream alone
        return Results(X, logP[0] if return_logp else None)

    def _for_any_rows(self) -> "StateDistribution":
        """Return a function with the same means and modes, which takes a batch of any size."""
        return self

    def _summary(self, summarize: Callable[[Batch, Key], Batch], key: Key, S: Batch) -> Batch:
        return summarize(without_nan(self, read_output(self, key, S)), draws.fold_in(key, 1))


class ActionDistribution(ActionApproximator):
    """A distribution for each observation and action.

    Without an action, a single call gives a list with an item for each action, and a batched call
    gives arrays with the actions along axis 1.
    """

    proba_dist: Distribution

    @property
    def _head(self) -> DistributionHead:
        return DistributionHead(self.proba_dist)

    def __call__(self, s: Observation, a: Action = None, return_logp: bool = False) -> Any:
        """Draw for one observation. With ``return_logp``, return the log-probability too."""
        X, logP = self.batch(*single_pair(self, s, a), True)
        x = unbatched(self._head.first, X, a)
        return (x, unbatched(first_row, logP, a)) if return_logp else x

    def mean(self, s: Observation, a: Action = None) -> SpaceElement | list[SpaceElement]:
        """Return the mean for one observation."""
        return unbatched(self._head.first, self.batch_mean(*single_pair(self, s, a)), a)

    def mode(self, s: Observation, a: Action = None) -> SpaceElement | list[SpaceElement]:
        """Return the mode for one observation."""
        return unbatched(self._head.first, self.batch_mode(*single_pair(self, s, a)), a)

    def dist_params(self, s: Observation, a: Action = None) -> PyTree:
        """Return the parameters of the distribution for one observation, without a batch axis."""
        return unbatched(first_row, self.batch_dist_params(*single_pair(self, s, a)), a)

    @compiled(static=["return_logp"])
    @keeping_axes
    def batch(self, S: Batch, A: Batch = None, return_logp: bool = False) -> Any:
        """Draw for each row of a batch, and return JAX arrays."""
        X, logP = self._summary(self._head.draw, self._next_key(), S, A)
        return (X, logP) if return_logp else X

    @compiled
    @keeping_axes
    def batch_mean(self, S: Batch, A: Batch = None) -> Batch:
        """Return :meth:`mean` for a batch."""
        with key_for_reading(self) as key:
            return self._summary(self._head.mean, key, S, A)

    @compiled
    @keeping_axes
    def batch_mode(self, S: Batch, A: Batch = None) -> Batch:
        """Return :meth:`mode` for a batch."""
        with key_for_reading(self) as key:
            return self._summary(self._head.mode, key, S, A)

    @compiled
    @keeping_axes
    def batch_dist_params(self, S: Batch, A: Batch = None) -> Batch:
        """Return :meth:`dist_params` for a batch."""
        with key_for_reading(self) as key:
            return read_output(self, key, S, A)

    @compiled
    def sample_func_type1(
        self, params: Params, state: Params, rng: Key, S: Batch, A: Batch
    ) -> tuple[Batch, jax.Array]:
        """Draw differentiable variates from :meth:`function_type1`, with log-probabilities."""
        first, second = draws.split(rng)
        dist_params, _ = self.function_type1(params, state, first, S, A, False)
        return self.proba_dist._sample_with_logp(dist_params, second)

    @compiled
    def sample_func_type2(
        self, params: Params, state: Params, rng: Key, S: Batch
    ) -> tuple[Batch, jax.Array]:
        """Return :meth:`sample_func_type1` for all actions."""
        first, second = draws.split(rng)
        dist_params, _ = self.function_type2(params, state, first, S, False)
        return per_action(lambda rows: self.proba_dist._sample_with_logp(rows, second), dist_params)

    @compiled
    def mean_func_type1(self, params: Params, state: Params, rng: Key, S: Batch, A: Batch) -> Batch:
        """Return the means of what :meth:`function_type1` gives, as variates."""
        return self.proba_dist.mean(self.function_type1(params, state, rng, S, A, False)[0])

    @compiled
    def mean_func_type2(self, params: Params, state: Params, rng: Key, S: Batch) -> Batch:
        """Return :meth:`mean_func_type1` for all actions."""
        dist_params, _ = self.function_type2(params, state, rng, S, False)
        return per_action(self.proba_dist.mean, dist_params)

    @compiled
    def mode_func_type1(self, params: Params, state: Params, rng: Key, S: Batch, A: Batch) -> Batch:
        """Return the modes of what :meth:`function_type1` gives, as variates."""
        return self.proba_dist.mode(self.function_type1(params, state, rng, S, A, False)[0])

    @compiled
    def mode_func_type2(self, params: Params, state: Params, rng: Key, S: Batch) -> Batch:
        """Return :meth:`mode_func_type1` for all actions."""
        dist_params, _ = self.function_type2(params, state, rng, S, False)
        return per_action(self.proba_dist.mode, dist_params)

    def _summary(
        self, summarize: Callable[[Batch, Key], Batch], key: Key, S: Batch, A: Batch
    ) -> Batch:
        output, key = read_output(self, key, S, A), draws.fold_in(key, 1)
        if A is None:
            return per_action(lambda rows: summarize(rows, key), output)
        return summarize(output, key)


def choosing(greedy: bool) -> AbstractContextManager[None]:
    """Mark a block that computes actions. Greedy ones get no noise from noisy layers.

    In a loss they do, since the scale of the noise is among the weights that it trains.
    """
    return without_noise() if greedy and not is_inside_loss() else nullcontext()


def without_nan(f: object, dist_params: Batch) -> Batch:
    """Check the parameters of distributions that are about to give members of a space."""
    message = (
        f"the network of this {type(f).__name__} gave NaN, so there is nothing to draw "
        "from. Look for NaN or infinity in the observation and in the weights."
    )
    flags = [jnp.isnan(leaf).ravel() for leaf in jax.tree.leaves(dist_params)]
    require(~jnp.concatenate(flags), ValueError, message)
    return dist_params
