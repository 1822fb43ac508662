"""Gives each peer a virtual environment of its own."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness.measuring import environment

REQUIREMENTS = Path(__file__).parents[1] / "peers" / "requirements"

_DESCRIBE_GPU = """
import importlib.metadata, re, jax
kind = jax.devices("cuda")[0].device_kind
names = " ".join(package.name for package in importlib.metadata.distributions())
cuda = re.search(r"jax.(cuda[0-9]+).plugin", names)[1]
print(f"{kind}\\njax[{cuda}]=={jax.__version__}")
"""

_DESCRIBE_COMPILER = """
from importlib.metadata import version
for name in "jax", "jaxlib", "jax-cuda13-pjrt", "jax-cuda13-plugin", "nvidia-cuda-nvcc":
    print(f"{name}=={version(name)}")
"""


def python_of(peer: str, folder: Path) -> Path:
    return (folder / peer / "bin" / "python").absolute()


def gpu_of(python: str) -> tuple[str, str]:
    """The GPU that a Python's JAX runs on, and the requirement that gives a peer the same JAX."""
    arguments = [python, "-c", _DESCRIBE_GPU]
    found = subprocess.run(arguments, env=environment("cuda"), capture_output=True, text=True)
    if found.returncode:
        raise RuntimeError(
            f"the JAX of {python} cannot use an NVIDIA GPU. Install jax[cuda12] or jax[cuda13], "
            f"or add --small to try these rows on a CPU. It said:\n{found.stderr[-500:]}"
        )
    kind, requirement = found.stdout.splitlines()[-2:]
    return kind, requirement


def compiler_of(python: str) -> list[str]:
    """The requirements that give a peer the same JAX, and the same compiler for CUDA."""
    found = subprocess.run([python, "-c", _DESCRIBE_COMPILER], capture_output=True, text=True)
    if found.returncode:
        raise RuntimeError(
            f"to count kernels, {python} needs what benchmarks/README.md lists under Kernels. "
            f"It said:\n{found.stderr[-500:]}"
        )
    return found.stdout.split()


def install(peer: str, folder: Path, base_python: str, more: Sequence[str] = ()) -> str:
    """The Python of the peer's environment, which is made unless it is there with the same pins."""
    venv = folder / peer
    python, stamp = str(python_of(peer, folder)), venv / "installed.txt"
    files = [REQUIREMENTS / f"{peer}.txt", *REQUIREMENTS.glob(f"{peer}-no-deps.txt")]
    pins = [line for file in files for line in file.read_text().splitlines() if line[:1] != "#"]
    pins += more
    if stamp.exists() and stamp.read_text().splitlines() == pins:
        return python
    if peer == "coax" and not _is_3_11(base_python):
        raise RuntimeError("coax's pins need Python 3.11: name one with --peer-python")

    print(f"installing {peer} in {venv}", file=sys.stderr)
    _run(base_python, "-m", "venv", str(venv))
    for file, options in zip(files, (more, ["--no-deps"]), strict=False):
        _run(python, "-m", "pip", "install", "--quiet", *options, "--requirement", str(file))
    stamp.write_text("\n".join(pins))  # last, so that an install that broke off is not trusted
    return python


def _is_3_11(python: str) -> bool:
    return subprocess.check_output([python, "--version"], text=True).startswith("Python 3.11.")


def _run(*command: str) -> None:
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise RuntimeError(f"this failed: {' '.join(command)}")
