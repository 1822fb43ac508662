"""Uniform replay."""

import numpy as np

from coaxlike._base.checks import require
from coaxlike._base.transitions import TransitionBatch, unshared, without_idx
from coaxlike.core.methods import compiled, donating
from coaxlike.experience_replay.base import ReplayBuffer
from coaxlike.ops.arguments import as_count
from coaxlike.ops.sampling import sample_indices
from coaxlike.typing import Array

_TOO_FEW = "cannot sample {} rows without replacement: the buffer holds only {{got}}"


class SimpleReplayBuffer(ReplayBuffer):
    """Keeps the newest transitions, and samples them uniformly without replacement.

    The rows are NumPy arrays on the host, until :meth:`allocate` puts them on the device.
    ``len(buffer)`` counts them, and iterating yields them oldest first.

    Args:
        capacity: The most rows to hold.
        random_seed: An integer or a JAX key that fixes the samples.

    >>> from coaxlike.reward_tracing import TransitionBatch
    >>> buffer = SimpleReplayBuffer(capacity=2, random_seed=0)
    >>> for s in range(3):
    ...     buffer.add(TransitionBatch.from_single(s, 0, 0.0, 1.0, False, 0.9, s_next=s + 1))
    >>> len(buffer), sorted(buffer.sample(2).S.tolist())
    (2, [1, 2])
    """

    def add(self, transition_batch: TransitionBatch, *, where: Array | None = None) -> None:
        """Store a copy of each row, in the place of the oldest once the buffer is full.

        Rows are numbered in the order that they come, from 0, and a sample's ``idx`` holds these
        numbers. A buffer on the host also sets ``transition_batch.idx`` to them.

        Args:
            transition_batch: Rows of the same form as those before.
            where: Which rows to store: bools of shape ``(batch_size,)``, or one for all.
        """
        where = self._checked_mask(transition_batch, where)
        if self._uses_host("add"):
            self._rows.add(transition_batch, where)
        else:
            self._add(*unshared((without_idx(transition_batch), where)))

    @donating
    def _add(self, batch: TransitionBatch, where: Array | None) -> None:
        self._rows.add(batch, where)

    def sample(self, batch_size: int = 32) -> TransitionBatch:
        """A batch of distinct rows, in which every ordered choice is equally likely.

        Raises:
            ValueError: If the buffer holds fewer rows. Under a JAX transform rows repeat instead.
        """
        batch_size = as_count(batch_size, "batch_size")
        if not self._uses_host("sample"):
            return self._sample(batch_size)
        if (size := self._rows.size) < batch_size:
            raise ValueError(_TOO_FEW.format(batch_size).format(got=size))
        return self._rows.take(_distinct(self._generator(), size, batch_size))

    @compiled(static=["batch_size"])
    def _sample(self, batch_size: int) -> TransitionBatch:
        rows = self._rows
        rows.check_one_shard()
        if batch_size > rows.capacity:
            raise ValueError(f"cannot sample {batch_size} rows from room for {rows.capacity}")
        require(rows.size >= batch_size, ValueError, _TOO_FEW.format(batch_size), rows.size)
        return rows.take(sample_indices(self._next_key(), rows.size, batch_size))


def _distinct(generator: np.random.Generator, population: int, n: int) -> np.ndarray:
    # Independent draws are far cheaper than choice(), and uniform given that they are distinct.
    if n * n < population:
        slots = (generator.random(n) * population).astype(np.intp)
        if len(set(slots.tolist())) == n:
            return slots
    return generator.choice(population, n, replace=False)
