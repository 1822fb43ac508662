"""Environments, behind one interface that always gives the true successor of a step."""

from coaxlike._base.public import publish
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.catalogue import make
from coaxlike.envs.connect_four import ConnectFourEnv
from coaxlike.envs.dynamics import Dynamics
from coaxlike.envs.gymnasium_env import from_gymnasium
from coaxlike.envs.gymnax_env import from_gymnax
from coaxlike.envs.outcome import Outcome
from coaxlike.envs.registration import register_environments
from coaxlike.envs.stacking import stack_frames

__all__ = [
    "ConnectFourEnv",
    "Dynamics",
    "Outcome",
    "VectorEnv",
    "from_gymnasium",
    "from_gymnax",
    "make",
    "stack_frames",
]

register_environments()
publish(globals())
