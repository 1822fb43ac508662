"""Wrappers for Gymnasium environments.

The public attributes of a wrapped environment can be read through each of them.
"""

from coaxlike._base.public import publish
from coaxlike.wrappers.box_actions import BoxActionsToDiscrete, BoxActionsToReals
from coaxlike.wrappers.frame_stacking import FrameStacking
from coaxlike.wrappers.meta_policy import MetaPolicyEnv
from coaxlike.wrappers.train_monitor import TrainMonitor

__all__ = [
    "BoxActionsToDiscrete",
    "BoxActionsToReals",
    "FrameStacking",
    "MetaPolicyEnv",
    "TrainMonitor",
]

publish(globals())
