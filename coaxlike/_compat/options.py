"""Chooses XLA's options for the programs that the library compiles."""

import functools
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from coaxlike._compat import cpu_threads, has_accelerator

Options = dict[str, Any]

#: How XLA is to compile the loop of a run for a GPU.
GPU_LOOP_OPTIONS: Options = {
    # Otherwise it copies an array that is written in place, such as replay, round each branch.
    "xla_gpu_copy_insertion_use_region_analysis": True,
    # With WHILE, a loop of traced length does not wait for the host. The rest are XLA's defaults,
    # which must be repeated, since this option replaces the whole list.
    "xla_gpu_enable_command_buffer": (
        "WHILE,CONDITIONAL,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,FUSION"
    ),
}

# A product of fewer multiplications takes less time than it does to wake a thread. XLA's newer
# library of kernels, YNNPACK, often leaves one on a single thread up to the second size.
_WORTH_A_THREAD, _SHARED_BY_YNNPACK = 2**20, 2**24
_MANY_ELEMENTS = 2**16  # in the result of any other operation that is worth a thread
_WIDE = 64  # rows and columns


class _Product(NamedTuple):
    """A matrix product or a convolution in a program."""

    size: int  # in multiplications
    is_plain: bool  # whether it is of just two matrices, neither of them narrow
    times: int  # that it runs, as far as the lengths of loops are known


def is_large(eqn: JaxprEqn) -> bool:
    """Return whether an operation of an eager call gains from being split among threads."""
    if eqn.primitive.name.startswith(("scatter", "dynamic_update_slice")):  # written in place
        return False
    arrays: list[Any] = [var.aval for var in eqn.outvars]
    return any(math.prod(getattr(x, "shape", ())) > _MANY_ELEMENTS for x in arrays)


def for_call(is_small: bool) -> Options | None:
    """Return the options for an eager call on a CPU.

    Between such calls XLA's threads sleep. To wake one takes longer than any operation on a small
    network does.
    """
    unsplit = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"} if is_small else {}
    return _usable(_for_cpu(in_turn=True, has_eigen_products=False) | unsplit)


def for_loop(jaxpr: Any) -> Options | None:
    """Return the options for the loop of a run, given its program."""
    if has_accelerator():
        return _usable(GPU_LOOP_OPTIONS if jax.default_backend() == "gpu" else {})
    products = list(_products(jaxpr))
    is_small = bool(products) and all(x.size < _WORTH_A_THREAD for x in products)
    if is_small or cpu_threads() == 1:
        return _usable(_for_cpu(in_turn=True, has_eigen_products=False))
    between = (x for x in products if _WORTH_A_THREAD <= x.size < _SHARED_BY_YNNPACK)
    suits_eigen = sum(x.size * x.times for x in between if x.is_plain)
    total = sum(x.size * x.times for x in products)
    return _usable(_for_cpu(in_turn=False, has_eigen_products=suits_eigen > 0.75 * total))


def for_seldom_run() -> Options | None:
    """Return the options to compile a CPU program as soon as can be, however slowly it runs."""
    older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return None if has_accelerator() else _usable({"xla_backend_optimization_level": 0, **older})


def _for_cpu(in_turn: bool, has_eigen_products: bool) -> Options:
    """Return the options for a CPU.

    Args:
        in_turn: Whether to run one operation after another. A large one still uses every core.
        has_eigen_products: Whether matrix products are left to XLA's older library, Eigen, which
            shares smaller ones among threads, but is slower at narrow ones and at batches of them.
    """
    # A lower level of optimisation would compile a tenth sooner, but slow a tree search by 30%.
    # Convolutions are left out of this list, because Eigen's are up to four times as fast.
    by_ynnpack = ["REDUCE"] if has_eigen_products else ["REDUCE", "INDIVIDUAL_DOT"]
    options = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_experimental_ynn_fusion_type": ",".join(
            f"LIBRARY_FUSION_TYPE_{kind}" for kind in by_ynnpack
        ),
    }
    order = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"} if in_turn else {}
    return options | order


def _products(jaxpr: Any, times: int = 1) -> Iterator[_Product]:
    for eqn in jaxpr.eqns:
        if eqn.primitive.name in ("dot_general", "conv_general_dilated"):
            right, result = eqn.invars[1].aval, eqn.outvars[0].aval
            axes = eqn.params["dimension_numbers"]
            is_dot = eqn.primitive.name == "dot_general"
            summed = axes[0][1] if is_dot else axes.rhs_spec[1:]
            size = result.size * math.prod(right.shape[axis] for axis in summed)
            is_plain = is_dot and not axes[1][0] and min(right.shape, default=0) >= _WIDE
            yield _Product(size, is_plain and min(result.shape, default=0) >= _WIDE, times)
        rounds = eqn.params["length"] if eqn.primitive.name == "scan" else 1
        for inner in jaxprs_in_params(eqn.params):
            yield from _products(inner, times * rounds)


def _usable(options: Options) -> Options | None:
    """Leave out the options that the user has set, and those that this XLA does not know."""
    flags = os.environ.get("XLA_FLAGS", "")
    unset = tuple((name, x) for name, x in options.items() if f"--{name}" not in flags)
    return dict(unset if _are_known(unset) else filter(lambda x: _are_known((x,)), unset)) or None


@functools.cache
def _are_known(options: tuple[tuple[str, Any], ...]) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
