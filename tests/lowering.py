"""Reads the program that a GPU would get, and runs its forms on a CPU. Neither needs a GPU."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

import jax


def cuda_operations(function, *args):
    """How often each operation stands in a function lowered for CUDA, with calls written out.

    A ``case`` counts as ``branch`` unless its index is a constant. A ``while`` counts as
    ``static loop`` if it compares a counter with a constant, and otherwise as ``dynamic loop``.
    """
    jitted = function if hasattr(function, "trace") else jax.jit(function)
    module = jitted.trace(*args).lower(lowering_platforms=("cuda",)).compiler_ir()
    functions = {op.name.value: op for op in module.body.operations if hasattr(op, "entry_block")}
    counted = {}

    def count_function(name):
        if name not in counted:
            counted[name] = count(functions[name].operation)
        return counted[name]

    def count(parent):
        counts = Counter()
        for region in parent.regions:
            for op in (op.operation for block in region for op in block):
                if op.name == "func.call":
                    counts += count_function(op.attributes["callee"].value)
                elif kind := _kind(op):
                    counts[kind] += 1
                counts += count(op)
        return counts

    return count_function("main")


def _kind(op):
    name = op.name.partition(".")[2]
    if name in ("case", "if"):
        return "branch" if len(op.regions) > 1 and not _is_constant(op.operands[0]) else None
    if name == "while":
        return "static loop" if _has_static_length(op) else "dynamic loop"
    return None if name in ("constant", "return") else name


def _is_constant(value):
    return str(getattr(value.owner, "name", "")) in ("stablehlo.constant", "sdy.constant")


def _has_static_length(loop):
    condition = loop.regions[0].blocks[0]
    test = list(condition)[-1].operands[0].owner
    if getattr(test, "name", "") != "stablehlo.compare":
        return False
    counter, limit = test.operands
    starts = [
        x for arg, x in zip(condition.arguments, loop.operands, strict=True) if arg == counter
    ]
    return _is_constant(limit) and any(map(_is_constant, starts))


@contextmanager
def accelerator_forms():
    """In this block, ``platform_dependent`` takes its default.

    JAX would reuse what it has traced of a jitted function, so call the function inside it.
    The list that it yields gets the name of each form that is taken.
    """
    taken = []

    def default_form(*args, default, **_):
        taken.append(default.__name__)
        return default(*args)

    with mock.patch("jax.lax.platform_dependent", default_form):
        yield taken
