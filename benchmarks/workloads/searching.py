"""The network and the settings of a search on Connect Four."""

import haiku as hk
import jax.numpy as jnp

GAMMA, NUM_ACTIONS = 0.99, 7


def network(boards):
    X = hk.nets.MLP([64, 64], activate_final=True)(hk.Flatten()(boards).astype(jnp.float32))
    return hk.Linear(NUM_ACTIONS)(X), jnp.tanh(hk.Linear(1)(X)[:, 0])


def no_targets(num_envs):
    """Zeros in place of the policy and the value that a search finds."""
    return jnp.zeros((num_envs, NUM_ACTIONS)), jnp.zeros(num_envs)
