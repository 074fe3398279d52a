"""The kernel's source with the time of each line, as HTML tables."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Callable, Sequence
from html import escape

from ascend_sim.events import LaunchRecord, OpSite
from ascend_sim.report.hotspots import Spot, op_name
from ascend_sim.report.lanes import PIPE_NAMES

_CONTEXT = 3  # lines around each one that ran
_MOST_LINES, _MOST_COLUMNS = 2000, 400
_HEADER = (
    "<tr><th>line</th><th title='Share of the launch during which this line sets the pace'>critical path</th>"
    "<th title='Summed over its pipes, for an average core'>busy µs</th>"
    "<th title='The longest that one pipe stood waiting at this line, for an average core'>stalled µs</th>"
    "<th class=text>pipes</th><th class=text>source</th></tr>"
)


def listings(launch: LaunchRecord, spots: list[Spot]) -> str:
    """A table for each Python file that the `loc`s name, then the HIVM text."""
    parts = []
    for filename in dict.fromkeys(spot.site.filename for spot in spots):
        if filename is not None:
            own = [spot for spot in spots if spot.site.filename == filename]
            table = _table(_python_lines(filename), own, lambda site: site.line or 0)
            parts.append(f"<h3>{escape(filename)}</h3>{table}")
    table = _table(launch.text.splitlines(), spots, lambda site: site.mlir_line)
    opened = "" if parts else " open"
    parts.append(f"<details{opened}><summary>HIVM: {escape(launch.filename)}</summary>{table}</details>")
    return "".join(parts)


def _python_lines(filename: str) -> list[str]:
    """A `loc` can name any file, and a report gets passed around. So quote only Python and notebook cells."""
    return linecache.getlines(filename) if filename.endswith(".py") or filename in linecache.cache else []


def _table(lines: Sequence[str], spots: list[Spot], line_of: Callable[[OpSite], int]) -> str:
    by_line: dict[int, list[Spot]] = defaultdict(list)
    for spot in spots:
        if len(by_line) < _MOST_LINES or line_of(spot.site) in by_line:
            by_line[line_of(spot.site)].append(spot)
    near = {n + d for n in by_line for d in range(-_CONTEXT, _CONTEXT + 1) if 0 < n + d <= len(lines)}
    rows, previous = [_HEADER], None
    for number in sorted(near | set(by_line)):
        if previous is not None and number > previous + 1:
            rows.append("<tr><td>⋮</td><td colspan=5></td></tr>")
        previous, own = number, by_line.get(number, [])
        known = 0 < number <= len(lines)
        code = lines[number - 1].rstrip() if known else ", ".join(dict.fromkeys(op_name(s.site) for s in own))
        rows.append(
            f"<tr><td>{number}</td>{_figures(own)}<td class=code>{escape(code[:_MOST_COLUMNS])}</td></tr>"
        )
    return f"<div class=scroll><table class=source>{''.join(rows)}</table></div>"


def _figures(spots: list[Spot]) -> str:
    share = sum(spot.path + spot.path_issue for spot in spots)
    busy = sum(spot.busy for spot in spots)
    stalls: dict[tuple[bool, int], float] = defaultdict(float)
    for spot in spots:
        stalls[spot.cube, spot.pipe] += spot.stalled
    stalled = max(stalls.values(), default=0.0)
    pipes = dict.fromkeys(PIPE_NAMES[spot.pipe] for spot in spots if spot.is_work and spot.busy)
    cells = [f"<td class=share style='--share:{share:.0%}'>{f'{share:.1%}' if share >= 5e-4 else ''}</td>"]
    cells += [f"<td>{f'{value:,.2f}' if value >= 0.005 else ''}</td>" for value in (busy, stalled)]
    return f"{''.join(cells)}<td class=pipes>{', '.join(pipes)}</td>"
