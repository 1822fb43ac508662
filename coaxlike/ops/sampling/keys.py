"""Converts between the forms of random keys. A component's stream is held as two uint32 words."""

import zlib
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.jit import seldom_run
from coaxlike._compat import encrypt
from coaxlike.typing import Array, Key, Seed

_encrypt = seldom_run(encrypt)


def is_key(x: object) -> bool:
    if not isinstance(x, jax.Array | jax.ShapeDtypeStruct):
        return False
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_key(words: Array) -> Key:
    """Wrap two words as a Threefry key. With ``rbg``, a sweep would differ from separate runs."""
    return jax.random.wrap_key_data(cast(jax.Array, words), impl="threefry2x32")


def as_default_key(key: Key) -> Key:
    """Return a raw key, as coax's programs expect, unless JAX is set to refuse or misread one."""
    is_usual = jax.default_prng_impl.value == "threefry2x32"
    return jax.random.key_data(key) if is_usual and jax.legacy_prng_key.value == "allow" else key


def seed_words(seed: Seed) -> Array:
    """Convert an integer or a JAX key, concrete or traced, to two uint32 words."""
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
    """Derive two words that are unrelated to the given ones, and to those of any other purpose."""
    salt = zlib.crc32(purpose.encode())
    return _encrypt(one_stream(words), np.array([salt, 2**32 - 1 - salt], np.uint32))


def one_stream(words: Array) -> Array:
    """Return the words, after checking that they are one stream and not those of a sweep."""
    if words.shape != (2,):
        raise ValueError(
            f"this part was built under vmap, and is a sweep of {words.shape[:-1]} members. "
            "Use it under vmap, pass sweep_axes to training.run, or take one member with "
            "jax.tree.map(lambda x: x[i], agent)."
        )
    return words


@jax.jit
def advance(words: jax.Array) -> jax.Array:
    """Add 1 to the 64-bit counter that two words hold."""
    carry = words[1] == np.uint32(2**32 - 1)
    return words + jnp.where(np.array([False, True]) | carry, np.uint32(1), np.uint32(0))


def is_like_keys(x: object, shape: tuple[int, ...] = ()) -> bool:
    """Return whether a value has the form of keys of this shape, typed or as pairs of uint32."""
    form = getattr(x, "shape", None), getattr(x, "dtype", None)
    return form[0] == shape if is_key(x) else form == ((*shape, 2), np.uint32)
