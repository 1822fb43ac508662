"""Names the inputs and the outputs of a policy's ONNX model, and has another process make it."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Space

from coaxlike._compat import setting
from coaxlike._compat.programs import pickled
from coaxlike.ops.spaces.members import map_space, safe_sample
from coaxlike.training.evaluation.onnx import converter
from coaxlike.training.evaluation.onnx.operations import REFUSAL, basic_program
from coaxlike.typing import PyTree

_NUM_ROWS = 16  # on which the model is tried


def onnx_request(
    act_on_row: Callable[..., PyTree], space: Space, carry: Sequence[Any] | None, has_key: bool
) -> converter.Request:
    """Describe an ONNX model that applies a function to each row of a batch.

    Args:
        act_on_row: Takes a row of ``(S,)`` or of ``(S, starts, carry)``, the key and the row's
            index. It returns ``A`` or ``(A, carry)``.
        space: That of the observations.
        carry: The shapes and dtypes of the carry's arrays, with a batch axis, if there is one.
        has_key: Whether the file takes a key. If not, the function gets ``None``.
    """
    batch, key = _trial_batch(space, carry), np.array([1, 2], np.uint32) if has_key else None
    row = jax.tree.map(lambda x: x[0, ...], tuple(batch.values()))
    program = basic_program(act_on_row, row, key, np.int32(0))

    on_batch, index = jax.jit(jax.vmap(act_on_row, (0, None, 0))), np.arange(_NUM_ROWS, dtype="i4")

    def act() -> PyTree:
        with jax.default_matmul_precision("highest"):  # as onnxruntime multiplies on a CPU
            return jax.device_get(on_batch(tuple(batch.values()), key, index))

    if carry is None:
        outputs = _named(A=act())
    else:  # every other row goes on from a carry that the policy made
        batch |= {"starts": index % 2 == 1, "carry": act()[1]}
        A, next_carry = act()
        outputs = _named(A=A, next_carry=next_carry)
    has_x64 = bool(setting("jax_enable_x64"))
    return converter.Request(program, _named(**batch, key=key), outputs, has_x64)


def onnx_model(request: converter.Request) -> bytes:
    """Return the contents of the file."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "request")).write_bytes(pickled(request))
        _serve_in_new_process(str(path))
        answer = pickle.loads(path.read_bytes())
    if isinstance(answer, Exception):
        raise answer
    return answer


def _trial_batch(space: Space, carry: Sequence[Any] | None) -> dict[str, PyTree]:
    def stack(part: Space, *rows: Any) -> np.ndarray:
        return np.array(rows, jax.dtypes.canonicalize_dtype(part.dtype))

    generator = np.random.default_rng(0)
    S = map_space(stack, space, *(safe_sample(space, generator) for _ in range(_NUM_ROWS)))
    if carry is None:
        return {"S": S}
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in carry):
        raise ValueError(f"{REFUSAL} Its carry has a typed key: keep jax.random.key_data of it")
    zeros = tuple(np.zeros((_NUM_ROWS, *x.shape[1:]), x.dtype) for x in carry)
    return {"S": S, "starts": np.ones(_NUM_ROWS, bool), "carry": zeros}


def _named(**trees: PyTree) -> dict[str, Any]:
    """Name each array by its path, as in ``S.board`` or ``carry.0``, and keep their order."""
    arrays = {}
    for root, tree in trees.items():
        for path, x in jax.tree.leaves_with_path({root: tree}):
            if (name := jax.tree_util.keystr(path, simple=True, separator=".")) in arrays:
                raise ValueError(f"{REFUSAL} Two of its arrays would have the name {name!r}")
            arrays[name] = x
    return arrays


def _serve_in_new_process(path: str) -> None:
    code = f"import sys, {converter.__name__} as converter; converter.serve(sys.argv[1])"
    # It finds the same packages, and leaves any accelerator to this process.
    settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "JAX_PLATFORMS": "cpu"}
    process = subprocess.run(
        [sys.executable, "-P", "-c", code, path],
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if process.returncode:
        raise RuntimeError(
            f"the process that converts to ONNX ended with status {process.returncode}:\n"
            f"{process.stderr[-2000:]}"
        )
