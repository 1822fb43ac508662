"""Writes TensorBoard event files."""

import itertools
import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coaxlike._base.extras import import_extra
from coaxlike.typing import ArrayLike

if TYPE_CHECKING:
    from tensorboardX import SummaryWriter

_NUM_BINS = 30
_EVENTS = "events.out.tfevents.*"


def new_run_dir(parent: str | os.PathLike[str]) -> str:
    """Make ``parent/YYYYmmdd_HHMMSS`` for a run that starts now, with a number if it is taken."""
    import_extra("tensorboardX", "tensorboard")
    stem = os.path.join(parent, time.strftime("%Y%m%d_%H%M%S"))
    folder, numbers = stem, itertools.count(2)
    while True:
        try:
            os.makedirs(folder)
        except FileExistsError:
            folder = f"{stem}_{next(numbers)}"
        else:
            return folder


def folder_for_run(logdir: str | os.PathLike[str], goes_on: bool) -> str:
    """``logdir`` for its first run, a new folder in it for a later one, or the last run's."""
    if not (files := list(Path(logdir).glob(_EVENTS))):
        return os.fspath(logdir)
    if not goes_on:
        return new_run_dir(logdir)
    files += Path(logdir).glob(f"{'[0-9]' * 8}_*/{_EVENTS}")
    return os.fspath(max(files, key=lambda file: file.stat().st_mtime).parent)


def open_writer(logdir: str, first_step: int | None = None) -> "SummaryWriter":
    """A ``tensorboardX.SummaryWriter`` with an event file of its own in ``logdir``.

    TensorBoard drops what earlier files hold from ``first_step`` on, since that is written again.
    """
    tensorboardx = import_extra("tensorboardX", "tensorboard")
    # Without a suffix, writers opened in the same second would overwrite each other's file.
    suffix = f".{uuid.uuid4().hex[:8]}"
    return tensorboardx.SummaryWriter(
        logdir, purge_step=first_step, flush_secs=10, filename_suffix=suffix
    )


def write_scalars(writer: "SummaryWriter", scalars: Mapping[str, float], step: int) -> None:
    """Write each number under its name."""
    for name, value in scalars.items():
        writer.add_scalar(str(name), value, global_step=step)


def write_histogram(writer: "SummaryWriter", name: str, values: ArrayLike, step: int) -> None:
    """Write a histogram of the finite values. Integers in a short range get one bin each."""
    values = np.asarray(values).ravel()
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
