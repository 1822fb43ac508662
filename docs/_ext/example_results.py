"""Directives that show the examples' scores and curves, from the results of `benchmarks.scores`."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from sphinx.util.docutils import SphinxDirective

from benchmarks.scores import records
from benchmarks.scores.tasks import TASKS

DOCS = Path(__file__).parents[1]


def tasks_of(example):
    return [task for task in TASKS if task.example == example]


def table(rows):
    head, *rows = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


class FromResults(SphinxDirective):
    """Inserts the Markdown that `text` returns, and is run again when a result changes."""

    def run(self):
        for path in records.FOLDER.iterdir():
            self.env.note_dependency(path)
        return self.parse_text_to_nodes(self.text(*self.arguments))


class ExampleTable(FromResults):
    """Each example of the page's table of contents, with its first task."""

    def text(self):
        rows = [("Example", "Task", "Steps", "Median score")]
        for example in re.findall(r"(?m)^examples/(.*)$", (DOCS / "examples.md").read_text()):
            cells = "Pong", "3,000,000", "Not measured"
            if example != "atari":
                task = tasks_of(example)[0]
                cells = task.title, task.steps, f"**{records.median(task, records.read(task))}**"
            rows.append((f"[](examples/{example}.md)", *cells))
        return table(rows)


class ExampleResults(FromResults):
    """The commands, the scores and the curves of one example."""

    required_arguments = 1

    def text(self, example):
        runs = {task: records.read(task) for task in tasks_of(example)}
        rows = [("Task", "Steps", "Median score", "Each seed", "Reference")]
        for task, own in runs.items():
            scores = f"**{records.median(task, own)}**", records.each_seed(task, own)
            rows.append((task.title, task.steps, *scores, task.reference))
        if not any(task.reference for task in runs):
            rows = [row[:-1] for row in rows]

        picture = f"_figures/example_{Path(example).name}.png"
        draw(runs).savefig(DOCS / picture, dpi=130)
        commands = "\n".join(task.command for task in runs)
        versions = {" ".join(x): 0 for own in runs.values() for x in own[0]["versions"].items()}
        return (
            f"```sh\n{commands}\n```\n\n{table(rows)}\n![Learning curves](/{picture})\n\n"
            f"[Measured](/examples.md#how-the-scores-are-measured) with {', '.join(versions)}."
        )


def draw(runs):
    """A panel for each task. A control shares the panel of the task before it."""
    panels = sum(not task.is_control for task in runs)
    columns = min(panels, 2)
    lines = -(-panels // columns)
    figure = Figure(figsize=(7, 2.8 * lines), layout="constrained")
    for task, own in runs.items():
        if not task.is_control:
            ax = figure.add_subplot(lines, columns, len(figure.axes) + 1)
            ax.set(title=task.title, xlabel=own[0]["x_label"], ylabel=own[0]["y_label"])
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
            ax.spines[["top", "right"]].set_visible(False)
        if not own[0]["x"]:  # it does not train
            continue
        start, end = max(run["x"][0] for run in own), min(run["x"][-1] for run in own)
        x = np.linspace(start, end, 100)  # runs that stop by themselves differ in length
        curves = [np.interp(x, run["x"], run["y"]) for run in own]
        low, median, high = np.percentile(curves, [25, 50, 75], axis=0)
        ax.plot(x, median, label=task.title if task.is_control else "The example")
        ax.fill_between(x, low, high, alpha=0.25, linewidth=0)
        if task.is_control:
            ax.legend(frameon=False)
    return figure


def setup(app):
    app.add_directive("example-table", ExampleTable)
    app.add_directive("example-results", ExampleResults)
    return {"parallel_read_safe": True}
