"""The bases of functions of an observation alone."""

from collections.abc import Callable
from typing import Any

import jax

from coaxlike.approximators.base import Approximator
from coaxlike.approximators.examples import ExampleData, Examples, space_of
from coaxlike.approximators.features import or_default, preprocess
from coaxlike.approximators.heads import DistributionHead, first_row
from coaxlike.approximators.networks import match_signature
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.proba_dists.base import Distribution
from coaxlike.typing import Batch, Key, Observation, Preprocessor, PyTree


class OfStates(Seeded):
    """Has a pure ``function`` of observations, whether or not it has a network of its own."""

    function: Callable[..., tuple[Batch, PyTree]]
    params: Any
    function_state: Any
    observation_preprocessor: Preprocessor

    def _evaluate(
        self, params: PyTree, state: PyTree, key: Key, S: Batch, is_training: bool = False
    ) -> tuple[Batch, PyTree]:
        """``function``, for observations that are not yet preprocessed."""
        first, second = jax.random.split(key)
        S = preprocess(self.observation_preprocessor, first, S)
        return self.function(params, state, second, S, is_training)

    def _output(self, key: Key, S: Batch) -> Batch:
        return self._evaluate(self.params, self.function_state, jax.random.fold_in(key, 0), S)[0]


class StateApproximator(Approximator, OfStates):
    """A network ``func(S, is_training)``."""

    def _build_for(
        self, func: Any, env: Any, preprocessor: Preprocessor | None, row: PyTree, random_seed: Any
    ) -> None:
        match_signature(func, [("S", "is_training")])
        self.observation_space = space_of(env, "observation")
        self.observation_preprocessor = or_default(preprocessor, self.observation_space)
        self._build(func, example_for(env, self.observation_preprocessor, row), random_seed)

    @compiled(static=["is_training"])
    def function(
        self, params: PyTree, state: PyTree, rng: Key, S: Batch, is_training: bool
    ) -> tuple[Batch, PyTree]:
        """The network as a pure function of preprocessed input: gives ``(output, new state)``."""
        return self._apply(params, state, rng, (S,), is_training)


def example_for(
    env: Any, preprocessor: Any, row: PyTree, batch_size: int = 1, random_seed: Any = 0
) -> ExampleData:
    examples, space = Examples(batch_size, random_seed), space_of(env, "observation")
    return examples.for_states(examples.features(space, or_default(preprocessor, space)), row)


class StateDistribution(OfStates):
    """A function of observations whose output is the parameters of a distribution."""

    proba_dist: Distribution

    @property
    def _head(self) -> Any:
        return DistributionHead(self.proba_dist)

    def __call__(self, s: Observation, return_logp: bool = False) -> Any:
        """Draw for one observation. With ``return_logp``, give the draw's log-probability too."""
        X, logp = self._draw_first(s, bool(return_logp))
        x = self._head.first(X)
        return (x, logp) if return_logp else x

    def mean(self, s: Observation) -> Any:
        """The mean for one observation. For a discrete action, that is the mode."""
        return self._head.first(self.batch_mean(s))

    def mode(self, s: Observation) -> Any:
        """The mode for one observation. A tie is broken at random, anew after each draw."""
        return self._head.first(self.batch_mode(s))

    def dist_params(self, s: Observation) -> PyTree:
        """The parameters of the distribution for one observation, without a batch axis."""
        return first_row(self.batch_dist_params(s))

    @compiled(static=["return_logp"])
    def batch(self, S: Batch, return_logp: bool = False) -> Any:
        """As calling the object, for a batch of observations. Gives JAX arrays."""
        key = self._next_key()
        X, logP = self._head.draw(self._output(key, S), jax.random.fold_in(key, 1))
        return (X, logP) if return_logp else X

    @compiled
    def batch_mean(self, S: Batch) -> Batch:
        """:meth:`mean` for a batch of observations."""
        return self._summary(self._head.mean, S)

    @compiled
    def batch_mode(self, S: Batch) -> Batch:
        """:meth:`mode` for a batch of observations."""
        return self._summary(self._head.mode, S)

    @compiled
    def batch_dist_params(self, S: Batch) -> Batch:
        """:meth:`dist_params` for a batch of observations."""
        return self._output(self._peek_key(), S)

    @compiled
    def sample_func(self, params: PyTree, state: PyTree, rng: Key, S: Batch) -> Any:
        """Pure: differentiable variates for preprocessed input, and their log-probabilities."""
        first, second = jax.random.split(rng)
        dist_params, _ = self.function(params, state, first, S, False)
        return self.proba_dist._sample_with_logp(dist_params, second)

    @compiled
    def mean_func(self, params: PyTree, state: PyTree, rng: Key, S: Batch) -> Batch:
        """Pure: the means for preprocessed input, as variates."""
        return self.proba_dist.mean(self.function(params, state, rng, S, False)[0])

    @compiled
    def mode_func(self, params: PyTree, state: PyTree, rng: Key, S: Batch) -> Batch:
        """Pure: the modes for preprocessed input, as variates."""
        return self.proba_dist.mode(self.function(params, state, rng, S, False)[0])

    @compiled(static=["return_logp"])
    def _draw_first(self, s: Observation, return_logp: bool) -> tuple[Batch, Any]:
        X, logP = self.batch(s, True)
        return X, logP[0] if return_logp else None

    def _summary(self, summarize: Callable[[Batch, Key], Batch], S: Batch) -> Batch:
        key = self._peek_key()
        return summarize(self._output(key, S), jax.random.fold_in(key, 1))
