"""Models of the next observation."""

from collections.abc import Callable
from functools import partial

from coaxlike._base.checks import is_eager
from coaxlike.approximators.adapters.calling import Func
from coaxlike.approximators.base import ActionApproximator
from coaxlike.approximators.composition.axes import (
    keeping_axes,
    single_pair,
)
from coaxlike.approximators.composition.examples import ModelTypes
from coaxlike.approximators.composition.heads import DistributionHead, FeatureHead, as_distribution
from coaxlike.approximators.composition.inputs import ObservationsAndActions
from coaxlike.approximators.composition.reading import key_for_reading, read_output
from coaxlike.approximators.composition.rows import check_one_row, first_row, per_action, unbatched
from coaxlike.approximators.distributions import ActionDistribution
from coaxlike.core.methods import compiled
from coaxlike.ops.sampling import draws
from coaxlike.ops.spaces.members import space_of
from coaxlike.proba_dists.base import Distribution
from coaxlike.proba_dists.observations import ObservationDist, uncut
from coaxlike.typing import Action, Batch, HasSpaces, HostSeed, Key, Observation, Preprocessor, Seed


class TransitionModel(ActionApproximator):
    """A model :math:`s' = p(s, a)` of the next observation.

    The network predicts the *preprocessed* next observation. By default that is a variate of
    :class:`~coaxlike.proba_dists.ProbaDist`: a one-hot vector for a ``Discrete`` space, and for a
    ``Box`` the logit of the position in it. A dimension that lacks a bound stays as it is, so any
    value can be predicted there. An observation well outside a bounded one is a ``ValueError``.

    Args:
        func: As for :class:`Q`, but it returns what the preprocessor does: ``(B, ...)`` or, for
            type 2, ``(B, n, ...)``.
        observation_preprocessor: A function ``(rng, S)`` that gives a batch of features.
        observation_postprocessor: Its inverse: ``(rng, X)`` gives the observation for row 0. For
            :meth:`batch` it must also take ``batch_mode=True``, and then give all rows.

    The other arguments are those of :class:`Q`.

    >>> import gymnasium, jax.numpy as jnp
    >>> def func(S, A, is_training):
    ...     return jnp.roll(S, 1, axis=1)
    >>> TransitionModel(func, gymnasium.make("FrozenLake-v1"))(5, 2)
    6
    """

    def __init__(
        self,
        func: Func,
        env: HasSpaces,
        observation_preprocessor: Preprocessor | None = None,
        observation_postprocessor: Callable[..., Batch] | None = None,
        action_preprocessor: Preprocessor | None = None,
        random_seed: Seed = None,
    ) -> None:
        if observation_preprocessor is None or observation_postprocessor is None:
            # The two must be inverses, so a method of a distribution brings its counterpart.
            dist = getattr(observation_preprocessor or observation_postprocessor, "__self__", None)
            if not isinstance(dist, Distribution):
                dist = ObservationDist(space_of(env, "observation"))
            observation_preprocessor = observation_preprocessor or dist.preprocess_variate
            observation_postprocessor = observation_postprocessor or dist.postprocess_variate
        self.observation_postprocessor = observation_postprocessor
        inputs = ObservationsAndActions.of(env, observation_preprocessor, action_preprocessor)
        self._build(func, env, inputs, random_seed)

    @classmethod
    def example_data(
        cls,
        env: HasSpaces,
        observation_preprocessor: Preprocessor | None = None,
        action_preprocessor: Preprocessor | None = None,
        batch_size: int = 1,
        random_seed: HostSeed = None,
    ) -> ModelTypes:
        """Make up inputs and outputs for a ``func`` of ``type1`` and of ``type2``."""
        space = space_of(env, "observation")
        preprocessor = observation_preprocessor or ObservationDist(space).preprocess_variate
        inputs = ObservationsAndActions.of(env, preprocessor, action_preprocessor)
        return inputs.examples(FeatureHead(space, preprocessor).row, batch_size, random_seed)

    @property
    def _head(self) -> FeatureHead:
        return FeatureHead(self.observation_space, self.observation_preprocessor)

    def __call__(self, s: Observation, a: Action = None) -> Observation | list[Observation]:
        """Return the next observation or, without an action, a list with that for each action."""
        first: Callable[[Batch], Observation]
        s, a = single_pair(self, s, a)
        dist = getattr(self.observation_postprocessor, "__self__", None)
        if isinstance(dist, Distribution) and dist._is_builtin():
            outputs, first = self.batch(s, a), DistributionHead(dist).first
        elif is_eager():  # a user's own postprocessor need not be traceable
            outputs, key = self._predict(s, a)
            check_one_row(outputs)
            first = partial(self.observation_postprocessor, key)
        else:
            outputs, first = self.batch(s, a), first_row
        return unbatched(first, outputs, a)

    @compiled
    @keeping_axes
    def batch(self, S: Batch, A: Batch = None) -> Batch:
        """Return the next observations for a batch. Without actions, these are along axis 1."""
        outputs, key = self._predict(S, A)
        as_members = partial(self.observation_postprocessor, key, batch_mode=True)
        return per_action(as_members, outputs) if A is None else as_members(outputs)

    @compiled
    def _predict(self, S: Batch, A: Batch) -> tuple[Batch, Key]:
        with key_for_reading(self) as key:
            return read_output(self, key, S, A), draws.fold_in(key, 1)


