"""Components that draw random numbers."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._compat import encrypt
from coaxlike.core.component import Component
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.ops import draws
from coaxlike.ops.keys import as_default_key, as_key, is_key
from coaxlike.typing import Array, Key, Seed


def seed_words(seed: Seed) -> Array:
    """An integer or a JAX key, concrete or traced, as two uint32 words."""
    if isinstance(seed, int | np.integer) and not isinstance(seed, bool):
        return np.array(divmod(int(seed) % 2**64, 2**32), np.uint32)
    if isinstance(seed, jax.Array) and is_key(seed):
        seed = jax.random.key_data(seed)
    if isinstance(seed, jax.Array | np.ndarray):
        if seed.shape == (4,) and seed.dtype == np.uint32:  # as the generator rbg has
            return encrypt(seed[:2], seed[2:])
        if seed.shape == (2,) and seed.dtype == np.uint32:
            return seed
        if seed.shape == () and jnp.issubdtype(seed.dtype, jnp.integer):
            if not isinstance(seed, jax.core.Tracer):
                return seed_words(int(seed))
            high = seed >> 32 if seed.dtype.itemsize == 8 else jnp.where(seed < 0, -1, 0)
            return jnp.stack([high.astype(jnp.uint32), seed.astype(jnp.uint32)])
    raise TypeError(f"random_seed must be an integer or one JAX key, got {seed!r}")


def derive(words: Array, purpose: str) -> jax.Array:
    """Two words unrelated to the given ones, and to those for any other purpose."""
    salt = zlib.crc32(purpose.encode())
    return encrypt(_one_stream(words), np.array([salt, 2**32 - 1 - salt], np.uint32))


def _one_stream(words: Array) -> Array:
    if words.shape != (2,):
        raise ValueError(
            f"this part was built under vmap, and is a sweep of {words.shape[:-1]} lanes. Use it "
            "under vmap, pass sweep_axes to training.run, or take one lane of its agent with "
            "jax.tree.map(lambda x: x[i], agent)."
        )
    return words


@jax.jit
def _advance(words: jax.Array) -> jax.Array:
    carry = words[1] == np.uint32(2**32 - 1)
    return words + jnp.where(np.array([False, True]) | carry, np.uint32(1), np.uint32(0))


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
        """Start the stream from another's, which moves on so that its next child differs."""
        self._key = derive(parent._key, purpose)
        self._random_seed, self._was_given_seed = parent._random_seed, parent._was_given_seed
        if parent._is_writable():
            parent._key = _advance(parent._key)

    def _next_key(self) -> Key:
        """Take a key from the stream. For use inside compiled methods."""
        words = _one_stream(self._key)
        self._key = _advance(words)
        return as_key(words)

    def _peek_key(self) -> Key:
        """A key that the stream will not give, for calls that must write nothing."""
        return as_key(~_one_stream(self._key))

    @property
    def random_seed(self) -> int | None:
        """The integer that the random stream started from, or ``None`` if it was not concrete."""
        return self._random_seed

    @property
    def rng(self) -> Key:
        """A new random key each time that it is read: a raw one, where JAX's settings allow."""
        return self._draw_key()

    @compiled
    def _draw_key(self) -> Key:
        return as_default_key(draws.fold_in(self._next_key(), 0))
