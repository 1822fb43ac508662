"""Wrappers for Gymnasium environments."""

from coaxlike._public import publish
from coaxlike.wrappers.train_monitor import TrainMonitor

__all__ = ["TrainMonitor"]

publish(globals())
