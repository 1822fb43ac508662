"""Draws the pictures that need no training, from the library itself."""

import contextlib
import io
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from coaxlike import ops, schedules


def draw_schedules():
    figure = Figure(figsize=(6, 3), layout="constrained")
    ax, steps = figure.subplots(), np.arange(121)
    for schedule in (
        schedules.StepwiseLinearFunction((0, 1.0), (30, 0.4), (100, 0.1)),
        schedules.PiecewiseConstant((0, 1.0), (40, 0.6), (80, 0.2)),
        schedules.ExponentialDecay(1.0, 0.05, 100),
        schedules.CosineDecay(1.0, 0.0, 100),
    ):
        ax.plot(steps, schedule(steps), label=type(schedule).__name__)
    ax.set(xlabel="step", ylabel="value")
    ax.legend()
    return figure


def draw_diff_transform():
    rows, columns = np.mgrid[:32, :32]
    balls = [np.hypot(rows - 16, columns - centre) < 4 for centre in (9, 14, 22)]
    frames = np.stack(balls, axis=-1).astype(float)
    figure = Figure(figsize=(6, 4.2), layout="constrained")
    titles = ["oldest frame", "middle frame", "newest frame"]
    titles += ["second difference", "first difference", "newest frame"]
    images = np.concatenate([frames, ops.diff_transform(frames)], axis=-1)
    for i, (ax, title) in enumerate(zip(figure.subplots(2, 3).flat, titles, strict=True)):
        ax.imshow(images[..., i], cmap="RdBu_r", vmin=-2, vmax=2)
        ax.set(title=title, xticks=[], yticks=[], ylabel={0: "input", 3: "output"}.get(i, ""))
    return figure


def run_page(page, folder):
    """Runs a page whose own code saves its pictures, so that the two cannot drift apart."""
    blocks = re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        exec("".join(blocks), {})


def write(app):
    folder = Path(app.srcdir, "_figures")
    folder.mkdir(exist_ok=True)
    for name, draw in {"schedules": draw_schedules, "diff_transform": draw_diff_transform}.items():
        draw().savefig(folder / f"{name}.png", dpi=110)
    run_page(Path(app.srcdir, "statistics.md"), folder)


def setup(app):
    app.connect("builder-inited", write)
    return {"parallel_read_safe": True}
