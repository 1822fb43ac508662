"""The weight of the entropy in soft actor-critic, fixed or learned."""

import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium.spaces import Box, Discrete, Space

from coaxlike._base.transitions import TransitionBatch
from coaxlike.approximators.kinds import Actor
from coaxlike.core.component import Component
from coaxlike.core.fields import Number, State
from coaxlike.core.methods import compiled
from coaxlike.core.packing import Weights
from coaxlike.learners import Learner
from coaxlike.learners.arguments import check_batch, check_kind, check_rows
from coaxlike.learners.updates import BaseLearner, Gradients
from coaxlike.ops.arrays.arguments import checked_number
from coaxlike.ops.arrays.means import weighted_mean
from coaxlike.ops.policies.actions import share_of_largest_entropy
from coaxlike.ops.sampling import draws
from coaxlike.proba_dists import SquashedNormalDist
from coaxlike.typing import Batch, Key, Metrics, Params, PyTree, Scalar


@Learner.register
class Temperature(BaseLearner):
    r"""Learns the weight :math:`\alpha` that holds a policy's entropy at a target.

    It minimises :math:`\log\alpha \cdot (H[\pi(\cdot|s)] - \bar H)` (Haarnoja et al. 2018, *Soft
    Actor-Critic Algorithms and Applications*). Give it as the ``temperature`` of
    :class:`~coaxlike.td_learning.SoftClippedDoubleQLearning` and of
    :class:`~coaxlike.policy_objectives.SoftPG`. Then let the latter train it, with
    ``train_temperature=True``, or call its own :meth:`update`.

    Args:
        pi: The policy.
        initial: The first value of :math:`\alpha`.
        target_entropy: :math:`\bar H`, in nats. For a ``Box``, the default is the paper's -1 for
            each dimension, with actions scaled to :math:`[-1, 1]`. For ``Discrete(n)`` it is half
            of :math:`\log n`, where each row counts only the actions that its mask allows. It can
            be assigned at any time.
        optimizer: An optax optimiser. By default, Adam at 1e-3.
        axis_name: An axis of ``shard_map`` or ``vmap`` over which each batch is spread.

    >>> import coaxlike, gymnasium
    >>> env = gymnasium.make("FrozenLake-v1")
    >>> pi = coaxlike.Policy(lambda S, is_training: {"logits": 0 * S[:, :4]}, env)
    >>> temperature = Temperature(pi, initial=0.5)
    >>> _ = temperature.update(coaxlike.ops.get_transition_batch(env, 8))
    >>> round(float(temperature.value), 4)  # a uniform policy has entropy to spare
    0.4995
    """

    params: State[Params] = Weights()
    function_state: State[Params] = Weights()
    target_entropy = Number()

    def __init__(
        self,
        pi: Actor,
        *,
        initial: float = 1.0,
        target_entropy: float | None = None,
        optimizer: optax.GradientTransformation | None = None,
        axis_name: Hashable = None,
    ) -> None:
        check_kind("pi", pi, Actor, "a policy")
        self.pi = pi
        self.target_entropy = _default_target(pi) if target_entropy is None else target_entropy
        initial = checked_number("initial", initial, 1e-30)
        self.params = {"log_alpha": jnp.log(jnp.asarray(initial, jnp.float32))}
        self.function_state = {}
        super().__init__(optimizer, axis_name, pi)

    @property
    def value(self) -> jax.Array:
        r"""The present value of :math:`\alpha`."""
        return jnp.exp(self.params["log_alpha"])

    def update(self, transition_batch: TransitionBatch) -> Metrics:
        """Take one gradient step, and return the metrics.

        Raises:
            ~coaxlike.errors.NonFiniteError: As :meth:`coaxlike.learners.Learner.update` does.
        """
        return self._update(transition_batch)[0]

    @compiled
    def grads_and_metrics(
        self, transition_batch: TransitionBatch
    ) -> tuple[Params, Params, Metrics]:
        """Return ``(grads, function_state, metrics)``: the first half of :meth:`update`."""
        check_batch(batch := transition_batch)
        pi, (first, second) = self.pi, draws.split(self._next_key())
        output, _ = pi._pipeline_for_learners.evaluate(pi.params, pi.function_state, first, batch.S)
        return self._gradients(batch, output, second)[:3]

    def _step_on(self, batch: TransitionBatch, dist_params: PyTree, key: Key) -> Metrics:
        """Take a step from the policy's output, which an actor's update has already computed."""
        found = self._gradients(batch, dist_params, key)
        self._apply(found.grads, found.function_state, found.loss)
        return found.metrics

    @property
    def _trained(self) -> "Temperature":
        return self

    def _gradients(self, batch: TransitionBatch, dist_params: PyTree, key: Key) -> Gradients:
        _, entropies = sample_with_entropy(self.pi, check_rows("S", batch, dist_params), key)
        target = self.target_entropy
        if isinstance(self.pi.action_space, Discrete):
            is_default = jnp.isclose(target, _default_target(self.pi))
            target *= jnp.where(is_default, share_of_largest_entropy(dist_params["logits"]), 1)
        excess = weighted_mean(batch.W, entropies - target)
        metrics = self._labelled(
            {"value": self.value, "entropy": weighted_mean(batch.W, entropies)}
        )
        return self._differentiate(
            lambda params: (params["log_alpha"] * excess, ({}, metrics, None))
        )


def _default_target(pi: Actor) -> float:
    space: Space = pi.action_space
    if isinstance(space, Discrete):
        return 0.5 * math.log(space.n)
    if not isinstance(space, Box):
        raise ValueError(f"target_entropy has no default for {space}: give one")
    half_widths = (space.high.astype(float) - space.low)[space.high > space.low] / 2
    if not isinstance(pi.proba_dist, SquashedNormalDist):  # its density does not know the box
        return -float(half_widths.size)
    return float(np.sum(np.log(half_widths) - 1))


def sample_with_entropy(pi: Actor, dist_params: PyTree, key: Key) -> tuple[Batch, jax.Array]:
    """Draw differentiable variates, and estimate each row's entropy in a differentiable way."""
    dist = pi.proba_dist
    X, logP = dist._sample_with_logp(dist_params, key)
    # The log-probability of a discrete draw, such as that of a bin, has no useful gradient.
    return X, -logP if isinstance(dist.space, Box) else dist.entropy(dist_params)


class HasTemperature(Component):
    """A learner whose ``temperature`` is ``None``, a number or a :class:`Temperature`."""

    _fixed_temperature = Number(0)
    _learned_temperature: Temperature | None = None

    @property
    def temperature(self) -> float | jax.Array | Temperature | None:
        """The entropy's weight, as ``None``, a number or a ``Temperature``. It can be assigned."""
        return self._learned_temperature or getattr(self, "_fixed_temperature", None)

    @temperature.setter
    def temperature(self, temperature: Scalar | Temperature | None) -> None:
        if temperature is None or isinstance(temperature, Temperature):
            if hasattr(self, "_fixed_temperature"):
                del self._fixed_temperature
            self._learned_temperature = temperature
        else:
            self._fixed_temperature = checked_number("temperature", temperature, 0)
            self._learned_temperature = None

    @property
    def _alpha(self) -> Any:
        learned = self._learned_temperature
        return self.temperature if learned is None else learned.value
