"""Loads optional packages on first use."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import ``module``, or raise an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{module} is needed here and could not be imported ({error}). It comes with "
            f'coaxlike\'s "{extra}" extra: in a clone, run pip install ".[{extra}]"'
        ) from error
