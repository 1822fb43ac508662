"""Runs a step function, eagerly or compiled, and evaluates, plots and exports what it learned."""

from coaxlike._base.public import publish
from coaxlike.training.calls import call as call
from coaxlike.training.devices import data_parallel as data_parallel
from coaxlike.training.evaluation.exporting import export_policy as export_policy
from coaxlike.training.evaluation.periodic import Evaluation as Evaluation
from coaxlike.training.evaluation.scoring import evaluate as evaluate
from coaxlike.training.jax_settings import cache_compilations as cache_compilations
from coaxlike.training.jax_settings import set_num_threads as set_num_threads
from coaxlike.training.loop import Run as Run
from coaxlike.training.loop import run as run
from coaxlike.training.outputs.plots import plot_curves as plot_curves
from coaxlike.training.overlapping import step_while as step_while
from coaxlike.training.populations import copy_members as copy_members
from coaxlike.training.recording import record as record
from coaxlike.training.rollouts import collect as collect

publish(globals())
