"""Policies: one with a network of its own, and two that follow an action-value function."""

import copy
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete

from coaxlike._base.per_env import for_rows, is_array
from coaxlike.approximators.action_values import ActionValues, Critic, StochasticQ
from coaxlike.approximators.base import Approximator
from coaxlike.approximators.examples import ExampleData
from coaxlike.approximators.heads import over_actions, per_action
from coaxlike.approximators.network_policy import NetworkPolicy
from coaxlike.approximators.of_states import StateDistribution, build_on_states, example_for
from coaxlike.approximators.views import InParams, watched
from coaxlike.core.methods import compiled
from coaxlike.normalizers import ObservationNormalizer
from coaxlike.ops.spaces import space_of
from coaxlike.ops.weights import greedy_weights
from coaxlike.proba_dists import CategoricalDist
from coaxlike.proba_dists.base import Distribution
from coaxlike.typing import (
    ArrayLike,
    Batch,
    HasSpaces,
    HostSeed,
    Key,
    Preprocessor,
    PyTree,
    Scalar,
    Seed,
)


class Policy(Approximator, StateDistribution):
    r"""A policy :math:`\pi(a|s)`. Calling it draws an action that Gymnasium accepts.

    Args:
        func: A Haiku function ``func(S, is_training)`` that returns the parameters of
            ``proba_dist``: ``{"logits": ...}`` for ``Discrete`` actions, where ``-inf`` masks an
            action, and ``{"mu": ..., "logvar": ...}`` for a ``Box``.
        env: Anything with an ``observation_space`` and an ``action_space``.
        observation_preprocessor: As for :class:`V`.
        proba_dist: By default, the :class:`~coaxlike.proba_dists.ProbaDist` of the action space.
        random_seed: As for :class:`V`.

    >>> import gymnasium, haiku as hk, jax.numpy as jnp
    >>> def func(S, is_training):
    ...     return {"logits": hk.Linear(4, w_init=jnp.zeros)(S) + jnp.array([0, 0, 9, 0])}
    >>> Policy(func, gymnasium.make("FrozenLake-v1")).mode(0)
    2
    """

    _shares_rows = True

    def __init__(
        self,
        func: Callable[..., PyTree],
        env: HasSpaces,
        observation_preprocessor: Preprocessor | None = None,
        proba_dist: Distribution | None = None,
        random_seed: Seed = None,
    ) -> None:
        self.action_space = space_of(env, "action")
        self.proba_dist = over_actions(env, proba_dist)
        build_on_states(self, func, env, observation_preprocessor, self._head.row, random_seed)

    @classmethod
    def example_data(
        cls,
        env: HasSpaces,
        observation_preprocessor: Preprocessor | None = None,
        proba_dist: Distribution | None = None,
        batch_size: int = 1,
        random_seed: HostSeed = None,
    ) -> ExampleData:
        """Made-up ``inputs`` and ``output`` of the forms that ``func`` gets and must return."""
        row = over_actions(env, proba_dist).default_priors
        return example_for(env, observation_preprocessor, row, batch_size, random_seed)

    def act(self, S: Batch) -> tuple[Batch, jax.Array]:
        """Draw an action for each of a batch of observations. Gives ``(A, logP)``."""
        return self.batch(S, True)


