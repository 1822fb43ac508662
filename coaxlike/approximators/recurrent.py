"""Policies, values and Q-functions with memory."""

from collections.abc import Hashable
from typing import Any

import jax

from coaxlike.approximators.adapters.calling import Func
from coaxlike.approximators.carries import InitialCarry
from coaxlike.approximators.composition.axes import (
    keeping_axes,
)
from coaxlike.approximators.composition.heads import DistributionHead, ScalarHead, over_actions
from coaxlike.approximators.composition.inputs import Observations, ObservationsAndActions
from coaxlike.approximators.distributions import choosing
from coaxlike.approximators.memory import Recurrent, act_once, choose_actions
from coaxlike.core.methods import compiled
from coaxlike.ops.spaces.members import space_of
from coaxlike.proba_dists.base import Distribution
from coaxlike.typing import ArrayLike, Batch, HasSpaces, Observation, Preprocessor, PyTree, Seed


class RecurrentPolicy(Recurrent):
    """A policy with memory. :class:`~coaxlike.learners.Learner` trains it, through :meth:`unroll`.

    Args:
        func: A Haiku function ``func(S, carry, is_training)`` that returns ``(dist_params,
            carry)``. See :class:`Policy` for the former. The carry is any pytree of batches.
        env: Anything with the two spaces. Its ``num_envs``, or 1, is the carry's number of rows.
        initial_carry: A Haiku function from a batch size to the carry with which episodes start.
        output: For a network with several outputs, such as an actor and a critic that share one
            memory, the index or the key of ``dist_params`` among them. ``func`` then returns, say,
            ``((dist_params, V), carry)``, and :meth:`unroll` gives all the outputs.

    The other arguments are those of :class:`Policy`.

    Attributes:
        carry: The carry after the last step, with a row for each environment. To replay steps,
            keep its value from before the first of them.

    >>> import coaxlike, haiku as hk
    >>> def func(S, carry, is_training):
    ...     X, carry = hk.GRU(8)(S, carry)
    ...     return {"logits": hk.Linear(2)(X)}, carry
    >>> env = coaxlike.envs.make("CartPole-v1", num_envs=3)
    >>> pi = RecurrentPolicy(func, env, lambda n: hk.GRU(8).initial_state(n))
    >>> A, logP = pi.act(env.observation, env.starts)
    >>> pi.carry.shape
    (3, 8)
    """

    _output: Hashable = None

    def __init__(
        self,
        func: Func,
        env: HasSpaces,
        initial_carry: InitialCarry,
        *,
        output: Hashable = None,
        observation_preprocessor: Preprocessor | None = None,
        proba_dist: Distribution | None = None,
        random_seed: Seed = None,
    ) -> None:
        self.action_space, self._output = space_of(env, "action"), output
        self.proba_dist = over_actions(env, proba_dist)
        inputs = Observations.of(env, observation_preprocessor)
        self._build_with_carry(func, env, inputs, initial_carry, random_seed)

    @property
    def _head(self) -> DistributionHead:
        return DistributionHead(self.proba_dist)

    def _for_head(self, output: PyTree) -> Batch:
        if self._output is None:
            return output
        try:
            return output[self._output]
        except (LookupError, TypeError):
            raise TypeError(
                f"with output={self._output!r}, func must return (outputs, carry), with the "
                f"distribution's parameters as outputs[{self._output!r}]. Its outputs have the "
                f"shapes {jax.tree.map(jax.numpy.shape, output)}."
            ) from None

    def __call__(self, s: Observation, return_logp: bool = False) -> Any:
        """Draw an action for one environment. Call :meth:`reset` when an episode starts."""
        return act_once(self, s, return_logp)

    @compiled(static=["greedy"])
    @keeping_axes
    def act(self, S: Batch, starts: ArrayLike, *, greedy: bool = False) -> tuple[Batch, jax.Array]:
        """Draw an action for each environment, update the carry, and return ``(A, logP)``.

        Args:
            S: The observations.
            starts: ``env.starts``: the rows whose carry is restarted first.
            greedy: Whether to take the mode, whose ``logP`` is given as 0.
        """
        with choosing(greedy):
            dist_params = self._for_head(self._advance(S, None, starts))
        return choose_actions(self, self._head, dist_params, self._next_key(), greedy)

    @compiled
    def log_proba(self, dist_params: PyTree, X: Batch) -> jax.Array:
        """Return the log-probabilities of actions, for ``dist_params`` from :meth:`unroll`."""
        return self._head.log_proba(dist_params, X, self._peek_key())


