"""Give every on-chip buffer its offset in one arena per memory.

`insert_sync` orders whatever shares bytes, so any placement that keeps live values apart is correct.
Sharing can make one pipe wait for another, though, so buffers share only as much as space demands.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tvm import tirx

from tilelang_ascend.analysis.core_flow import CoreFlow, Step, iteration_count, programs
from tilelang_ascend.options import Options
from tilelang_ascend.passes.plan_memory import diagnostics
from tilelang_ascend.passes.plan_memory.arena import Arena, Place
from tilelang_ascend.passes.plan_memory.search import need_of, plan_arena
from tilelang_ascend.tile_ir import Semantics, Space, instructions, with_launch_body
from tilelang_ascend.tile_ir.annotations import BufferNotes, KernelNotes


def plan_memory(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    chip = options.chip
    capacities = {Space.UB: options.ub_bytes, Space.L1: chip.l1_bytes, Space.L0C: chip.l0c_bytes}
    sizes: dict[str, int] = {}
    ub_need: tuple[int, ...] = ()
    short_of_slots: dict[str, None] = {}
    sections = []
    for program in programs(func):
        places: dict[Step | None, Place] = {}
        for space, capacity in capacities.items():
            storages = [storage for storage in program.on_chip() if storage.space is space]
            if not storages:
                continue
            scratch, user = _largest_scratch(program) if space is Space.UB else (0, None)
            arena = Arena(space, capacity, storages, program.length, scratch, user, options.narrow_in_place)
            diagnostics.check_addresses(arena)
            if not Semantics.of(func).addresses_may_clash:
                diagnostics.check_clashes(arena)
            plan = plan_arena(arena, options)
            if space is Space.UB:
                ub_need = need_of(arena)
            for storage, place in plan.items():
                places[storage.alloc] = place
                sizes[space.value] = max(sizes.get(space.value, 0), place.end)
                if place.slots < (wanted := storage.notes.stages):
                    short_of_slots[f"{place.slots} of {wanted} for {storage.name}"] = None
        sections.append(_with_offsets(program, places))
    notes = KernelNotes(arenas=sizes, ub_need=ub_need, short_of_slots=tuple(short_of_slots))
    return notes.added_to(with_launch_body(func, *sections))


def ub_without_sharing(func: tirx.PrimFunc) -> int:
    """The bytes that are sure to hold a kernel's UB buffers, with one slot each."""
    return max(
        (
            sum(s.size for s in program.on_chip() if s.space is Space.UB) + _largest_scratch(program)[0]
            for program in programs(func)
        ),
        default=0,
    )


def _largest_scratch(program: CoreFlow) -> tuple[int, Step | None]:
    needs = ((instructions.scratch_bytes(step.op), step) for step in program.steps if step.op is not None)
    return max(needs, key=lambda need: need[0], default=(0, None))


def _with_offsets(program: CoreFlow, places: dict[Step | None, Place]) -> tirx.Stmt:
    def annotate(step: Step) -> Iterable[tirx.Stmt]:
        place = places.get(step)
        if place is None:
            return [step.stmt]
        offset = tirx.IntImm("int32", place.offset)
        if place.slots > 1:
            slot = tirx.FloorMod(iteration_count(step.block, place.slots), tirx.IntImm("int32", place.slots))
            offset = slot * place.stride + offset
        return [replace(BufferNotes.of(step.stmt), offset=offset).allocate(step.stmt.buffer, step.stmt.span)]

    return program.rebuild(annotate)
