"""Take transfers off the workspace on chips whose cores can write each other's memory.

On the 950 a fixpipe writes the vector cores' UB, and they write the cube's L1. So a transfer's ring
of slots moves into the receiver's memory, under the same flags, and both cores allocate it at one
address. Where it can, the receiver works on the slot itself, and frees it after its last use.
A transfer of a shape that these paths do not take stays in the workspace.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import is_work
from tilelang_ascend.analysis.uses import loaded_elements, own_uses, slice_for, uses, variables_in
from tilelang_ascend.passes.split_cores.flags import Link
from tilelang_ascend.tile_ir import Core, Region, Space, TileOp, layout, ops_of
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tile_ir.instructions import pipes
from tilelang_ascend.tile_ir.origin import renaming
from tilelang_ascend.tile_ir.restructure import in_slot, keep_only, rewrite_sequences, same_place
from tilelang_ascend.tile_ir.signatures import Copy, CubeOp, GemmMx
from tilelang_ascend.tile_ir.sync_ops import CoreFlag, CoreSignal, CoreWait, Pipe
from tilelang_ascend.tile_ir.walk import Piece

_ALIGNMENT = 512


@dataclass(frozen=True)
class _Coupling:
    """A transfer's replacement: the ring, what the sender does, and the part that the receiver reads."""

    ring: ir.Var
    send: Copy
    received: Region


def couple(
    programs: dict[Core, tirx.Stmt], rings: Mapping[ir.Var, Link], vid: ir.Var
) -> dict[Core, tirx.Stmt]:
    programs = dict(programs)
    allocs: list[Piece] = []
    used = {Space.UB: 0, Space.L1: 0}
    for workspace, link in rings.items():
        sender, receiver = link.sender, link.receiver
        send, receive = (_copy_of(workspace, programs[core]) for core in (sender, receiver))
        if len(workspace.ty.shape) != 3 or not (send and receive) or send.relu or send.for_print:
            continue
        plan = (_to_ub if sender is Core.CUBE else _to_l1)(send, receive, vid)
        if plan is None or (receiving := _receiving(programs[receiver], receive, link, plan)) is None:
            continue
        if (tile := receive.out.buffer) not in uses(receiving).touched:  # The slot has become the tile.
            plan = replace(plan, send=replace(plan.send, span=renaming(plan.send, {tile: plan.ring})))
        programs[sender], programs[receiver] = _sending(programs[sender], workspace, plan), receiving
        space = tile_ir.space_of(plan.ring)
        allocs.append(
            BufferNotes(temporary=True, coupled=True, address=used[space]).allocate(plan.ring, send.span)
        )
        used[space] += layout.round_up(layout.size_bytes(plan.ring), _ALIGNMENT)
    return {core: tile_ir.seq([*allocs, keep_only(p, slice_for(p, is_work))]) for core, p in programs.items()}


def _copy_of(workspace: ir.Var, program: tirx.Stmt) -> Copy | None:
    return Copy.of(next(s for s in tile_ir.walk(program) if workspace in own_uses(s).touched))


def _is_at_origin(region: Region) -> bool:
    return all(tile_ir.const_int(tile_ir.simplify(low)) == 0 for low in region.mins[-2:])


def _to_ub(send: Copy, receive: Copy, vid: ir.Var) -> _Coupling | None:
    source, target, part = send.source, send.out, receive.source
    slots, rows, columns = tile_ir.static_shape(target.buffer)
    if not (_is_at_origin(source) and _is_at_origin(target)) or columns % layout.block_elements(source.dtype):
        return None
    half = rows // 2
    local_start = tile_ir.simplify(part.mins[1] - vid * half)
    fits_half = tvm_ffi.structural_equal(
        tile_ir.simplify(tirx.min(part.extents[1], half)), tile_ir.simplify(part.extents[1])
    )
    # The vendor's fixpipe can give each vector core half of the rows, but cannot pick a core.
    if rows % 2 or tile_ir.const_int(local_start) != 0 or not fits_half:
        return None
    ring = tile_ir.new_buffer(target.name, (slots, half, columns), source.dtype, Space.UB, send.span)
    slot = Region.of(ring, (target.mins[0], 0, 0), (1, half, columns), (1, 2))
    whole = source.narrowed(0, 0, rows).narrowed(1, 0, columns)
    split = Copy(whole, slot, split_rows=True, span=send.span)
    return _Coupling(ring, split, replace(part, buffer=ring, mins=(part.mins[0], local_start, part.mins[2])))


def _to_l1(send: Copy, receive: Copy, vid: ir.Var) -> _Coupling | None:
    target, part = send.out, receive.source
    shape = tile_ir.static_shape(target.buffer)
    rows, columns = (tile_ir.const_int(extent) for extent in target.extents[1:])
    if rows is None or rows % layout.FRACTAL_ROWS:
        return None
    if columns != shape[2] or shape[2] % layout.block_elements(target.dtype):
        return None
    offset = tile_ir.const_int(tile_ir.simplify(target.mins[1] % rows))
    if variables_in(*target.mins[1:]) - {vid} or offset != 0:
        return None
    ring = tile_ir.new_buffer(target.name, shape, target.dtype, Space.L1, send.span)
    return _Coupling(ring, replace(send, out=replace(target, buffer=ring)), replace(part, buffer=ring))


