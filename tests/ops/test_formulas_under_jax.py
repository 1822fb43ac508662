"""Every formula takes any leading axes and dtypes, under JAX's transforms and settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from numpy.testing import assert_allclose

from coaxlike import ops
from tests.lowering import cuda_operations
from tests.test_jax_settings import STRICT, settings

ATOMS = [0, 0.5, 2]
FEW = {"num_samples": 4, "num_elites": 2, "num_iterations": 1}
PAIR = ops.signed_hyperbolic, ops.signed_parabolic


def formulas(x, Q, A, number):
    """Call each formula on ``x`` and ``Q`` in (0, 1], actions ``A`` and one more number."""
    flags, options = A == 0, {"mask": Q != 0, "value_transform": PAIR}
    return [
        ops.td_target(x, number, Q),
        ops.q_learning_target(x, x, Q, **options),
        ops.double_q_target(x, 0.5, Q, Q),
        ops.sarsa_target(x, x, Q, A),
        ops.expected_sarsa_target(x, flags, Q, Q),
        ops.soft_q_target(x, x, Q, x),
        ops.munchausen_target(x, x, Q, Q, A, number, alpha=number),
        ops.take_actions(Q, A),
        ops.td_error(A, x, W=flags),
        ops.categorical_projection(Q, Q, ATOMS),
        ops.two_hot(x, ATOMS),
        ops.two_hot_mean(Q, ATOMS),
        ops.two_hot_loss(x, Q, ATOMS, W=A),
        ops.unimix(Q, number),
        ops.simnorm(Q, 3),
        ops.balanced_kl(Q[..., None, :], Q[..., None, ::-1], balance=number, free_nats=0, W=A),
        ops.hl_gauss(x, ATOMS, number),
        ops.quantile_loss(Q, Q[..., 1:], delta=number, W=x),
        ops.expectile_loss(A, x, number),
        ops.expectile_loss(Q, Q[..., 1:], [0.2, 0.7]),
        ops.truncate_quantiles(jnp.stack([Q, Q], axis=-2), 1),
        ops.policy_gradient_loss(x, A, W=A),
        ops.clipped_surrogate(x, A, number),
        ops.clipped_value_loss(A, x, A, 0.2),
        ops.approximate_kl(x),
        ops.deterministic_policy_loss(x),
        ops.soft_policy_loss(x, A, number),
        ops.advantage_weighted_loss(x, A, x),
        *ops.mpo_weights(Q, number, 0.1, axis=-1, logits=Q[..., ::-1], W=A),
        ops.constraint_loss(Q, [1, 2, 3], number, W=flags),
        *ops.decoupled_kl({"mu": x, "logvar": A}, {"mu": A, "logvar": x}),
        ops.conservative_penalty(Q, x, logP=Q[..., ::-1], temperature=number, mask=Q != 0, W=A),
        ops.flow_sample(lambda X, t: X * t, Q, 2),
        *ops.eligibility_traces(Q, Q, flags, A, x, number),
        ops.symexp(ops.symlog(x, scale=number)),
        ops.scale_gradient(ops.clip_gradient(ops.symlog(x), 0, number), number),
    ]


def over_the_batch(x, Q, A, number):
    """Call each formula whose result for a row depends on the other rows."""
    key, statistics = jax.random.key(0), (Q[0, 0], Q[0, 1])
    return [
        *ops.vmpo_weights(x, number, number, top_fraction=number, W=A),
        *(new := ops.popart_statistics(statistics, Q, number, W=Q != 0)),
        *ops.popart_rescale({"w": new[0][None], "b": new[0]}, statistics, new).values(),
        ops.obgd(Q, x, kappa=number, W=A),
        ops.info_nce_loss(Q, Q, number, W=A),
        ops.flow_matching_loss(key, lambda X, t: X * t, Q, W=A),
        ops.straight_through_sample(key, Q),
        ops.imagined_weights(x, number, root_terminated=A[0]),
        ops.imagined_returns(x, x, x, number, number),
        ops.percentile_range(Q, number, where=Q != 0),
        *ops.mppi(key, lambda X: X.sum((0, -1)), Q, 0, number, **FEW),
        ops.random_shift(key, ops.symlog(Q), 1),
    ]


def inputs(lead, dtype):
    generator = np.random.default_rng(0)
    x, Q = (generator.uniform(0.1, 1, shape).astype(dtype) for shape in (lead, (*lead, 3)))
    return x, Q, generator.integers(3, size=lead, dtype=np.int32), np.ones((), dtype)


def test_each_row_alone_on_its_device_gives_what_the_batch_does():
    def with_slopes(x, Q, A, number):
        results, pull_back = jax.vjp(lambda x, Q: formulas(x, Q, A, number), x, Q)
        return *results, *pull_back(results)

    x, Q, A, _ = inputs((4, 2), np.float32)
    sharded = jax.shard_map(
        jax.vmap(jax.vmap(with_slopes)),
        mesh=Mesh(np.array(jax.devices("cpu")), ("i",)),
        in_specs=PartitionSpec("i"),
        out_specs=PartitionSpec("i"),
    )
    got = jax.jit(sharded)(x, Q, A, np.full_like(x, 0.5))
    for rows, batch in zip(got, jax.jit(with_slopes)(x, Q, A, 0.5), strict=True):
        assert np.isfinite(batch).all()
        assert_allclose(rows, batch, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "x64", "expected"),
    [
        (np.int32, False, np.float32),
        (jnp.bfloat16, False, np.float32),
        (np.float32, True, np.float32),
        (np.float64, True, np.float64),
    ],
)
def test_dtypes_under_strict_promotion(dtype, x64, expected):
    def everything(x, Q, A, number):
        means = ops.masked_mean(x, A), ops.explained_variance(x, A, W=A)
        return *formulas(x, Q, A, number), *means, *over_the_batch(x, Q, A, number)

    with settings(**STRICT, jax_enable_x64=x64):
        results = jax.eval_shape(everything, *inputs((4, 2), dtype))
    assert {result.dtype for result in results} == {np.dtype(expected)}


@pytest.mark.parametrize("dtype", [np.int32, jnp.bfloat16])
def test_the_returns_under_strict_promotion(dtype):
    def returns(x, Q, A, number):
        rest, options = (A == 0, A, x), {"value_transform": PAIR}
        return [
            ops.n_step_returns(x, x, *rest, 3, **options),
            ops.q_lambda_returns(x, Q, *rest, number, mask=Q != 0, **options),
            ops.off_policy_returns(x, A, x, *rest, A == 1, **options),
            *ops.vtrace(x, A, x, *rest, log_ratio=x, max_ratio=number, leak=number, **options),
            ops.gae(x, A, x, *rest, number, differentiable=True),
        ]

    with settings(**STRICT):
        results = jax.eval_shape(returns, *inputs((4, 2), dtype))
    assert {(x.shape, x.dtype) for x in results} == {((4, 2), np.dtype(np.float32))}


def test_no_formula_has_a_branch_or_a_loop_on_a_gpu():
    traced = jax.jit(formulas).trace(*inputs((4, 2), np.float32))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.scatter" in text
    assert not [name for name in ("while", "case", "if") if f"stablehlo.{name}" in text]
    found = cuda_operations(over_the_batch, *inputs((4, 2), np.float32))
    assert found["sort"] and not {"branch", "static loop", "dynamic loop"} & set(found)
