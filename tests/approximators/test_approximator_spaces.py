"""The approximators on every kind of space, for one observation and for a batch."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import coaxlike
from coaxlike.ops import batch_to_single, default_preprocessor, get_transition_batch
from coaxlike.proba_dists import ProbaDist, SquashedNormalDist
from coaxlike.td_learning import SimpleTD
from tests.tables import close, normal_policy, rows, spaces

# Every kind of space, each with its awkward options, in an order that is not JAX's.
NESTED = Dict(
    [
        ("b", Tuple([Discrete(2, start=5), MultiBinary([2, 1])])),
        ("a", MultiDiscrete([[2], [3]], start=[[-1], [4]])),
        ("c", Box(-1.0, 0.1, (1, 2), np.float64)),
    ]
)
SPACES = {
    "discrete": Discrete(3, start=5),
    "scalar": Box(10.0, 20.0, ()),
    "integers": Box(-3, 9, (2,), np.int64),
    "nested": NESTED,
}


def flat(*inputs):
    return jnp.hstack([x.reshape(len(x), -1) for x in jax.tree.leaves(inputs)])


def dense(x, *shape):
    width = int(np.prod(shape))
    start = np.sin(np.arange(1, 1 + x.shape[1] * width)).reshape(-1, width) / 4
    return hk.Linear(width, w_init=hk.initializers.Constant(start))(x).reshape(-1, *shape)


def output_like(row, x, *axes):
    return jax.tree.map(lambda leaf: dense(x, *axes, *leaf.shape[1:]), row)


@pytest.mark.parametrize("name", SPACES)
def test_a_policy_acts_in_its_space_and_reports_the_probability_of_that_action(name):
    space = SPACES[name]
    env, dist = spaces(space, space), ProbaDist(space)
    priors = dist.default_priors
    pi = coaxlike.Policy(lambda S, is_training: output_like(priors, flat(S)), env, random_seed=0)
    S = get_transition_batch(env, 3, random_seed=0).S

    @jax.jit
    def score(dist_params, A):
        return dist.log_proba(dist_params, dist.preprocess_variate(None, A))

    dist_params, (A, logP) = pi.batch_dist_params(S), pi.act(S)
    close(logP, score(dist_params, A))
    s = batch_to_single(S, 2)
    a, logp = pi(s, return_logp=True)
    assert a in space
    A = jax.tree.map(lambda x: np.stack([x] * 3), a)
    close(logp, score(dist_params, A)[2])


def test_values_of_nested_spaces_are_those_of_the_network_for_each_row():
    env = spaces(NESTED, NESTED)
    q = coaxlike.Q(lambda S, A, is_training: dense(flat(S, A)), env)
    batch, features = get_transition_batch(env, 5, random_seed=0), default_preprocessor(NESTED)
    expected = (
        flat(features(None, batch.S), features(None, batch.A)) @ q.params["linear"]["w"][:, 0]
    )
    close(q.batch(batch.S, batch.A), expected)
    s, a = batch_to_single((batch.S, batch.A), 3)
    for member in s, dict(reversed(s.items())):
        value = q(member, a)
        assert type(value) is np.ndarray
        close(value, expected[3])
    close(jax.jit(lambda s, a: q(s, a))(s, a), expected[3])
    with pytest.raises(ValueError, match="an action is needed"):
        q(s)
    with pytest.raises(ValueError, match="an action for each of 5 observations, got 1"):
        q.batch(batch.S, a)


@pytest.mark.parametrize("modeltype", [1, 2])
def test_discrete_spaces_count_from_their_start(modeltype):
    def type2(S, is_training):
        return S * jnp.array([9.0, 8.0, 7.0])

    def type1(S, A, is_training):
        return (type2(S, is_training) * A).sum(axis=1)

    q = coaxlike.Q([type1, type2][modeltype - 1], spaces(SPACES["discrete"], SPACES["discrete"]))
    assert q.modeltype == modeltype
    close(q(7), [0, 0, 7])
    close(q.batch(np.array([5, 6, 6]), np.array([5, 6, 7])), [9, 8, 0])
    action = coaxlike.EpsilonGreedy(q, 0.0)(5)
    assert (action, type(action)) == (5, int)
    with pytest.raises(ValueError, match=r"\[5, 7\].* got 0"):
        q(0)


def test_a_transition_model_gives_members_of_a_nested_space():
    env = spaces(NESTED, Discrete(2, start=1))
    row = coaxlike.TransitionModel.example_data(env).type1.output
    p = coaxlike.TransitionModel(lambda S, is_training: output_like(row, flat(S), 2), env)
    S = get_transition_batch(env, 3, random_seed=0).S
    successors = p(batch_to_single(S, 1))
    assert [s in NESTED for s in successors] == [True, True]
    jax.tree.map(close, batch_to_single(p.batch(S, np.array([1, 2, 1])), 1), successors[1])


def test_an_output_of_zero_is_the_centre_of_a_box():
    box = Box(10.0, 20.0, (1,))
    for dist in None, SquashedNormalDist(box):
        close(normal_policy(box, dist=dist).mode(0), [15])


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int32])
def test_narrow_observations_make_float32_weights(dtype):
    v = coaxlike.V(lambda S, is_training: dense(S), spaces(Box(0, 1, (2,), dtype), 2))
    SimpleTD(v, None, optax.adam(0.1)).update(
        rows(S=np.ones((1, 2), dtype), S_next=np.ones((1, 2)), Rn=9.0)
    )
    assert {x.dtype for x in jax.tree.leaves(v.params)} == {np.dtype(np.float32)}
    close(v(np.ones(2, dtype)), (np.sin(1) + np.sin(2)) / 4 + 0.3, 1e-4)


def test_bytes_arrive_unscaled_and_an_embedding_still_gets_integers():
    env = spaces(Box(0, 255, (1,), np.uint8), 2)
    close(coaxlike.V(lambda S, is_training: 2 * S[:, 0], env)(np.uint8([200])), 400)

    def func(S, is_training):
        return hk.Embed(embedding_matrix=np.arange(256.0)[::-1, None])(S).ravel()

    close(coaxlike.V(func, env)(np.uint8([200])), 55)


def doubled(rng, x):
    """Changes the shape, and uses its key as preprocessors written for coax do."""
    jax.random.normal(next(hk.PRNGSequence(rng)))
    return jnp.tile(jnp.reshape(x, (-1, 1)).astype(float), 2)


def test_preprocessors_of_ones_own_may_change_shapes_and_use_haikus_keys():
    env = spaces(5, 3)
    v = coaxlike.V(lambda S, is_training: hk.Linear(1, w_init=jnp.ones)(S)[:, 0], env, doubled)

    def func(S, A, is_training):
        return hk.Linear(1, w_init=jnp.ones)(jnp.hstack([S, 10 * A]))[:, 0]

    q = coaxlike.Q(func, env, doubled, doubled)
    close(v(4), 8)
    close(q(4), [8, 28, 48])
    close(coaxlike.td_learning.QLearning(q, raw_td_error=True).td_error(rows(In=1.0)), [40])
    assert coaxlike.EpsilonGreedy(q, 0.0)(4) == 2


def test_a_transition_model_takes_a_pair_of_processors_of_ones_own():
    def undo(rng, X, batch_mode=False):
        next(hk.PRNGSequence(rng))
        return X[:, 0].astype(int) if batch_mode else int(X[0, 0])

    def func(S, A, is_training):
        return hk.Linear(2, w_init=lambda shape, dtype: jnp.eye(2))(S) + A[:, 1:]

    p = coaxlike.TransitionModel(func, spaces(5, 2), doubled, undo)
    assert (p(3), p(3, 1)) == ([3, 4], 4)
    assert p.batch(np.array([0, 2])).tolist() == [[0, 1], [2, 3]]
    assert jax.jit(lambda s: p(s, 1))(3) == 4


def test_the_random_policy_is_uniform_and_leaves_the_space_alone():
    space = Tuple([NESTED, Box(-2, 1, (1,), np.int8), Box(0.1, 0.1, (), np.float64)])
    space.seed(0)
    before = space[1].np_random.bit_generator.state
    pi = coaxlike.RandomPolicy(spaces(1, space), random_seed=0)
    draws = [pi(0, return_logp=True) for _ in range(400)]
    assert all(a in space for a, _ in draws)
    close([logp for _, logp in draws], [-np.log(2 * 4 * 6 * 1.1**2 * 4)] * 400)
    close(np.bincount([a[1][0] + 2 for a, _ in draws]) / 400, [0.25] * 4, 0.07)
    close(np.mean([a[0]["c"] for a, _ in draws]), -0.45, 0.03)
    assert space[1].np_random.bit_generator.state == before


def test_the_random_policy_draws_unbounded_actions_as_gymnasium_does():
    box = Box(np.float32([-np.inf, 1, -np.inf]), np.float32([np.inf, np.inf, 1]))
    A, logP = coaxlike.RandomPolicy(spaces(1, box), random_seed=0).act(np.zeros(20_000))
    close([A.mean(axis=0), A.std(axis=0)], [[0, 2, 0], [1, 1, 1]], 0.04)
    close(logP, jax.scipy.stats.norm.logpdf(A[:, 0]) - (A[:, 1] - 1) - (1 - A[:, 2]))
