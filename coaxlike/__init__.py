"""Plug-in reinforcement-learning parts for JAX and Haiku."""

from coaxlike._public import publish
from coaxlike.core.agent import Agent

__version__ = "0.1.0"

__all__ = ["Agent"]

publish(globals())
