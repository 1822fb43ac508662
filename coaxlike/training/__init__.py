"""Runs a step function, eagerly or compiled, and evaluates and plots what it has learned."""

from coaxlike._base.public import publish
from coaxlike.training.devices import data_parallel
from coaxlike.training.evaluation import evaluate
from coaxlike.training.loop import Run, run
from coaxlike.training.plots import plot_curves
from coaxlike.training.rollouts import collect

__all__ = ["Run", "collect", "data_parallel", "evaluate", "plot_curves", "run"]

publish(globals())
