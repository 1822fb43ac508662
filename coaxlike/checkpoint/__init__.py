"""Saves an agent or any pytree to one file, from which a run resumes exactly."""

from coaxlike._base.public import publish
from coaxlike.checkpoint.folders import load_latest, save_numbered
from coaxlike.checkpoint.trees import load, read, save

__all__ = ["load", "load_latest", "read", "save", "save_numbered"]

publish(globals())
