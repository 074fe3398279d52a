"""Remove copies within UB, by letting the source and the destination be one buffer.

Kernels in the style of a GPU move each tile from "shared" memory to a "fragment" and back. Here both
are UB, and every such copy would cost the vector unit a pass over the tile.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from typing import NamedTuple

from tvm import ir, tirx

from tilelang_ascend.analysis.core_flow import Access, CoreFlow, Step, Storage, programs
from tilelang_ascend.analysis.liveness import Lifetime, Liveness
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Space, dtype_of, instructions, layout, substitute, with_launch_body
from tilelang_ascend.tile_ir.origin import step_of, with_stand_ins
from tilelang_ascend.tile_ir.signatures import Copy

# A round takes one link out of each chain of copies.
_MOST_ROUNDS = 4


class _Merge(NamedTuple):
    """The accesses of `lifetime` go to `into`."""

    lifetime: Lifetime
    into: Storage


def remove_copies(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not (options.optimize and options.auto_sync):
        return func
    for _ in range(_MOST_ROUNDS):
        found = programs(func)
        sections = [_without_copies(program) for program in found]
        if all(section is None for section in sections):
            break
        kept = (old.section if new is None else new for old, new in zip(found, sections, strict=True))
        func = with_launch_body(func, *kept)
    return func


def _without_copies(program: CoreFlow) -> tirx.Stmt | None:
    liveness = Liveness(program)
    lifetime_of: dict[Access, Lifetime] = {}
    changed_until: dict[Storage, int] = defaultdict(lambda: -1)
    renamed: dict[Step, dict[ir.Var, ir.Var]] = defaultdict(dict)
    finishing: dict[Step, dict[ir.Var, ir.Var]] = defaultdict(dict)  # These now give a statement's result.
    removed = set()
    for copy in filter(_is_whole_copy, program.steps):
        for access in copy.accesses:
            if access not in lifetime_of:
                for life in liveness.lifetimes(access.storage):
                    lifetime_of.update(dict.fromkeys(life.accesses, life))
        source, target = (lifetime_of[access] for access in copy.accesses)
        merge = _read_source_instead(copy, source, target) or _write_target_instead(copy, source, target)
        storages = source.storage, target.storage
        # What was found holds only where this round has changed neither buffer.
        if merge is None or any(changed_until[s] >= merge.lifetime.first.start for s in storages):
            continue
        changed_until.update(dict.fromkeys(storages, merge.lifetime.last.end))
        removed.add(copy)
        for access in source.accesses if merge.lifetime is target else ():
            if access.writes and step_of(access.step.stmt) == step_of(copy.stmt):
                finishing[access.step][target.storage.buffer] = source.storage.buffer
        for access in merge.lifetime.accesses:
            renamed[access.step][access.storage.buffer] = merge.into.buffer
    if not removed:
        return None

    def changed(step: Step) -> list[tirx.Stmt]:
        buffers = renamed.get(step, {})
        marked = with_stand_ins(step.stmt, finishing.get(step, {}) | buffers)
        return [] if step in removed else [substitute(marked, buffers)]

    return program.rebuild(changed)


def _is_whole_copy(step: Step) -> bool:
    if not isinstance(step.op, Copy) or len(step.accesses) != 2:
        return False
    source, target = (access.storage for access in step.accesses)
    return (
        source is not target
        and all(a.storage.space is Space.UB and a.box == a.storage.whole for a in step.accesses)
        and not (source.is_controlled or target.is_controlled)
        and source.whole == target.whole
        and dtype_of(source.buffer) == dtype_of(target.buffer)
        and layout.strides(source.buffer) == layout.strides(target.buffer)
    )


def _accesses_between(storage: Storage, first: int, end: int) -> list[Access]:
    low, high = (bisect.bisect_left(storage.accesses, i, key=lambda a: a.index) for i in (first, end))
    return storage.accesses[low:high]


def _read_source_instead(copy: Step, source: Lifetime, target: Lifetime) -> _Merge | None:
    """The copy starts the target's life, and the source is then dead, or both stay unchanged."""
    if target.first is not copy:
        return None
    meanwhile = _accesses_between(source.storage, copy.end_access, target.last.end_access)
    unchanged = not any(access.writes for access in (*meanwhile, *target.accesses[1:]))
    return _Merge(target, source.storage) if unchanged or (source.last is copy and not meanwhile) else None


def _write_target_instead(copy: Step, source: Lifetime, target: Lifetime) -> _Merge | None:
    """The source is made only to be copied, and the target's old value is not needed meanwhile."""
    first, alloc = source.first, target.storage.alloc
    if source.last is not copy or source.reads_undefined or alloc is None or alloc.start > first.start:
        return None
    for access in _accesses_between(target.storage, first.first_access, copy.first_access):
        step, region = access.step, access.region
        if step is not first or step.op is None or region is None or access.writes:
            return None
        result = step.accesses[-1]
        if access.box != result.box or not instructions.may_run_in_place(step.op, region):
            return None
    return _Merge(source, target.storage)
