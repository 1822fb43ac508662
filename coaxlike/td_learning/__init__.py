"""Temporal-difference learning of value functions."""

from coaxlike._base.public import publish
from coaxlike.td_learning.clipped import ClippedDoubleQLearning, SoftClippedDoubleQLearning
from coaxlike.td_learning.greedy import DoubleQLearning, QLearning, SoftQLearning
from coaxlike.td_learning.on_policy import ExpectedSarsa, Sarsa, SimpleTD

__all__ = [
    "ClippedDoubleQLearning",
    "DoubleQLearning",
    "ExpectedSarsa",
    "QLearning",
    "Sarsa",
    "SimpleTD",
    "SoftClippedDoubleQLearning",
    "SoftQLearning",
]

publish(globals())
