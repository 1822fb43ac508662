"""TD learners that evaluate a given policy."""

from collections.abc import Hashable

import jax.numpy as jnp
import optax

from coaxlike._base.checks import require
from coaxlike.approximators.action_values import Q, StochasticQ
from coaxlike.approximators.kinds import Actor
from coaxlike.approximators.state_values import StochasticV, V
from coaxlike.approximators.successor import Critic
from coaxlike.learners.arguments import (
    LossFunction,
    check_kind,
    checked_policy,
    checked_target,
    field_of,
    require_discrete,
)
from coaxlike.regularizers import Regularizer
from coaxlike.td_learning.base import TDLearner
from coaxlike.td_learning.controllers import refuse_controller
from coaxlike.td_learning.successors import Successors
from coaxlike.typing import Batch


class SimpleTD(TDLearner):
    r"""TD learning of state values, with the target :math:`R_n + I_n\, v_\text{targ}(s')`.

    Args:
        v: The :class:`~coaxlike.V` or :class:`~coaxlike.StochasticV` to train.
        v_targ: The target network. By default, ``v`` itself.
        optimizer: An optax optimiser. By default, Adam at 1e-3.
        loss_function: A function ``(target, prediction, weights)``. By default,
            :func:`~coaxlike.value_losses.huber`. A distribution is trained by its own loss, and
            then this function only shapes the TD error.
        policy_regularizer: Its penalty at the row's own observation is subtracted from the target.
        raw_td_error: Whether the TD error is target minus prediction whatever the loss, as
            prioritised replay's paper has it.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which each batch is spread. The update
            is then that for the joined batch.

    >>> import coaxlike, gymnasium, haiku as hk, jax.numpy as jnp
    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> def func(S, is_training):
    ...     return hk.Linear(1, w_init=jnp.ones)(S).ravel()
    >>> v = coaxlike.V(func, gymnasium.make("FrozenLake-v1"))
    >>> batch = TransitionBatch.from_single(0, 1, 0.0, r=1.0, done=False, gamma=0.5, s_next=4)
    >>> SimpleTD(v).td_error(batch).tolist()
    [0.5]
    """

    _roles = ("v", "v_targ")

    def __init__(
        self,
        v: V | StochasticV,
        v_targ: V | StochasticV | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        policy_regularizer: Regularizer | None = None,
        *,
        raw_td_error: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        self.v, self.v_targ = v, v if v_targ is None else v_targ
        for role in self._roles:
            check_kind(role, getattr(self, role), V | StochasticV, "a V or a StochasticV")
        v._head.check_adopts("v_targ", self.v_targ._head)
        super().__init__(optimizer, loss_function, policy_regularizer, raw_td_error, axis_name)

    def _target(self, after: Successors) -> Batch:
        return after.back_up(after.values(after["v_targ"]))


class Sarsa(TDLearner):
    r"""Evaluates the acting policy, with the target :math:`R_n + I_n\, q_\text{targ}(s', a')`.

    It needs the next action :math:`a'`, also where an episode is truncated: give it to the tracer
    as ``a_next``.

    The arguments are those of :class:`QLearning`, without ``pi_targ``.

    >>> import coaxlike, gymnasium, jax.numpy as jnp
    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> env = gymnasium.make("FrozenLake-v1")
    >>> q = coaxlike.Q(lambda S, A, is_training: A @ jnp.arange(4.0), env)
    >>> batch = TransitionBatch.from_single(0, 0, 0.0, 0.0, False, 0.25, s_next=4, a_next=2)
    >>> Sarsa(q).td_error(batch).tolist()
    [0.5]
    """

    def __init__(
        self,
        q: Q | StochasticQ,
        q_targ: Critic | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        policy_regularizer: Regularizer | None = None,
        *,
        raw_td_error: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        self.q, self.q_targ = q, checked_target(q, q_targ)
        super().__init__(optimizer, loss_function, policy_regularizer, raw_td_error, axis_name)

    def _target(self, after: Successors) -> Batch:
        batch = after.batch
        if batch.logP_next is not None:
            require(
                (batch.logP_next != -jnp.inf) | (batch.In == 0) | (batch.W == 0),
                ValueError,
                "Sarsa needs the action at the final observation of a truncated episode. Give it "
                "to the tracer as a_next, or use ExpectedSarsa, which needs none.",
            )
        return after.back_up(after.values(after["q_targ"], field_of(batch, "A_next", self)))


class ExpectedSarsa(TDLearner):
    r"""Learns the values of a given policy over ``Discrete`` actions.

    .. math:: G = R_n + I_n \sum_a \pi_\text{targ}(a|s')\, q_\text{targ}(s', a)

    For a distributional ``q`` the sum is a mixture.

    The arguments are those of :class:`QLearning`, but ``pi_targ`` is the policy to evaluate.

    >>> import coaxlike, gymnasium, jax.numpy as jnp
    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> env = gymnasium.make("FrozenLake-v1")
    >>> q = coaxlike.Q(lambda S, A, is_training: A @ jnp.arange(4.0), env)
    >>> batch = TransitionBatch.from_single(0, 0, 0.0, 0.0, False, 0.25, s_next=4)
    >>> ExpectedSarsa(q, coaxlike.EpsilonGreedy(q, epsilon=1.0)).td_error(batch).tolist()
    [0.375]
    """

    _roles = ("q", "q_targ", "pi_targ")

    def __init__(
        self,
        q: Q | StochasticQ,
        pi_targ: Actor,
        q_targ: Critic | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        policy_regularizer: Regularizer | None = None,
        *,
        raw_td_error: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        self.q, self.q_targ = q, checked_target(q, q_targ)
        require_discrete(self, q)
        refuse_controller(pi_targ, type(self).__name__)
        self.pi_targ = checked_policy(q, pi_targ)
        super().__init__(optimizer, loss_function, policy_regularizer, raw_td_error, axis_name)

    def _target(self, after: Successors) -> Batch:
        probabilities = self.pi_targ.proba_dist.mean(after.dist_params(after["pi_targ"]))
        return after.back_up(after.head.mix(after.all_values(after["q_targ"]), probabilities))
