"""Four CPU devices, for the tests that need several whatever the back end is."""

import jax


def cpus():
    return jax.devices("cpu")
