"""Stateless operations on arrays, pytrees and spaces.

Random keys are arguments, and may be typed or legacy. Whatever takes only arrays works under
``jax.jit`` and ``jax.vmap``, and under ``jax.grad`` where that means something. Nothing here needs
the rest of the library, so it also serves an agent written from scratch.
"""

from coaxlike._public import publish
from coaxlike.ops.activations import clipped_logit, double_relu
from coaxlike.ops.batching import batch_to_single, chunks_pow2, single_to_batch, unvectorize
from coaxlike.ops.diagnostics import get_grads_diagnostics, get_magnitude_quantiles
from coaxlike.ops.preprocessing import check_preprocessors, default_preprocessor
from coaxlike.ops.sampling import tree_sample
from coaxlike.ops.selection import argmax, argmin
from coaxlike.ops.spaces import safe_sample

__all__ = [
    "argmax",
    "argmin",
    "batch_to_single",
    "check_preprocessors",
    "chunks_pow2",
    "clipped_logit",
    "default_preprocessor",
    "double_relu",
    "get_grads_diagnostics",
    "get_magnitude_quantiles",
    "safe_sample",
    "single_to_batch",
    "tree_sample",
    "unvectorize",
]

publish(globals())
