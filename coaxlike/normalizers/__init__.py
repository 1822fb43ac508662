"""Scales observations, rewards and returns by running statistics."""

from coaxlike._base.public import publish
from coaxlike.normalizers.observations import ObservationNormalizer as ObservationNormalizer
from coaxlike.normalizers.percentiles import PercentileNormalizer as PercentileNormalizer
from coaxlike.normalizers.rewards import RewardNormalizer as RewardNormalizer

publish(globals())
