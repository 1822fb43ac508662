"""The forms of random keys."""

from typing import cast

import jax

from coaxlike.typing import Array, Key


def is_key(x: object) -> bool:
    if not isinstance(x, jax.Array | jax.ShapeDtypeStruct):
        return False
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_key(words: Array) -> Key:
    """The Threefry key of two words. Under ``rbg``, a sweep's lane would differ from a lone run."""
    return jax.random.wrap_key_data(cast(jax.Array, words), impl="threefry2x32")


def as_default_key(key: Key) -> Key:
    """A raw key, as programs for coax expect, unless JAX is set to refuse or to misread one."""
    is_usual = jax.default_prng_impl.value == "threefry2x32"
    return jax.random.key_data(key) if is_usual and jax.legacy_prng_key.value == "allow" else key
