"""What runs in the process that converts.

jax2onnx replaces functions of JAX, Flax and Equinox for all threads while it converts, and some of
them for good, such as ``jnp.cumsum``. So the user's process never imports it.
"""

import pickle
import traceback
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from coaxlike._base.extras import import_extra
from coaxlike.training.evaluation.onnx.operations import REFUSAL

_TOLERANCE = 0.01  # as a share of an output's largest value. It leaves room for 16-bit networks


class Request(NamedTuple):
    """A program for one row, and the names that the file gives to its inputs and outputs."""

    program: ClosedJaxpr  # it takes the row's index after the inputs
    inputs: dict[str, np.ndarray]  # a batch to try the file on. Only "key" has no batch axis
    outputs: dict[str, np.ndarray]  # what the policy gives for that batch
    has_x64: bool


def serve(path: str) -> None:
    """Replace a file that holds a pickled request by the pickled model, or the error to raise."""
    answer: bytes | Exception
    try:
        request = pickle.loads(Path(path).read_bytes())
        with jax.enable_x64(request.has_x64):
            answer = _convert(request)
    except ImportError as error:
        answer = ImportError(f"jax2onnx cannot start, with JAX {jax.__version__}: {error}")
    except Exception as error:
        answer = ValueError(f"{REFUSAL} {_cause_of(error)}")
    Path(path).write_bytes(pickle.dumps(answer))


def _cause_of(error: Exception) -> str:
    """Return an error's text, with the operation that was being converted if there was one."""
    held = [frame.f_locals.get("eqn") for frame, _ in traceback.walk_tb(error.__traceback__)]
    names = [eqn.primitive.name for eqn in held if isinstance(eqn, JaxprEqn)]
    return f"jax2onnx fails on JAX's operation {names[-1]!r}: {error}" if names else str(error)


def _convert(request: Request) -> bytes:
    jax2onnx, ir = import_extra("jax2onnx", "onnx"), import_extra("onnx_ir", "onnx")
    import_extra("flax.nnx", "onnx")  # if this fails, jax2onnx goes on to an obscure error
    axes = [None if name == "key" else 0 for name in request.inputs]

    def on_batch(*inputs: jax.Array) -> list[jax.Array]:
        index = jax.lax.iota(np.int32, inputs[0].shape[0])
        return jax.vmap(jaxpr_as_fun(request.program), [*axes, 0])(*inputs, index)

    forms = [
        jax.ShapeDtypeStruct(x.shape if axis is None else ("batch", *x.shape[1:]), x.dtype)
        for x, axis in zip(request.inputs.values(), axes, strict=True)
    ]
    model = jax2onnx.to_onnx(
        on_batch,
        forms,
        model_name="policy",
        # JAX makes a random float from its bits, and only a recent operator set has BitCast.
        opset=26 if "bitcast_convert_type" in str(request.program) else 21,
        input_names=list(request.inputs),
        output_names=list(request.outputs),
        return_mode="ir",
    )
    # A loop keeps constants that it does not use, and onnxruntime would warn of each.
    passes = import_extra("onnx_ir.passes.common", "onnx")
    passes.LiftSubgraphInitializersToMainGraphPass()(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    contents: bytes = ir.to_proto(model).SerializeToString()
    _try_out(contents, request)
    return contents


def _try_out(contents: bytes, request: Request) -> None:
    """Raise unless onnxruntime gets the expected outputs from the model, at two batch sizes."""
    onnxruntime = import_extra("onnxruntime", "onnx")
    try:
        session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
        trials = []
        for rows in slice(None), slice(1):
            given = {name: x if name == "key" else x[rows] for name, x in request.inputs.items()}
            trials.append((rows, session.run(list(request.outputs), given)))
    except Exception as error:  # its errors have no base class of their own
        raise ValueError(f"onnxruntime cannot run what jax2onnx made: {error}") from error
    for rows, results in trials:
        for (name, expected), got in zip(request.outputs.items(), results, strict=True):
            _compare(name, got, expected[rows])


def _compare(name: str, got: np.ndarray, right: np.ndarray) -> None:
    problem = f"What jax2onnx made gives another {name} than JAX does"
    if (got.shape, got.dtype) != (right.shape, right.dtype):
        raise ValueError(f"{problem}: {got.dtype}{got.shape} for {right.dtype}{right.shape}")
    is_right = got == right
    if jnp.issubdtype(right.dtype, jnp.inexact):
        scale = np.abs(right[np.isfinite(right)]).max(initial=1e-3)
        is_right = np.isclose(got, right, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
    wrong = [i for i, row in enumerate(is_right) if not row.all()]
    if len(wrong) > 1:  # in one row, rounding may have tipped a choice
        raise ValueError(
            f"{problem}, in {len(wrong)} of {len(right)} rows. In one it gives {got[wrong[0]]}, "
            f"and JAX gives {right[wrong[0]]}"
        )
