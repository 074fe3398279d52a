"""Warn of what works here, but is reported to go wrong on a 910B with TileLang-Ascend's npuir branch.

Each finder gives the places where its case applies. Only the first of each kind is reported.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.indices import call_name, subexpressions, variables
from tilelang_ascend.analysis.uses import own_uses, uses
from tilelang_ascend.errors import warn
from tilelang_ascend.options import Options
from tilelang_ascend.statements.operands import is_point
from tilelang_ascend.tile_ir import Launch, Region, Semantics, Space, ops_of
from tilelang_ascend.tile_ir.restructure import same_place
from tilelang_ascend.tile_ir.signatures import Gemm, Select, UnaryOp
from tilelang_ascend.tracing.builder import current

_THERE = "with tilelang-ascend's npuir branch on a 910B"
_STRIDED_POINT = "npuir.strided_point"

Found = Iterator[tuple[str, ir.Span | None]]


def review(func: tirx.PrimFunc, options: Options) -> None:
    if not options.chip.has.vector_registers:  # That branch does not support such chips.
        for find in (_rsqrt, _select_into_itself, _persistent_gemm, _no_inputs, _strided_point):
            if found := next(find(func, options), None):
                warn(*found)


def _loops(body: tirx.Stmt, kind: tirx.ForKind) -> Iterator[tirx.For]:
    return (stmt for stmt in tile_ir.walk(body) if isinstance(stmt, tirx.For) and stmt.kind == kind)


def _rsqrt(func: tirx.PrimFunc, options: Options) -> Found:
    found = [(op.out.dtype, op.span) for op in ops_of(UnaryOp, func.body) if op.name == "rsqrt"]
    for loop in _loops(func.body, tirx.ForKind.PARALLEL):
        for stmt in tile_ir.statements(loop.body):
            if isinstance(stmt, tirx.BufferStore | tirx.Bind):
                calls = (x for x in subexpressions(stmt.value) if call_name(x) == "rsqrt")
                found += [(tile_ir.dtype_of(call), stmt.span) for call in calls]
    message = f"rsqrt is accurate here, but is reported to be off by up to 3e-3 {_THERE}; divide by a sqrt"
    yield from ((message, span) for dtype, span in found if dtype != "bfloat16")  # which is coarser still


def _select_into_itself(func: tirx.PrimFunc, options: Options) -> Found:
    for loop in _loops(func.body, tirx.ForKind.SERIAL):
        renewed: set[ir.Var] = set()  # what holds nothing from the iteration before
        for stmt in tile_ir.walk(loop.body):
            if (op := Select.of(stmt)) is not None:
                otherwise, out = op.no, op.out
                is_in_place = isinstance(otherwise, Region) and otherwise.buffer.same_as(out.buffer)
                moves = any(loop.loop_var in variables(start) for start in out.mins)
                if is_in_place and same_place(otherwise, out) and not moves and out.buffer not in renewed:
                    yield (
                        f"this selects into {out.name}, its own last input. That works here, but is reported "
                        f"to lose a loop's state {_THERE}; select into another tile, and copy it back",
                        op.span,
                    )
            own = own_uses(stmt)
            renewed |= {stmt.buffer} if isinstance(stmt, tirx.AllocBuffer) else own.writes - own.reads


def _persistent_gemm(func: tirx.PrimFunc, options: Options) -> Found:
    """There is at most a block for each core, and a loop in it stores one output tile after another."""
    launch = Launch.of(func)
    is_developer_mode = Semantics.of(func).allocators_are_hints
    if not is_developer_mode or not 1 < (tile_ir.const_int(launch.blocks) or 2) <= options.chip.vector_cores:
        return
    for loop in _loops(launch.body, tirx.ForKind.SERIAL):
        ops = list(tile_ir.tile_ops(loop.body))
        starts = [x for op in ops for out in op.outs if out.space is Space.GM for x in out.mins]
        task = {loop.loop_var, launch.block} - variables(loop.min)
        if any(isinstance(op, Gemm) for op in ops) and any(task <= variables(start) for start in starts):
            yield (
                f"a persistent loop around T.gemm works here, but in Developer mode is reported to fault "
                f"{_THERE}; launch a block for each tile, or use Expert mode",
                loop.span,
            )


def _no_inputs(func: tirx.PrimFunc, options: Options) -> Found:
    reads, writes = uses(func.body)
    if func.params and all(param in writes and param not in reads for param in func.params):
        yield (
            f"this kernel has no inputs. That works here, but is reported to fault {_THERE}, which then "
            "makes the outputs of out_idx on the CPU; pass the outputs in",
            func.span,
        )


def note_strided_point(size: Any, *operands: Any) -> None:
    """After a copy is traced: the IR does not show that a side was written as an element with a size."""
    builder = current()
    if size in (None, [], ()) or (op := tile_ir.TileOp.of(builder.statements[-1])) is None:
        return
    if any(is_point(x) and _skips_an_axis(region) for x, region in zip(operands, op.regions, strict=True)):
        builder.attrs.setdefault(_STRIDED_POINT, builder.span)


def _skips_an_axis(region: Region) -> bool:
    """Whether a tile in GM takes one index of an axis between two of its own, as (1, s, 1, d) does."""
    long = [axis for axis, extent in enumerate(region.extents) if tile_ir.const_int(extent) != 1]
    between = Region.of(region.buffer).static_shape[long[-2] + 1 : long[-1]] if len(long) > 1 else ()
    return region.space.is_global and any(size != 1 for size in between)


def _strided_point(func: tirx.PrimFunc, options: Options) -> Found:
    if _STRIDED_POINT in func.attrs:
        yield (
            "the rows of this tile lie apart along an outer axis. They are copied rightly here, but a point "
            f"with a size is reported to be misread {_THERE}; write slices: Q[b, s : s + rows, h, :]",
            func.attrs[_STRIDED_POINT],
        )
