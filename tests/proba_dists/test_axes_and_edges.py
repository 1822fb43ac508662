"""Several leading axes, and draws that saturate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from scipy import stats

from coaxlike import proba_dists as dists

KEY, UNIT = jax.random.key(0), Box(-1, 1, (1,))
NESTED = Dict(a=Box(0, 1, (2, 1)), b=MultiDiscrete([2, 3]), c=MultiBinary(2), d=Discrete(2))
ALL = [
    dists.CategoricalDist(Discrete(3)),
    dists.NormalDist(Box(0, 1, ())),
    dists.SquashedNormalDist(Box(0, 1, (2,))),
    dists.DiscretizedIntervalDist(Box(0, 1, ()), 3),
    dists.EmpiricalQuantileDist(3),
    dists.ProbaDist(NESTED),
]


@pytest.mark.parametrize("dist", ALL, ids=lambda dist: type(dist).__name__)
def test_a_time_axis_gives_what_the_joined_rows_do(dist):
    generator = np.random.default_rng(0)
    flat = jax.tree.map(lambda x: generator.random((6, *x.shape[1:]), "f"), dist.default_priors)

    @jax.jit
    def results(params, scale):
        X = dist.sample(params, KEY)
        found = [X, dist.mean(params), dist.mode(params), dist.entropy(params)]
        found += [dist.log_proba(params, X), dist.kl_divergence(params, dist.default_priors)]
        found += [dist.cross_entropy(params, params), dist.postprocess_variate(KEY, X, 0, True)]
        is_real = not isinstance(dist, dists.CategoricalDist | dists.ProbaDist)
        return found + ([dist.affine_transform(params, scale, 0.1)] if is_real else [])

    def parted(tree):
        return jax.tree.map(lambda x: x.reshape(2, 3, *x.shape[1:]), tree)

    inputs = flat, np.linspace(0, 1, 6)
    for got, expected in zip(
        *map(jax.tree.leaves, (results(*parted(inputs)), parted(results(*inputs)))), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=1e-6, strict=True)


def test_leading_axes_must_agree_or_be_joined():
    dist, params = ALL[0], {"logits": jnp.zeros((2, 3, 3))}
    X = dist.preprocess_variate(None, np.zeros((2, 3), int))
    assert dist.log_proba(params, X).shape == (2, 3)
    with pytest.raises(ValueError, match="same leading axes"):
        dist.log_proba(params, X.reshape(3, 2, 3))


def test_an_eager_batch_of_arrays_of_integers_holds_members():
    dist = ALL[-1]
    A = dist.postprocess_variate(KEY, dist.mode(dist.default_priors), batch_mode=True)
    assert A["b"][0] in NESTED["b"] and A["c"][0] in NESTED["c"]


@pytest.mark.parametrize(
    ("dist", "edge"),
    [
        (dists.SquashedNormalDist(UNIT), 8.5),
        (dists.SquashedNormalDist(Box(0, 5, (1,))), -17.2),
        (dists.NormalDist(UNIT), -17),
        (dists.NormalDist(Box(0, 5, (1,))), -30),
        (dists.NormalDist(Box(10, 11, (1,))), 13.5),
        (dists.NormalDist(UNIT, clip_reals=(-2, 3)), 3),
    ],
)
@pytest.mark.parametrize("beyond", [0, 1, 6])
def test_the_score_of_drawn_actions_has_a_mean_of_zero(dist, edge, beyond):
    size = 20_000

    @jax.jit
    def mean_score(params):
        def tiled(params):
            return {name: jnp.full((size, 1), x) for name, x in params.items()}

        A = dist.postprocess_variate(None, dist.sample(tiled(params), KEY), batch_mode=True)
        X = dist.preprocess_variate(None, A)
        return jax.grad(lambda params: dist.log_proba(tiled(params), X).mean())(params)

    score = mean_score({"mu": float(edge + np.sign(edge) * beyond), "logvar": 0.0})
    assert max(map(abs, score.values())) < 0.04  # the sampling error is below 0.01


def test_a_clipped_draw_has_the_probability_of_its_tail():
    dist = dists.NormalDist(UNIT, clip_reals=(-2, 3))
    X = dist.preprocess_variate(None, dist.postprocess_variate(None, [[9.0], [-9.0]], 0, True))
    got = dist.log_proba(dist.default_priors, jnp.vstack([X, jnp.array([[9.0]])]))
    expected = [stats.norm.logsf(3), stats.norm.logcdf(-2), stats.norm.logpdf(9)]
    np.testing.assert_allclose(got, expected, rtol=1e-4)
