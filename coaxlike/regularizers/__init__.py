"""Penalties on a distribution, for a loss or a target, and a learned entropy temperature."""

from coaxlike._base.public import publish
from coaxlike.regularizers.n_step import NStepEntropyRegularizer
from coaxlike.regularizers.penalties import EntropyRegularizer, KLDivRegularizer, Regularizer
from coaxlike.regularizers.temperature import Temperature

__all__ = [
    "EntropyRegularizer",
    "KLDivRegularizer",
    "NStepEntropyRegularizer",
    "Regularizer",
    "Temperature",
]

publish(globals())
