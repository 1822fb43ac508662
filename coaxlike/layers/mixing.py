"""The hypernetworks of QMIX."""

import haiku as hk
import jax

from coaxlike._base.public import stored
from coaxlike.ops.values.mixing import qmix

# At full scale, the mixing weights grow to fit the value of the state, which is the job of b2. The
# agents' values then stay so small that their order is mostly noise, and learning often stalls.
_SCALE = 0.1


@stored
def qmix_network(
    Q: jax.Array, state: jax.Array, alive: jax.Array, *, units: int, hyper_units: int
) -> jax.Array:
    """Mix a batch of the agents' values, with the weights that each row's state gives."""
    W1 = hk.nets.MLP([hyper_units, Q.shape[1] * units], name="W1")(state)
    b1 = hk.Linear(units, name="b1")(state)
    W2 = hk.nets.MLP([hyper_units, units], name="W2")(state)
    b2 = hk.nets.MLP([units, 1], name="b2")(state)
    W1, b1, W2 = _SCALE * W1.reshape(*Q.shape, units), _SCALE * b1, _SCALE * W2
    return qmix(Q, W1, b1, W2, b2[:, 0], alive=alive)
