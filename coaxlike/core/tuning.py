"""Compiles a whole program, with some operations swapped for forms that a CPU runs faster.

They come from users' networks and from differentiation, so only the traced program shows them.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from coaxlike._compat import has_accelerator, options
from coaxlike._compat.rewriting import JaxprEqn, rewritten
from coaxlike.ops.sampling.draws import without_loop

# Below these sizes, the gain is not worth a kernel more to compile.
_MANY_BITS, _MANY_ROWS = 4096, 64
# Beyond these, XLA's own form is as fast.
_FEW_TERMS, _FEW_UNITS = 4, 128


class _IsLarge(Exception):
    """A program that was being compiled for one thread has an operation that is worth several."""


def whole_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """Apply ``jax.jit`` to an eager call, and donate its first argument.

    XLA's options are fixed before a program is traced. So on a CPU it is first compiled for small
    arrays, and if a call ever brings large ones, it is compiled for those from then on.
    """
    if has_accelerator():
        return _jit(function, None)
    jitted = _jit(rewritten(function, _faster_if_small), options.for_call(is_small=True))

    def call(*args: Any) -> Any:
        nonlocal jitted
        try:
            return jitted(*args)
        except _IsLarge:  # it was only being traced, so nothing has run
            tuned = rewritten(function, partial(_faster, is_eager=True))
            jitted = _jit(tuned, options.for_call(is_small=False))
        return jitted(*args)

    return call


def whole_loop(function: Callable[..., Any], *args: Any) -> Any:
    """Apply ``jax.jit`` to the loop of a run, and donate its first argument.

    The loop is traced at once with ``args``, since the sizes in it decide XLA's options.
    """
    if not has_accelerator():
        function = rewritten(function, partial(_faster, is_eager=False))
    return _jit(function, options.for_loop(_jit(function, None).trace(*args).jaxpr.jaxpr))


def _jit(function: Callable[..., Any], chosen: options.Options | None) -> Any:
    return jax.jit(function, donate_argnums=0, compiler_options=chosen)


def _faster_if_small(eqn: JaxprEqn) -> Callable[..., jax.Array] | None:
    if options.is_large(eqn):
        raise _IsLarge
    return _faster(eqn, is_eager=True)


def _faster(eqn: JaxprEqn, is_eager: bool) -> Callable[..., jax.Array] | None:
    if eqn.primitive.name not in ("random_bits", "dot_general", "conv_general_dilated"):
        return None
    arrays: list[Any] = [var.aval for var in (*eqn.invars, *eqn.outvars)]
    if any(x.sharding.mesh.explicit_axes for x in arrays):  # each step would need a sharding
        return None
    if eqn.primitive.name == "random_bits":
        # As for a mask of dropout. Small draws for each of many keys would get slower.
        is_large = math.prod(eqn.params["shape"]) >= _MANY_BITS and arrays[-1].dtype == np.uint32
        return without_loop(partial(eqn.primitive.bind, **eqn.params)) if is_large else None
    if eqn.primitive.name == "conv_general_dilated":
        is_last = eqn.params["dimension_numbers"] == _channels_last(arrays[0].ndim)
        is_fast = is_last and eqn.params["batch_group_count"] == 1
        return None if is_fast else partial(_with_channels_last, **eqn.params)

    (left, right), batch = eqn.params["dimension_numbers"]
    precision, lead = eqn.params["precision"], len(batch[0])
    is_plain = all(x.ndim == lead + 2 and x.dtype == np.float32 for x in arrays)
    if (
        not is_plain
        or set(batch) != {tuple(range(lead))}
        or not isinstance(precision, tuple | None)
    ):
        return None
    [i], [j] = left, right
    terms, shape = arrays[0].shape[i], arrays[-1].shape[lead:]
    # A narrow result may feed another such product, and XLA would fuse the chain and repeat its
    # work. An eager call would gain little, and take a tenth longer to compile.
    if 0 < terms <= _FEW_TERMS < min(shape) and not (is_eager or lead):
        return partial(_written_out, i=i, j=j)
    if i == j == lead and terms >= _MANY_ROWS and max(shape) <= _FEW_UNITS:
        return partial(_over_rows, precision=precision)
    return None


def _written_out(x: jax.Array, y: jax.Array, i: int, j: int) -> jax.Array:
    """Multiply matrices as a sum of outer products, which fuses with a bias and an activation."""
    terms = (
        lax.index_in_dim(x, k, i, False)[:, None] * lax.index_in_dim(y, k, j, False)[None]
        for k in range(x.shape[i])
    )
    return reduce(lax.add, terms)


def _over_rows(x: jax.Array, y: jax.Array, precision: lax.PrecisionLike) -> jax.Array:
    """Compute ``x.T @ y``, as in the gradient of a layer's weights.

    XLA's fast kernel takes no transposed ``x``, so the narrower matrix is transposed first. The
    barriers keep XLA from folding that back into the product.
    """
    is_swapped = y.shape[-1] <= x.shape[-1]
    narrow, wide = (y, x) if is_swapped else (x, y)
    product = jnp.matmul(lax.optimization_barrier(narrow.mT), wide, precision=precision)
    product = lax.optimization_barrier(product)
    return product.mT if is_swapped else product


def _channels_last(ndim: int) -> lax.ConvDimensionNumbers:
    """Return the layout that is NHWC and HWIO in two dimensions."""
    data = 0, ndim - 1, *range(1, ndim - 1)
    return lax.ConvDimensionNumbers(data, (ndim - 1, ndim - 2, *range(ndim - 2)), data)


def _with_channels_last(
    x: jax.Array, w: jax.Array, dimension_numbers: lax.ConvDimensionNumbers, **params: Any
) -> jax.Array:
    """Convolve in the only layout for which XLA has fast kernels.

    The gradients of a convolution have other layouts. XLA converts those itself, but not inside a
    loop or a branch, where they then take ten times as long.
    """
    old, new = dimension_numbers, _channels_last(x.ndim)
    x, w = jnp.moveaxis(x, old.lhs_spec, new.lhs_spec), jnp.moveaxis(w, old.rhs_spec, new.rhs_spec)
    if (groups := params["batch_group_count"]) > 1:
        # This is the gradient of an ensemble's weights. XLA has no kernel for groups of rows, and
        # would take fifty times as long as for groups of channels.
        x = jnp.moveaxis(x.reshape(groups, len(x) // groups, *x.shape[1:]), 0, -2)
        x = lax.collapse(x, x.ndim - 2)
        params |= {"batch_group_count": 1, "feature_group_count": groups}
    operands = lax.optimization_barrier((x, w))
    y = lax.conv_general_dilated_p.bind(*operands, dimension_numbers=new, **params)
    return jnp.moveaxis(lax.optimization_barrier(y), new.out_spec, old.out_spec)
