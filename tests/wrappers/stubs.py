"""Tiny environments whose every number is known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Counter(gymnasium.Env):
    """Observes its step count, always in the same array, and hands out the same info dict."""

    def __init__(self, length=5, reward=2.0, truncate=False, action_space=None):
        self.length, self.reward, self.truncate = length, reward, truncate
        self.action_space = Discrete(3) if action_space is None else action_space
        self.observation_space = Box(0, 255, (1,), np.uint8)
        self.count = np.zeros(1, np.uint8)
        self.info = {}
        self.actions, self.resets = [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets.append((seed, options))
        self.count[:] = 0
        return self.count, self.info

    def step(self, action):
        self.actions.append(action)
        self.count += 1
        ended = int(self.count[0]) == self.length
        truncated = ended and self.truncate
        return self.count, self.reward, ended and not truncated, truncated, self.info


def play(env, action=0):
    """Run one episode to its end."""
    env.reset()
    while not any(env.step(action)[2:4]):
        pass
