"""Tells the kinds of function apart."""

from typing import Any

from coaxlike.approximators.action_distributions import ActionDistribution
from coaxlike.approximators.action_values import (
    ActionValues,
    RewardFunction,
    StochasticQ,
    StochasticRewardFunction,
)
from coaxlike.approximators.policies import Actor, Policy
from coaxlike.approximators.state_values import StochasticV, V
from coaxlike.approximators.transition_models import StochasticTransitionModel, TransitionModel


def is_policy(obj: Any) -> bool:
    """Whether an object is a ``Policy``, an ``EpsilonGreedy`` or a ``BoltzmannPolicy``."""
    return isinstance(obj, Actor)


def is_qfunction(obj: Any) -> bool:
    """Whether an object gives values for observations and actions, as reward functions do."""
    return isinstance(obj, ActionValues | StochasticQ)


def is_vfunction(obj: Any) -> bool:
    """Whether an object is a ``V`` or a ``StochasticV``."""
    return isinstance(obj, V | StochasticV)


def is_reward_function(obj: Any) -> bool:
    """Whether an object is a ``RewardFunction`` or a ``StochasticRewardFunction``."""
    return isinstance(obj, RewardFunction | StochasticRewardFunction)


def is_transition_model(obj: Any) -> bool:
    """Whether an object is a ``TransitionModel`` or a ``StochasticTransitionModel``."""
    return isinstance(obj, TransitionModel | StochasticTransitionModel)


def is_stochastic(obj: Any) -> bool:
    """Whether an object has a network that gives the parameters of a distribution."""
    return isinstance(obj, Policy | StochasticV | ActionDistribution)
