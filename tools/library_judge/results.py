"""Verdicts kept in a file, one line of JSON each, and their summary."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from tools.library_judge.verdict import STATUSES, Verdict

Key = tuple[str, str, str]
"""The suite, the chip and the case."""


class Results:
    """Several runs may add to one file at once. The last verdict on a case counts."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.verdicts: dict[Key, Verdict] = {}
        for line in path.read_text(encoding="utf-8").splitlines() if path and path.exists() else []:
            record = json.loads(line)
            self.verdicts[record["suite"], record["chip"], record["label"]] = Verdict.from_json(record)

    def add(self, suite: str, chip: str, verdict: Verdict) -> None:
        self.verdicts[suite, chip, verdict.label] = verdict
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"suite": suite, "chip": chip, **verdict.to_json()}) + "\n")

    def table(self) -> str:
        groups: dict[tuple[str, str], list[Verdict]] = defaultdict(list)
        for (suite, chip, _), verdict in self.verdicts.items():
            groups[suite, chip].append(verdict)
        columns = ["Suite", "Chip", "Launches", *map(str.capitalize, STATUSES), "Library functions"]
        rows = [columns, ["---"] * len(columns)]
        for group, verdicts in sorted(groups.items()):
            counts = Counter(verdict.status for verdict in verdicts)
            functions = {name for verdict in verdicts for name in verdict.calls}
            rows.append(
                [
                    *group,
                    *(f"{n:,}" for n in (len(verdicts), *map(counts.__getitem__, STATUSES), len(functions))),
                ]
            )
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def causes(self) -> Iterable[str]:
        """Each reason for a verdict other than `same`, with the first case that has it."""
        cases: dict[str, list[tuple[Key, str]]] = defaultdict(list)
        for key, verdict in self.verdicts.items():
            for difference in verdict.differences[:1]:
                function = difference.place.partition(" ")[0]
                cases[f"{key[1]} {difference.kind} {function}"].append((key, str(difference)))
            if verdict.unjudged and not verdict.differences:
                cases[re.sub(r"<.*?>|\d+", "", verdict.unjudged)[:70]].append((key, verdict.unjudged))
        for found in cases.values():
            (suite, chip, label), reason = found[0]
            others = f" and {len(found) - 1} more" if found[1:] else ""
            yield f"{suite} {label} on {chip}{others}\n    {reason}"
