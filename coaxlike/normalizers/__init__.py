"""Scales observations and rewards by running statistics."""

from coaxlike._base.public import publish
from coaxlike.normalizers.observations import ObservationNormalizer
from coaxlike.normalizers.rewards import RewardNormalizer

__all__ = ["ObservationNormalizer", "RewardNormalizer"]

publish(globals())
