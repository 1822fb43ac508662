"""Stateless operations on arrays, pytrees and spaces.

Random keys are arguments, and may be typed or legacy. Whatever takes only arrays works under
``jax.jit`` and ``jax.vmap``, and under ``jax.grad`` where that means something. Nothing here needs
the rest of the library, so it also serves an agent written from scratch.
"""

from coaxlike._base.public import publish
from coaxlike.ops.activations import clipped_logit, double_relu
from coaxlike.ops.advantages import normalize_advantages
from coaxlike.ops.arrays import check_array, idx, isscalar
from coaxlike.ops.batching import batch_to_single, chunks_pow2, single_to_batch, unvectorize
from coaxlike.ops.bits import PackedBits, pack_bits, unpack_bits
from coaxlike.ops.diagnostics import get_grads_diagnostics, get_magnitude_quantiles
from coaxlike.ops.examples import get_transition_batch
from coaxlike.ops.fractions import quantile_cos_embedding, quantiles, quantiles_uniform
from coaxlike.ops.frames import diff_transform, diff_transform_matrix
from coaxlike.ops.hashing import hash_rows
from coaxlike.ops.preprocessing import check_preprocessors, default_preprocessor
from coaxlike.ops.returns import (
    discounted_returns,
    gae,
    lambda_returns,
    n_step_returns,
    retrace,
    vtrace,
)
from coaxlike.ops.sampling import shuffled_epochs, tree_sample
from coaxlike.ops.selection import argmax, argmin
from coaxlike.ops.sharing import sync_shared_params
from coaxlike.ops.spaces import safe_sample
from coaxlike.ops.splitting import tree_concatenate, tree_split
from coaxlike.ops.trees import merge_dicts, stack_trees, tree_ravel

__all__ = [
    "PackedBits",
    "argmax",
    "argmin",
    "batch_to_single",
    "check_array",
    "check_preprocessors",
    "chunks_pow2",
    "clipped_logit",
    "default_preprocessor",
    "diff_transform",
    "diff_transform_matrix",
    "discounted_returns",
    "double_relu",
    "gae",
    "get_grads_diagnostics",
    "get_magnitude_quantiles",
    "get_transition_batch",
    "hash_rows",
    "idx",
    "isscalar",
    "lambda_returns",
    "merge_dicts",
    "n_step_returns",
    "normalize_advantages",
    "pack_bits",
    "quantile_cos_embedding",
    "quantiles",
    "quantiles_uniform",
    "retrace",
    "safe_sample",
    "shuffled_epochs",
    "single_to_batch",
    "stack_trees",
    "sync_shared_params",
    "tree_concatenate",
    "tree_ravel",
    "tree_sample",
    "tree_split",
    "unpack_bits",
    "unvectorize",
    "vtrace",
]

publish(globals())
