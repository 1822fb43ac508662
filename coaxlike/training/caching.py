"""Keeps compiled programs from one process to the next."""

import os

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from coaxlike._compat import setting


def cache_compilations(folder: str | os.PathLike[str] | None = None) -> str:
    """Turn on JAX's persistent cache for this process, for programs of every size.

    A later run of the same program, with any seed, then loads what this one compiles. By its own
    default JAX keeps only what took over a second, and a Python loop has many smaller programs.
    Nothing is ever removed from the folder, and it can be deleted at any time. What is loaded from
    it is run, so don't name one that other people can write to.

    Args:
        folder: By default the one that JAX is set to, as by ``JAX_COMPILATION_CACHE_DIR``, or else
            ``coaxlike`` in the user's folder for caches.

    Returns:
        The folder.

    >>> cache_compilations()  # doctest: +SKIP
    """
    chosen = (
        folder or setting("jax_compilation_cache_dir") or platformdirs.user_cache_dir("coaxlike")
    )
    path = os.path.expanduser(str(chosen))  # as a Path, gs://bucket would lose a slash
    jax.config.update("jax_compilation_cache_dir", path)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()  # JAX reads these settings only at its first compilation
    return path
