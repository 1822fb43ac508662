"""Networks, weights and batches that come out the same under coax and under coaxlike.

This file and ``cases.py`` also run under the old JAX that coax needs, and import neither library.
"""

from types import SimpleNamespace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

ROWS, BINS = 6, 4
VALUE_RANGE = (-3.0, 5.0)
# A deviation of 2e-9 turns a draw into the mean, since the two libraries' random streams differ.
CERTAIN = -40.0

OBSERVATIONS = Box(-2.0, 3.0, (2,))
ACTIONS = {
    "discrete": Discrete(3),
    "box": Box(-1.0, 2.0, (2,)),
    "multi": MultiDiscrete([2, 3]),
    "dict": Dict({"move": Box(-1.0, 2.0, (2,)), "tool": Discrete(3)}),
}


def make_env(actions, observations=OBSERVATIONS):
    return SimpleNamespace(observation_space=observations, action_space=ACTIONS[actions])


def dense(x, *shape):
    width = int(np.prod(shape))
    return hk.Linear(width, w_init=jnp.zeros)(x).reshape(-1, *shape)


def hidden(*inputs):
    return jnp.tanh(dense(jnp.hstack(jax.tree_util.tree_leaves(inputs)), 2))


def value_head(x, form, *axes):
    if form == "plain":
        return dense(x, *axes)
    if form == "categorical":
        return {"logits": dense(x, *axes, BINS)}
    values = dense(x, *axes, BINS)
    fractions = jnp.broadcast_to((jnp.arange(BINS) + 0.5) / BINS, values.shape)
    return {"values": values, "quantile_fractions": fractions}


def network(head, modeltype):
    """A function of the given type, where ``head(features, *axes)`` makes the output.

    Type 0 is a function of states. Type "linear" is type 1 and linear in the action, and type
    "norm" is type 2 with a BatchNorm.
    """
    if modeltype == "norm":
        return lambda S, is_training: head(hidden(hk.BatchNorm(True, True, 0.9)(S, is_training)), 3)
    if modeltype == 0:
        return lambda S, is_training: head(hidden(S))
    if modeltype == 2:
        return lambda S, is_training: head(hidden(S), 3)
    if modeltype == 1:
        return lambda S, A, is_training: head(hidden(S, A))
    return lambda S, A, is_training: head(jnp.hstack([hidden(S), A]))


def dist_head(x, space, logvar=None):
    if isinstance(space, Discrete):
        return {"logits": dense(x, int(space.n))}
    if isinstance(space, MultiDiscrete):
        return tuple({"logits": dense(x, int(n))} for n in space.nvec)
    if isinstance(space, Dict):
        return {key: dist_head(x, space[key]) for key in sorted(space.spaces)}
    mu = dense(x, *space.shape)
    return {"mu": mu, "logvar": dense(x, *mu.shape[1:]) if logvar is None else 0 * mu + logvar}


def weighted(f, seed):
    """The function, with weights that depend only on the seed."""
    generator = np.random.RandomState(seed)
    f.params = jax.tree_util.tree_map(
        lambda x: jnp.asarray(generator.uniform(-1, 1, x.shape).astype(np.float32)), f.params
    )
    # A BatchNorm starts from the made-up input that it was built with.
    f.function_state = jax.tree_util.tree_map(jnp.ones_like, f.function_state)
    return f


def members(space, generator):
    if isinstance(space, Discrete):
        return generator.permutation(ROWS) % space.n
    if isinstance(space, MultiDiscrete):
        return np.stack([members(Discrete(n), generator) for n in space.nvec], axis=1)
    if isinstance(space, Dict):
        return {key: members(space[key], generator) for key in sorted(space.spaces)}
    return generator.uniform(space.low, space.high, (ROWS, *space.shape)).astype(np.float32)


def make_batch(coax, env, weights=True):
    """Rows of both kinds, with errors on both sides of the Huber loss's threshold."""
    generator = np.random.RandomState(0)
    S, S_next = (members(env.observation_space, generator) for _ in range(2))
    A, A_next = (members(env.action_space, generator) for _ in range(2))
    steps = {
        "states": tuple(members(env.observation_space, generator) for _ in range(3)),
        "dones": tuple(np.arange(ROWS) <= k for k in range(3)),
    }
    return coax.reward_tracing.TransitionBatch(
        S=S,
        A=A,
        logP=np.log([0.2, 0.5, 0.35, 0.1, 0.6, 0.3]),
        Rn=np.array([0.3, -2.0, 1.5, 0.0, 2.5, -0.4]),
        In=np.array([0.9, 0.0, 0.81, 0.9, 0.5, 0.0]),
        S_next=S_next,
        A_next=A_next,
        logP_next=np.full(ROWS, -1.0),
        W=np.array([1.0, 0.5, 2.0, 0.2, 1.5, 3.0]) if weights else np.ones(ROWS),
        extra_info=steps,
    )
