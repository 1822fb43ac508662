"""What a network is given: observations alone, or observations and actions in one of two ways."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, Space

from coaxlike.approximators.adapters.calling import Func, match_signature
from coaxlike.approximators.composition.examples import ExampleData, Examples, ModelTypes
from coaxlike.approximators.composition.rows import num_rows
from coaxlike.ops import check_preprocessors, default_preprocessor
from coaxlike.ops.arrays.means import masked_sum
from coaxlike.ops.sampling import draws
from coaxlike.ops.spaces.members import space_of
from coaxlike.ops.spaces.preprocessing import DefaultPreprocessor, ObservationPreprocessor
from coaxlike.proba_dists.base import Distribution
from coaxlike.typing import Batch, HasSpaces, HostSeed, Key, Preprocessor, PyTree

Inputs: TypeAlias = "Observations | ObservationsAndActions"


@dataclass(frozen=True)
class Observations:
    """The inputs of a network ``func(S)``. Its methods take an ``A`` only to match the others'."""

    observation_space: Space
    observation_preprocessor: Preprocessor
    modeltype: ClassVar[None] = None

    @classmethod
    def of(cls, env: HasSpaces, preprocessor: Preprocessor | None) -> Self:
        space = space_of(env, "observation")
        return cls(space, ObservationPreprocessor(space) if preprocessor is None else preprocessor)

    def matching(self, func: Func, *more: str) -> Self:
        """Check that a network takes these inputs, followed by the arguments named in ``more``."""
        match_signature(func, [("S", *more)])
        return self

    def example(self, row: PyTree, batch_size: int = 1, random_seed: HostSeed = 0) -> ExampleData:
        """Make up inputs, and an output whose rows are like ``row``."""
        examples = Examples(batch_size, random_seed)
        S = examples.features(self.observation_space, self.observation_preprocessor)
        return examples.for_states(S, row)

    def preprocess(
        self, key: Key, S: Batch, A: Batch, dist: Distribution | None
    ) -> tuple[Key, Batch, Batch]:
        """Return the key that is left for the network, and the features of ``S`` and of ``A``."""
        first, second = draws.split(key)
        return second, self.observation_preprocessor(first, S), None

    def arguments(self, key: Key, S: Batch, A: Batch) -> tuple[Key, tuple[Batch, ...]]:
        """Return the network's key and its arguments, given the features."""
        return key, (S,)

    def result(self, output: Batch, S: Batch, A: Batch) -> Batch:
        """Return what the caller asked for, given the network's output for :meth:`arguments`."""
        return output


