"""Reads task durations from the CSV files of msprof, and of the profiler in torch_npu."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ascend_sim.files import read_text

FILE_NAMES = ("OpBasicInfo*.csv", "op_summary*.csv", "kernel_details*.csv")

# Each field's column in those files, in lower case and with only its letters.
_COLUMNS = {
    "name": ("opname", "name"),
    "type": ("optype", "type"),
    "blocks": ("blockdim", "blocknum"),
    "clock": ("currentfreq",),
    "input_shapes": ("inputshapes",),
    "input_dtypes": ("inputdatatypes",),
    "output_shapes": ("outputshapes",),
    "output_dtypes": ("outputdatatypes",),
}
_DURATION = re.compile(r"(?:task)?duration(ns|[uµμ]s|ms|s|)")
_MICROSECONDS = {"ns": 1e-3, "ms": 1e3, "s": 1e6}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_DELIMITERS = ",;\t|"
_SPACES = re.compile(r"[\s'\u2019]")
_NUMBERS = {
    mark: re.compile(rf"\+?(\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}


class ProfileError(ValueError):
    """Timings that cannot be used."""


@dataclass(frozen=True)
class Timing:
    """One row of a file: one launch."""

    file: Path
    line: int
    name: str
    time_us: float
    blocks: int | None = None
    clock_mhz: int | None = None
    cells: dict[str, str] = field(default_factory=dict)
    """The text of each field of `_COLUMNS` that the row has."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


def find_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the profiler's files anywhere under it."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted(f for name in FILE_NAMES for f in path.rglob(name)) if path.is_dir() else [path]
        if not found:
            raise ProfileError(f"{path} holds no file named {', '.join(FILE_NAMES)}")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def read_timings(path: Path) -> list[Timing]:
    """The rows that have a name and a duration."""
    rows = list(_rows(path))
    mark = _decimal_mark(path, [(line, cells["time"]) for line, _, cells in rows])
    timings = []
    for line, scale, cells in rows:
        time_us = _number(cells["time"], mark)
        if time_us is None:
            raise ProfileError(f"{path}:{line}: the duration {cells['time']!r} is not a number")
        if time_us > 0:
            blocks, clock = (_count(path, line, cells.get(name, "0"), mark) for name in ("blocks", "clock"))
            # A profile that we saved puts a quote before a name that a spreadsheet would run.
            name = re.sub(r"^'|_mix_ai[cv]$", "", cells["name"])
            timings.append(Timing(path, line, name, time_us * scale, blocks, clock, cells))
    if not timings:
        raise ProfileError(f"{path} has no row with a name and a duration")
    return timings


def _rows(path: Path) -> Iterator[tuple[int, float, dict[str, str]]]:
    """Each row's line, its duration's unit in microseconds, and its cells. Joined files repeat the header."""
    text = read_text(path)
    if "\0" in text:
        raise ProfileError(f"{path} is not text. Save a workbook as CSV, in UTF-8")
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=_delimiter(path, text), skipinitialspace=True, strict=False
    )
    columns: dict[str, int] = {}
    scale, width = 1.0, 0
    try:
        for row in reader:
            row = [cell.strip() for cell in row]
            used = max((i + 1 for i, cell in enumerate(row) if cell), default=0)
            if header := _header(row):
                (columns, scale), width = header, used
            elif columns and used > width:
                raise ProfileError(
                    f"{path}:{reader.line_num}: the row has {used} values, but the header has {width}. "
                    "Does a number or a name have a comma, and no quotes around it?"
                )
            elif columns:
                cells = {name: row[i] for name, i in columns.items() if i < len(row)}
                cells = {name: cell for name, cell in cells.items() if cell.lower() not in _MISSING}
                if "name" in cells and "time" in cells:
                    yield reader.line_num, scale, cells
    except csv.Error as error:
        raise ProfileError(f"{path}:{reader.line_num}: {error}. Is a quote left open?") from None


def _delimiter(path: Path, text: str) -> str:
    for line in text.splitlines():
        if "duration" in line.lower():
            for delimiter in _DELIMITERS:
                if _header(next(csv.reader([line[:50_000]], delimiter=delimiter))):
                    return delimiter
    raise ProfileError(
        f"{path} has no header with the columns 'Op Name' and 'Task Duration(us)', or 'Name' and "
        f"'Duration(us)'. The profiler's files with those are {', '.join(FILE_NAMES)}"
    )


def _header(row: Sequence[str]) -> tuple[dict[str, int], float] | None:
    titles = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
    durations = [(i, found[1]) for i, title in enumerate(titles) if (found := _DURATION.fullmatch(title))]
    columns = {
        name: titles.index(title)
        for name, spellings in _COLUMNS.items()
        for title in reversed(spellings)
        if title in titles
    }
    if not durations or "name" not in columns:
        return None
    return columns | {"time": durations[0][0]}, _MICROSECONDS.get(durations[0][1], 1.0)


def _decimal_mark(path: Path, cells: Sequence[tuple[int, str]]) -> str:
    """A spreadsheet may write 1234.5 as 1,234.5 or as 1.234,5. The whole column has to tell which."""
    fits = {mark: sum(_number(cell, mark) is not None for _, cell in cells) for mark in ".,"}
    unclear = [(line, cell) for line, cell in cells if "," in cell and _number(cell, ",") is not None]
    if fits["."] == fits[","] and unclear:
        line, cell = unclear[0]
        raise ProfileError(
            f"{path}:{line}: is the comma in the duration {cell!r} a decimal mark? "
            "Save the column with decimal points, and with no separator for thousands"
        )
    return max(fits, key=lambda mark: fits[mark])


def _number(cell: str, mark: str) -> float | None:
    found = _NUMBERS[mark].fullmatch(_SPACES.sub("", unicodedata.normalize("NFKC", cell)))
    if not found or not re.search(r"\d", found[1] + (found[2] or "")):
        return None
    value = float(f"{re.sub('[.,]', '', found[1])}.{(found[2] or '')[1:]}{found[3] or ''}")
    return value if math.isfinite(value) else None


def _count(path: Path, line: int, cell: str, mark: str) -> int | None:
    """None for 0, which the profiler writes when it did not record the figure."""
    readings = (_number(cell, each) for each in (mark, *".,"))
    whole = [int(value) for value in readings if value is not None and value.is_integer()]
    if not whole:
        raise ProfileError(f"{path}:{line}: {cell!r} is not a number of blocks or of MHz")
    return whole[0] or None
