"""What a buffer on the device takes, and what passes through it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from coaxlike.batches import minibatches
from coaxlike.experience_replay import PrioritizedReplayBuffer, SimpleReplayBuffer
from coaxlike.reward_tracing import TransitionBatch
from tests.counting import count_compilations
from tests.small import ONE, SPACES, device_buffer, rows


@pytest.mark.parametrize("kind", [SimpleReplayBuffer, PrioritizedReplayBuffer])
def test_gradients_pass_through(kind):
    def total(Rn):
        buffer = device_buffer(4, kind)
        buffer.add(rows(Rn), *[Rn] * (kind is PrioritizedReplayBuffer))
        batch = buffer.sample(3)
        return jnp.sum(batch.Rn**2), batch.idx

    Rn = jnp.array([1.0, 2.0, 3.0])
    grads, idx = jax.jit(jax.grad(total, has_aux=True))(Rn)
    assert grads.tolist() == (2 * Rn * np.bincount(idx, minlength=3)).tolist()


def test_fields_that_were_left_out_are_filled_in():
    buffer = SimpleReplayBuffer(4).allocate(SPACES)
    buffer.add(TransitionBatch.from_single(ONE, 1, None, 2.0, True, 0.9))
    [row] = buffer
    assert (row.S_next, row.A_next, row.logP, row.logP_next) == (1, 1, 0, -np.inf)
    with pytest.raises(ValueError, match="S_next may be left out only"):
        buffer.add(TransitionBatch.from_single(ONE, 1, None, 2.0, False, 0.9))
    assert len(buffer) == 1


def test_minibatches_compile_once():
    buffer = device_buffer(6)
    buffer.add(rows(range(6)))
    next(minibatches(buffer, 2))
    with count_compilations() as compilations:
        seen = [x for batch in minibatches(buffer, 2) for x in batch.Rn.tolist()]
    assert (sorted(seen), compilations()) == (list(range(6)), 0)
