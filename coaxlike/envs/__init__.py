"""Environments, behind one interface that always gives the true successor of a step."""

from coaxlike._base.public import publish
from coaxlike.envs.base import VectorEnv as VectorEnv
from coaxlike.envs.builtin.catalogue import make as make
from coaxlike.envs.builtin.catalogue import register_environments
from coaxlike.envs.builtin.connect_four import ConnectFourEnv as ConnectFourEnv
from coaxlike.envs.dynamics import Dynamics as Dynamics
from coaxlike.envs.masks import ActionMask as ActionMask
from coaxlike.envs.opponents import against as against
from coaxlike.envs.outcome import Outcome as Outcome
from coaxlike.envs.python.envpool_env import from_envpool as from_envpool
from coaxlike.envs.python.gymnasium_env import from_gymnasium as from_gymnasium
from coaxlike.envs.python.pettingzoo_env import from_pettingzoo as from_pettingzoo
from coaxlike.envs.rules import with_openings as with_openings
from coaxlike.envs.rules import with_state as with_state
from coaxlike.envs.stacking import stack_frames as stack_frames
from coaxlike.envs.suites.brax_env import from_brax as from_brax
from coaxlike.envs.suites.brax_env import from_playground as from_playground
from coaxlike.envs.suites.craftax_env import from_craftax as from_craftax
from coaxlike.envs.suites.gymnax_env import from_gymnax as from_gymnax
from coaxlike.envs.suites.jaxmarl_env import from_jaxmarl as from_jaxmarl
from coaxlike.envs.suites.jumanji_env import from_jumanji as from_jumanji
from coaxlike.envs.suites.pgx_env import from_pgx as from_pgx
from coaxlike.envs.teams.outcome import TeamOutcome as TeamOutcome
from coaxlike.envs.teams.spaces import AgentIds as AgentIds
from coaxlike.envs.teams.spaces import each_agent as each_agent
from coaxlike.envs.transforming import transform as transform

register_environments()
publish(globals(), without=["register_environments"])
