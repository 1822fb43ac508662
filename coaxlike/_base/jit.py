"""Variants of ``jax.jit``: one to pickle, and one that compiles quickly."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

from coaxlike._base.checks import is_eager
from coaxlike._compat import options

_Argnums = int | Sequence[int]


def jit(
    func: Callable[..., Any], static_argnums: _Argnums = (), donate_argnums: _Argnums = ()
) -> Callable[..., Any]:
    """Apply :func:`jax.jit`, so that pickle can save the result whenever it can save ``func``.

    The result keeps the signature of ``func``, and has the three arguments as attributes. After
    loading, it compiles again at the first call.

    Args:
        static_argnums: The positions of the arguments that are constants when compiling.
        donate_argnums: The positions of the arguments whose memory the results may take over.

    >>> import operator, pickle
    >>> power = pickle.loads(pickle.dumps(jit(operator.pow, static_argnums=1)))
    >>> float(power(2.0, 3))
    8.0
    """
    return _Jitted(func, static_argnums, donate_argnums)


class _Jitted:
    def __init__(
        self, func: Callable[..., Any], static_argnums: _Argnums, donate_argnums: _Argnums
    ) -> None:
        self._compiled = jax.jit(func, static_argnums=static_argnums, donate_argnums=donate_argnums)
        self.func, self.static_argnums, self.donate_argnums = func, static_argnums, donate_argnums
        functools.update_wrapper(self, func, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # Used as a decorator, this object has taken the name by which pickle would look for func.
        name = getattr(self.func, "__qualname__", "")
        module = inspect.getmodule(self.func)
        if getattr(module, name, None) is self and self.func.__module__ != "__main__":
            return name
        return jit, (self.func, self.static_argnums, self.donate_argnums)

    def __repr__(self) -> str:
        return f"jit({self.func!r})"


def seldom_run(func: Callable[..., Any]) -> Callable[..., Any]:
    """Apply :func:`jax.jit` with little optimisation, for code such as an initialiser."""
    nested = jax.jit(func)  # JAX takes options only for a whole program
    whole = functools.cache(lambda: jax.jit(func, compiler_options=options.for_seldom_run()))
    return lambda *args: (whole() if is_eager() else nested)(*args)