@dataclass(frozen=True)
class ObservationsAndActions:
    """The inputs of ``func(S, A)`` (type 1), or of ``func(S)`` with an output for each action.

    Either type answers for given actions or, if ``A`` is ``None``, for all discrete actions. The
    methods are those of :class:`Observations`.
    """

    observation_space: Space
    observation_preprocessor: Preprocessor
    action_space: Space
    action_preprocessor: Preprocessor
    modeltype: int = 1

    @classmethod
    def of(
        cls, env: HasSpaces, for_observations: Preprocessor | None, for_actions: Preprocessor | None
    ) -> Self:
        first, space = Observations.of(env, for_observations), space_of(env, "action")
        for_actions = default_preprocessor(space) if for_actions is None else for_actions
        return cls(first.observation_space, first.observation_preprocessor, space, for_actions)

    def matching(self, func: Func, *more: str) -> Self:
        modeltype = 1 + match_signature(func, [("S", "A", *more), ("S", *more)])
        if modeltype == 2 and not isinstance(self.action_space, Discrete):
            rest = ", ".join(more)
            raise TypeError(
                f"a type-2 func(S, {rest}) needs a Discrete action space, got "
                f"{self.action_space}; write func(S, A, {rest})"
            )
        return replace(self, modeltype=modeltype)

    def examples(self, row: PyTree, batch_size: int = 1, random_seed: HostSeed = 0) -> ModelTypes:
        """Make up inputs and outputs for both types."""
        examples = Examples(batch_size, random_seed)
        S = examples.features(self.observation_space, self.observation_preprocessor)
        return examples.for_actions(S, self.action_space, self.action_preprocessor, row)

    def example(self, row: PyTree) -> ExampleData:
        return cast(ExampleData, self.examples(row)[self.modeltype - 1])

    @property
    def action_features(self) -> Preprocessor:
        """The preprocessor that makes ``A``. Type 2 picks its output by a one-hot vector."""
        if self.modeltype == 1:
            return self.action_preprocessor
        return default_preprocessor(self.action_space)

    def variate_features(self, dist: Distribution, X: Batch, key: Key) -> Batch:
        """Turn a policy's variates into ``A``, differentiably."""
        return variates_as_features(dist, X, self.action_space, self.action_features, key)

    def takes_variates(self, dist: Distribution) -> bool:
        """Return whether :meth:`variate_features` keeps the gradient of a discrete variate."""
        features = self.action_features
        is_default = isinstance(features, DefaultPreprocessor)
        return is_default or agree(self.action_space, features, dist.preprocess_variate)

    def preprocess(
        self, key: Key, S: Batch, A: Batch, dist: Distribution | None
    ) -> tuple[Key, Batch, Batch]:
        first, second, third = draws.split(key, 3)
        S = self.observation_preprocessor(first, S)
        if A is None:
            return third, S, None
        if dist is None:
            A = self.action_features(second, A)
        else:
            A = self.variate_features(dist, A, second)
        if num_rows(A) != num_rows(S):
            raise ValueError(
                f"expected an action for each of {num_rows(S)} observations, got {num_rows(A)}"
            )
        return third, S, A

    def arguments(self, key: Key, S: Batch, A: Batch) -> tuple[Key, tuple[Batch, ...]]:
        if self.modeltype == 2:
            return key, (S,)
        if A is not None:
            return key, (S, A)
        if not isinstance(space := self.action_space, Discrete):
            raise ValueError(f"an action is needed unless the space is Discrete, got {space}")
        first, second = draws.split(key)
        every = np.arange(int(space.n)) + int(space.start)
        A = self.action_features(first, jnp.tile(every, num_rows(S)))
        return second, (jax.tree.map(lambda x: jnp.repeat(x, int(space.n), axis=0), S), A)

    def result(self, output: Batch, S: Batch, A: Batch) -> Batch:
        def by_action(leaf: jax.Array) -> jax.Array:
            n = int(cast(Discrete, self.action_space).n)
            return leaf.reshape(num_rows(S), n, *leaf.shape[1:])

        def selected(leaf: jax.Array) -> jax.Array:
            if jnp.shape(A) != leaf.shape[:2]:
                raise ValueError(f"A must be one-hots {leaf.shape[:2]}, got shape {jnp.shape(A)}")
            weights = jnp.expand_dims(A, range(1, leaf.ndim - 1))
            return masked_sum(weights, jnp.moveaxis(leaf, 1, -1))

        if self.modeltype == 1:
            return jax.tree.map(by_action, output) if A is None else output
        return output if A is None else jax.tree.map(selected, output)


def agree(space: Space, first: Preprocessor, second: Preprocessor) -> bool:
    """Return whether two preprocessors give the same features."""
    return first == second or check_preprocessors(space, first, second, random_seed=0)


def variates_as_features(
    dist: Distribution, X: Batch, space: Space, preprocessor: Preprocessor, key: Key
) -> Batch:
    """Preprocess the members of a space that variates stand for, differentiably if possible."""
    if isinstance(preprocessor, DefaultPreprocessor):
        return dist._as_features(X)
    if agree(space, preprocessor, dist.preprocess_variate):
        return X
    first, second = draws.split(key)
    return preprocessor(first, dist.postprocess_variate(second, X, batch_mode=True))
