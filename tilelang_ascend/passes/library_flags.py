"""Keep the author's flags clear of those that the library's functions set and wait for themselves.

A flag is one bit. If it is still set when a function sets it, a wait is released early or never.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import tvm_ffi
from tvm import tirx

from ascend_sim.chips import Chip
from tilelang_ascend import tile_ir
from tilelang_ascend.errors import CompileError
from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.value_ranges import ValueRanges, rewrite_with_facts
from tilelang_ascend.tile_ir import Space, TileOp, layout, ops_of, sync_ops
from tilelang_ascend.tile_ir import signatures as s
from tilelang_ascend.tile_ir.instructions import EVENT_IDS, L0_FREE, LIBRARY_ID


class Flag(NamedTuple):
    src: str
    dst: str
    id: int


def avoid_library_flags(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not any(ops_of(sync_ops.SetFlag, func.body)):
        return func
    flags: dict[tirx.Stmt, set[Flag]] = {}

    def visit(stmt: tirx.Stmt, facts: ValueRanges) -> None:
        if (op := TileOp.of(stmt)) is not None:
            found = (
                _authors_flags(op, facts)
                if isinstance(op, sync_ops.PipeFlag)
                else _library_flags(op, facts, options.chip)
            )
            flags.setdefault(stmt, set()).update(found)

    rewrite_with_facts(func, visit)
    for section in tile_ir.statements(tile_ir.Launch.of(func).body):
        _refuse_held_flags(section, {}, flags)
    return _off_ids_of_gemms(func, flags) if options.chip.has.preset_l0_flags else func


def _authors_flags(op: sync_ops.PipeFlag, facts: ValueRanges) -> set[Flag]:
    low, high = facts.bounds(op.id)
    return {Flag(op.src, op.dst, id) for id in range(max(low, 0), min(high + 1, EVENT_IDS))}


def _both_ways(first: str, second: str, *ids: int) -> set[Flag]:
    return {Flag(*pair, id) for pair in ((first, second), (second, first)) for id in ids}


def _library_flags(op: TileOp, facts: ValueRanges, chip: Chip) -> set[Flag]:
    """The flags that the function for a legal op may set."""
    if isinstance(op, s.CubeOp) and not chip.has.preset_l0_flags:
        return _both_ways(*L0_FREE, 0, 1)
    if isinstance(op, s.CubeOp):
        ids = (0, 1, 6, 7) if isinstance(op, s.GemmMx) else (0, 1)
        return {Flag(*L0_FREE, id) for id in ids} | {Flag(*L0_FREE[::-1], 0)}
    if not isinstance(op, s.Producer) or op.out.space is not Space.UB:
        return set()
    out = op.out
    if isinstance(op, s.Move) and op.source.space.is_global:
        found = set() if facts.starts_on_block(out) else _both_ways("PIPE_MTE2", "PIPE_S", LIBRARY_ID)
        pads_apart = isinstance(op, s.Copy) and op.pad and layout.bits(out.dtype) == 64
        return found | {Flag("PIPE_MTE2", "PIPE_V", LIBRARY_ID)} if pads_apart else found
    if isinstance(op, s.Move):
        has_scalar_code = not all(facts.starts_on_block(x) for x in op.regions if x.space is Space.UB)
    elif chip.has.vector_registers:
        has_scalar_code = isinstance(op, s.Sort)  # the rest become vector functions
    else:
        broadcasts = any(source.broadcast_dims(out) for source in op.sources)
        has_scalar_code = broadcasts or isinstance(op, s.CrossLane | s.Cast | s.Compare | s.Select)
    return _both_ways("PIPE_V", "PIPE_S", LIBRARY_ID) if has_scalar_code else set()


def _refuse_held_flags(
    stmt: tirx.Stmt, held: dict[Flag, sync_ops.SetFlag], flags: dict[tirx.Stmt, set[Flag]]
) -> None:
    """`held` has the set that each flag is left from. Where only a run would tell, the simulator does."""
    op = TileOp.of(stmt)
    if op is None:
        for child in tile_ir.children(stmt):
            before = set(held)
            _refuse_held_flags(child, held, flags)
            if isinstance(stmt, tirx.For) and held.keys() - before:
                _refuse_held_flags(child, held, flags)
    elif isinstance(op, sync_ops.SetFlag):
        held.update(dict.fromkeys(flags[stmt], op))
    elif isinstance(op, sync_ops.WaitFlag):
        awaited = flags[stmt] & held.keys()
        twins = {flag for flag in awaited if tvm_ffi.structural_equal(held[flag].id, op.id)}
        for flag in twins or awaited:
            del held[flag]
    elif clashes := flags[stmt] & held.keys():
        src, dst, id = flag = min(clashes)
        taken = {other.id for other in flags[stmt] if other[:2] == flag[:2]}
        line = f" on line {op.span.line}" if op.span else ""
        raise CompileError(
            f"flag {id} from {src} to {dst} is still set at the {op.name}{line}, for which Huawei's library "
            "may set that flag itself",
            held[flag],
            hint=f"wait for it before that, or use an id other than {', '.join(map(str, sorted(taken)))}",
        )


def _off_ids_of_gemms(func: tirx.PrimFunc, flags: dict[tirx.Stmt, set[Flag]]) -> tirx.PrimFunc:
    """The 950's gemm keeps its flags set from one call to the next, so the author's move to other ids."""
    own: set[int] = set()
    taken: set[int] = set()
    users = []
    for stmt, found in flags.items():
        ids = {flag.id for flag in found if flag[:2] == L0_FREE}
        if ids and (op := TileOp.of(stmt)) is not None:
            (own if isinstance(op, sync_ops.PipeFlag) else taken).update(ids)
            users += [op] * isinstance(op, sync_ops.PipeFlag)
    if not own & taken:
        return func
    free = [id for id in range(EVENT_IDS) if id not in taken]
    if len(own) > len(free):
        raise CompileError(
            f"a gemm on this chip leaves {len(free)} ids from PIPE_M to PIPE_MTE1, and the kernel may use "
            f"{len(own)}",
            users[0],
            hint="the library orders these two pipes itself, so the flags can go",
        )
    ranks = {id: rank for rank, id in enumerate(sorted(own))}

    def change(stmt: tirx.Stmt) -> list[TileOp] | None:
        op = TileOp.of(stmt)
        if op is None or not isinstance(op, sync_ops.PipeFlag) or (op.src, op.dst) != L0_FREE:
            return None
        # A run-time id has a range without gaps, and so do the free ids, so its whole range moves as one.
        first = min((flag.id for flag in flags[stmt]), default=min(own))
        return [replace(op, id=tile_ir.simplify(op.id + (free[ranks[first]] - first)))]

    return func.with_body(tile_ir.rewrite(func.body, change), func.span)
