"""TD learners whose target takes the best next action, or a soft form of it."""

import warnings
from collections.abc import Hashable

import optax

from coaxlike.approximators.action_values import Q, StochasticQ
from coaxlike.approximators.successor import Critic
from coaxlike.core.fields import Number
from coaxlike.learners.arguments import (
    LossFunction,
    checked_target,
    is_discrete,
    require_discrete,
)
from coaxlike.ops.arrays.means import greedy_weights
from coaxlike.ops.policies.actions import boltzmann
from coaxlike.regularizers import Regularizer
from coaxlike.td_learning.base import TDLearner
from coaxlike.td_learning.controllers import TargetPolicy, checked_target_policy
from coaxlike.td_learning.successors import Successors
from coaxlike.typing import Batch


class QLearning(TDLearner):
    r"""Q-learning, with the target :math:`R_n + I_n \max_a q_\text{targ}(s', a)` (Watkins 1989).

    Args:
        q: The :class:`~coaxlike.Q` or :class:`~coaxlike.StochasticQ` to train.
        pi_targ: Unless the actions are ``Discrete``, a policy whose mode stands for the best
            action, as in DDPG. A :class:`~coaxlike.Controller` without a carry acts greedily.
        q_targ: The target network. By default, ``q`` itself.

    The other arguments are those of :class:`SimpleTD`.

    >>> import coaxlike, gymnasium, haiku as hk, jax.numpy as jnp, optax
    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> def func(S, is_training):
    ...     return hk.Linear(4, with_bias=False, w_init=jnp.zeros)(S)
    >>> q = coaxlike.Q(func, gymnasium.make("FrozenLake-v1"))
    >>> batch = TransitionBatch.from_single(14, 2, 0.0, r=1.0, done=True, gamma=0.9, s_next=15)
    >>> metrics = QLearning(q, optimizer=optax.sgd(0.5)).update(batch)
    >>> float(metrics["QLearning/loss"]), q(14).tolist()
    (0.5, [0.0, 0.0, 0.5, 0.0])
    """

    _roles = ("q", "q_targ", "pi_targ")

    def __init__(
        self,
        q: Q | StochasticQ,
        pi_targ: TargetPolicy | None = None,
        q_targ: Critic | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        policy_regularizer: Regularizer | None = None,
        *,
        raw_td_error: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        self.q, self.q_targ = q, checked_target(q, q_targ)
        self.pi_targ = _policy_if_needed(self, q, pi_targ)
        super().__init__(optimizer, loss_function, policy_regularizer, raw_td_error, axis_name)

    def _target(self, after: Successors) -> Batch:
        if is_discrete(self.q):
            return after.back_up(after.head.best(after.all_values(after["q_targ"])))
        return after.back_up(after.values(after["q_targ"], after.mode(after["pi_targ"])))


class DoubleQLearning(TDLearner):
    r"""Double Q-learning: one network picks the next action and the other values it.

    .. math:: G = R_n + I_n\, q\bigl(s', \arg\max_a q_\text{targ}(s', a)\bigr)

    Args:
        online_selects: Whether to swap the two networks in the formula, which gives Double DQN
            (van Hasselt et al. 2016).

    The other arguments are those of :class:`QLearning`.

    >>> import coaxlike, gymnasium, jax.numpy as jnp
    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> env = gymnasium.make("CartPole-v1")
    >>> q = coaxlike.Q(lambda S, A, is_training: A @ jnp.array([1.0, 2.0]), env)
    >>> q_targ = coaxlike.Q(lambda S, A, is_training: A @ jnp.array([20.0, 10.0]), env)
    >>> batch = TransitionBatch.from_single(jnp.zeros(4), 0, 0.0, 1.0, False, 1.0, jnp.zeros(4))
    >>> DoubleQLearning(q, None, q_targ, raw_td_error=True).td_error(batch).tolist()
    [1.0]
    >>> paper = DoubleQLearning(q, None, q_targ, raw_td_error=True, online_selects=True)
    >>> paper.td_error(batch).tolist()
    [10.0]
    """

    _roles = ("q", "q_targ", "pi_targ")

    def __init__(
        self,
        q: Q | StochasticQ,
        pi_targ: TargetPolicy | None = None,
        q_targ: Critic | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        policy_regularizer: Regularizer | None = None,
        *,
        online_selects: bool = False,
        raw_td_error: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        self.online_selects = bool(online_selects)
        self.q, self.q_targ = q, checked_target(q, q_targ)
        self.pi_targ = _policy_if_needed(self, q, pi_targ)
        super().__init__(optimizer, loss_function, policy_regularizer, raw_td_error, axis_name)

    def _target(self, after: Successors) -> Batch:
        selector, evaluator = ("q", "q_targ") if self.online_selects else ("q_targ", "q")
        if is_discrete(self.q):
            choice = greedy_weights(after.expected(after.all_values(after[selector])))
            return after.back_up(after.head.mix(after.all_values(after[evaluator]), choice))
        return after.back_up(after.values(after[evaluator], after.mode(after["pi_targ"])))


class SoftQLearning(TDLearner):
    r"""Soft Q-learning over ``Discrete`` actions (Haarnoja et al. 2017).

    .. math:: G = R_n + I_n\, \tau \log \sum_a \exp\bigl(q_\text{targ}(s', a) / \tau\bigr)

    That is the mean value under the Boltzmann policy plus :math:`\tau` times its entropy, which
    is also how it is read for a distributional ``q``.

    Args:
        temperature: :math:`\tau`, in units of the return. It can be assigned at any time.

    The other arguments are those of :class:`QLearning`.

    >>> import coaxlike, gymnasium
    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> q = coaxlike.Q(lambda S, is_training: 0 * S[:, :4], gymnasium.make("FrozenLake-v1"))
    >>> batch = TransitionBatch.from_single(0, 0, 0.0, 0.0, False, 1.0, s_next=4)
    >>> round(float(SoftQLearning(q, temperature=0.5).td_error(batch)[0]), 3)
    0.693
    """

    temperature = Number(1e-30)

    def __init__(
        self,
        q: Q | StochasticQ,
        q_targ: Critic | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        policy_regularizer: Regularizer | None = None,
        temperature: float = 1.0,
        *,
        raw_td_error: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        self.temperature = temperature
        self.q, self.q_targ = q, checked_target(q, q_targ)
        require_discrete(self, q)
        super().__init__(optimizer, loss_function, policy_regularizer, raw_td_error, axis_name)

    def _target(self, after: Successors) -> Batch:
        values = after.all_values(after["q_targ"])
        probabilities, entropy = boltzmann(after.expected(values), self.temperature)
        return after.back_up(after.head.mix(values, probabilities), self.temperature * entropy)


def _policy_if_needed(
    learner: TDLearner, q: Q | StochasticQ, pi: TargetPolicy | None
) -> TargetPolicy | None:
    if pi is not None:
        checked_target_policy(q, pi, "pi_targ")
        if is_discrete(q):
            warnings.warn("pi_targ is not used, because the actions are Discrete", stacklevel=3)
    elif not is_discrete(q):
        raise TypeError(
            f"{type(learner).__name__} needs a pi_targ to pick the best action unless the "
            f"actions are Discrete, got {q.action_space}"
        )
    return pi
