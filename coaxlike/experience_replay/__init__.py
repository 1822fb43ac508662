"""Replay buffers keep transitions, on the host or on the device, and give random batches."""

from coaxlike._base.public import publish
from coaxlike.experience_replay.prioritized import PrioritizedReplayBuffer
from coaxlike.experience_replay.simple import SimpleReplayBuffer

__all__ = ["PrioritizedReplayBuffer", "SimpleReplayBuffer"]

publish(globals())
