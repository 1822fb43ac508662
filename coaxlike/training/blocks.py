"""Cuts a chunk into blocks of steps that an accelerator runs without waiting for the host.

The host must read a flag from the device at each branch, and in each round of a loop whose length
is traced. So a block has a static length, and the conditions that follow from the step number are
worked out beforehand. A step in no block goes through the general program, which has both waits.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

#: The values of a step's conditions, in turn. ``None`` is one that depends on the agent.
Known = tuple[bool | None, ...]

_LONGEST = 100  # steps enough to hide a dispatch, and few enough to fit between rare events
_SHORTEST = 16  # a shorter chunk goes a step at a time, so that an odd length compiles nothing
_LONGEST_PERIOD = 32
# Each kind of block is a program to compile, with a copy of the step for each part of its pattern.
_MOST_KINDS, _MOST_PARTS = 4, 3


class Block(NamedTuple):
    """So many times a pattern, each part of which is some steps with the same conditions."""

    pattern: tuple[tuple[Known, int], ...]
    repeats: int

    @property
    def period(self) -> int:
        return sum(length for _, length in self.pattern)


class Piece(NamedTuple):
    """One dispatch: of a block, or of the general program."""

    block: Block | None
    start: int
    stop: int


class Planner:
    """Plans the chunks of one run.

    Attributes:
        chunk_size: The length of its longest chunk.
    """

    def __init__(self, chunk_size: int) -> None:
        self.chunk_size = chunk_size
        self._size = 1 if chunk_size < _SHORTEST else chunk_size // -(-chunk_size // _LONGEST)
        self._kinds: set[Block] = set()

    def pieces(self, start: int, table: np.ndarray, is_known: list[bool]) -> list[Piece]:
        """The pieces of a chunk, in order.

        Args:
            start: Its first step.
            table: Bools, with a row for each step and a column for each condition that is known.
            is_known: For each of the step's conditions, whether it is.
        """
        periods, pieces, done = self._periods(start, table), [], 0
        for i in np.flatnonzero(periods).tolist():
            if i < done or not (block := self._block(table[i : i + periods[i]], is_known)):
                continue
            if i > done:
                pieces.append(Piece(None, start + done, start + i))
            done = i + block.period * block.repeats
            pieces.append(Piece(block, start + i, start + done))
        if done < len(table):
            pieces.append(Piece(None, start + done, start + len(table)))
        return pieces

    def _periods(self, start: int, table: np.ndarray) -> np.ndarray:
        """For each step, the least period of a block that starts there, or 0 if none can."""
        periods = np.zeros(len(table), int)
        longest = 1 if (table == table[0]).all() else min(self._size // 2, _LONGEST_PERIOD)
        for period in range(max(longest, 1), 0, -1):
            length = self._size // period * period
            breaks = np.append(0, (table[period:] != table[:-period]).any(axis=1).cumsum())
            # From a multiple of the period, so that every chunk finds the same pattern.
            firsts = np.arange(-start % period, len(table) - length + 1, period)
            periods[firsts[breaks[firsts] == breaks[firsts + length - period]]] = period
        return periods

    def _block(self, rows: np.ndarray, is_known: list[bool]) -> Block | None:
        def spread(row: list[bool]) -> Known:
            values = iter(row)
            return tuple(next(values) if known else None for known in is_known)

        if any((rows == np.roll(rows, i, axis=0)).all() for i in range(1, len(rows) // 2 + 1)):
            return None  # a shorter pattern, whose own block just failed to fit
        pattern = tuple((spread(row), len([*same])) for row, same in groupby(rows.tolist()))
        block = Block(pattern, self._size // len(rows))
        if len(pattern) <= _MOST_PARTS and len(self._kinds) < _MOST_KINDS:
            self._kinds.add(block)
        return block if block in self._kinds else None
