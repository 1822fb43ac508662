"""An action-value function made of a state-value function and a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from coaxlike.approximators.action_values import Q, StochasticQ
from coaxlike.approximators.adapters.interface import Call
from coaxlike.approximators.composition.axes import (
    keeping_axes,
    single_pair,
)
from coaxlike.approximators.composition.heads import ScalarHead
from coaxlike.approximators.composition.inputs import (
    ObservationsAndActions,
    agree,
    variates_as_features,
)
from coaxlike.approximators.composition.pipeline import Pipeline
from coaxlike.approximators.composition.reading import key_for_reading, read_output
from coaxlike.approximators.composition.rows import first_row
from coaxlike.approximators.state_values import StochasticV, V
from coaxlike.approximators.transition_models import StochasticTransitionModel, TransitionModel
from coaxlike.approximators.views import InParams, watched
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.normalizers import ObservationNormalizer
from coaxlike.ops.arrays.means import masked_sum
from coaxlike.ops.sampling import draws
from coaxlike.ops.trees.joining import check_same_shapes
from coaxlike.proba_dists.base import Distribution
from coaxlike.typing import Action, Array, Batch, Key, Observation, Params


@dataclass(frozen=True)
class _PairedInputs(ObservationsAndActions):
    """Inputs whose features are pairs: those for the model, and those for the reward function."""

    pair: tuple[ObservationsAndActions, ...] = ()

    def variate_features(self, dist: Distribution, X: Batch, key: Key) -> Batch:
        return tuple(inputs.variate_features(dist, X, key) for inputs in self.pair)

    def takes_variates(self, dist: Distribution) -> bool:
        return all(inputs.takes_variates(dist) for inputs in self.pair)


class SuccessorStateQ(Seeded):
    r"""The action value :math:`q(s, a) = r(s, a) + \gamma\, v(p(s, a))`, by a one-step look-ahead.

    A stochastic ``v`` or ``r`` gives its mean. A stochastic ``p`` gives the exact expectation over
    ``Discrete`` observations, and otherwise its mean observation. The three may have different
    preprocessors, so this function's preprocessors each give a pair, for ``p`` and for ``r``.

    Args:
        v: A state-value function.
        p: A transition model.
        r: A reward function.
        gamma: The discount.
        is_terminal: A traceable function that tells which of a batch of observations end an
            episode, and so are worth nothing. Without it, ``v`` is used for every observation.

    >>> import coaxlike, gymnasium, jax.numpy as jnp
    >>> env = gymnasium.make("FrozenLake-v1")
    >>> v = coaxlike.V(lambda S, is_training: S @ jnp.arange(16.0), env)
    >>> p = coaxlike.TransitionModel(lambda S, A, is_training: jnp.roll(S, 1, axis=1), env)
    >>> r = coaxlike.RewardFunction(lambda S, A, is_training: jnp.ones(len(S)), env)
    >>> float(SuccessorStateQ(v, p, r, gamma=0.5)(5, 2))
    4.0
    """

    gamma = InParams(0, 1)

    def __init__(
        self,
        v: V | StochasticV,
        p: TransitionModel | StochasticTransitionModel,
        r: Q | StochasticQ,
        gamma: float = 0.9,
        *,
        is_terminal: Callable[[Batch], Array] | None = None,
    ) -> None:
        for name, part, kinds in (
            ("v", v, (V, StochasticV)),
            ("p", p, (TransitionModel, StochasticTransitionModel)),
            ("r", r, (Q, StochasticQ)),
        ):
            if not isinstance(part, kinds):
                wanted = "reward function" if name == "r" else kinds[0].__name__
                raise TypeError(f"{name} must be a {wanted}, got {type(part).__name__}")
            if part.observation_space != v.observation_space:
                raise ValueError(
                    f"{name} must observe {v.observation_space}, got {part.observation_space}"
                )
        if p.action_space != r.action_space:
            raise ValueError(f"r must have the actions {p.action_space}, got {r.action_space}")
        self.v, self.p, self.r, self.gamma, self._is_terminal = v, p, r, gamma, is_terminal
        self.observation_space, self.action_space = p.observation_space, p.action_space
        self.value_transform = v.value_transform
        self._seed_from(v, "successor")

    @property
    def params(self) -> Params:
        """The weights of ``v``, ``p`` and ``r``, and ``gamma``, by those names."""
        gamma = self.gamma
        return watched(
            self,
            "gamma",
            {"v": self.v.params, "p": self.p.params, "r": self.r.params, "gamma": gamma},
        )

    @params.setter
    def params(self, params: Params) -> None:
        if not isinstance(params, dict) or params.keys() != {"v", "p", "r", "gamma"}:
            raise TypeError("params must be a dict with the keys 'v', 'p', 'r' and 'gamma'")
        for name in "vpr":
            check_same_shapes(f"params[{name!r}]", getattr(self, name).params, params[name])
        self.gamma = params["gamma"]
        self.v.params, self.p.params, self.r.params = params["v"], params["p"], params["r"]

    @property
    def observation_postprocessor(self) -> Callable[..., Batch]:
        """The postprocessor of ``p``."""
        return self.p.observation_postprocessor

    @property
    def _normalizer(self) -> ObservationNormalizer | None:
        return self.v._normalizer

    @property
    def function_state(self) -> Params:
        """The states of ``v``, ``p`` and ``r``, by those names."""
        return {name: getattr(self, name).function_state for name in "vpr"}

    def observation_preprocessor(self, rng: Key, S: Batch) -> Batch:
        """Preprocess the observations for ``p`` and for ``r``."""
        return tuple(f.observation_preprocessor(rng, S) for f in (self.p, self.r))

    def action_preprocessor(self, rng: Key, A: Batch) -> Batch:
        """Preprocess the actions for ``p`` and for ``r``."""
        return tuple(f._inputs.action_features(rng, A) for f in (self.p, self.r))

    def __call__(self, s: Observation, a: Action = None) -> Array:
        """Return the value of an action or, without one, that of each action."""
        return first_row(self.batch(*single_pair(self, s, a)))

    @compiled
    @keeping_axes
    def batch(self, S: Batch, A: Batch = None) -> jax.Array:
        """Return the values for a batch, as :meth:`Q.batch` does."""
        with key_for_reading(self) as key:
            return self._head.value(read_output(self, key, S, A))

    @compiled(static=["is_training"])
    def function_type1(
        self, params: Params, state: Params, rng: Key, S: Batch, A: Batch, is_training: bool
    ) -> tuple[jax.Array, Params]:
        """Return the transformed values for preprocessed inputs, and the new states."""
        return self._pipeline.apply(params, state, rng, S, A, is_training)

    @compiled(static=["is_training"])
    def function_type2(
        self, params: Params, state: Params, rng: Key, S: Batch, is_training: bool
    ) -> tuple[jax.Array, Params]:
        """Return what :meth:`function_type1` does, for all ``n`` actions along axis 1."""
        return self._pipeline.apply(params, state, rng, S, None, is_training)

    @property
    def _inputs(self) -> ObservationsAndActions:
        observations = self.observation_space, self.observation_preprocessor
        actions = self.action_space, self.action_preprocessor
        return _PairedInputs(*observations, *actions, pair=(self.p._inputs, self.r._inputs))

    @property
    def _head(self) -> ScalarHead:
        return ScalarHead(self.value_transform)

    @property
    def _pipeline(self) -> Pipeline:
        return Pipeline(self._inputs, self._look_ahead, self._head)

    def _look_ahead(
        self, params: Params, state: Params, key: Key, call: Call
    ) -> tuple[jax.Array, Params]:
        (S, A), is_training = call.args, call.is_training
        keys, new = draws.split(key, 4), {}
        successors, new["p"] = self.p.function_type1(
            params["p"], state["p"], keys[0], S[0], A[0], is_training
        )
        rewards, new["r"] = self.r.function_type1(
            params["r"], state["r"], keys[1], S[1], A[1], is_training
        )
        features, members, weights = self._successors(successors, keys[2])
        outputs, new["v"] = self.v.function(params["v"], state["v"], keys[3], features, is_training)
        values = self.v._head.value(outputs)
        if self._is_terminal is not None:
            values = jnp.where(self._is_terminal(members()), 0, values)
        if weights is not None:
            values = masked_sum(weights, values)
        total = ScalarHead(None).backup(values, params["gamma"], self.r._head.value(rewards))
        return self.value_transform.transform_func(total), new

    def _successors(
        self, output: Batch, key: Key
    ) -> tuple[Batch, Callable[[], Batch], jax.Array | None]:
        """Return the inputs of ``v``, the observations for these, and any probabilities."""
        space, for_v = self.observation_space, self.v.observation_preprocessor
        dist = self.p.proba_dist if isinstance(self.p, StochasticTransitionModel) else None
        X = output if dist is None else dist.mean(output)

        def members() -> Batch:
            return self.observation_postprocessor(key, X, batch_mode=True)

        if dist is not None and isinstance(space, Discrete):
            every = np.arange(int(space.n)) + int(space.start)
            return for_v(key, every), lambda: every, X
        if dist is not None:
            return variates_as_features(dist, X, space, for_v, key), members, None
        if agree(space, for_v, self.p.observation_preprocessor):
            return X, members, None
        return for_v(key, members()), members, None


#: An action-value function without memory.
Critic: TypeAlias = Q | StochasticQ | SuccessorStateQ
