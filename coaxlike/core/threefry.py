"""JAX's Threefry-2x32 generator, bit for bit, written without a loop.

On a CPU, JAX lowers each draw to a ``while`` loop. One such loop makes a small program several
times slower to call, and costs microseconds in each step of a scan. Written out, the rounds fuse
with whatever uses them. The algorithm is that of Salmon et al. 2011, "Parallel random numbers:
as easy as 1, 2, 3".
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from coaxlike.typing import Key

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def encrypt(key: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Encrypt the 64-bit blocks ``(x, y)``. All are uint32, in NumPy or in JAX."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    x, y = x + schedule[0], y + schedule[1]
    for i in range(1, 6):
        for bits in _ROTATIONS[(i - 1) % 2]:
            x = x + y
            y = x ^ ((y << np.uint32(bits)) | (y >> np.uint32(32 - bits)))
        x, y = x + schedule[i % 3], y + schedule[(i + 1) % 3] + np.uint32(i)
    return x, y


_encrypt = jax.jit(encrypt)  # traced once for each shape, not once for each draw


def _blocks(key: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _encrypt(key, jnp.zeros_like(counter), counter)


def _random_bits(key: jax.Array, bit_width: int, shape: Any) -> jax.Array:
    x, y = _blocks(key, tuple(shape))
    if bit_width == 64:
        return (x.astype(jnp.uint64) << 32) | y.astype(jnp.uint64)
    return _computed_once(x ^ y, key).astype(f"uint{bit_width}")


def _computed_once(words: jax.Array, key: jax.Array) -> jax.Array:
    """The same words, divided by a 1 that XLA cannot see.

    XLA repeats cheap operations, however many, in each kernel that uses their result, which
    multiplies the time to compile. It never repeats a division.
    """
    return jax.lax.div(words, jnp.minimum(key[0] | 1, 1))


_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda key, shape: jnp.stack(_blocks(key, tuple(shape)), axis=-1),
    random_bits=_random_bits,
    fold_in=lambda key, data: jnp.stack(_encrypt(key, jnp.uint32(0), jnp.uint32(data))),
    name="threefry2x32_unrolled",
    tag="fry_unrolled",
)


def unrolled_key(data: jax.Array) -> Key:
    """The key with the given two words, for the library's own few draws."""
    return jax.random.wrap_key_data(data, impl=_UNROLLED)


def stock_key(key: Key) -> Key:
    """The same key for a user's network, where long chains of splits are better left as loops."""
    if key is None or key.dtype != _UNROLLED_DTYPE:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


_UNROLLED_DTYPE = jax.eval_shape(unrolled_key, jax.ShapeDtypeStruct((2,), np.uint32)).dtype


def key_for(function: Callable[..., Any], key: Key) -> Key:
    """A key to hand to a function: a stock one if a user wrote it, since Haiku takes no other."""
    is_ours = (getattr(function, "__module__", None) or "").startswith("coaxlike.")
    return key if is_ours else stock_key(key)