class ValueBasedPolicy(StateDistribution):
    """A categorical policy whose logits follow from action values and one number a row."""

    _number: str  # the name of that number's field

    def __init__(self, q: Critic) -> None:
        if not isinstance(q, ActionValues | StochasticQ):
            raise TypeError(f"q must be an action-value function, got {type(q).__name__}")
        if not isinstance(q.action_space, Discrete):
            raise TypeError(f"{type(self).__name__} needs Discrete actions, got {q.action_space}")
        self.q, self.action_space = q, q.action_space
        self.proba_dist = CategoricalDist(q.action_space)
        self._seed_from(q, "policy")

    act = Policy.act

    @property
    def _normalizer(self) -> ObservationNormalizer | None:
        return self.q._normalizer

    @property
    def _sweep_shape(self) -> tuple[int, ...]:
        return tuple(self._key.shape[:-1])

    @property
    def observation_preprocessor(self) -> Preprocessor:
        """That of ``q``."""
        return self.q.observation_preprocessor

    @property
    def action_preprocessor(self) -> Preprocessor:
        """That of ``q``."""
        return self.q.action_preprocessor

    @property
    def params(self) -> PyTree:
        """The policy's number by its name, and the weights of the value function as ``"q"``."""
        return watched(
            self, self._number, {self._number: getattr(self, self._number), "q": self.q.params}
        )

    @params.setter
    def params(self, params: PyTree) -> None:
        if not isinstance(params, dict) or params.keys() != {self._number, "q"}:
            raise TypeError(f"params must be a dict with the keys {self._number!r} and 'q'")
        number = self._field(self._number)._accept(self, params[self._number])
        self.q.params = params["q"]
        setattr(self, self._number, number)

    @property
    def function_state(self) -> PyTree:
        """That of ``q``."""
        return self.q.function_state

    @function_state.setter
    def function_state(self, state: PyTree) -> None:
        self.q.function_state = state

    @compiled(static=["is_training"])
    def function(
        self, params: PyTree, state: PyTree, rng: Key, S: Batch, is_training: bool
    ) -> tuple[Batch, PyTree]:
        """Pure: ``{"logits": ...}`` for preprocessed input, and the new state."""
        outputs, state = self.q.function_type2(params["q"], state, rng, S, is_training)
        values = per_action(self.q._head.value, outputs)
        name = f"{type(self).__name__}.{self._number}"
        number = for_rows(name, params[self._number], values.shape[:1], values.ndim)
        return {"logits": self._logits(values, number)}, state

    @compiled
    def mode_func(self, params: PyTree, state: PyTree, rng: Key, S: Batch) -> Batch:
        """Pure: the modes for preprocessed input, as variates."""
        if is_array(number := params[self._number]):
            params = {**params, self._number: self._greediest(jnp.asarray(number))}
        return super().mode_func(params, state, rng, S)

    def _summary(self, summarize: Callable[[Batch, Key], Batch], S: Batch) -> Batch:
        return StateDistribution._summary(self._for_any_rows(), summarize, S)

    def _for_any_rows(self) -> Self:
        """A policy with the same best actions, and one number."""
        if not is_array(number := getattr(self, self._number)):
            return self
        twin = copy.copy(self)
        setattr(twin, self._number, self._greediest(number))
        return twin

    def _evaluate(
        self, params: PyTree, state: PyTree, key: Key, S: Batch, is_training: bool = False
    ) -> tuple[Batch, PyTree]:
        # Learners come this way. Their batch may have as many rows as there are environments.
        if is_array(params[self._number]):
            raise ValueError(
                f"{type(self).__name__}.{self._number} holds a number for each environment, but "
                "the rows of a learner's batch are not environments. Give the learner or the "
                f"regularizer a policy of its own, with one {self._number}."
            )
        return super()._evaluate(params, state, key, S, is_training)

    def _logits(self, values: jax.Array, number: Scalar) -> jax.Array:
        raise NotImplementedError

    def _greediest(self, numbers: jax.Array) -> Scalar:
        """One number under which the best actions stand out no less than under any of several."""
        return numbers.min()


Actor = Policy | ValueBasedPolicy | NetworkPolicy


class EpsilonGreedy(ValueBasedPolicy):
    """Takes a random action with probability ``epsilon``, and otherwise one of the highest value.

    An action whose value is ``-inf`` is never taken.

    Args:
        q: An action-value function with ``Discrete`` actions.
        epsilon: A probability, or a vector with one for each environment: then :meth:`act` needs
            a row for each. Assign to the attribute at any time: new values compile nothing.

    >>> import coaxlike, gymnasium, jax.numpy as jnp
    >>> q = coaxlike.Q(lambda S, is_training: S[:, :4], gymnasium.make("FrozenLake-v1"))
    >>> pi = EpsilonGreedy(q, epsilon=0.2)
    >>> [round(p, 2) for p in jnp.exp(pi.dist_params(1)["logits"]).tolist()]
    [0.05, 0.85, 0.05, 0.05]
    """

    epsilon = InParams(0, 1, per_env=True)
    _number = "epsilon"

    def __init__(self, q: Critic, epsilon: ArrayLike = 0.1) -> None:
        self.epsilon = epsilon
        super().__init__(q)

    def _logits(self, values: jax.Array, number: Scalar) -> jax.Array:
        uniform = greedy_weights(values != -jnp.inf)
        return jnp.log((1 - number) * greedy_weights(values) + number * uniform)

    def _greediest(self, numbers: jax.Array) -> Scalar:
        return 0.0  # at 1, all actions would tie


class BoltzmannPolicy(ValueBasedPolicy):
    r"""Takes actions with probabilities in proportion to :math:`\exp(q(s, a) / \tau)`.

    Args:
        q: An action-value function with ``Discrete`` actions.
        temperature: :math:`\tau`, in units of the return, or a vector with one for each
            environment. It can be assigned at any time.

    >>> import coaxlike, gymnasium
    >>> q = coaxlike.Q(lambda S, is_training: S[:, :4], gymnasium.make("FrozenLake-v1"))
    >>> BoltzmannPolicy(q, temperature=0.5).dist_params(1)["logits"].tolist()
    [0.0, 2.0, 0.0, 0.0]
    """

    temperature = InParams(1e-30, per_env=True)
    _number = "temperature"

    def __init__(self, q: Critic, temperature: ArrayLike = 0.02) -> None:
        self.temperature = temperature
        super().__init__(q)

    def _logits(self, values: jax.Array, number: Scalar) -> jax.Array:
        return values / number
