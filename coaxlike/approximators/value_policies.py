"""Policies that follow an action-value function."""

import copy
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, Space

from coaxlike._base.per_env import for_rows, is_array
from coaxlike.approximators.adapters.interface import Call
from coaxlike.approximators.composition.axes import (
    keeping_axes,
)
from coaxlike.approximators.composition.inputs import Observations
from coaxlike.approximators.composition.pipeline import Pipeline
from coaxlike.approximators.composition.reading import key_for_reading, read_output
from coaxlike.approximators.composition.rows import per_action
from coaxlike.approximators.distributions import StateDistribution, choosing
from coaxlike.approximators.memory import act_once, choose_actions
from coaxlike.approximators.recurrent import RecurrentQ
from coaxlike.approximators.successor import Critic
from coaxlike.approximators.team import Team
from coaxlike.approximators.views import InParams, watched
from coaxlike.core.methods import compiled
from coaxlike.envs.teams.spaces import agents_sharing
from coaxlike.normalizers import ObservationNormalizer
from coaxlike.ops.arrays.arguments import as_array
from coaxlike.ops.arrays.means import greedy_weights
from coaxlike.proba_dists import CategoricalDist
from coaxlike.typing import ArrayLike, Batch, Key, Observation, Params, Preprocessor, Scalar


