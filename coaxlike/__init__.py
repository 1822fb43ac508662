"""Plug-in reinforcement-learning parts for JAX and Haiku."""

from coaxlike import _migrations  # noqa: F401
from coaxlike import batches as batches
from coaxlike import checkpoint as checkpoint
from coaxlike import core as core
from coaxlike import envs as envs
from coaxlike import errors as errors
from coaxlike import experience_replay as experience_replay
from coaxlike import hyperparams as hyperparams
from coaxlike import interop as interop
from coaxlike import layers as layers
from coaxlike import learners as learners
from coaxlike import model_updaters as model_updaters
from coaxlike import noise as noise
from coaxlike import normalizers as normalizers
from coaxlike import objects as objects
from coaxlike import ops as ops
from coaxlike import plasticity as plasticity
from coaxlike import policy_objectives as policy_objectives
from coaxlike import proba_dists as proba_dists
from coaxlike import profiling as profiling
from coaxlike import reductions as reductions
from coaxlike import regularizers as regularizers
from coaxlike import reward_tracing as reward_tracing
from coaxlike import schedules as schedules
from coaxlike import search as search
from coaxlike import seeds as seeds
from coaxlike import stats as stats
from coaxlike import td_learning as td_learning
from coaxlike import training as training
from coaxlike import typing as typing
from coaxlike import utils as utils
from coaxlike import value_losses as value_losses
from coaxlike import value_transforms as value_transforms
from coaxlike import wrappers as wrappers
from coaxlike._base.public import _construct, _find, _rebuild, publish  # noqa: F401
from coaxlike.approximators.action_values import Q as Q
from coaxlike.approximators.action_values import RewardFunction as RewardFunction
from coaxlike.approximators.action_values import StochasticQ as StochasticQ
from coaxlike.approximators.action_values import (
    StochasticRewardFunction as StochasticRewardFunction,
)
from coaxlike.approximators.controller import Controller as Controller
from coaxlike.approximators.ensembles import QEnsemble as QEnsemble
from coaxlike.approximators.ensembles import StochasticQEnsemble as StochasticQEnsemble
from coaxlike.approximators.mixers import QMixer as QMixer
from coaxlike.approximators.mixers import VDNMixer as VDNMixer
from coaxlike.approximators.network import Network as Network
from coaxlike.approximators.parameter import Parameter as Parameter
from coaxlike.approximators.policies import NetworkPolicy as NetworkPolicy
from coaxlike.approximators.policies import Policy as Policy
from coaxlike.approximators.random_policy import RandomPolicy as RandomPolicy
from coaxlike.approximators.recurrent import RecurrentPolicy as RecurrentPolicy
from coaxlike.approximators.recurrent import RecurrentQ as RecurrentQ
from coaxlike.approximators.recurrent import RecurrentV as RecurrentV
from coaxlike.approximators.state_values import StochasticV as StochasticV
from coaxlike.approximators.state_values import V as V
from coaxlike.approximators.successor import SuccessorStateQ as SuccessorStateQ
from coaxlike.approximators.team import Team as Team
from coaxlike.approximators.transition_models import (
    StochasticTransitionModel as StochasticTransitionModel,
)
from coaxlike.approximators.transition_models import TransitionModel as TransitionModel
from coaxlike.approximators.value_policies import BoltzmannPolicy as BoltzmannPolicy
from coaxlike.approximators.value_policies import EpsilonGreedy as EpsilonGreedy
from coaxlike.core.agent import Agent as Agent
from coaxlike.utils import render_episode as render_episode
from coaxlike.utils import safe_sample as safe_sample
from coaxlike.utils import unvectorize as unvectorize
from coaxlike.worker import Worker as Worker

__version__ = "0.1.0"

publish(globals(), without=["worker"])
