import chex
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from scipy import stats

from coaxlike.proba_dists import ProbaDist

KEY = jax.random.key(0)
TAU = {"gumbel_softmax_tau": 0.2}


def zeros(dist, count):
    return jax.tree.map(lambda x: np.zeros((count, *x.shape[1:]), np.float32), dist.default_priors)


@pytest.mark.parametrize("count", [1, 3])
def test_log_proba_sums_over_components_and_not_over_rows(count):
    dist = ProbaDist(MultiDiscrete([2, 3, 4]))
    score = jax.jit(lambda p, A: dist.log_proba(p, dist.preprocess_variate(KEY, A)))
    got = score(zeros(dist, count), np.ones((count, 3), int))
    np.testing.assert_allclose(got, np.full(count, -np.log(24)), rtol=1e-6)
    assert got.shape == (count,)


@pytest.mark.parametrize(
    ("space", "member", "columns"),
    [
        (Discrete(2, start=5), 6, [1]),
        (
            MultiDiscrete([[2, 3], [3, 2]], np.int8, start=[[0, 5], [-1, 0]]),
            np.int8([[1, 7], [-1, 0]]),
            [1, 2, 0, 0],
        ),
        (MultiBinary([2, 2]), np.int8([[0, 1], [0, 0]]), [0, 1, 0, 0]),
        (Tuple([Discrete(2), Tuple([Discrete(3, start=1)])]), (0, (3,)), [0, 2]),
        (Dict([("b", Discrete(2)), ("a", Discrete(3))]), {"b": 1, "a": 2}, [2, 1]),
    ],
)
def test_members_survive_the_round_trip(space, member, columns):
    dist = ProbaDist(space)
    X = dist.preprocess_variate(KEY, member)
    assert [np.argmax(np.asarray(x)) for x in jax.tree.leaves(X)] == columns
    back = dist.postprocess_variate(KEY, X)
    assert space.contains(back)
    assert repr(jax.tree.flatten(back)) == repr(jax.tree.flatten(member))


def test_containers():
    dist = ProbaDist(Dict(b=Tuple([Discrete(2), Box(0, 1)]), a=MultiBinary(2)))
    assert dist.hyperparams == {"a": (TAU, TAU), "b": (TAU, {})}
    logits, normal = {"logits": 0}, {"mu": 0, "logvar": 0}
    expected = {"a": (logits, logits), "b": (logits, normal)}
    assert dist.dist_params_structure == jax.tree.structure(expected)
    for method in dist.mean, dist.mode, lambda p: dist.sample(p, KEY):
        X = jax.eval_shape(method, dist.default_priors)
        assert jax.tree.structure(X) == jax.tree.structure({"a": [0, 0], "b": [0, 0]})


def test_components_are_drawn_and_untied_independently():
    dist = ProbaDist(Tuple([MultiBinary(2), Box(0, 1, ()), Discrete(2), Box(0, 1, ())]))

    @jax.jit
    def run(p):
        return dist._draw(p, KEY)[0], dist.postprocess_variate(KEY, dist.mode(p), batch_mode=True)

    drawn, untied = run(zeros(dist, 10_000))
    for columns in np.column_stack(drawn), np.column_stack(untied[::2]):
        np.testing.assert_allclose(columns.mean(axis=0), 0.5, atol=0.025)
        np.testing.assert_allclose(np.corrcoef(columns.T), np.eye(columns.shape[1]), atol=0.05)


def test_entropy_is_the_sum_over_components():
    dist = ProbaDist(Dict(a=Discrete(3), b=Tuple([MultiBinary(2), Box(0, 1, (2,))])))
    expected = np.log(12) + 2 * stats.norm.entropy()
    assert jax.jit(dist.entropy)(zeros(dist, 1))[0] == pytest.approx(expected)


def test_affine_transform_takes_shared_or_separate_settings():
    dist = ProbaDist(Dict(a=Tuple([Box(0, 1, ())] * 2), b=Box(0, 1, ())))
    p = jax.tree.map(lambda x: x + 1, zeros(dist, 1))
    identity = (lambda x: x, lambda x: x)
    got = jax.jit(lambda p: dist.affine_transform(p, {"a": (2, 3), "b": 4}, 1, identity))(p)
    assert jax.tree.structure(got) == dist.dist_params_structure
    chex.assert_trees_all_close(dist.mean(got), {"a": [3, 4], "b": 5})


@pytest.mark.parametrize(
    ("space", "member", "error", "message"),
    [
        (MultiBinary(2), [0, 2], ValueError, "got 2"),
        (MultiDiscrete([2, 3]), [0, 3], ValueError, "got 3"),
        (MultiDiscrete([2, 3]), [0, 1, 1], ValueError, "shape"),
        (Tuple([Discrete(2)] * 2), (0,), ValueError, "tuple of 2"),
        (Tuple([Discrete(2)] * 2), 0, TypeError, "tuple of 2"),
        (Dict(a=Discrete(2)), {"b": 0}, ValueError, "keys"),
        (Dict(a=Discrete(2)), (0,), TypeError, "dict"),
    ],
)
def test_what_is_not_a_member_is_refused(space, member, error, message):
    with pytest.raises(error, match=message):
        ProbaDist(space).preprocess_variate(KEY, member)


def test_components_must_share_a_batch_size():
    p = ({"logits": np.zeros((1, 2))}, {"logits": np.zeros((3, 2))})
    with pytest.raises(ValueError, match="share a leading batch axis"):
        ProbaDist(MultiBinary(2)).sample(p, KEY)


def test_an_unsupported_component_is_refused_at_construction():
    with pytest.raises(TypeError, match="Text"):
        ProbaDist(Tuple([Discrete(2), Text(3)]))