class ValueBasedPolicy(StateDistribution):
    """A categorical policy whose logits follow from action values and a number for each row."""

    _number: str  # the name of that number's field

    def __init__(self, q: Critic | RecurrentQ) -> None:
        if isinstance(q, RecurrentQ) and q.modeltype == 1:
            raise TypeError("to act on, a RecurrentQ needs a func(S, carry, is_training)")
        if not isinstance(q, Critic | RecurrentQ):
            hint = ". Make a Team of a policy for each of its parts" * isinstance(q, Team)
            raise TypeError(f"q must be an action-value function, got {type(q).__name__}{hint}")
        if not isinstance(q.action_space, Discrete):
            raise TypeError(f"{type(self).__name__} needs Discrete actions, got {q.action_space}")
        self.q, self.action_space = q, q.action_space
        self.proba_dist = CategoricalDist(q.action_space)
        self._seed_from(q, "policy")

    def act(
        self, S: Batch, starts: ArrayLike | None = None, *, greedy: bool = False
    ) -> tuple[Batch, jax.Array]:
        """Draw an action for each of a batch of observations, and return ``(A, logP)``.

        Args:
            S: The observations.
            starts: For a :class:`RecurrentQ`, ``env.starts``. Its carry is updated.
            greedy: Whether to take an action of the highest value, whose ``logP`` is given as 0.
        """
        if self._has_memory and starts is None:
            raise TypeError(
                "with a RecurrentQ, act needs to know where episodes start: pass env.starts"
            )
        if self._has_memory or greedy:
            return self._act_on_values(
                S, None if starts is None else as_array(starts, "starts"), greedy
            )
        return self.batch(S, True)

    def __call__(self, s: Observation, return_logp: bool = False) -> Any:
        """Draw for one observation. With ``return_logp``, return the log-probability too.

        With a :class:`RecurrentQ`, call :meth:`reset` when an episode starts.
        """
        if self._has_memory:
            return act_once(self, s, return_logp)
        return super().__call__(s, return_logp)

    def reset(self, num_envs: int | None = None) -> None:
        """Call :meth:`RecurrentQ.reset`, if ``q`` has a memory."""
        if isinstance(self.q, RecurrentQ):
            self.q.reset(num_envs)

    @compiled(static=["greedy"])
    @keeping_axes
    def _act_on_values(self, S: Batch, starts: Any, greedy: bool) -> tuple[Batch, jax.Array]:
        q = self.q
        with choosing(greedy):
            if isinstance(q, RecurrentQ):
                values = q.step(S, starts)
            else:
                with key_for_reading(q) as key:
                    values = per_action(q._head.value, read_output(q, key, S))
        number = getattr(self, self._number)
        logits = jnp.log(greedy_weights(values)) if greedy else self._row_logits(values, number)
        return choose_actions(self, self._head, {"logits": logits}, self._next_key(), greedy)

    @property
    def _has_memory(self) -> bool:
        return isinstance(self.q, RecurrentQ)

    @property
    def _memory(self) -> Critic | RecurrentQ:
        return self.q

    @property
    def _normalizer(self) -> ObservationNormalizer | None:
        return self.q._normalizer

    @property
    def _sweep_shape(self) -> tuple[int, ...]:
        return tuple(self._key.shape[:-1])

    @property
    def observation_space(self) -> Space:
        """The observation space of ``q``."""
        return self.q.observation_space

    @property
    def observation_preprocessor(self) -> Preprocessor:
        """The observation preprocessor of ``q``."""
        return self.q.observation_preprocessor

    @property
    def action_preprocessor(self) -> Preprocessor:
        """The action preprocessor of ``q``."""
        return self.q.action_preprocessor

    @property
    def params(self) -> Params:
        """The policy's number by its name, and the weights of the value function as ``"q"``."""
        return watched(
            self, self._number, {self._number: getattr(self, self._number), "q": self.q.params}
        )

    @params.setter
    def params(self, params: Params) -> None:
        if not isinstance(params, dict) or params.keys() != {self._number, "q"}:
            raise TypeError(f"params must be a dict with the keys {self._number!r} and 'q'")
        number = self._field(self._number)._accept(self, params[self._number])
        self.q.params = params["q"]
        setattr(self, self._number, number)

    @property
    def function_state(self) -> Params:
        """The state of ``q``."""
        return self.q.function_state

    @function_state.setter
    def function_state(self, state: Params) -> None:
        self.q.function_state = state  # type: ignore[misc]  # a SuccessorStateQ refuses

    @property
    def _pipeline(self) -> Pipeline:
        inputs = Observations(self.q.observation_space, self.observation_preprocessor)
        return Pipeline(inputs, self._apply, self._head)

    @property
    def _pipeline_for_learners(self) -> Pipeline:
        # A learner's batch may happen to have as many rows as there are environments.
        if is_array(getattr(self, self._number)):
            raise ValueError(
                f"{type(self).__name__}.{self._number} holds a number for each environment, but "
                "the rows of a learner's batch are not environments. Give the learner or the "
                f"regularizer a policy of its own, with one {self._number}."
            )
        return self._pipeline

    def _apply(self, params: Params, state: Params, key: Key, call: Call) -> tuple[Batch, Params]:
        if isinstance(self.q, RecurrentQ):
            raise TypeError(
                "with a RecurrentQ, what a policy does depends on the steps before. Use "
                "act(S, starts), with greedy=True for the mode, or q.unroll."
            )
        (S,), is_training = call.args, call.is_training
        outputs, state = self.q.function_type2(params["q"], state, key, S, is_training)
        values = per_action(self.q._head.value, outputs)
        return {"logits": self._row_logits(values, params[self._number])}, state

    def _row_logits(self, values: jax.Array, number: Scalar) -> jax.Array:
        name = f"{type(self).__name__}.{self._number}"
        if is_array(number) and (names := agents_sharing(self.observation_space)):
            count, rest = divmod(len(values), np.size(number))  # the agents of each game
            number = number if rest or count > len(names) else jnp.repeat(number, count)
        return self._logits(values, for_rows(name, number, values.shape[:1], values.ndim))

    @compiled
    def mode_func(self, params: Params, state: Params, rng: Key, S: Batch) -> Batch:
        """Return the modes of what :meth:`function` gives, as variates."""
        if is_array(number := params[self._number]):
            params = {**params, self._number: self._greediest(jnp.asarray(number))}
        return super().mode_func(params, state, rng, S)

    def _for_any_rows(self) -> Self:
        if not is_array(number := getattr(self, self._number)):
            return self
        new = copy.copy(self)
        setattr(new, self._number, self._greediest(number))
        return new

    def _logits(self, values: jax.Array, number: Scalar) -> jax.Array:
        raise NotImplementedError

    def _greediest(self, numbers: jax.Array) -> Scalar:
        """Return one number that favours the best actions at least as much as any of several."""
        return numbers.min()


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

    def __init__(self, q: Critic | RecurrentQ, epsilon: ArrayLike = 0.1) -> None:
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

    def __init__(self, q: Critic | RecurrentQ, temperature: ArrayLike = 0.02) -> None:
        self.temperature = temperature
        super().__init__(q)

    def _logits(self, values: jax.Array, number: Scalar) -> jax.Array:
        return values / number
