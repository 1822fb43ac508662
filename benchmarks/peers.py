"""Gives each peer a virtual environment of its own."""

import subprocess
import sys
from pathlib import Path

REQUIREMENTS = Path(__file__).parent / "requirements"


def python_of(peer: str, folder: Path) -> Path:
    return (folder / peer / "bin" / "python").absolute()


def install(peer: str, folder: Path, base_python: str) -> str:
    """The Python of the peer's environment, which is made unless it is there with the same pins."""
    venv = folder / peer
    python, stamp = str(python_of(peer, folder)), venv / "installed.txt"
    files = [REQUIREMENTS / f"{peer}.txt", *REQUIREMENTS.glob(f"{peer}-no-deps.txt")]
    pins = [line for file in files for line in file.read_text().splitlines() if line[:1] != "#"]
    if stamp.exists() and stamp.read_text().splitlines() == pins:
        return python
    if peer == "coax" and not _is_3_11(base_python):
        raise RuntimeError("coax's pins need Python 3.11: name one with --peer-python")

    print(f"installing {peer} in {venv}", file=sys.stderr)
    _run(base_python, "-m", "venv", str(venv))
    for file, options in zip(files, ([], ["--no-deps"]), strict=False):
        _run(python, "-m", "pip", "install", "--quiet", *options, "--requirement", str(file))
    stamp.write_text("\n".join(pins))  # last, so that an install that broke off is not trusted
    return python


def _is_3_11(python: str) -> bool:
    return subprocess.check_output([python, "--version"], text=True).startswith("Python 3.11.")


def _run(*command: str) -> None:
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise RuntimeError(f"this failed: {' '.join(command)}")
