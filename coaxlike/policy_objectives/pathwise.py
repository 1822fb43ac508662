"""Objectives whose gradient runs through a critic into the policy's action."""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Discrete

from coaxlike._base.transitions import TransitionBatch
from coaxlike.approximators.composition.rows import per_action
from coaxlike.approximators.ensembles import Ensemble
from coaxlike.approximators.policies import Policy
from coaxlike.approximators.successor import Critic
from coaxlike.core.methods import compiled
from coaxlike.learners.arguments import as_critics, check_critic, check_kind
from coaxlike.ops.arrays.means import masked_sum, weighted_mean
from coaxlike.ops.policies.losses import soft_value
from coaxlike.ops.sampling import draws
from coaxlike.ops.spaces.members import map_space
from coaxlike.policy_objectives.base import Forward, PolicyObjective
from coaxlike.proba_dists import DeterministicDist
from coaxlike.regularizers import Regularizer
from coaxlike.regularizers.temperature import HasTemperature, Temperature, sample_with_entropy
from coaxlike.typing import Array, ArrayLike, Batch, Key, Metrics, Params, PyTree, Scalar


class _CriticObjective(PolicyObjective):
    """An objective that takes its values from critics, and so needs no advantages."""

    def update(self, transition_batch: TransitionBatch, Adv: ArrayLike | None = None) -> Metrics:
        """Take one gradient step, as :meth:`PolicyObjective.update` does. ``Adv`` is not used."""
        return super().update(transition_batch, Adv)

    @compiled
    def grads_and_metrics(
        self, transition_batch: TransitionBatch, Adv: ArrayLike | None = None
    ) -> tuple[Params, Params, Metrics]:
        """Return ``(grads, function_state, metrics)``: the first half of :meth:`update`."""
        return super().grads_and_metrics(transition_batch, Adv)

    def _value(
        self, q: Critic, params: PyTree, state: PyTree, key: Key, S: Batch, X: Batch
    ) -> jax.Array:
        """Return a critic's values for the policy's variates or, without them, for all actions."""
        dist = self.pi.proba_dist
        if X is None:
            return per_action(q._head.value, q._pipeline.evaluate(params, state, key, S)[0])
        takes_one_hots = getattr(q, "modeltype", None) == 1 and q._inputs.takes_variates(dist)
        if isinstance(q.action_space, Discrete) and not takes_one_hots:
            # The soft one-hot cannot go into the network, so it weighs the actions' values.
            return masked_sum(X, self._value(q, params, state, key, S, None))
        return q._head.value(q._pipeline.evaluate(params, state, key, S, X, dist=dist)[0])


def _checked_critic(name: str, q: Critic, pi: Policy) -> Critic:
    check_kind("pi", pi, Policy, "a Policy")
    space = pi.action_space
    check_critic(name, q, space)
    has_integers = any(jax.tree.leaves(map_space(lambda part: part.dtype.kind != "f", space)))
    if (
        has_integers
        and not isinstance(space, Discrete)
        and not q._inputs.takes_variates(pi.proba_dist)
    ):
        raise TypeError(
            f"No gradient reaches the whole numbers of {space} through the action_preprocessor of "
            f"{name}. Use the default one, or pi.proba_dist.preprocess_variate."
        )
    return q


class DeterministicPG(_CriticObjective):
    r"""The deterministic policy gradient (Silver et al. 2014), as in DDPG and TD3.

    It maximises the mean of :math:`q_\text{targ}(s, a)` at the policy's mode :math:`a`. The critic
    runs in evaluation mode, and gets the action in the form that it is trained on. A policy
    with a :class:`~coaxlike.proba_dists.DeterministicDist` needs no variance.

    Args:
        q_targ: The critic, which may be an ensemble.

    The other arguments are those of :class:`PolicyObjective`.

    >>> import coaxlike, gymnasium, haiku as hk, jax.numpy as jnp, optax
    >>> env = gymnasium.make("Pendulum-v1")
    >>> def func(S, is_training):
    ...     return hk.get_parameter("u", (1, 1), init=jnp.zeros)
    >>> dist = coaxlike.proba_dists.DeterministicDist(env.action_space)
    >>> pi = coaxlike.Policy(func, env, proba_dist=dist)
    >>> q = coaxlike.Q(lambda S, A, is_training: -((A[:, 0] - 1) ** 2), env)
    >>> learner = DeterministicPG(pi, q, optax.sgd(0.125))
    >>> batch = coaxlike.ops.get_transition_batch(env)
    >>> batch.W[:] = 1
    >>> for _ in range(20):
    ...     _ = learner.update(batch)
    >>> round(float(pi.mode(batch.S[0])[0]), 3)
    1.0
    """

    REQUIRES_PROPENSITIES = False

    def __init__(
        self,
        pi: Policy,
        q_targ: Critic,
        optimizer: optax.GradientTransformation | None = None,
        regularizer: Regularizer | None = None,
        *,
        axis_name: Hashable = None,
    ) -> None:
        self.q_targ = _checked_critic("q_targ", q_targ, pi)
        super().__init__(pi, optimizer, regularizer, axis_name=axis_name)

    @property
    def hyperparams(self) -> dict[str, PyTree]:
        critic = {"params": self.q_targ.params, "function_state": self.q_targ.function_state}
        return {**super().hyperparams, "q": critic}

    @compiled
    def objective_func(
        self,
        params: PyTree,
        state: PyTree,
        hyperparams: dict[str, PyTree],
        rng: Key,
        transition_batch: TransitionBatch,
        Adv: Array | None,
    ) -> tuple[jax.Array, Forward]:
        batch, critic, keys = transition_batch, hyperparams["q"], draws.split(rng)
        has_density = not isinstance(self.pi.proba_dist, DeterministicDist)
        aux = self._forward(params, state, keys[0], batch, scores_actions=has_density)
        X = self.pi.proba_dist.mode(aux[0])
        Q = self._value(
            self.q_targ, critic["params"], critic["function_state"], keys[1], batch.S, X
        )
        return weighted_mean(batch.W, Q), aux


