"""What the checks report: one `Finding` per distinct fault, with the source lines that take part in it."""

from __future__ import annotations

import dataclasses
import linecache
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

KINDS = (
    "wrong-space",
    "out-of-bounds",
    "misaligned",
    "layout",
    "deadlock",
    "race",
    "overlap",
    "cache",
    "flag-misuse",
    "uninitialized",
    "division-by-zero",
    "filler",
    "assertion",
    "miscompile",
)
"""The kinds of fault, causes before their symptoms. Reports list findings in this order."""


@dataclass(frozen=True)
class Site:
    """One op that takes part in a finding."""

    op: str
    """The op's name, such as "hivm.hir.load"."""
    mlir_line: int
    """The op's line in the text that was run, or 0 if that is Triton IR, which the user never sees."""
    filename: str | None = None
    """The file that the op's `loc` names, usually the kernel's Python source."""
    line: int | None = None
    """The line in `filename`."""
    role: str = ""
    """What the op did, such as "writes on MTE2"."""

    def __str__(self) -> str:
        place = f"line {self.mlir_line}"
        if self.filename is not None:
            place = f"{self.filename}:{self.line}" + f" (HIVM line {self.mlir_line})" * bool(self.mlir_line)
        return f"{place}: {self.op} {self.role}".rstrip()

    def source_text(self) -> str:
        """The line of Python that `loc` names, or "" if it is not at hand."""
        # The name comes from the input, so it must not make us quote from any file it likes.
        # A notebook's cell is in no file, but Python already holds its text.
        if self.filename is None or self.line is None:
            return ""
        if not self.filename.endswith(".py") and not self.filename.startswith("<ipython-input-"):
            return ""
        return linecache.getline(self.filename, self.line).strip()


@dataclass(frozen=True)
class Finding:
    """A fault or a warning. Repeats of it, in other iterations or on other cores, only raise `count`."""

    kind: str
    """One of `KINDS` for a fault. Warnings may have other kinds."""
    message: str
    sites: tuple[Site, ...] = ()
    """The ops involved, the earlier one first."""
    core: str = ""
    """Where it was first seen, such as "block 3 AIV1"."""
    pipes: tuple[str, ...] = ()
    buffer: str = ""
    """The memory involved, such as "UB" or "GM argument 2"."""
    byte_range: tuple[int, int] | None = None
    """The first byte involved and the one after the last, within `buffer`."""
    fix: str = ""
    count: int = 1
    is_fault: bool = True

    @property
    def lines(self) -> tuple[int, ...]:
        """Each site's source line: the one its `loc` names, or else its line in the HIVM text."""
        return tuple(site.mlir_line if site.line is None else site.line for site in self.sites)

    def __str__(self) -> str:
        repeats = f" ({self.count} times)" if self.count > 1 else ""
        rows = [f"{self.kind}: {self.message}{repeats}"]
        for site in self.sites:
            rows.append(f"  {site}")
            if text := site.source_text():
                rows.append(f"      {text}")
        if where := self._where():
            rows.append(f"  where: {where}")
        if self.fix:
            rows.append(f"  fix: {self.fix}")
        return "\n".join(rows)

    def _where(self) -> str:
        memory = self.buffer
        if self.byte_range is not None:
            memory = f"{memory} bytes [{self.byte_range[0]}, {self.byte_range[1]})".strip()
        return ", ".join(part for part in (self.core, memory) if part)

    def to_json(self) -> dict[str, Any]:
        """The fields as plain data, for `json.dumps`."""
        return dataclasses.asdict(self)


class FindingLog:
    """Collects findings, and collapses those of one kind at the same ops into the first of them."""

    def __init__(self) -> None:
        self._findings: dict[Hashable, Finding] = {}
        self.review: Callable[[Finding], Finding | None] | None = None  # Rewords a finding, or drops it.

    def add(self, finding: Finding) -> None:
        if self.review is not None:
            if (reviewed := self.review(finding)) is None:
                return
            finding = reviewed
        places = frozenset((site.op, site.mlir_line) for site in finding.sites)
        key = (finding.kind, finding.is_fault, places or finding.message)
        first = self._findings.get(key)
        if first is not None:
            finding = dataclasses.replace(first, count=first.count + finding.count)
        self._findings[key] = finding

    def __iter__(self) -> Iterator[Finding]:
        def rank(finding: Finding) -> int:
            return KINDS.index(finding.kind) if finding.kind in KINDS else len(KINDS)

        return iter(sorted(self._findings.values(), key=rank))

    def __len__(self) -> int:
        return len(self._findings)

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self if finding.is_fault]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self if not finding.is_fault]
