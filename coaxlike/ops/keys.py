"""The forms of random keys."""

import jax

from coaxlike.typing import Array, Key


def is_key(x: object) -> bool:
    if not isinstance(x, jax.Array | jax.ShapeDtypeStruct):
        return False
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_key(words: Array) -> Key:
    """The Threefry key of two words. Under ``rbg``, a sweep's lane would differ from a lone run."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def as_default_key(key: Key) -> Key:
    """A raw key, as programs for coax expect, unless JAX is set to refuse or to misread one."""
    is_usual = jax.config.jax_default_prng_impl == "threefry2x32"
    return (
        jax.random.key_data(key) if is_usual and jax.config.jax_legacy_prng_key == "allow" else key
    )
