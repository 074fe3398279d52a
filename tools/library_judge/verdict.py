"""What the judge says of one launch."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

SAME, DIFFERENT, NOT_JUDGED, REFUSED = STATUSES = "same", "different", "not judged", "refused"
_REFUSAL = "the compiler refuses it: "


class NotJudged(Exception):
    """The launch needs something that the judge does not model. That is never agreement."""


class Halt(Exception):
    """A difference after which the launch cannot go on."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True)
class Difference:
    kind: str
    message: str
    place: str = ""
    """The library function or op, with the kernel's source line if the text has one."""

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}" + (f" [{self.place}]" if self.place else "")


@dataclass
class Verdict:
    label: str
    differences: list[Difference] = field(default_factory=list)
    unjudged: str = ""
    """Why the launch did not run to its end on both sides."""
    notes: list[Difference] = field(default_factory=list)
    """What does no harm unless a value differs, such as a write to the rest of a 32-byte block."""
    calls: list[str] = field(default_factory=list)
    """The library functions that ran."""

    @property
    def status(self) -> str:
        if self.differences or not self.unjudged:
            return DIFFERENT if self.differences else SAME
        return REFUSED if self.unjudged.startswith(_REFUSAL) else NOT_JUDGED

    @property
    def kinds(self) -> set[str]:
        return {difference.kind for difference in self.differences}

    def __bool__(self) -> bool:
        return self.status == SAME

    def __str__(self) -> str:
        suspects = [note for note in self.notes if note.kind == "padding" and "value" in self.kinds]
        reasons = [*map(str, self.differences + suspects), *filter(None, [self.unjudged])]
        return "\n    ".join([f"{self.label}: {self.status}", *reasons])

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def refused(label: str, error: Exception) -> Verdict:
        return Verdict(label, unjudged=_REFUSAL + first_line(error))

    @staticmethod
    def from_json(data: dict[str, Any]) -> Verdict:
        differences, notes = ([Difference(**item) for item in data[key]] for key in ("differences", "notes"))
        return Verdict(data["label"], differences, data["unjudged"], notes, data["calls"])


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
