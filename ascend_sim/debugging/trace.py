"""What `trace` returns."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from ascend_sim.debugging.anomalies import Anomaly
from ascend_sim.debugging.snapshots import Snapshot
from ascend_sim.debugging.writers import Authorship
from ascend_sim.errors import KernelFault
from ascend_sim.files import write_whole

_ROWS_SHOWN = 24
_ANOMALIES_SHOWN = 3
_COLUMNS = ("#", "line", "when", "min", "max", "")


class KernelTrace(Mapping[str | int, list[Snapshot]]):
    """What one launch did. `trace[name]` lists the snapshots of a watched tile.

    nans, infs   for each line at which one arose, the first `Anomaly`
    result       what a plain call would have returned, or None after a fault
    fault        the `KernelFault` that ended the launch, or None
    tiles        the names that can be watched
    notes        what to know before reading the rest
    overflow     says where the snapshots stop, if they met the bound on memory
    """

    def __init__(
        self,
        name: str,
        snapshots: Mapping[str | int, list[Snapshot]],
        tiles: Sequence[str],
        nans: Sequence[Anomaly],
        infs: Sequence[Anomaly],
        fault: KernelFault | None,
        notes: Sequence[str],
        overflow: str,
    ) -> None:
        self.name, self.tiles, self.nans, self.infs, self.fault = name, tiles, nans, infs, fault
        self.notes, self.overflow = [*notes, *[overflow] * bool(overflow)], overflow
        self.result: Any = None
        self._snapshots = snapshots
        self.authors: Mapping[
            int, Authorship
        ] = {}  # For `compare`: by the position of each written argument.

    @property
    def first_nan(self) -> Anomaly | None:
        return next(iter(self.nans), None)

    @property
    def first_inf(self) -> Anomaly | None:
        return next(iter(self.infs), None)

    def __getitem__(self, key: str | int) -> list[Snapshot]:
        key = key.lstrip("%") if isinstance(key, str) else key
        if key not in self._snapshots:
            raise KeyError(f"{key} was not watched: pass watch=[{key!r}]")
        return self._snapshots[key]

    def __iter__(self) -> Iterator[str | int]:
        return iter(self._snapshots)

    def __len__(self) -> int:
        return len(self._snapshots)

    def __bool__(self) -> bool:
        return True

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write trace.txt, which lists every snapshot, and snapshots.npz, which has their values."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "trace.txt", f"{self._text(None)}\n".encode())
        arrays: dict[str, Any] = {}
        for key, snapshots in self.items():
            for number, snapshot in enumerate(snapshots):
                arrays[f"{key}_{number}"] = snapshot.data
                if snapshot.undefined.any():
                    arrays[f"{key}_{number}_undefined"] = snapshot.undefined
        if arrays:
            np.savez(stream := io.BytesIO(), **arrays)
            write_whole(folder / "snapshots.npz", stream.getvalue())
        return folder

    def __repr__(self) -> str:
        return self._text(_ROWS_SHOWN)

    def _text(self, most: int | None) -> str:
        parts = [self._headline(), *self._findings(most)]
        for key in self:
            title, rows = self._table(key, most)
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            aligned = ("  ".join(map(str.ljust, row, widths)) for row in rows)
            parts.append("\n".join([title, *(f"  {row}".rstrip() for row in aligned)]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = [f"<h4>{escape(self._headline())}</h4>"]
        parts += [f"<pre>{escape(text)}</pre>" for text in self._findings(_ROWS_SHOWN)]
        for key in self:
            title, rows = self._table(key, _ROWS_SHOWN)
            cells = ("".join(f"<td style='text-align:left'>{escape(x)}</td>" for x in row) for row in rows)
            parts.append(
                f"<p>{escape(title)}</p><table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
            )
        return f"<div>{''.join(parts)}</div>"

    def _headline(self) -> str:
        found = [what for what, lines in (("NaNs", self.nans), ("infinities", self.infs)) if lines]
        outcome = f"{' and '.join(found)} arose" if found else "no NaN and no infinity arose"
        return f"{self.name}: {outcome}{', and the launch ended in a fault' * bool(self.fault)}"

    def _findings(self, most: int | None) -> list[str]:
        shown = most and _ANOMALIES_SHOWN
        anomalies = [*self.nans[:shown], *self.infs[:shown]]
        more = len(self.nans) + len(self.infs) - len(anomalies)
        parts = [*map(str, anomalies), *[f"... and at {more} more lines"] * bool(more)]
        return [*parts, *[str(self.fault)] * bool(self.fault), *(f"note: {note}" for note in self.notes)]

    def _table(self, key: str | int, most: int | None) -> tuple[str, list[Sequence[str]]]:
        snapshots, title = self[key], f"line {key}" if isinstance(key, int) else key
        if not snapshots:
            return f"{title}: no statement wrote it in the chosen blocks", []
        shapes = dict.fromkeys(map(_described, snapshots))
        count = f"{len(snapshots)} snapshot{'s' * (len(snapshots) > 1)}"
        title = ": ".join([*[title] * isinstance(key, int), ", ".join(shapes), count])
        if most is not None and len(snapshots) > most:
            title += f", of which these are the first {most}"
        has_one_file = len({x.file for x in snapshots}) == 1
        rows = (_row(number, x, has_one_file) for number, x in enumerate(snapshots[:most]))
        return title, [_COLUMNS, *rows]


def _described(snapshot: Snapshot) -> str:
    name = f"%{snapshot.name}" if snapshot.name.isdecimal() else snapshot.name
    return f"{name} {'x'.join(map(str, snapshot.shape))} {snapshot.dtype}"


def _row(number: int, snapshot: Snapshot, has_one_file: bool) -> Sequence[str]:
    known = snapshot.compressed().astype(np.float64)
    numbers = known[~np.isnan(known)]
    extremes = [f"{x:.5g}" for x in (numbers.min(), numbers.max())] if numbers.size else ["", ""]
    counts = {"NaN": known.size - numbers.size, "undefined": snapshot.size - known.size}
    remarks = [f"{count} {what}" for what, count in counts.items() if count]
    remarks = [*remarks, snapshot.note] if snapshot.note else remarks
    where = str(snapshot.line) if has_one_file else os.path.basename(snapshot.location)
    return str(number), where, snapshot.when, *extremes, "; ".join(remarks)
