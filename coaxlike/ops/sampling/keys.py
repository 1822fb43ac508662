"""Makes random keys from seeds and from other keys. A stream is held as two uint32 words."""

import math
import zlib
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.jit import seldom_run
from coaxlike._compat import encrypt
from coaxlike.typing import Array, Key, Seed

_encrypt = seldom_run(encrypt)

_STRIDES = np.array([0xB5297A4D, 0x68E31DA5], np.uint32)  # odd, so that their multiples differ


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


def subkey(key: Key, index: jax.Array | int) -> Key:
    """Return a key whose draws are unrelated to those of ``key`` and of any other index.

    This stands in for ``jax.random.fold_in``, which runs the whole cipher. Each draw runs that
    anyway, so keys need only differ, and a few operations that fuse with the draw see to that.
    """
    return _children(key, np.uint32(index) if isinstance(index, int) else index.astype(np.uint32))


def subkeys(key: Key, shape: int | tuple[int, ...] = 2) -> Key:
    """Return :func:`subkey` for each index of an array of this shape, as ``split`` would."""
    shape = shape if isinstance(shape, tuple) else (shape,)
    return _children(key, jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape))


@jax.jit
def _children(key: Key, indices: Array) -> Key:
    words = jax.random.key_data(key)
    if words.ndim != 1:
        raise ValueError(f"expected one random key, got an array {words.shape[:-1]} of them")
    # The mixing is one to one, and keeps the subkeys of related keys from meeting. It is the
    # finaliser of MurmurHash3 (Appleby 2011).
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        words = (words ^ (words >> np.uint32(shift))) * np.uint32(factor)
    words = jax.lax.broadcast(words ^ (words >> np.uint32(16)), indices.shape)
    strides = jax.lax.broadcast(np.resize(_STRIDES, words.shape[-1]), indices.shape)
    words += (indices[..., None] + np.uint32(1)) * strides
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key)) if is_key(key) else words


def is_like_keys(x: object, shape: tuple[int, ...] = ()) -> bool:
    """Return whether a value has the form of keys of this shape, typed or as pairs of uint32."""
    form = getattr(x, "shape", None), getattr(x, "dtype", None)
    return form[0] == shape if is_key(x) else form == ((*shape, 2), np.uint32)
