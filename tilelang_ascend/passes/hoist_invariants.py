"""Move out of a loop the loads and elementwise ops that give the same tile in every iteration.

A norm's weights are the usual case: each block loads and converts them, and a persistent loop runs
many blocks on one core.
"""

from __future__ import annotations

from collections import defaultdict

from tvm import ir, tirx

from tilelang_ascend.analysis.program import Block, Loop, Program, Step, Storage, programs, with_sections
from tilelang_ascend.ops import Family
from tilelang_ascend.options import Options
from tilelang_ascend.tir import Region, Space, instructions


def hoist_invariants(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not (options.optimize and options.auto_sync):
        return func
    found = programs(func)
    # Another core may write these while the loop runs.
    written = {a.storage.buffer for p in found for a in p.accesses if a.writes and a.storage.space.is_global}
    sections = [_Hoister(program, written, options).run() for program in found]
    unchanged = all(section is program.section for section, program in zip(sections, found, strict=True))
    return func if unchanged else with_sections(func, sections)


class _Hoister:
    def __init__(self, program: Program, written: set[ir.Var], options: Options) -> None:
        self._program, self._written = program, written
        self._depths: dict[Storage, int] = {}
        """For a buffer whose one write has moved, how many loops are still around that."""
        # A hoisted tile stays live for longer, so allow it only where that cannot cause an overflow.
        self._room = {Space.UB: options.chip.ub_bytes, Space.L1: options.chip.l1_bytes}
        self._room[Space.UB] -= max(
            (instructions.scratch_bytes(s.op) for s in program.steps if s.op), default=0
        )

    def run(self) -> tirx.Stmt:
        moved: set[Step] = set()
        arrivals: dict[tuple[Block, int], list[tirx.Stmt]] = defaultdict(list)
        for step in self._program.steps:
            if (loop := self._outermost_exit(step)) is None:
                continue
            target = step.accesses[-1].storage
            self._depths[target] = len(loop.block.loops)
            assert target.alloc is not None
            for leaving in (target.alloc, step):
                if leaving.start > loop.start:
                    moved.add(leaving)
                    arrivals[loop.block, loop.index].append(leaving.stmt)
        if not moved:
            return self._program.section
        return self._program.rebuild(
            lambda step: () if step in moved else [step.stmt],
            lambda block, index: arrivals.get((block, index), ()),
        )

    def _outermost_exit(self, step: Step) -> Loop | None:
        """The outermost loop that `step` can leave."""
        op = step.op
        if op is None or not step.block.loops or not (op.name == "copy" or op.family is Family.ELEMENTWISE):
            return None
        *sources, result = step.accesses
        target = result.storage
        if target.space not in self._room or target.is_controlled or target.accesses[0] is not result:
            return None
        if any(access.writes for access in target.accesses[1:]) or any(a.region is None for a in sources):
            return None
        scalars = [x for x in (*op.ins, *op.params) if not isinstance(x, Region)]
        bounds = [x for region in op.regions for x in (*region.mins, *region.extents)]
        inside = all(
            first.low >= 0 and end.at_most(size)
            for access in step.accesses
            for (first, end), (_, size) in zip(access.box, access.storage.whole, strict=True)
        )
        left, loop = None, step.block.owner
        while isinstance(loop, Loop):
            # If the loop may not run, the step must be harmless, and its result unseen afterwards.
            certain = loop.trips.low > 0 or (inside and target.accesses[-1].index < loop.end_access)
            if not (certain and all(self._is_constant(access.storage, loop) for access in sources)):
                break
            if not all(self._program.is_known_before(x, loop) for x in scalars + bounds):
                break
            left, loop = loop, loop.block.owner
        return left if left is not None and self._fits(target, left) else None

    def _is_constant(self, storage: Storage, loop: Loop) -> bool:
        if storage.space.is_global or storage.is_coupled:
            return storage.space is Space.GM and storage.buffer not in self._written
        if storage in self._depths and self._depths[storage] <= len(loop.block.loops):
            return True
        writes = (access for access in storage.accesses if access.writes)
        inside = any(loop.first_access <= access.index < loop.end_access for access in writes)
        return not inside and storage.alloc is not None and storage.alloc.start < loop.start

    def _fits(self, target: Storage, loop: Loop) -> bool:
        """Whether all buffers that are in use around the loop fit side by side."""
        used = (
            s for s in self._program.on_chip() if s.space is target.space and (s.accesses or s.is_coupled)
        )
        sizes = (s.size for s in used if s.span[0] <= loop.end and loop.start <= s.span[1])
        return sum(sizes) <= self._room[target.space]
