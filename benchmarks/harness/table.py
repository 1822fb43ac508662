"""Writes results as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median
from typing import Any

from benchmarks.harness.summary import Result

_BETTER = "The ratio is how many times better a row's first program is than the one on the line."
GROUPS = {
    "main": ("Beside the peers", _BETTER),
    "growth": ("Growth", "The ratio is the cost of a step or a call, over that at the first size."),
    "slow": ("Long runs", _BETTER),
    "simulators": ("Slower simulators", _BETTER),
    "suites": ("Adapters beside their suites", _BETTER),
    "kernels": ("Kernels and copies on an H100, counted and not timed", _BETTER),
    "devices": ("Speed devices, switched off one at a time", _BETTER),
    "gpu": ("The rows for a GPU", _BETTER),
}
COLUMNS = "Work", "Program", "Median (range)", "Ratio", "Must reach", "Aim", "Compile s", "Peak MB"


def markdown(results: Result) -> str:
    lines = ["# Benchmark results", "", f"`{results['command']}` on {results['machine']}."]
    for group, (title, meaning) in GROUPS.items():
        if rows := [row for row in results["rows"] if row["group"] == group]:
            lines += ["", f"## {title}", "", meaning, ""]
            lines += _table(COLUMNS, (line for row in rows for line in cells(row)))
            if notes := [f"- {row['title']}: {note}" for row in rows for note in _notes(row)]:
                lines += ["", *notes]
    return "\n".join([*lines, "", "## Versions", "", *_versions(results["rows"])]) + "\n"


def number(x: float) -> str:
    """Three significant digits, with no exponent."""
    x = float(f"{x:.3g}")
    return f"{x:,.0f}" if abs(x) >= 100 else f"{x:g}"


def cells(row: Result) -> Iterator[list[str]]:
    if "error" in row:
        yield [row["title"], "**failed**", *[""] * (len(COLUMNS) - 2)]
    for i, entry in enumerate(row["entries"]):
        compile_seconds = entry["compile_seconds"]
        yield [
            "" if i else f"{row['title']} ({row['unit']})",
            entry["name"],
            _spread(entry["value"]),
            _spread(entry["ratio"], "x") if entry["ratio"] else "",
            _met(entry["must"], "**missed**"),
            _met(entry["aim"], "not met"),
            "" if compile_seconds is None else f"{compile_seconds:.1f}",
            f"{entry['peak_megabytes']:,.0f}",
        ]


def _spread(x: dict[str, float], sign: str = "") -> str:
    return f"{number(x['mid'])}{sign} ({number(x['low'])} to {number(x['high'])})"


def _met(target: Any, otherwise: str) -> str:
    return f"{target['target']}: {'met' if target['met'] else otherwise}" if target else ""


def _notes(row: Result) -> Iterator[str]:
    if "error" in row:
        yield row["error"].strip().splitlines()[-1]
    elif row["note"]:
        yield row["note"]
    for entry in row["entries"]:
        name, samples = entry["name"], entry["samples"]
        work, usual = samples[0]["work"], row["entries"][0]["samples"][0]["work"]
        by_reason = defaultdict(list)
        for item, reason in entry["differs"].items():
            if work.get(item) != usual.get(item) and row["group"] != "growth":
                by_reason[reason].append(f"{item} {work.get(item)} against {usual.get(item)}")
        for reason, items in by_reason.items():
            yield f"{name} has {', '.join(items)}, since {reason}."
        if stages := samples[0].get("stages"):
            medians = (f"{x} {median(s['stages'][x] for s in samples):.1f}" for x in stages)
            yield f"{name} spent, in seconds: {', '.join(medians)}."
        if unsolved := sum(sample.get("solved") is False for sample in samples):
            yield f"{name} left {unsolved} of {len(samples)} unsolved. They count as they ended."
        if late := sum(sample["compile_seconds_in_repeat"] for sample in samples):
            yield f"{name} spent {number(late)} s of its repeats on compiling."


def _versions(rows: list[Result]) -> list[str]:
    versions: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in (entry for row in rows for entry in row["entries"]):
        versions[entry["peer"] or "coaxlike"] |= entry["samples"][0]["versions"]
    lines = ([name, ", ".join(map(" ".join, of.items()))] for name, of in versions.items())
    return _table(("Environment", "Versions"), lines)


def _table(columns: tuple[str, ...], lines: Iterable[list[str]]) -> list[str]:
    return [f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *lines]]
