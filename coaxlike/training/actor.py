"""A policy as it acts outside training, which is what evaluation and export both run."""

import copy
from typing import Any, TypeVar

from coaxlike._base.public import is_published
from coaxlike.approximators.memory import Recurrent, has_memory
from coaxlike.approximators.value_policies import ValueBasedPolicy
from coaxlike.core import programs
from coaxlike.core.component import Component
from coaxlike.core.graph import build, slots_of, walk
from coaxlike.core.seeding import Seeded
from coaxlike.normalizers import ObservationNormalizer
from coaxlike.ops.keys import derive
from coaxlike.typing import Array, ArrayLike, Batch

C = TypeVar("C", bound=Component)


class Actor(Component):
    """From raw observations to actions, by a copy of a policy: the original is never changed.

    Args:
        policy: A policy, or a function of a batch of observations.
        num_envs: The number of rows, each of which starts from the initial carry.
        greedy: Whether to take the mode.
        normalize: Whether to apply the normaliser that the policy was built on.
        seed: Two uint32 words, on which the copy's draws then depend.
    """

    def __init__(
        self, policy: Any, num_envs: int, greedy: bool, normalize: bool, seed: Array | None
    ) -> None:
        if isinstance(policy, Component):
            policy = twin_of(policy)
        elif hasattr(policy, "act"):
            policy = copy.copy(policy)
        self.policy, self.greedy, self.normalize = policy, greedy, normalize
        if has_memory(policy):
            policy.reset(num_envs)
        for part in streams_of(policy) if seed is not None else ():
            part._key = derive(part._key ^ seed, "actor")

    def act(self, S: Batch, starts: ArrayLike | None) -> Batch:
        """The actions. Only a policy with memory needs ``starts``."""
        policy = self.policy
        if not hasattr(policy, "act"):
            return policy(S)
        normalizer = getattr(policy, "_normalizer", None)
        if self.normalize and isinstance(normalizer, ObservationNormalizer):
            S = normalizer.normalize(S)
        # At an epsilon of 1 every action is a mode, so the values have to decide.
        has_values = isinstance(policy, ValueBasedPolicy) and is_published(type(policy))
        if has_memory(policy) or has_values:
            return policy.act(S, starts, greedy=self.greedy)[0]
        if self.greedy and hasattr(policy, "batch_mode"):
            return policy.batch_mode(S)
        return policy.act(S)[0]

    @property
    def memory(self) -> Recurrent:
        """The function that holds the carry, if the policy has memory."""
        return next(part for part in walk([self])[1] if isinstance(part, Recurrent))


def check_policy(policy: object) -> None:
    if not callable(policy):
        raise TypeError(f"policy must be a policy or a function, got {type(policy).__name__}")


def twin_of(component: C) -> C:
    """A copy, children included, that the present trace may change. No array is copied or read."""
    graph, nodes = walk([component])
    slots = [(nodes[i], name) for i, name, _ in slots_of(graph)]
    for slot in slots:
        programs.note_read(*slot)
    return build(graph, [node._traced[name] for node, name in slots])[0]


def streams_of(thing: object) -> list[Seeded]:
    parts = walk([thing])[1] if isinstance(thing, Component) else []
    return [part for part in parts if isinstance(part, Seeded) and "_key" in part._traced]


def lanes_of(thing: object) -> tuple[int, ...]:
    """The axes of the ``vmap`` calls that a policy or an environment was built under."""
    return next((part._traced["_key"].shape[:-1] for part in streams_of(thing)), ())
