"""The limits on how long a call may run, and refusing one that would pass them long before it gets there.

After each chunk of events, `Forecast` reads from the generated code's frames how far each open loop has
come, so an iteration pays nothing for it. docs/simulator.md states the limits.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import FrameType

from ascend_sim.engine import convention
from ascend_sim.engine.faults import Refusal
from ascend_sim.mlir import Block, Op, Value

MAX_INSTRUCTIONS = 200_000_000
#: A prediction keeps every instruction in memory.
MAX_TIMED_INSTRUCTIONS = 50_000_000
#: For what shows no end: the instructions of a `while` loop, and the calls under one call.
MAX_OPEN_ENDED = 1_000_000
MAX_CALL_DEPTH = 500
VARIABLE = "ASCEND_SIM_MAX_INSTRUCTIONS"

_HOW_TO_RAISE = f"If that is meant, raise the limit with max_instructions=, --max-instructions or {VARIABLE}"
_WINDOWS = 8  # A loop's pace is the best of so many chunks, so that a few heavy iterations do not set it.
_EARLY_SHARE = 0.05  # Until this much of the limit is used, a forecast must pass it twice over.
_LEAST_TRIPS = 100  # Before these, a `while` loop is only slow.
_PURE_OPS = ("arith.", "affine.apply", "affine.min", "affine.max", "index.", "memref.dim", "tensor.dim")


class OverLimit(Refusal):
    """`op` is the loop to blame, if that is not the op that was running."""

    def __init__(self, message: str, op: Op | None = None) -> None:
        super().__init__(f"{message}. {_HOW_TO_RAISE}")
        self.op = op


class Budget:
    """The instructions that one call of the simulator may run, over all its launches."""

    def __init__(self, limit: int | None, timed: bool) -> None:
        if limit is None and (text := os.environ.get(VARIABLE, "").strip()):
            try:
                limit = int(text)
            except ValueError:
                raise ValueError(f"{VARIABLE} must be a whole number, not {text!r}") from None
        self.limit = (MAX_TIMED_INSTRUCTIONS if timed else MAX_INSTRUCTIONS) if limit is None else limit
        self.open_ended = max(MAX_OPEN_ENDED, MAX_OPEN_ENDED * self.limit // MAX_INSTRUCTIONS)
        self.used = 0

    def refusal(self, what: str, op: Op | None = None) -> OverLimit:
        return OverLimit(f"{what}, and the limit is {self.limit:,}", op)

    def check_call(self, depth: int, calls: int) -> None:
        """Of a call at `depth`, which is the last of `calls` under the outermost one."""
        if depth > MAX_CALL_DEPTH:
            raise Refusal(f"calls are nested deeper than the limit of {MAX_CALL_DEPTH}")
        if calls > self.open_ended:
            raise OverLimit(f"one call has led to more calls than the limit of {self.open_ended:,}")


@dataclass(eq=False)
class WatchedLoop:
    """A loop of the generated code. The strings are Python expressions in its frame."""

    op: Op
    outer: WatchedLoop | None
    iterable: str
    """A new object in each run of the loop: a range, or a count if the trips are not known."""
    counter: str
    bounds: Sequence[Value | int] = ()
    gaps: Sequence[str] = ()
    """Differences between the integers that are compared to end a loop of unknown trips."""

    @cached_property
    def is_steady(self) -> bool:
        """Whether each iteration of the loop around it runs it, and for as many trips."""
        parent = self.op.parent_op
        if self.outer is None:
            return parent is not None and parent.name.endswith(".func")
        return self.outer.op in (parent, self.op) and all(map(_is_outside_loops, self._sources))

    @cached_property
    def is_alike_in_blocks(self) -> bool:
        function = self.op
        while not function.name.endswith(".func") and function.parent_op is not None:
            function = function.parent_op
        return set(self._sources) <= set(convention.user_arguments(function))

    @cached_property
    def _sources(self) -> list[Value]:
        """What its bounds are computed from, besides constants."""
        pending = [bound for bound in self.bounds if isinstance(bound, Value)]
        seen, sources = set(pending), []
        for value in pending:
            if isinstance(value.owner, Op) and value.owner.name.startswith(_PURE_OPS):
                pending += (operand for operand in value.owner.operands if operand not in seen)
                seen.update(value.owner.operands)
            else:
                sources.append(value)
        return sources


def _is_outside_loops(value: Value) -> bool:
    block = value.owner.parent if isinstance(value.owner, Op) else value.owner
    return isinstance(block, Block) and block.parent is not None and block.parent.name.endswith(".func")


@dataclass
class _Run:
    """What has been seen of one run of a loop, or of the grid."""

    iterable: object
    checked_at: int  # The instructions used when an open-ended loop was first seen, or last neared its end.
    samples: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=_WINDOWS + 1))
    gaps: dict[str, int] = field(default_factory=dict)  # The least so far.

    def pace(self, trips: int, used: int) -> float:
        """The instructions of an iteration, given that `trips` are done. It errs low."""
        if not self.samples or self.samples[-1][0] != trips:
            self.samples.append((trips, used))
        if len(self.samples) <= _WINDOWS:
            return 1.0
        return min((b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(self.samples))


class Forecast:
    """Watches one launch."""

    def __init__(self, budget: Budget, blocks: int, resident_blocks: int) -> None:
        self._budget, self._blocks, self._resident_blocks = budget, blocks, resident_blocks
        self._runs: dict[tuple[Hashable, WatchedLoop], _Run] = {}
        self._grid = _Run(None, 0)
        if blocks > budget.limit:
            raise budget.refusal(f"a grid of {blocks:,} blocks needs at least as many instructions")

    def check(
        self, core: Hashable, open_loops: Sequence[tuple[WatchedLoop, FrameType]], started: int
    ) -> None:
        """Refuse a launch that is past its limit, or on course to be. `open_loops` start at the innermost."""
        budget = self._budget
        if budget.used > budget.limit:
            raise budget.refusal(f"the kernel has run {budget.used:,} instructions")
        allowed = budget.limit * (2 if budget.used < _EARLY_SHARE * budget.limit else 1) - budget.used
        # The instructions of the loop last looked at, if the loop around it is sure to repeat them.
        repeated, alike = 0.0, True
        for loop, frame in open_loops:
            steps, counter = frame.f_locals[loop.iterable], frame.f_locals[loop.counter]
            run = self._runs.get((core, loop))
            if run is None or run.iterable is not steps:
                run = self._runs[core, loop] = _Run(steps, budget.used)
            if not isinstance(steps, range):
                self._check_open_ended(loop, run, counter, frame)
                repeated = 0.0
                continue
            trips, done = steps.index(steps[-1]) + 1, steps.index(counter)
            pace = max(run.pace(done, budget.used), repeated)
            if (trips - done - 1) * pace > allowed or trips > budget.limit:
                raise budget.refusal(f"this loop's {trips:,} iterations {_need(trips * pace)}", loop.op)
            alike = loop.is_alike_in_blocks and (alike or not repeated)
            in_callee = loop.outer is None and frame is not open_loops[-1][1]
            repeated = trips * pace if loop.is_steady and not in_callee else 0.0
        # Blocks that all run at once are taken to share the work evenly, as a persistent loop's do.
        if not alike and self._blocks > self._resident_blocks:
            repeated = 0.0
        pace = max(self._grid.pace(started, budget.used), repeated)
        if (self._blocks - started) * pace > allowed:
            what = f"{self._blocks:,} blocks {_need(self._blocks * pace)}"
            if repeated:
                raise budget.refusal(f"this loop's {trips:,} iterations in each of {what}", loop.op)
            raise budget.refusal(f"the grid's {what}")

    def _check_open_ended(self, loop: WatchedLoop, run: _Run, trips: int, frame: FrameType) -> None:
        """Such a loop goes on while two integers that it compares are on course to meet within the limit."""
        budget = self._budget
        spent = budget.used - run.checked_at
        if spent and (spent < budget.open_ended or trips < _LEAST_TRIPS):
            return
        is_nearing = False
        for expression in loop.gaps:
            with contextlib.suppress(NameError, TypeError):  # Not computed yet, or undefined.
                gap = abs(eval(expression, frame.f_globals, frame.f_locals))
                least = run.gaps.get(expression, gap)
                is_nearing |= gap * spent < (least - gap) * budget.limit
                run.gaps[expression] = min(least, gap)
        if spent and not is_nearing:
            raise OverLimit(
                f"this loop does not seem to end: after {trips:,} iterations, it has passed the limit of "
                f"{budget.open_ended:,} instructions for a loop with no end in sight",
                loop.op,
            )
        run.checked_at = budget.used


def _need(instructions: float) -> str:
    rounded = round(int(instructions), 1 - int(math.log10(instructions)))
    return f"would need about {rounded:,} instructions or more"
