"""Objectives that train a policy by gradient ascent."""

from coaxlike._base.public import publish
from coaxlike.policy_objectives.base import PolicyObjective
from coaxlike.policy_objectives.pathwise import DeterministicPG, SoftPG
from coaxlike.policy_objectives.score import PPOClip, VanillaPG

__all__ = ["DeterministicPG", "PPOClip", "PolicyObjective", "SoftPG", "VanillaPG"]

publish(globals())
