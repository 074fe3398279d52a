"""What bounds a launch, read off its critical path, and the known problems that it shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ascend_sim import events as ev
from ascend_sim.report.hotspots import Spot, op_name, place
from ascend_sim.report.lanes import PIPE_NAMES
from ascend_sim.report.units import amount
from ascend_sim.timing import steps as st
from ascend_sim.timing.memory import LINE, SECTOR
from ascend_sim.timing.timeline import Timeline

SATURATED = 0.8  # of the launch's time; where the vendor's roofline also says "memory bound"
WORTH_FIXING = 0.1  # of the launch's time


class Problem(NamedTuple):
    """`share` is how much of the time it touches, which is the most that fixing it can gain."""

    kind: str
    message: str
    share: float
    line: int | None = None


class Verdict:
    def __init__(self, timeline: Timeline, spots: list[Spot]) -> None:
        self.timeline, self.launch, self.spots = timeline, timeline.launch, spots
        self.hbm = float(timeline.memory["hbm_busy"]) / timeline.cycles
        self.l2 = float(timeline.memory["l2_busy"]) / timeline.cycles
        self.shares = self._shares()
        self.bound = max(self.shares, key=lambda name: self.shares[name])
        if max(self.hbm, self.l2) >= SATURATED:
            self.bound = "memory"
        found = [
            *self._single_buffering(),
            *self._small_copies(),
            *self._unaligned_copies(),
            *self._idle_cores(),
            *self._waves(),
            *self._scalar_fallback(),
            *self._bank_conflicts(),
            *self._cross_core_stalls(),
        ]
        self.problems = sorted(found, key=lambda problem: -problem.share)

    def _shares(self) -> dict[str, float]:
        """The critical path, by the pipe that it runs through."""
        shares: dict[str, float] = defaultdict(float)
        for spot in self.spots:
            shares["scalar"] += spot.path_issue
            if spot.is_work:
                shares[PIPE_NAMES[spot.pipe]] += spot.path
            elif spot.kind != st.START:
                shares["sync"] += spot.path
        shares["launch"] = max(1 - sum(shares.values()), 0.0)
        return dict(shares)

    def headline(self) -> str:
        share = self.shares.get(self.bound, 0.0)
        title = f"{self.bound[0].upper()}{self.bound[1:]}-bound."
        if self.bound == "memory":
            name, busy = max(("HBM", self.hbm), ("L2", self.l2), key=lambda pair: pair[1])
            return (
                f"{title} {name} is busy {busy:.0%} of the time, so only moving fewer bytes will help much."
            )
        if self.bound == "launch":
            return f"{title} Starting the kernel and its blocks takes {share:.0%} of the time."
        work = [spot for spot in self.spots if spot.is_work and PIPE_NAMES[spot.pipe] == self.bound]
        text = f"{title} It sets the pace for {share:.0%} of the time"
        if not work or work[0].path < share / 5:
            return f"{text}."
        if not work[0].is_copy:
            return f"{text}, most of all in {work[0].what}."
        return f"{text}, most of all in {work[0].what}, which moves {_pieces(work[0])}."

    def _copies(self) -> list[Spot]:
        return [spot for spot in self.spots if spot.is_copy and spot.path > 0.01]

    def _addresses(self, spot: Spot, in_gm: bool) -> tuple[np.ndarray, np.ndarray]:
        """The core and the GM or on-chip address of each run of a copy."""
        rows = self.timeline.rows
        sides = [i for i, operand in enumerate(spot.form.operands) if (operand.space == ev.GM) == in_gm]
        picked = rows[np.isin(rows[:, ev.FORM], spot.forms) & bool(sides)]
        return picked[:, ev.CORE], picked[:, ev.ADDRESS + (sides or [0])[0]]

    def _single_buffering(self) -> Iterator[Problem]:
        def has_one_buffer(spot: Spot) -> bool:
            cores, addresses = self._addresses(spot, in_gm=False)
            return len(cores) >= 2 * len(np.unique(cores)) and len(np.unique(addresses)) == 1

        if not (copies := [spot for spot in self._copies() if has_one_buffer(spot)]):
            return
        worst = copies[0]
        others = (s for s in self.spots if s.is_work and s.cube == worst.cube and s.pipe != worst.pipe)
        share = min(_total(s for s in copies if s.pipe == worst.pipe), _total(others), 1 - self.hbm)
        if share >= WORTH_FIXING / 2:
            name = next(operand.name for operand in worst.form.operands if operand.space != ev.GM)
            yield _problem(
                "single-buffered",
                f"{worst.what} always uses the same buffer, {name}, so it and the work on that buffer take"
                f" turns. Double buffering (T.Pipelined with num_stages=2) can hide up to {share:.0%} of the time.",
                share,
                worst,
            )

    def _small_copies(self) -> Iterator[Problem]:
        cores = min(self.launch.block_dim, self.launch.resident_blocks)

        def is_small(spot: Spot) -> bool:
            if spot.in_gm.dims and spot.in_gm.run <= LINE // 2:
                return True
            return spot.in_gm.nbytes <= 4 * LINE and spot.count >= 4 * cores

        copies = [spot for spot in self._copies() if is_small(spot)]
        if (share := _total(copies)) >= 2 * WORTH_FIXING and self.hbm < SATURATED:
            worst = copies[0]
            advice = f"Rows of {LINE} bytes or more" if worst.in_gm.dims else "Copies of 16 KiB or more"
            yield _problem(
                "small-copies",
                f"{worst.what} moves {_pieces(worst)}; the {'cube' if worst.cube else 'vector'} core waits for"
                f" such small copies {share:.0%} of the time. {advice} run at full speed.",
                share,
                worst,
            )

    def _unaligned_copies(self) -> Iterator[Problem]:
        wanted = LINE if self.timeline.chip.rates.refetch_share > 0.5 else SECTOR

        def is_unaligned(spot: Spot) -> bool:
            run = spot.in_gm.run
            if not 0 < run <= 4 * wanted:
                return False
            boundary = min(wanted, 1 << (run.bit_length() - 1))
            strided = any(stride % boundary for _, stride in spot.in_gm.dims)
            return strided or bool(np.mean(self._addresses(spot, in_gm=True)[1] % boundary != 0) >= 0.5)

        copies = [spot for spot in self._copies() if is_unaligned(spot)]
        if (share := _total(copies)) >= 2 * WORTH_FIXING:
            yield _problem(
                "unaligned-copies",
                f"{copies[0].what} moves unaligned {copies[0].in_gm.run}-byte rows, and so fetches bytes that it"
                f" does not need; such copies take {share:.0%} of the time. Start rows on {wanted}-byte boundaries.",
                share,
                copies[0],
            )

    def _idle_cores(self) -> Iterator[Problem]:
        blocks, room = self.launch.block_dim, self.launch.resident_blocks
        share = min((1 - blocks / room) * (1 - self.shares["launch"]), 1 - self.hbm)
        if share >= 2 * WORTH_FIXING:
            kind = "cube" if ev.AIC in self.launch.units else "vector"
            text = f"The launch has {_count(blocks, 'block')}, so {room - blocks} of the {room} {kind} cores"
            yield Problem("idle-cores", f"{text} are idle. Split the work into {room} blocks.", share)

    def _waves(self) -> Iterator[Problem]:
        timeline, blocks, room = self.timeline, self.launch.block_dim, self.launch.resident_blocks
        if not blocks:
            return
        running = np.bincount(
            timeline.slot_of, (timeline.ended - timeline.began).reshape(-1, ev.UNITS).max(1)
        )
        idle = min(float(running.max() - running.mean()) / timeline.cycles, 1 - self.hbm)
        if idle >= 1.5 * WORTH_FIXING:
            if blocks > room and blocks % room:
                text = f"{blocks} blocks on {room} cores leave a last wave of only {blocks % room}"
            else:
                text = "The blocks take unequal times"
            advice = f"Give each of {room} blocks, or a multiple of that, the same work."
            yield Problem(
                "uneven-waves", f"{text}: uneven waves idle the cores {idle:.0%} of the time. {advice}", idle
            )
        starts = [spot for spot in self.spots if spot.kind == st.START]
        waves = sum(spot.path_count for spot in starts)
        if waves > 1 and (share := min(_total(starts) * (waves - 1) / waves, 1 - self.hbm)) >= WORTH_FIXING:
            text = f"{blocks} blocks run in {waves} waves, and starting them takes {share:.0%} of the time."
            yield Problem(
                "many-waves", f"{text} Launch {room} blocks that each loop over their tiles.", share
            )

    def _scalar_fallback(self) -> Iterator[Problem]:
        scalar = [spot for spot in self.spots if spot.fallback]
        share = sum(spot.path + spot.path_issue for spot in scalar)
        if share >= 1.5 * WORTH_FIXING:
            yield _problem(
                "scalar-fallback",
                f"the scalar unit works through elements one by one for {share:.0%} of the time, most of all in"
                f" {scalar[0].what}. Use tile ops on contiguous, 32-byte aligned data of a type that they support.",
                share,
                scalar[0],
            )

    def _bank_conflicts(self) -> Iterator[Problem]:
        if (share := sum(spot.path_conflict for spot in self.spots)) >= WORTH_FIXING:
            worst = max(self.spots, key=lambda spot: spot.path_conflict)
            yield _problem(
                "bank-conflicts",
                f"UB bank conflicts take {share:.0%} of the time, most of all in {worst.what}. Place its two"
                " sources an odd multiple of 256 bytes apart, and its result a multiple of 256 from them.",
                share,
                worst,
            )

    def _cross_core_stalls(self) -> Iterator[Problem]:
        flags = [spot for spot in self.spots if spot.crosses_cores and spot.path_count]
        if sum(spot.path_count for spot in flags) < 2:
            return
        sides = [_total(s for s in self.spots if s.is_work and s.cube == cube) for cube in (True, False)]
        if (share := min(sides) + _total(flags)) >= 2 * WORTH_FIXING:
            yield _problem(
                "cross-core-stalls",
                f"cores wait for each other {share:.0%} of the time, most of all for the {op_name(flags[0].site)}"
                f" at {place(flags[0].site)}. To end these cross-core stalls, let one start its next tile while the"
                " other finishes this one.",
                share,
                flags[0],
            )


def _problem(kind: str, message: str, share: float, spot: Spot) -> Problem:
    return Problem(kind, message[0].upper() + message[1:], share, spot.site.line or spot.site.mlir_line)


def _total(spots: Iterable[Spot]) -> float:
    return sum(spot.path for spot in spots)


def _pieces(copy: Spot) -> str:
    operand = copy.in_gm
    return f"{operand.run}-byte rows" if operand.dims else f"{amount(operand.nbytes, 'B')} at a time"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
