"""Functions of ``jax.random`` that compile without a loop, and give the same bits.

On a CPU, JAX lowers each Threefry draw to a ``while`` loop. One such loop makes a small program
several times slower to call, and costs microseconds in each step of a scan. Written out, the
rounds fuse with whatever uses them. Any other platform gets JAX's own code, which has no loop
there. Keys come in and go out as JAX's own, so nothing outside this file can tell. The algorithm
is that of Salmon et al. 2011, "Parallel random numbers: as easy as 1, 2, 3".
"""

import math
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from coaxlike.ops.sampling.keys import as_key, is_key
from coaxlike.typing import Key

P = ParamSpec("P")

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


@jax.jit  # traced once for each shape, not once for each draw
def encrypt_blocks(
    key: jax.Array | Sequence[jax.Array], x: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Encrypt the 64-bit blocks ``(x, y)``. All are uint32."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    x, y = x + schedule[0], y + schedule[1]
    for i in range(1, 6):
        for bits in _ROTATIONS[(i - 1) % 2]:
            x = x + y
            y = x ^ ((y << np.uint32(bits)) | (y >> np.uint32(32 - bits)))
        x, y = x + schedule[i % 3], y + schedule[(i + 1) % 3] + np.uint32(i)
    return x, y


def _blocks(key: jax.Array, shape: Sequence[int]) -> tuple[jax.Array, jax.Array]:
    counter = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    return encrypt_blocks(key, jnp.zeros_like(counter), counter)


def _computed_once(words: jax.Array, key: jax.Array) -> jax.Array:
    """Divide the words by a 1 that XLA cannot see, so that it computes them only once.

    XLA repeats cheap operations, however many, in each kernel that uses their result, which
    multiplies the time to compile. It never repeats a division.
    """
    return jax.lax.div(words, jnp.minimum(key[0] | 1, 1))


def _random_bits(key: jax.Array, bit_width: int, shape: Sequence[int]) -> jax.Array:
    dtype = f"uint{bit_width}"

    def unrolled(key: jax.Array) -> jax.Array:
        x, y = _blocks(key, shape)
        if bit_width == 64:
            return (x.astype(dtype) << 32) | y.astype(dtype)
        return _computed_once(x ^ y, key).astype(dtype)

    return jax.lax.platform_dependent(
        key, cpu=unrolled, default=lambda key: jax.random.bits(as_key(key), shape, dtype)
    )


def _split(key: jax.Array, shape: Sequence[int]) -> jax.Array:
    return jax.lax.platform_dependent(
        key,
        cpu=lambda key: _computed_once(jnp.stack(_blocks(key, shape), axis=-1), key),
        default=lambda key: jax.random.key_data(jax.random.split(as_key(key), tuple(shape))),
    )


def _fold_in(key: jax.Array, data: jax.Array | int) -> jax.Array:
    return jax.lax.platform_dependent(
        key,
        jnp.uint32(data),
        cpu=lambda key, data: _computed_once(
            jnp.stack(encrypt_blocks(key, jnp.uint32(0), data)), key
        ),
        default=lambda key, data: jax.random.key_data(jax.random.fold_in(as_key(key), data)),
    )


# JAX traces these as it lowers a program, and then only for the draws whose results are used.
_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="threefry2x32_unrolled",
    tag="fry_unrolled",
)


def without_loop(
    function: Callable[Concatenate[Key, P], jax.Array],
) -> Callable[Concatenate[Key, P], jax.Array]:
    """Make a function of ``jax.random`` use the unrolled generator when it is traced."""

    def call(key: Key, /, *args: P.args, **kwargs: P.kwargs) -> jax.Array:
        is_traced = isinstance(key, jax.core.Tracer) and jax.threefry_partitionable.value
        if not (is_traced and is_key(key) and jax.random.key_impl(key) == "threefry2x32"):
            return function(key, *args, **kwargs)
        unrolled = jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED)
        result = function(unrolled, *args, **kwargs)
        return as_key(jax.random.key_data(result)) if is_key(result) else result

    return call


split = without_loop(jax.random.split)
fold_in = without_loop(jax.random.fold_in)
bits = without_loop(jax.random.bits)
uniform = without_loop(jax.random.uniform)
normal = without_loop(jax.random.normal)
choice = without_loop(jax.random.choice)
randint = without_loop(jax.random.randint)


def separate_keys(key: Key, number: int) -> list[Key]:
    """Return the keys of ``split``, each computed alone, which a GPU does in one kernel less."""
    return [fold_in(key, i) for i in range(number)]
