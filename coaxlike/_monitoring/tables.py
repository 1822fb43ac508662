"""Writes a run's metrics as CSV or as JSON lines, in a file that a resumed run goes on with."""

import csv
import io
import itertools
import json
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from coaxlike._io.atomic import atomic_write

Row = dict[str, Any]

# A name that a spreadsheet could trim, or take for a formula, a number, a bool or a date.
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|"
    "nov(ember)?|dec(ember)?"
)
_NOT_TEXT = re.compile(rf"(?is)$|[\W\d]|.*\s$|(true|false)$|({_MONTHS})[-/., \d]*\d$")


class Table(ABC):
    """A file of rows, each of which has a ``step``.

    Args:
        path: The file. Missing folders are made.
        start: The step that the run starts at. Later rows are dropped, as they will come again.
            A run that starts at 0 moves an earlier file aside.
    """

    def __init__(self, path: str | os.PathLike[str], start: int) -> None:
        self._path = Path(path)
        is_there = self._path.is_file() and self._path.stat().st_size > 0
        if is_there and start == 0:
            stem, suffix = self._path.stem, self._path.suffix
            others = (self._path.with_name(f"{stem}.{n}{suffix}") for n in itertools.count(1))
            self._path.rename(next(other for other in others if not other.exists()))
        rows = self._read() if is_there and start else []
        self._replace([row for row in rows if row["step"] <= start])

    def append(self, rows: Sequence[Row]) -> None:
        with open(self._path, "ab") as file:
            file.write(self._lines(rows).encode())

    def amend(self, additions: Sequence[Row]) -> None:
        """Add to the rows of the last step, or write these if the file has none of that step."""
        rows = self._read()
        last = [row for row in rows if row["step"] == additions[0]["step"]]
        for row, addition in zip(last, additions, strict=False):
            row |= addition
        self._replace([*rows, *additions[len(last) :]])

    def sync(self) -> None:
        """Wait for the disk, so that no checkpoint is there before the rows that lead up to it."""
        with suppress(OSError), open(self._path, "ab") as file:  # which must not prevent the save
            os.fsync(file.fileno())

    def _replace(self, rows: Sequence[Row]) -> None:
        with atomic_write(self._path) as file:
            file.write((self._header(rows) + self._lines(rows)).encode())

    def _read(self) -> list[Row]:
        try:
            return list(self._parse(self._path.read_bytes().decode("utf-8-sig")))
        except (ValueError, csv.Error) as error:
            raise ValueError(
                f"the run cannot go on with the metrics in {self._path}: {error}. Mend the file, "
                "or move it away."
            ) from None

    def _header(self, rows: Sequence[Row]) -> str:
        """What comes before these rows, in a file that holds just them."""
        return ""

    @abstractmethod
    def _lines(self, rows: Sequence[Row]) -> str: ...

    @abstractmethod
    def _parse(self, text: str) -> Iterator[Row]:
        """The rows, less a last one that a killed process left unfinished."""


class JsonLines(Table):
    def _lines(self, rows: Sequence[Row]) -> str:
        def as_json(value: object) -> object:
            return None if isinstance(value, float) and not math.isfinite(value) else value

        return "".join(json.dumps({k: as_json(x) for k, x in row.items()}) + "\n" for row in rows)

    def _parse(self, text: str) -> Iterator[Row]:
        lines = re.split("\r\n?|\n", text)
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
            except json.JSONDecodeError:
                if not line.strip() or (number == len(lines) and line[0] in "{\0"):
                    continue
                row = None
            if not (isinstance(row, dict) and isinstance(row.get("step"), int | float)):
                raise ValueError(f"line {number} is not a JSON object with a number as its step")
            yield row


class Csv(Table):
    """One header. A new name makes the file be written again, with an empty cell in older rows."""

    _names: dict[str, None]

    def append(self, rows: Sequence[Row]) -> None:
        if all(row.keys() <= self._names.keys() for row in rows):
            super().append(rows)
        else:
            self._replace([*self._read(), *rows])

    def _header(self, rows: Sequence[Row]) -> str:
        self._names = dict.fromkeys(name for row in rows for name in row)
        header = _as_csv([[f"'{x}" if _NOT_TEXT.match(x) else x for x in self._names]])
        # Excel needs the mark to read UTF-8, and some other readers take it for part of a name.
        return "" if not rows else header if header.isascii() else f"\ufeff{header}"

    def _lines(self, rows: Sequence[Row]) -> str:
        cells = ([row.get(name) for name in self._names] for row in rows)
        return _as_csv([[x if x == x else None for x in row] for row in cells])

    def _parse(self, text: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text, newline=""), strict=True)
        records = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
        if not records:
            return
        header = records[0][1]
        while not header[-1]:
            header.pop()
        names = [x.lstrip()[1:] if x.lstrip()[:1] == "'" else x.strip() for x in header]
        if "step" not in names or len(set(names)) < len(names):
            raise ValueError(
                "it must start with distinct names, separated by commas, one of which is step; "
                f"got {header}"
            )
        previous = 0
        for number, cells in records[1:]:
            row = dict(zip(names, cells, strict=False))
            step = re.fullmatch(r"\s*([0-9]+)(\.00?)?\s*", row.get("step", ""))
            is_whole = len(cells) >= len(names) and not any(cells[len(names) :])
            is_unended = number == reader.line_num and text[-1] not in "\r\n"
            if is_unended and not (is_whole and step and int(step[1]) >= previous):
                return
            if not (is_whole and step):
                raise ValueError(
                    f"line {number} must have {len(names)} cells, and digits as its step; "
                    f"got {cells}"
                )
            yield row | {"step": (previous := int(step[1]))}


def _as_csv(records: list[list[Any]]) -> str:
    csv.writer(text := io.StringIO()).writerows(records)
    return text.getvalue()
