"""A dataset has no log-probabilities, so an objective that needs them refuses its batches."""

from types import SimpleNamespace

import haiku as hk
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import coaxlike as cl
from coaxlike.experience_replay import from_minari


def test_ppo_does_not_take_the_actions_of_a_dataset_for_certain_ones():
    zeros, flags = np.zeros(2, int), {"terminations": [False, True], "truncations": [False, False]}
    S = np.zeros((3, 1), np.float32)
    dataset = from_minari([SimpleNamespace(observations=S, actions=zeros, rewards=zeros, **flags)])
    env = SimpleNamespace(observation_space=Box(-1, 1, (1,)), action_space=Discrete(2))
    pi = cl.Policy(lambda S, is_training: {"logits": hk.Linear(2)(S)}, env, random_seed=0)
    with pytest.raises(ValueError, match="needs the log-probability of each action"):
        cl.policy_objectives.PPOClip(pi).update(dataset.sample(2, n=1, gamma=0.9), np.ones(2))