class StochasticTransitionModel(ActionDistribution):
    r"""A model :math:`p(s'|s, a)` of the next observation's distribution.

    Calling it draws a next observation. Without an action, a single call gives a list with an item
    for each action, and a batched call has the actions along axis 1.

    Args:
        func: As for :class:`Q`, but it returns the parameters of ``proba_dist``, with leading axes
            ``(B,)`` or, for type 2, ``(B, n)``.
        observation_preprocessor: By default, ``proba_dist.preprocess_variate``.
        proba_dist: By default, the :class:`~coaxlike.proba_dists.ProbaDist` of the observations.
            Where a ``Box`` lacks a bound, its variate is the value itself.

    The other arguments are those of :class:`Q`.

    >>> import gymnasium, jax.numpy as jnp
    >>> def func(S, A, is_training):
    ...     return {"logits": jnp.roll(S, 1, axis=1)}
    >>> StochasticTransitionModel(func, gymnasium.make("FrozenLake-v1")).mode(5, 2)
    6
    """

    def __init__(
        self,
        func: Func,
        env: HasSpaces,
        observation_preprocessor: Preprocessor | None = None,
        action_preprocessor: Preprocessor | None = None,
        proba_dist: Distribution | None = None,
        random_seed: Seed = None,
    ) -> None:
        self.proba_dist = dist = _over_observations(env, proba_dist)
        preprocessor = observation_preprocessor or dist.preprocess_variate
        inputs = ObservationsAndActions.of(env, preprocessor, action_preprocessor)
        self._build(func, env, inputs, random_seed)

    @classmethod
    def example_data(
        cls,
        env: HasSpaces,
        action_preprocessor: Preprocessor | None = None,
        proba_dist: Distribution | None = None,
        batch_size: int = 1,
        random_seed: HostSeed = None,
    ) -> ModelTypes:
        """Make up inputs and outputs for a ``func`` of ``type1`` and of ``type2``."""
        dist = _over_observations(env, proba_dist)
        inputs = ObservationsAndActions.of(env, dist.preprocess_variate, action_preprocessor)
        return inputs.examples(DistributionHead(dist).row, batch_size, random_seed)

    @property
    def observation_postprocessor(self) -> Callable[..., Batch]:
        """``proba_dist.postprocess_variate``."""
        return self.proba_dist.postprocess_variate


def _over_observations(env: HasSpaces, dist: Distribution | None) -> Distribution:
    if dist is None:
        return ObservationDist(space_of(env, "observation"))
    return uncut(as_distribution(dist))
