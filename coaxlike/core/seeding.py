"""Components that draw random numbers."""

import numpy as np

from coaxlike.core.closure_keys import closure_key, note_draw
from coaxlike.core.component import Component
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.ops.sampling import draws
from coaxlike.ops.sampling.keys import (
    advance,
    as_default_key,
    as_key,
    derive,
    one_stream,
    seed_words,
)
from coaxlike.typing import Key, Seed


class Seeded(Component):
    """A component with a random stream of its own.

    The stream's keys are a 64-bit counter that starts at a hash of the seed. Threefry is a block
    cipher, so keys in a row give unrelated draws, and a key that goes unused costs no hashing.
    """

    _key = State(per_device=True)
    _random_seed: int | None
    _was_given_seed = True

    def _seed(self, random_seed: Seed, purpose: str) -> None:
        """Start the stream. Parts of different purposes get unrelated streams from one seed."""
        self._was_given_seed = random_seed is not None
        if random_seed is None:
            random_seed = np.random.randint(2**31)
        self._key = derive(seed_words(random_seed), purpose)
        self._random_seed = int(random_seed) if isinstance(random_seed, int | np.integer) else None

    def _seed_from(self, parent: "Seeded", purpose: str) -> None:
        """Derive the stream from a parent's, and advance that so that its next child differs."""
        self._key = derive(parent._key, purpose)
        self._random_seed, self._was_given_seed = parent._random_seed, parent._was_given_seed
        if parent._is_writable():
            parent._key = advance(parent._key)

    def _next_key(self) -> Key:
        """Take a key from the stream. For use inside compiled methods."""
        if (key := closure_key(self)) is not None:
            note_draw()
            return key
        words = one_stream(self._key)
        self._key = advance(words)
        return as_key(words)

    def _peek_key(self) -> Key:
        """Return a key outside the stream without advancing it, for calls that write nothing."""
        return as_key(~one_stream(self._key))

    @property
    def random_seed(self) -> int | None:
        """The integer that the random stream started from, or ``None`` if it was not concrete."""
        return self._random_seed

    @property
    def rng(self) -> Key:
        """A new random key each time that it is read. It is raw, where JAX's settings allow."""
        self._memo.has_given_key = True
        return self._draw_key()

    @compiled
    def _draw_key(self) -> Key:
        note_draw()
        return as_default_key(draws.fold_in(self._next_key(), 0))
