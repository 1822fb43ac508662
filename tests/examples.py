"""Loads the programs in docs/examples."""

import importlib.util
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "docs" / "examples"


def load_example(name):
    """A fresh copy of the module, whose constants a test may change."""
    spec = importlib.util.spec_from_file_location(name, FOLDER / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
