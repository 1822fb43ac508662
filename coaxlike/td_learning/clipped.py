"""TD learners whose target is the lowest of several estimates."""

import warnings
from collections.abc import Hashable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import optax

from coaxlike._base.per_env import is_array
from coaxlike.approximators.action_values import Q, StochasticQ
from coaxlike.approximators.composition.rows import per_action, stacked
from coaxlike.approximators.controller import Controller
from coaxlike.approximators.ensembles import Ensemble
from coaxlike.approximators.successor import Critic
from coaxlike.learners.arguments import (
    LossFunction,
    as_critics,
    check_actions,
    check_kind,
    check_target,
    check_trained,
    is_discrete,
)
from coaxlike.noise import GaussianNoise
from coaxlike.ops.arrays.means import greedy_weights, masked_sum
from coaxlike.regularizers import Regularizer
from coaxlike.regularizers.temperature import HasTemperature, Temperature, sample_with_entropy
from coaxlike.td_learning.base import TDLearner
from coaxlike.td_learning.controllers import TargetPolicy, checked_target_policy, refuse_controller
from coaxlike.td_learning.successors import Bound, Successors
from coaxlike.typing import Batch, Scalar


class ClippedDoubleQLearning(TDLearner):
    r"""The critic of TD3 (Fujimoto et al. 2018): the lowest value over selectors and evaluators.

    .. math:: G = R_n + I_n \min_{i, j} q_j(s', a_i)

    For ``Discrete`` actions :math:`a_i` is the best action of :math:`q_i`, and otherwise the mode
    of :math:`\pi_i`. Make one learner for each critic, or one for an ensemble. The reduction of
    an ensemble of target networks takes the place of the minimum over :math:`j`.

    Args:
        pi_targ_list: The target policies :math:`\pi_i`, unless the actions are ``Discrete``. A
            :class:`~coaxlike.Controller` without a carry acts greedily.
        q_targ_list: The target networks :math:`q_j`: a list, or an ensemble.
        target_noise: A :class:`~coaxlike.noise.GaussianNoise` for :math:`a_i`: TD3's smoothing.

    The other arguments are those of :class:`QLearning`.

    >>> import coaxlike, gymnasium, jax.numpy as jnp
    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> env = gymnasium.make("CartPole-v1")
    >>> q1 = coaxlike.Q(lambda S, A, is_training: A @ jnp.array([0.0, 2.0]), env)
    >>> q2 = coaxlike.Q(lambda S, A, is_training: A @ jnp.array([0.0, 0.5]), env)
    >>> batch = TransitionBatch.from_single(jnp.zeros(4), 0, 0.0, 0.0, False, 1.0, jnp.zeros(4))
    >>> ClippedDoubleQLearning(q1, q_targ_list=[q1, q2]).td_error(batch).tolist()
    [0.5]
    """

    _roles = ("q", "q_targ_list", "pi_targ_list")

    def __init__(
        self,
        q: Q | StochasticQ,
        pi_targ_list: Sequence[TargetPolicy] | None = None,
        q_targ_list: Sequence[Critic] | Ensemble | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        policy_regularizer: Regularizer | None = None,
        *,
        target_noise: GaussianNoise | None = None,
        raw_td_error: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        lists = _checked_lists(self, q, pi_targ_list, q_targ_list, needs_policy=False)
        self.q = self.q_targ = q
        self.pi_targ_list, self.q_targ_list = lists
        if self.pi_targ_list and is_discrete(self.q):
            warnings.warn(
                "pi_targ_list is not used, because the actions are Discrete", stacklevel=2
            )
        check_kind("target_noise", target_noise, GaussianNoise | None, "a GaussianNoise")
        if target_noise is not None:
            check_actions("target_noise", target_noise, q.action_space)
        self.target_noise = target_noise
        super().__init__(optimizer, loss_function, policy_regularizer, raw_td_error, axis_name)

    def _target(self, after: Successors) -> Batch:
        if is_discrete(self.q):
            return _greedy_target(after)
        actions = [after.mode(policy) for policy in after.each("pi_targ")]
        if self.target_noise is not None:
            if is_array(self.target_noise.sigma) or is_array(self.target_noise.clip):
                raise ValueError(
                    "target_noise holds a number for each environment, but the rows of a "
                    "learner's batch are not environments. Give it one sigma and one clip."
                )
            actions = [self.target_noise.function(after.key(), A) for A in actions]
        return after.back_up(_lowest(after, [_lowest_at(after, A) for A in actions]))


class SoftClippedDoubleQLearning(TDLearner, HasTemperature):
    r"""The critic of soft actor-critic (Haarnoja et al. 2018), whose next actions are drawn.

    .. math:: G = R_n + I_n \min_{i, j}\bigl(q_j(s', a_i) - \alpha \log \pi_i(a_i|s')\bigr),
        \qquad a_i \sim \pi_i(\cdot|s')

    With ``Discrete`` actions and a ``temperature``, the expectation over :math:`a_i` is exact
    (Christodoulou 2019). With ``Discrete`` actions and none, no policy is used, and the target is
    that of :class:`ClippedDoubleQLearning`.

    Args:
        pi_targ_list: The policies :math:`\pi_i`. If there is no temperature, one may be a
            :class:`~coaxlike.Controller` without a carry, which is not asked to be greedy.
        temperature: :math:`\alpha`, as a number or a :class:`~coaxlike.regularizers.Temperature`.
            By default there is no entropy term. A ``policy_regularizer`` adds one of another
            form: at the row's own observation, and not discounted.

    The other arguments are those of :class:`ClippedDoubleQLearning`.

    >>> import coaxlike, gymnasium
    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> env = gymnasium.make("FrozenLake-v1")
    >>> q = coaxlike.Q(lambda S, is_training: 0 * S[:, :4], env)
    >>> pi = coaxlike.Policy(lambda S, is_training: {"logits": 0 * S[:, :4]}, env)
    >>> learner = SoftClippedDoubleQLearning(q, [pi], [q, q.copy()], temperature=0.5)
    >>> batch = TransitionBatch.from_single(0, 0, 0.0, 0.0, False, 1.0, s_next=4)
    >>> round(float(learner.td_error(batch)[0]), 3)
    0.693
    """

    _roles = ("q", "q_targ_list", "pi_targ_list")

    def __init__(
        self,
        q: Q | StochasticQ,
        pi_targ_list: Sequence[TargetPolicy] | None = None,
        q_targ_list: Sequence[Critic] | Ensemble | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss_function: LossFunction | None = None,
        policy_regularizer: Regularizer | None = None,
        *,
        temperature: Scalar | Temperature | None = None,
        raw_td_error: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        self.temperature = temperature
        lists = _checked_lists(self, q, pi_targ_list, q_targ_list, temperature is not None)
        self.q = self.q_targ = q
        self.pi_targ_list, self.q_targ_list = lists
        self._check_entropies()
        super().__init__(optimizer, loss_function, policy_regularizer, raw_td_error, axis_name)

    def _check_entropies(self) -> None:
        for pi in () if self.temperature is None else self.pi_targ_list:
            refuse_controller(pi, "a temperature")

    def _target(self, after: Successors) -> Batch:
        self._check_entropies()  # a temperature can be assigned later
        if is_discrete(self.q) and self._alpha is None:
            return _greedy_target(after)
        if not self.pi_targ_list:
            raise ValueError("a temperature needs a policy in pi_targ_list, got none")
        estimates = [self._soft_value(after, policy) for policy in after.each("pi_targ")]
        if len(estimates) == 1:
            return after.back_up(*estimates[0])
        # The choice comes before the backup, whose projection onto bins could change the order.
        values, bonuses = stacked(estimates, 1)
        choice = greedy_weights(-after.expected(values) - bonuses)
        return after.back_up(after.head.mix(values, choice), masked_sum(choice, bonuses))

    def _soft_value(self, after: Successors, policy: Bound) -> tuple[Batch, jax.Array]:
        """Return the lowest value of a policy's next action, and the bonus for its entropy."""
        if isinstance(policy.f, Controller):
            values = _lowest_at(after, after.act(policy, greedy=False))
            return values, jnp.zeros_like(after.head.value(values))
        dist, dist_params = policy.f.proba_dist, after.dist_params(policy)
        X, entropy = sample_with_entropy(policy.f, dist_params, after.key())
        bonus = jnp.zeros_like(entropy) if self._alpha is None else self._alpha * entropy
        if not is_discrete(self.q):
            A = dist.postprocess_variate(after.key(), X, batch_mode=True)
            return _lowest_at(after, A), bonus
        values = [after.all_values(critic) for critic in after.each("q_targ")]
        worst = per_action(after.head.worst, stacked(values, 2))
        return after.head.mix(worst, dist.mean(dist_params)), bonus


def _lowest(after: Successors, values: list[Batch]) -> Batch:
    return values[0] if len(values) == 1 else after.head.worst(stacked(values, 1))


def _lowest_at(after: Successors, A: Batch) -> Batch:
    """Return the lowest of the critics' values of the next actions."""
    return _lowest(after, [after.values(critic, A) for critic in after.each("q_targ")])


def _greedy_target(after: Successors) -> Batch:
    """Return the target from the lowest value that any critic gives to any critic's best action."""
    critics = after.each("q_targ")
    values = [after.all_values(critic) for critic in critics]
    choices = jnp.concatenate(list(map(partial(_best_actions, after), critics, values)))
    at_choices = jax.vmap(after.head.mix, (None, 0), 1)
    pairs = [at_choices(evaluator, choices) for evaluator in values]
    pairs = jax.tree.map(lambda *xs: jnp.concatenate(xs, axis=1), *pairs)
    return after.back_up(after.head.worst(pairs))


def _best_actions(after: Successors, critic: Bound, values: Batch) -> jax.Array:
    """Return the greedy actions of each member of a critic, as weights ``(members, B, n)``."""
    q, params, state = critic
    if not isinstance(q, Ensemble):
        return greedy_weights(after.expected(values))[None]
    outputs, _ = q._members.evaluate(params, state, after.key(), after.S_next)
    return greedy_weights(jax.vmap(partial(per_action, q._member_head.value))(outputs))


def _checked_lists(
    learner: TDLearner,
    q: Q | StochasticQ,
    pi_targ_list: Sequence[TargetPolicy] | None,
    q_targ_list: Sequence[Critic] | Ensemble | None,
    needs_policy: bool,
) -> tuple[list[TargetPolicy], list[Critic]]:
    check_trained(q)
    critics = as_critics(q_targ_list)
    for critic in critics:
        check_target(q, critic, "each of q_targ_list")
    needs_policy = needs_policy or not is_discrete(q)
    if needs_policy or pi_targ_list is not None:
        why = "" if is_discrete(q) else " (continuous or composite actions need it)"
        check_kind("pi_targ_list", pi_targ_list, list | tuple, f"a list of policies{why}")
    policies = [checked_target_policy(q, pi, "each of pi_targ_list") for pi in pi_targ_list or ()]
    if isinstance(q, StochasticQ) and len({getattr(f, "num_bins", None) for f in critics}) > 1:
        raise TypeError("all of q_targ_list must have the same num_bins")
    count = sum(f.size if isinstance(f, Ensemble) else 1 for f in critics)
    if count * (len(policies) if needs_policy else 1) < 2:
        raise ValueError(
            f"{type(learner).__name__} needs at least two estimates to take the lowest of, got "
            f"{count} in q_targ_list and {len(policies)} in pi_targ_list"
        )
    return policies, critics
