"""The known problems that a launch's critical path can show."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ascend_sim import events as ev
from ascend_sim.findings import Site
from ascend_sim.report.hotspots import Spot, op_name
from ascend_sim.report.scalar_advice import instead_of_scalar_code
from ascend_sim.timing import steps as st
from ascend_sim.timing.instructions import REPEAT_BITS, rows_of
from ascend_sim.timing.memory import LINE, SECTOR
from ascend_sim.timing.timeline import Timeline

# The share of the time from which each kind is worth the user's attention.
_THRESHOLDS = {
    "single-buffered": 0.06,
    "late-copies": 0.15,
    "small-copies": 0.2,
    "unaligned-copies": 0.2,
    "idle-cores": 0.2,
    "uneven-waves": 0.15,
    "many-waves": 0.1,
    "scalar-fallback": 0.15,
    "narrow-vectors": 0.25,
    "bank-conflicts": 0.1,
    "cross-core-stalls": 0.2,
}

_REPEAT = REPEAT_BITS // 8


class Problem(NamedTuple):
    """`share` is how much of the time it touches, which is the most that fixing it can gain.
    `line` is in the kernel's source, or in the HIVM if that has no `loc`."""

    kind: str
    message: str
    share: float
    line: int | None = None


def find_problems(timeline: Timeline, spots: list[Spot]) -> list[Problem]:
    """Costliest first."""
    if not spots:
        return []
    path = _Path(timeline, spots)
    finders = (
        *(_single_buffering, _late_copies, _small_copies, _unaligned_copies),
        *(_idle_cores, _uneven_waves, _many_waves),
        *(_scalar_fallback, _narrow_vectors, _bank_conflicts, _cross_core),
    )
    found = [problem for finder in finders for problem in finder(path)]
    return sorted((p for p in found if p.share >= _THRESHOLDS[p.kind]), key=lambda problem: -problem.share)


class _Path:
    def __init__(self, timeline: Timeline, spots: list[Spot]) -> None:
        self.timeline, self.spots = timeline, spots
        self.copies = [spot for spot in spots if spot.is_copy and spot.path > 0.01]
        self.starts = [spot for spot in spots if spot.kind == st.START]
        self.blocks, self.room = timeline.launch.block_dim, timeline.launch.resident_blocks
        # One core stands in for all that share a GM-level matmul, so the others only seem idle.
        self.cores_known = not any(f.pipe == ev.PIPE_ALL and f.operands for f in timeline.launch.forms)
        loads = timeline.loads()
        # Short of moving fewer bytes, nothing can gain the time for which HBM is busy.
        self.headroom = 1 - loads["HBM"]
        # Nor can better overlap gain the time for which L2, the cube or the vector unit is.
        self.slack = 1 - max(loads.values())

    def runs(self, copy: Spot, in_gm: bool) -> tuple[np.ndarray, np.ndarray]:
        """The core, and the GM or the on-chip address, of each time that a copy ran."""
        rows = self.timeline.rows
        sides = [i for i, operand in enumerate(copy.form.operands) if (operand.space == ev.GM) == in_gm]
        picked = np.flatnonzero(np.isin(rows[:, ev.FORM], copy.forms) & bool(sides))
        return rows[picked, ev.CORE], rows[picked, ev.ADDRESS + (sides or [0])[0]]

    def buffers(self, copy: Spot) -> int:
        """How many on-chip buffers a copy in a loop goes through. 0 if it is in none."""
        cores, addresses = self.runs(copy, in_gm=False)
        return len(np.unique(addresses)) if len(cores) >= 2 * len(np.unique(cores)) else 0

    def overlap_to_gain(self, copies: list[Spot]) -> float:
        """The share of the time that goes if the first one's pipe runs beside the other pipes."""
        first = copies[0]
        others = (s for s in self.spots if s.is_work and s.cube == first.cube and s.pipe != first.pipe)
        return min(_total(c for c in copies if c.pipe == first.pipe), _total(others), self.slack)


def _total(spots: Iterable[Spot]) -> float:
    return sum(spot.path for spot in spots)


def _at(spot: Spot, kind: str, share: float, *sentences: str) -> Problem:
    message = " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences)
    return Problem(kind, message, share, spot.site.line or spot.site.mlir_line)