class SoftPG(_CriticObjective, HasTemperature):
    r"""The actor of soft actor-critic (Haarnoja et al. 2018).

    .. math:: \min_j q_j(s, a) - \alpha \log \pi(a|s), \qquad a \sim \pi(\cdot|s)

    The draw is differentiable. With ``Discrete`` actions and a ``temperature``, the expectation
    is exact instead.

    Args:
        q_targ_list: The critics :math:`q_j`, or an ensemble, whose reduction replaces the minimum.
        temperature: :math:`\alpha`, as a number or a :class:`~coaxlike.regularizers.Temperature`.
            By default there is no entropy term, unless ``regularizer`` gives one.
        train_temperature: Whether :meth:`update` also takes the ``Temperature``'s step, from the
            same pass of the policy, and reports its metrics.

    The other arguments are those of :class:`PolicyObjective`.

    >>> import coaxlike, gymnasium, haiku as hk
    >>> env = gymnasium.make("FrozenLake-v1")
    >>> q = coaxlike.Q(lambda S, is_training: 4 * S[:, :4], env)
    >>> def func(S, is_training):
    ...     return {"logits": hk.Linear(4, w_init=jnp.zeros)(S)}
    >>> pi = coaxlike.Policy(func, env)
    >>> batch = coaxlike.reward_tracing.TransitionBatch.from_single(0, 3, 0.0, 1.0, True, 0.9)
    >>> round(float(SoftPG(pi, [q], temperature=0.5).update(batch)["SoftPG/loss"]), 3)
    -1.693
    """

    def __init__(
        self,
        pi: Policy,
        q_targ_list: Sequence[Critic] | Ensemble,
        optimizer: optax.GradientTransformation | None = None,
        regularizer: Regularizer | None = None,
        *,
        temperature: Scalar | Temperature | None = None,
        train_temperature: bool = False,
        axis_name: Hashable = None,
    ) -> None:
        q_targ_list = as_critics(q_targ_list)
        if not q_targ_list:
            raise ValueError("q_targ_list must hold at least one critic, got none")
        self.q_targ_list = [_checked_critic("each of q_targ_list", q, pi) for q in q_targ_list]
        self.pi, self.temperature = pi, temperature
        self.train_temperature = bool(train_temperature)
        if train_temperature:
            self._own_temperature()
        super().__init__(pi, optimizer, regularizer, axis_name=axis_name)

    def _own_temperature(self) -> Temperature:
        if not isinstance(self.temperature, Temperature) or self.temperature.pi is not self.pi:
            raise TypeError("train_temperature needs as temperature a Temperature of this policy")
        return self.temperature

    def _step(self, data: tuple, wanted: tuple[str, ...]) -> tuple[Metrics, list[PyTree]]:
        metrics, rows = super()._step(data, wanted)
        if not self.train_temperature:
            return metrics, rows
        temperature, batch = self._own_temperature(), data[0]
        if (found := self._joint.only_pass) is None:
            return {**metrics, **temperature.update(batch)}, rows
        # With the key of the objective's own draw, XLA draws only once for both.
        dist_params, key = found.extras
        return {**metrics, **temperature._step_on(batch, dist_params, self._keys(key)[1])}, rows

    def _keys(self, key: Key) -> list[Key]:
        """Return keys for the policy's network, for its draw, and for each critic."""
        return draws.separate_keys(key, 2 + len(self.q_targ_list))

    @property
    def hyperparams(self) -> dict[str, PyTree]:
        names = "params", "function_state"
        critics = {name: [getattr(q, name) for q in self.q_targ_list] for name in names}
        alpha = {} if self._alpha is None else {"temperature": self._alpha}
        return {**super().hyperparams, "q": critics, **alpha}

    @compiled
    def objective_func(
        self,
        params: PyTree,
        state: PyTree,
        hyperparams: dict[str, PyTree],
        rng: Key,
        transition_batch: TransitionBatch,
        Adv: Array | None,
    ) -> tuple[jax.Array, Forward]:
        batch, critics, alpha = transition_batch, hyperparams["q"], hyperparams.get("temperature")
        first, second, *keys = self._keys(rng)
        dist_params, _, _ = aux = self._forward(params, state, first, batch)
        X, entropy = sample_with_entropy(self.pi, dist_params, second)
        is_exact = alpha is not None and isinstance(self.pi.action_space, Discrete)
        each = zip(
            self.q_targ_list, critics["params"], critics["function_state"], keys, strict=True
        )
        Q = jnp.stack([self._value(*q, batch.S, None if is_exact else X) for q in each]).min(axis=0)
        if is_exact:
            Q = masked_sum(self.pi.proba_dist.mean(dist_params), Q)
        return weighted_mean(batch.W, Q if alpha is None else soft_value(Q, -entropy, alpha)), aux
