"""The simulator's exceptions. All of them pickle, so that they cross from a worker process intact."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from typing import Any

from ascend_sim.findings import Finding

_EXCERPT_WIDTH = 160
_FINDINGS_SHOWN = 10


class _LocatedError(Exception):
    """An error at a place in the input text. `line` and `column` count from 1; 0 means unknown."""

    def __init__(
        self, message: str, filename: str = "<input>", line: int = 0, column: int = 0, source_line: str = ""
    ) -> None:
        super().__init__(message, filename, line, column, source_line)
        self.message = message
        self.filename = filename
        self.line = line
        self.column = column
        self.source_line = source_line

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.filename, self.line, self.column, self.source_line)

    def __str__(self) -> str:
        if not self.line:
            return self.message
        place = f"{self.filename}:{self.line}" + (f":{self.column}" if self.column else "")
        excerpt = _excerpt(self.source_line, self.column) if self.source_line.strip() else []
        return "\n".join([f"{place}: {self.message}", *excerpt])


class ParseError(_LocatedError):
    """The text is not valid MLIR, or an op in it is ill-typed."""


class UnsupportedError(_LocatedError):
    """The text is valid, but needs something that the simulator does not model or that exceeds a limit."""


class KernelFault(Exception):
    """The kernel did something that would hang a device or give wrong values. See `findings`."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        parts = [str(finding) for finding in self.findings[:_FINDINGS_SHOWN]]
        if len(self.findings) > _FINDINGS_SHOWN:
            parts.append(f"... and {len(self.findings) - _FINDINGS_SHOWN} more findings")
        return "\n\n".join(parts)


def _excerpt(source_line: str, column: int) -> list[str]:
    """The part of a line around `column`, and a caret under it. Lowered HIVM has very long lines."""
    text = "".join(c if c.isprintable() else " " for c in source_line.rstrip("\r\n"))
    offset = max(column - 1, 0)
    start = max(0, offset - _EXCERPT_WIDTH // 2) if len(text) > _EXCERPT_WIDTH else 0
    end = start + _EXCERPT_WIDTH
    head = "..." if start else ""
    rows = [f"  {head}{text[start:end]}{'...' if end < len(text) else ''}"]
    if column:
        wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text[start:offset])
        rows.append(" " * (2 + len(head) + offset - start + wide) + "^")
    return rows