def _sending(program: tirx.Stmt, workspace: ir.Var, plan: _Coupling) -> tirx.Stmt:
    """The flags around the send stay as they are, since it is still on the same pipe."""
    return tile_ir.rewrite(program, lambda stmt: [plan.send] if workspace in own_uses(stmt).writes else None)


def _receiving(program: tirx.Stmt, receive: Copy, link: Link, plan: _Coupling) -> tirx.Stmt | None:
    workspace, tile = receive.source.buffer, receive.out.buffer
    pipe: Pipe = "PIPE_V" if tile_ir.space_of(plan.ring) is Space.UB else "PIPE_MTE1"
    done = False

    def users(stmts: list[tirx.Stmt]) -> list[tirx.Stmt]:
        return [inner for stmt in stmts for inner in tile_ir.walk(stmt) if tile in own_uses(inner).touched]

    def change(stmts: list[tirx.Stmt]) -> list[tirx.Stmt]:
        nonlocal done
        if (wait := _find_flag(stmts, CoreWait, link.ready, 0)) is None:
            return stmts
        here = last = next(i for i, stmt in enumerate(stmts) if workspace in uses(stmt).reads)
        free, later = _find_flag(stmts, CoreSignal, link.free, here), users(stmts[here + 1 :])
        is_only_source = TileOp.of(stmts[here]) is not None and len(later) == len(users([program])) - 1
        if is_only_source and _can_use_slot(receive, plan, later, pipe):
            last = max(i for i, stmt in enumerate(stmts) if tile in uses(stmt).touched)
            stmts[here:] = [
                tile_ir.seq([]),
                *(in_slot(s, tile, plan.ring, plan.received.mins[0]) for s in stmts[here + 1 :]),
            ]
        elif tile_ir.space_of(plan.ring) is Space.UB:
            moved = [replace(receive, source=plan.received)]
            stmts[here] = tile_ir.rewrite(
                stmts[here], lambda s: moved if workspace in own_uses(s).reads else None
            )
        else:  # nothing copies within L1
            return stmts
        done = True
        stmts[wait] = _on_pipe(stmts[wait], pipe)
        if free is not None:
            release, stmts[free] = _on_pipe(stmts[free], pipe), tile_ir.seq([])
            stmts.insert(max(last, free) + 1, release)
        return stmts

    changed = rewrite_sequences(program, change)
    return changed if done else None


def _can_use_slot(receive: Copy, plan: _Coupling, users: list[tirx.Stmt], pipe: Pipe) -> bool:
    """Whether the tile is the slot's twin, and the one pipe that frees the slot makes all its uses."""
    target, slot = receive.out, plan.received
    if (
        target.dtype != slot.dtype
        or tile_ir.static_shape(target.buffer) != tile_ir.static_shape(plan.ring)[1:]
    ):
        return False
    if not (_is_at_origin(slot) and same_place(target, Region.of(target.buffer))):
        return False
    for stmt in users:
        op = TileOp.of(stmt)
        used = pipes(op) if op is not None else None
        if (
            used is None
            or used.reads != pipe
            or any(x.buffer.same_as(target.buffer) for x in loaded_elements(stmt))
        ):
            return False
        if isinstance(op, CubeOp) and _is_short_left_operand(op, target.buffer):
            return False
    return True


def _is_short_left_operand(gemm: CubeOp, buffer: ir.Var) -> bool:
    """Such a buffer is lengthened to its accumulator's rows later, which a ring of both cores cannot be."""
    left, rows = gemm.a, (1, *tile_ir.static_shape(gemm.out.buffer))[-2]
    dim = int(gemm.a_transpose)
    if isinstance(gemm, GemmMx):
        height = tile_ir.static_shape(buffer)[-2]
        is_level = height == rows and height % layout.block_elements(left.dtype) == 0
        return not is_level and any(x.buffer.same_as(buffer) for x in (gemm.a, gemm.a_scales))
    if not left.buffer.same_as(buffer) or left.static_shape[dim] == rows:
        return False
    return not _is_at_origin(left) or tile_ir.static_shape(buffer)[dim - 2] < rows


def _find_flag(stmts: list[tirx.Stmt], kind: type[CoreFlag], flag: int | None, start: int) -> int | None:
    for i in range(start, len(stmts)):
        if (op := kind.of(stmts[i])) is not None and tile_ir.const_int(op.id) == flag:
            return i
    return None


def _on_pipe(stmt: tirx.Stmt, pipe: Pipe) -> tirx.Stmt:
    return replace(next(ops_of(CoreFlag, stmt)), pipe=pipe).to_stmt()
