"""The self-test's report, in Markdown. It is made only of our own words, figures and versions."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from tilelang_ascend.selftest.findings import TIME_SHARE, TIME_SLACK_US, ProbeResult, SelftestRun


def summary(run: SelftestRun) -> list[str]:
    results = run.every_result()
    counts = ", ".join(f"{count} {status}" for status, count in Counter(r.status for r in results).items())
    lines = [f"Of {len(results)} probes: {counts}."]
    if errors := [abs(r.time_error) for r in results if r.time_error is not None]:
        lines.append(
            f"The median error of the predicted times is {statistics.median(errors):.0%}. Of {len(errors)} "
            f"times, {sum(r.is_time_far_off for r in results)} are off by more than {TIME_SHARE:.0%} and "
            f"{TIME_SLACK_US:g} us."
        )
    if not run.on_device:
        lines.append("Only the simulator ran. To compare it with a card, pass --device.")
    return lines


def render(run: SelftestRun) -> str:
    results = run.every_result()
    sections = {
        "Differences and failures": [r for r in results if r.is_wrong],
        "Times that are far off": [r for r in results if r.is_time_far_off],
        "All probes": results,
    }
    parts = ["# Self-test of tilelang-ascend-sim", *summary(run), _table(("Setup", ""), run.setup.items())]
    for title, rows in sections.items():
        header = ("Probe", "Values", "Predicted us", "Measured us", "Error", "Notes")
        parts += [f"## {title}", _table(header, map(_row, rows))] if rows else []
    return "\n\n".join(parts) + "\n"


def _row(result: ProbeResult) -> list[str]:
    times = (f"{time:,.1f}" if time else "" for time in (result.predicted_us, result.measured_us))
    error = "" if result.time_error is None else f"{result.time_error:+.0%}"
    notes = [f"{result.note}."] * bool(result.note) + [f"Assumed: {result.claim}"] * bool(result.claim)
    return [result.name, result.status, *times, error, " ".join(notes)]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
