"""Functions that look their outputs up in tables, so that right answers can be worked out."""

from types import SimpleNamespace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

import coaxlike
from coaxlike.reward_tracing import TransitionBatch

MASKED = -np.inf
#: With 4 bins, the atoms are 0, 2, 4 and 6.
VALUE_RANGE = (-1.0, 7.0)
FORMS = "plain", "categorical", "quantile"


def spaces(observations, actions):
    """An environment's spaces. A number stands for a Discrete space."""
    pair = (Discrete(x) if isinstance(x, int) else x for x in (observations, actions))
    return SimpleNamespace(**dict(zip(("observation_space", "action_space"), pair, strict=True)))


def lookup(tables, modeltype=2):
    """A network whose weights are a table, or a dict of them. An entry of -inf is a fixed mask.

    Type 1 is far from linear in the action: it takes the largest entry of the one-hot.
    """

    def read(name, table, *one_hots):
        table = np.asarray(table, np.float32)
        is_masked = table == MASKED
        init = hk.initializers.Constant(np.where(is_masked, 0, table))
        weights = jnp.where(is_masked, MASKED, hk.get_parameter(name, table.shape, init=init))
        return weights[tuple(x.argmax(axis=1) for x in one_hots)]

    def output(*one_hots):
        if not isinstance(tables, dict):
            return read("table", tables, *one_hots)
        result = {name: read(name, table, *one_hots) for name, table in tables.items()}
        if "values" in result:
            shape = result["values"].shape
            midpoints = (jnp.arange(shape[-1]) + 0.5) / shape[-1]
            result["quantile_fractions"] = jnp.broadcast_to(midpoints, shape)
        return result

    if modeltype == 1:
        return lambda S, A, is_training: output(S, A)
    return lambda S, is_training: output(S)


def log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probabilities, float))


def with_means(values, form):
    """Tables, and the arguments, for functions of a form whose means are the given values."""
    values = np.asarray(values, float)
    if form == "plain":
        return values, {}
    if form == "quantile":
        return {"values": values[..., None] + [-1.5, -0.5, 0.5, 1.5]}, {"value_range": None}
    shares = np.maximum(0, 1 - abs(values[..., None] - [0, 2, 4, 6]) / 2)
    logits = np.where(values[..., None] == MASKED, MASKED, log(shares + 1e-9))
    return {"logits": logits}, {"value_range": VALUE_RANGE}


def v_table(values, form="plain", **options):
    tables, more = with_means(values, form)
    kind, more = (coaxlike.StochasticV, {"num_bins": 4, **more}) if more else (coaxlike.V, {})
    return kind(lookup(tables), spaces(len(values), 2), random_seed=1, **more, **options)


def q_table(values, form="plain", modeltype=2, **options):
    tables, more = with_means(values, form)
    kind, more = (coaxlike.StochasticQ, {"num_bins": 4, **more}) if more else (coaxlike.Q, {})
    env = spaces(*np.shape(values))
    return kind(lookup(tables, modeltype), env, random_seed=2, **more, **options)


def policy_table(probabilities):
    env = spaces(*np.shape(probabilities))
    return coaxlike.Policy(lookup({"logits": log(probabilities)}), env, random_seed=3)


def normal_policy(space, mu=0.0, logvar=0.0, dist=None, states=1):
    """A policy over a Box, with the same start in every state."""
    shape = states, *space.shape
    func = lookup({"mu": np.broadcast_to(mu, shape), "logvar": np.broadcast_to(logvar, shape)})
    return coaxlike.Policy(func, spaces(states, space), proba_dist=dist, random_seed=4)


def rows(size=1, **fields):
    """A batch whose fields are zero, but for weights of one and those given."""
    size = max([size, *(len(x) for x in fields.values() if isinstance(x, list | np.ndarray))])
    numbers = {"logP": 0.0, "Rn": 0.0, "In": 0.0, "W": 1.0}
    fields = {"S": 0, "A": 0, "S_next": 0, "A_next": 0, **numbers, **fields}

    def column(name, x):
        if isinstance(x, int | float):
            x = [x] * size
        return np.array(x, np.float32 if name in numbers else None) if isinstance(x, list) else x

    return TransitionBatch(**{name: column(name, x) for name, x in fields.items()})


def target_of(learner, batch):
    return learner.target_func(
        learner.target_params, learner.target_function_state, jax.random.key(0), batch
    )


def weights_of(f, name="table"):
    return np.asarray(f.params["~"][name])


def close(got, expected, tolerance=1e-5):
    assert np.shape(got) == np.shape(expected), f"got {got}, expected {expected}"
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def same(got, expected):
    """Assert that two trees are equal bit for bit."""
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), got, expected)
