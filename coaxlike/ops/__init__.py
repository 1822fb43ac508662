"""Pure functions over arrays, pytrees and Gymnasium spaces: the formulas of RL and their tools.

Random keys are arguments, and may be typed or legacy. A function that takes only arrays works under
``jax.jit`` and ``jax.vmap``, and under ``jax.grad`` where it has a gradient. Nothing here needs the
rest of the library, so these functions also serve an agent written from scratch.
"""

from coaxlike._base.public import publish
from coaxlike.ops import general
from coaxlike.ops.arrays.activations import clipped_logit as clipped_logit
from coaxlike.ops.arrays.activations import double_relu as double_relu
from coaxlike.ops.arrays.batching import batch_to_single as batch_to_single
from coaxlike.ops.arrays.batching import single_to_batch as single_to_batch
from coaxlike.ops.arrays.bits import PackedBits as PackedBits
from coaxlike.ops.arrays.bits import pack_bits as pack_bits
from coaxlike.ops.arrays.bits import unpack_bits as unpack_bits
from coaxlike.ops.arrays.contrastive import info_nce_loss as info_nce_loss
from coaxlike.ops.arrays.frames import diff_transform as diff_transform
from coaxlike.ops.arrays.frames import diff_transform_matrix as diff_transform_matrix
from coaxlike.ops.arrays.gradients import clip_gradient as clip_gradient
from coaxlike.ops.arrays.gradients import scale_gradient as scale_gradient
from coaxlike.ops.arrays.hashing import hash_rows as hash_rows
from coaxlike.ops.arrays.means import masked_mean as masked_mean
from coaxlike.ops.arrays.recurrence import unroll as unroll
from coaxlike.ops.general import *  # noqa: F403 (documented under coaxlike.utils)
from coaxlike.ops.planning.imagination import imagined_returns as imagined_returns
from coaxlike.ops.planning.imagination import imagined_weights as imagined_weights
from coaxlike.ops.planning.latents import balanced_kl as balanced_kl
from coaxlike.ops.planning.latents import simnorm as simnorm
from coaxlike.ops.planning.latents import straight_through_sample as straight_through_sample
from coaxlike.ops.planning.latents import unimix as unimix
from coaxlike.ops.planning.mppi import Plan as Plan
from coaxlike.ops.planning.mppi import mppi as mppi
from coaxlike.ops.planning.percentiles import percentile_range as percentile_range
from coaxlike.ops.planning.search_targets import UnrolledTargets as UnrolledTargets
from coaxlike.ops.planning.search_targets import muzero_targets as muzero_targets
from coaxlike.ops.planning.search_targets import softmax_cross_entropy as softmax_cross_entropy
from coaxlike.ops.policies.actions import take_actions as take_actions
from coaxlike.ops.policies.constraints import constraint_loss as constraint_loss
from coaxlike.ops.policies.constraints import decoupled_kl as decoupled_kl
from coaxlike.ops.policies.flows import flow_matching_loss as flow_matching_loss
from coaxlike.ops.policies.flows import flow_sample as flow_sample
from coaxlike.ops.policies.losses import advantage_weighted_loss as advantage_weighted_loss
from coaxlike.ops.policies.losses import approximate_kl as approximate_kl
from coaxlike.ops.policies.losses import clipped_surrogate as clipped_surrogate
from coaxlike.ops.policies.losses import clipped_value_loss as clipped_value_loss
from coaxlike.ops.policies.losses import deterministic_policy_loss as deterministic_policy_loss
from coaxlike.ops.policies.losses import policy_gradient_loss as policy_gradient_loss
from coaxlike.ops.policies.losses import soft_policy_loss as soft_policy_loss
from coaxlike.ops.policies.mpo import mpo_weights as mpo_weights
from coaxlike.ops.policies.mpo import vmpo_weights as vmpo_weights
from coaxlike.ops.policies.selection import argmax as argmax
from coaxlike.ops.policies.selection import argmin as argmin
from coaxlike.ops.sampling.augmentation import random_shift as random_shift
from coaxlike.ops.sampling.batches import tree_sample as tree_sample
from coaxlike.ops.sampling.epochs import shuffled_epochs as shuffled_epochs
from coaxlike.ops.sampling.epochs import shuffled_sequences as shuffled_sequences
from coaxlike.ops.spaces.examples import get_transition_batch as get_transition_batch
from coaxlike.ops.spaces.members import safe_sample as safe_sample
from coaxlike.ops.spaces.preprocessing import check_preprocessors as check_preprocessors
from coaxlike.ops.spaces.preprocessing import default_preprocessor as default_preprocessor
from coaxlike.ops.trees.diagnostics import get_grads_diagnostics as get_grads_diagnostics
from coaxlike.ops.trees.diagnostics import get_magnitude_quantiles as get_magnitude_quantiles
from coaxlike.ops.trees.joining import tree_concatenate as tree_concatenate
from coaxlike.ops.trees.joining import tree_split as tree_split
from coaxlike.ops.trees.sharing import sync_shared_params as sync_shared_params
from coaxlike.ops.values.advantages import explained_variance as explained_variance
from coaxlike.ops.values.advantages import normalize_advantages as normalize_advantages
from coaxlike.ops.values.conservative import conservative_penalty as conservative_penalty
from coaxlike.ops.values.fractions import quantile_cos_embedding as quantile_cos_embedding
from coaxlike.ops.values.fractions import quantiles as quantiles
from coaxlike.ops.values.fractions import quantiles_uniform as quantiles_uniform
from coaxlike.ops.values.games import zero_sum_returns as zero_sum_returns
from coaxlike.ops.values.histograms import categorical_projection as categorical_projection
from coaxlike.ops.values.histograms import hl_gauss as hl_gauss
from coaxlike.ops.values.histograms import two_hot as two_hot
from coaxlike.ops.values.histograms import two_hot_loss as two_hot_loss
from coaxlike.ops.values.histograms import two_hot_mean as two_hot_mean
from coaxlike.ops.values.mixing import qmix as qmix
from coaxlike.ops.values.mixing import vdn as vdn
from coaxlike.ops.values.off_policy import off_policy_returns as off_policy_returns
from coaxlike.ops.values.off_policy import retrace as retrace
from coaxlike.ops.values.off_policy import vtrace as vtrace
from coaxlike.ops.values.popart import popart_rescale as popart_rescale
from coaxlike.ops.values.popart import popart_statistics as popart_statistics
from coaxlike.ops.values.regression import expectile_loss as expectile_loss
from coaxlike.ops.values.regression import quantile_loss as quantile_loss
from coaxlike.ops.values.regression import truncate_quantiles as truncate_quantiles
from coaxlike.ops.values.returns import discounted_returns as discounted_returns
from coaxlike.ops.values.returns import gae as gae
from coaxlike.ops.values.returns import lambda_returns as lambda_returns
from coaxlike.ops.values.returns import n_step_returns as n_step_returns
from coaxlike.ops.values.returns import q_lambda_returns as q_lambda_returns
from coaxlike.ops.values.targets import double_q_target as double_q_target
from coaxlike.ops.values.targets import expected_sarsa_target as expected_sarsa_target
from coaxlike.ops.values.targets import munchausen_target as munchausen_target
from coaxlike.ops.values.targets import q_learning_target as q_learning_target
from coaxlike.ops.values.targets import sarsa_target as sarsa_target
from coaxlike.ops.values.targets import soft_q_target as soft_q_target
from coaxlike.ops.values.targets import td_error as td_error
from coaxlike.ops.values.targets import td_target as td_target
from coaxlike.ops.values.traces import eligibility_traces as eligibility_traces
from coaxlike.ops.values.traces import obgd as obgd
from coaxlike.ops.values.transforms import signed_hyperbolic as signed_hyperbolic
from coaxlike.ops.values.transforms import signed_parabolic as signed_parabolic
from coaxlike.ops.values.transforms import symexp as symexp
from coaxlike.ops.values.transforms import symlog as symlog

publish(globals(), without=["general", *general.__all__])
