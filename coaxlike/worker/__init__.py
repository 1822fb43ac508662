"""Actors and learners that share weights and experience through a param store."""

from coaxlike.worker.base import Worker

__all__ = ["Worker"]
