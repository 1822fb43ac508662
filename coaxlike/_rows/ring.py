"""The arithmetic of a ring of slots, for Python ints, NumPy and JAX alike.

``count`` is the number of rows added so far. The row with the running number ``idx`` lies in slot
``idx % capacity``, so the filled slots are always the first ``min(count, capacity)``.

A count in 32 bits must wrap. It steps back by a ``period`` that is a multiple of the capacity, to a
value that still says that the ring is full, so no row changes its slot.
"""

from typing import Any

LARGEST_WRAPPING_CAPACITY = 2**29


def period_of(capacity: int) -> int:
    """The longest period with which an int32 count never overflows."""
    return ((2**31 - 1) // capacity - 1) * capacity


def advance(count: Any, added: Any, capacity: int) -> Any:
    """An int32 count after more rows."""
    period = period_of(capacity)
    return count - period * (count >= period + capacity - added).astype(count.dtype) + added


def idx_at(slots: Any, count: Any, capacity: int) -> Any:
    """The running numbers of the rows in some filled slots."""
    return count - 1 - (count - 1 - slots) % capacity


def is_held(idx: Any, count: Any, size: Any, period: int | None = None) -> Any:
    """Whether rows have been added, and not yet overwritten."""
    age = count - 1 - idx
    if period is None:
        return (age >= 0) & (age < size)
    return (idx >= 0) & (age % period < size)
