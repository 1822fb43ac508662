"""Reinforcement-learning parts for JAX and Haiku."""

__version__ = "0.1.0"
