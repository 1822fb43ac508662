"""Writes TensorBoard event files."""

import os
import time
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from coaxlike._extras import import_extra

_NUM_BINS = 30


def new_run_dir(parent: str | os.PathLike[str]) -> str:
    """The folder for a run that starts at this moment: ``parent/YYYYmmdd_HHMMSS``."""
    return os.path.join(parent, time.strftime("%Y%m%d_%H%M%S"))


def open_writer(logdir: str) -> Any:
    """A ``tensorboardX.SummaryWriter`` with an event file of its own in ``logdir``."""
    tensorboardx = import_extra("tensorboardX", "tensorboard")
    # Without a suffix, writers opened in the same second would overwrite each other's file.
    suffix = f".{uuid.uuid4().hex[:8]}"
    return tensorboardx.SummaryWriter(logdir, flush_secs=10, filename_suffix=suffix)


def write_scalars(writer: Any, scalars: Mapping[Any, float], step: int) -> None:
    """Write each number under its name."""
    for name, value in scalars.items():
        writer.add_scalar(str(name), value, global_step=step)


def write_histogram(writer: Any, name: str, values: Any, step: int) -> None:
    """Write a histogram of the finite values. Integers in a short range get one bin each."""
    values = np.ravel(values)
    is_integral = values.dtype.kind in "biu"
    values = values[np.isfinite(values)].astype(np.float64)
    if not values.size:
        return
    low, high = values.min(), values.max()
    if low == high or (is_integral and high - low < 1000):
        edges = low + np.arange(high - low + 2)
    else:
        edges = np.linspace(low, high, _NUM_BINS + 1)
    writer.add_histogram(name, values, global_step=step, bins=edges)
