"""The one gradient step: for your own loss, and under every learner of the library."""

from coaxlike._base.public import publish
from coaxlike.learners.base import Learner

__all__ = ["Learner"]

publish(globals())