class RecurrentV(Recurrent):
    """A state-value function with memory.

    ``func(S, carry, is_training)`` returns values of shape ``(B,)``, and the carry. All else is as
    for :class:`RecurrentPolicy`.

    >>> import coaxlike, jax.numpy as jnp
    >>> def total(S, carry, is_training):
    ...     return carry + S[:, 0], carry + S[:, 0]
    >>> v = RecurrentV(total, coaxlike.envs.make("CartPole-v1"), jnp.zeros)
    >>> v.unroll(jnp.ones((3, 1, 4)), [[True], [False], [True]]).output.tolist()
    [[1.0], [2.0], [1.0]]
    """

    _head = ScalarHead(None)

    def __init__(
        self,
        func: Func,
        env: HasSpaces,
        initial_carry: InitialCarry,
        *,
        observation_preprocessor: Preprocessor | None = None,
        random_seed: Seed = None,
    ) -> None:
        inputs = Observations.of(env, observation_preprocessor)
        self._build_with_carry(func, env, inputs, initial_carry, random_seed)

    @compiled
    @keeping_axes
    def step(self, S: Batch, starts: ArrayLike) -> jax.Array:
        """Return the value in each environment, and update the carry."""
        return self._advance(S, None, starts)


class RecurrentQ(Recurrent):
    """An action-value function with memory. A value of ``-inf`` masks its action.

    Type 2, for ``Discrete(n)`` actions, is ``func(S, carry, is_training)``, and returns values of
    shape ``(B, n)`` and the carry. :class:`EpsilonGreedy` and :class:`BoltzmannPolicy` act on it,
    and update its carry. Type 1 is ``func(S, A, carry, is_training)``, with values of shape
    ``(B,)``, and its methods need ``A``. All else is as for :class:`RecurrentPolicy`.

    >>> import coaxlike, haiku as hk
    >>> def func(S, carry, is_training):
    ...     X, carry = hk.LSTM(8)(S, carry)
    ...     return hk.Linear(2)(X), carry
    >>> env = coaxlike.envs.make("CartPole-v1", num_envs=3)
    >>> q = RecurrentQ(func, env, lambda n: hk.LSTM(8).initial_state(n))
    >>> A, logP = coaxlike.EpsilonGreedy(q).act(env.observation, env.starts)
    >>> q.carry.hidden.shape
    (3, 8)
    """

    _head = ScalarHead(None)
    _modeltype: int

    def __init__(
        self,
        func: Func,
        env: HasSpaces,
        initial_carry: InitialCarry,
        *,
        observation_preprocessor: Preprocessor | None = None,
        action_preprocessor: Preprocessor | None = None,
        random_seed: Seed = None,
    ) -> None:
        inputs = ObservationsAndActions.of(env, observation_preprocessor, action_preprocessor)
        self._build_with_carry(func, env, inputs, initial_carry, random_seed)

    @property
    def modeltype(self) -> int:
        """1 if the network takes an action, 2 if it gives a value for each action."""
        return self._modeltype

    @compiled
    @keeping_axes
    def step(self, S: Batch, starts: ArrayLike, *, A: Batch = None) -> jax.Array:
        """Return the values in each environment, and update the carry."""
        return self._advance(S, A, starts)