def _single_buffering(path: _Path) -> Iterator[Problem]:
    if copies := [copy for copy in path.copies if path.buffers(copy) == 1]:
        worst, share = copies[0], path.overlap_to_gain(copies)
        name = next(operand.name for operand in worst.form.operands if operand.space != ev.GM)
        # A name that the copy's own line does not have is one that the compiler made up.
        source = Site("", 0, worst.site.filename, worst.site.line).source_text()
        named = f", {name}" if not source or name in re.findall(r"(?<![\w.])\w+", source) else ""
        yield _at(
            worst,
            "single-buffered",
            share,
            f"{worst.what} always uses the same buffer{named}, so copying and computing take turns.",
            f"Double buffering can hide up to {share:.0%} of the time, if two tiles fit.",
        )


def _late_copies(path: _Path) -> Iterator[Problem]:
    def stops_the_issue(spot: Spot) -> bool:
        is_vector_op = spot.form.kind == ev.INSTRUCTION and spot.form.pipe == ev.PIPE_V
        return is_vector_op and spot.kind == st.WAIT and spot.pipe == ev.PIPE_S

    if any(spot.crosses_cores and spot.path_count for spot in path.spots):
        return  # Copies that wait for another core are that problem's.
    if copies := [copy for copy in path.copies if copy.kind == st.LOAD and path.buffers(copy) > 1]:
        worst, share = copies[0], path.overlap_to_gain(copies)
        blocking = [s for s in path.spots if stops_the_issue(s) and s.path_count >= worst.path_count / 2]
        cause = "It waits until its buffer is free. Start it earlier, or give the buffer memory of its own."
        if blocking:
            last = max(blocking, key=lambda s: (s.site.mlir_line < worst.site.mlir_line, s.site.mlir_line))
            cause = (
                f"{last.what} holds up all later instructions until the vector unit is idle."
                " Start loading the next iteration's tile before it."
            )
        yield _at(
            worst,
            "late-copies",
            share,
            f"{worst.what} has spare buffers, but takes turns with computing. That costs up to {share:.0%}.",
            cause,
        )


def _small_copies(path: _Path) -> Iterator[Problem]:
    def is_small(copy: Spot) -> bool:
        repeated = copy.count >= 4 * min(path.blocks, path.room)
        return copy.has_short_rows or (repeated and copy.in_gm.nbytes <= 4 * LINE)

    if copies := [copy for copy in path.copies if is_small(copy)]:
        worst, share = copies[0], min(_total(copies), path.headroom)
        advice = f"rows of {LINE} bytes" if worst.has_short_rows else "16 KiB at a time"
        yield _at(
            worst,
            "small-copies",
            share,
            f"{worst.what} moves {worst.pieces}.",
            f"The kernel waits for such small copies {_total(copies):.0%} of the time.",
            f"Copy {advice} or more, if that leaves enough blocks for all the cores.",
        )


def _unaligned_copies(path: _Path) -> Iterator[Problem]:
    wanted = SECTOR if path.timeline.chip.rates.l2_fetches_sectors else LINE

    def is_unaligned(copy: Spot) -> bool:
        run = copy.in_gm.run
        if not 0 < run <= 4 * wanted:
            return False
        boundary = min(wanted, 1 << (run.bit_length() - 1))
        if any(stride % boundary for _, stride in copy.in_gm.dims):
            return True
        return bool(np.mean(path.runs(copy, in_gm=True)[1] % boundary != 0) >= 0.5)

    if copies := [copy for copy in path.copies if is_unaligned(copy)]:
        worst, share = copies[0], _total(copies)
        yield _at(
            worst,
            "unaligned-copies",
            share,
            f"{worst.what} moves unaligned {worst.in_gm.run}-byte rows.",
            f"Such copies fetch more than they need, and take {share:.0%} of the time.",
            f"Start rows on {wanted}-byte boundaries: pad the tensor's rows, or change the tile's width.",
        )


def _idle_cores(path: _Path) -> Iterator[Problem]:
    if not path.cores_known:
        return
    blocks, room = path.blocks, path.room
    working = _total(spot for spot in path.spots if spot.kind != st.START)
    kind = "cube" if ev.AIC in path.timeline.launch.units else "vector"
    yield Problem(
        "idle-cores",
        f"The launch has {blocks} block{'s' * (blocks != 1)}, so {room - blocks} of the {room} {kind}"
        f" cores are idle. Split the work into {room} blocks.",
        min((1 - blocks / room) * working, path.headroom),
    )


