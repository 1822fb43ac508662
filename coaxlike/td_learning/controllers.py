"""Lets a ``Controller`` choose a TD learner's next actions, as a policy with weights does."""

from typing import Any, TypeAlias

import jax

from coaxlike.approximators.action_values import Q, StochasticQ
from coaxlike.approximators.composition.nets import nets_of
from coaxlike.approximators.controller import Controller
from coaxlike.approximators.kinds import Actor
from coaxlike.core.agent import Agent
from coaxlike.envs.players import has_memory
from coaxlike.learners.arguments import check_actions, checked_policy
from coaxlike.learners.nets import Trained
from coaxlike.typing import Batch, Key, Params

#: What can give the next action, where no probability is needed.
TargetPolicy: TypeAlias = Actor | Controller


def checked_target_policy(q: Q | StochasticQ, pi: TargetPolicy, name: str) -> TargetPolicy:
    if not isinstance(pi, Controller):
        return checked_policy(q, pi, name)
    if has_memory(pi):
        raise TypeError(
            f"{name} must be a Controller without a carry, since a transition holds none. Compute "
            "the target of one with a carry in the loss of a learners.Learner."
        )
    check_actions(name, pi, q.action_space)
    return pi


def refuse_controller(pi: object, user: str) -> None:
    if isinstance(pi, Controller):
        raise TypeError(
            f"{user} needs the probabilities of the next actions, which a Controller does not give"
        )


def weights_of(f: Any) -> Any:
    """Return what has a function's ``params``. A controller's are those of its networks by name."""
    return Trained(f.networks) if isinstance(f, Controller) else f


def act(pi: Controller, params: Params, state: Params, key: Key, S: Batch, greedy: bool) -> Batch:
    """Return a controller's actions, as a pure function of its networks' weights and a key."""
    nets = nets_of([jax.tree.map(lambda x: x, Agent(pi=pi))], key)
    weights = weights_of(nets.pi)
    weights.params, weights.function_state = params, state
    return nets.pi.act(S, greedy=greedy)[0]
