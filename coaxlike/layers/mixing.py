"""The hypernetworks of QMIX."""

import haiku as hk
import jax

from coaxlike._base.public import stored
from coaxlike.ops.values.mixing import qmix


@stored
def qmix_network(
    Q: jax.Array, state: jax.Array, alive: jax.Array, *, units: int, hyper_units: int
) -> jax.Array:
    """Mix a batch of the agents' values, with the weights that each row's state gives."""
    W1 = hk.nets.MLP([hyper_units, Q.shape[1] * units], name="W1")(state)
    b1 = hk.Linear(units, name="b1")(state)
    W2 = hk.nets.MLP([hyper_units, units], name="W2")(state)
    b2 = hk.nets.MLP([units, 1], name="b2")(state)
    return qmix(Q, W1.reshape(*Q.shape, units), b1, W2, b2[:, 0], alive=alive)