def _uneven_waves(path: _Path) -> Iterator[Problem]:
    if not path.cores_known:
        return
    timeline, blocks, room = path.timeline, path.blocks, path.room
    running = np.bincount(
        timeline.slot_of, (timeline.ended - timeline.began).reshape(-1, ev.UNITS).max(axis=1)
    )
    idle = float(running.max() - running.mean()) / timeline.cycles
    cause = "The blocks take unequal times"
    if blocks > room and blocks % room:
        cause = f"{blocks} blocks on {room} cores leave a last wave of only {blocks % room}"
    yield Problem(
        "uneven-waves",
        f"{cause}. With such uneven waves, cores are idle {idle:.0%} of the time. Give {room} blocks, or a"
        " multiple of that, the same work each.",
        min(idle, path.headroom),
    )


def _many_waves(path: _Path) -> Iterator[Problem]:
    waves = -(-path.blocks // path.room)
    share = sum(spot.path + spot.path_issue for spot in path.starts) * (waves - 1) / waves
    yield Problem(
        "many-waves",
        f"{path.blocks} blocks run in {waves} waves, and starting the later ones takes {share:.0%} of"
        f" the time. Launch {path.room} blocks that each loop over their tiles.",
        min(share, path.headroom),
    )


def _scalar_fallback(path: _Path) -> Iterator[Problem]:
    if scalar := [spot for spot in path.spots if spot.fallback]:
        share = sum(spot.path + spot.path_issue for spot in scalar)
        yield _at(
            scalar[0],
            "scalar-fallback",
            share,
            f"Scalar code handles elements one by one for {share:.0%} of the time, most in {scalar[0].what}.",
            instead_of_scalar_code(scalar[0]),
        )


def _narrow_vectors(path: _Path) -> Iterator[Problem]:
    def row_bytes(spot: Spot) -> int:
        tiles = [o for o in spot.form.operands if o.role != "temp" and o.dtype != "i1"]
        if not tiles or "vf_ops" in spot.form.params or op_name(spot.site) == "vtranspose":
            return 0
        _, rows, bits, _ = rows_of(sorted(tiles, key=lambda o: -o.nbytes))
        return bits // 8 if rows >= 8 else 0

    vector = [spot for spot in path.spots if spot.kind == st.WORK and spot.pipe == ev.PIPE_V]
    if narrow := [(spot, n) for spot in vector if 0 < (n := row_bytes(spot)) <= _REPEAT // 2]:
        worst, width = narrow[0]
        share = min(sum(spot.path * (1 - n / _REPEAT) for spot, n in narrow), path.headroom)
        yield _at(
            worst,
            "narrow-vectors",
            share,
            f"{worst.what} works on {width}-byte rows, and each takes as long as {_REPEAT} bytes would.",
            f"Such rows waste up to {share:.0%} of the time.",
            "Transpose the tile, so that its long axis is last.",
        )


def _bank_conflicts(path: _Path) -> Iterator[Problem]:
    worst = max(path.spots, key=lambda spot: spot.path_conflict)
    share = sum(spot.path_conflict for spot in path.spots)
    yield _at(
        worst,
        "bank-conflicts",
        share,
        f"UB bank conflicts take {share:.0%} of the time, most in {worst.what}.",
        "Put its sources an odd multiple of 256 bytes apart, and its result a multiple of 256 from them.",
    )


def _cross_core(path: _Path) -> Iterator[Problem]:
    flags = [spot for spot in path.spots if spot.crosses_cores and spot.path_count]
    if sum(spot.path_count for spot in flags) >= 2:
        # When the two kinds of core overlap well, the path stays on the slower one.
        sides = [_total(s for s in path.spots if s.is_work and s.cube == cube) for cube in (True, False)]
        share = min(min(sides) + _total(flags), path.slack)
        yield _at(
            flags[0],
            "cross-core-stalls",
            share,
            f"Cross-core stalls cost up to {share:.0%} of the time: the cores take turns at {flags[0].what}.",
            "Let one start its next tile while the other finishes this one.",
        )
