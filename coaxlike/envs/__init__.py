"""Environments."""

from coaxlike._public import publish
from coaxlike.envs.connect_four import ConnectFourEnv
from coaxlike.envs.registration import register_environments

__all__ = ["ConnectFourEnv"]

register_environments()
publish(globals())
