"""Take each copy from GM to GM through UB, a piece at a time. No instruction makes it in one step."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.indices import all_of
from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.pieces import squeezed
from tilelang_ascend.rewrite.rewriter import Rewriter, apply_rule
from tilelang_ascend.tile_ir import Region, TileOp, layout
from tilelang_ascend.tile_ir.checks import Check
from tilelang_ascend.tile_ir.signatures import Copy, Move

_PIECE_BYTES = 32768  # A longer copy is no faster.
_FEWEST_ROWS = 8  # in a piece, if rows have a run-time length and so may be short


def stage_copies(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not any(map(_stays_in_gm, tile_ir.tile_ops(func.body))):
        return func

    def rule(b: Rewriter, op: TileOp) -> None:
        if isinstance(op, Move) and _stays_in_gm(op):
            _in_pieces(b, squeezed(op))
        else:
            b.keep(op)

    return apply_rule(func, options, rule)


def _stays_in_gm(op: TileOp) -> bool:
    return isinstance(op, Move) and all(region.space.is_global for region in op.regions)


def _in_pieces(b: Rewriter, op: Move) -> None:
    source, out = op.source, op.out
    dtype = layout.stored_dtype(source.buffer) if source.dtype == out.dtype else source.dtype
    width = max(layout.bits(source.dtype), layout.bits(out.dtype), 8) // 8
    room = int(min(b.budget / 2, _PIECE_BYTES)) // width
    shape = [
        x if tile_ir.const_int(x) is not None else y for x, y in zip(source.shape, out.shape, strict=True)
    ]
    longest = [max(b.facts.bounds(extent)[1], 1) for extent in shape]
    piece = _piece_shape(longest, tile_ir.const_int(shape[-1]) is None, room, layout.block_elements(dtype))
    _check_lengths(b, op)
    backwards = _backwards(b, op) if piece != longest else [False] * len(shape)
    with contextlib.ExitStack() as loops:
        lengths = []
        for dim, (extent, step, most) in enumerate(zip(shape, piece, longest, strict=True)):
            if step < most:
                count = tile_ir.simplify((extent + (step - 1)) // step)
                turn = loops.enter_context(b.loop(count))
                start = tile_ir.simplify(
                    tirx.Select(tile_ir.as_expr(backwards[dim]), count - 1 - turn, turn) * step
                )
                is_full = b.facts.is_multiple(extent, step)
                extent = tile_ir.as_expr(step) if is_full else tirx.min(extent - start, step)
                source, out = (x.narrowed(dim, start, extent) for x in (source, out))
            lengths.append(extent)
        # An axis of size 1 takes no room, so one of a run-time length must be longer.
        sizes = [
            tile_ir.const_int(length) or max(size, 2) for length, size in zip(lengths, piece, strict=True)
        ]
        staged = Region.of(b.alloc(sizes, dtype), extents=lengths)
        b.keep(Copy(source, staged, span=op.span), replace(op, source=staged, out=out))


def _piece_shape(longest: Sequence[int], has_run_time_rows: bool, room: int, block: int) -> list[int]:
    """At most `room` elements once its rows are padded, with the last axes as long as they can be."""
    rows = min(math.prod(longest[:-1]), _FEWEST_ROWS) if has_run_time_rows else 1
    piece = [min(longest[-1], max(room // rows // block, 1) * block)]
    room //= layout.round_up(piece[0], block)
    for size in reversed(longest[:-1]):
        piece.insert(0, min(size, max(room, 1)))
        room //= piece[0]
    return piece


def _check_lengths(b: Rewriter, op: Move) -> None:
    for read, written in zip(op.source.shape, op.out.shape, strict=True):
        if not b.facts.equal(read, written):
            shown = {"the source's length": read, "the destination's": written}
            differs = tirx.NE(tirx.max(read, 0), tirx.max(written, 0))
            b.keep(*Check(differs, "the two sides of this copy differ in shape", op.span, shown).statements())


def _backwards(b: Rewriter, op: Move) -> list[bool | ir.Expr]:
    """For each axis, whether to start at its end, so that no piece overwrites what a later one reads."""
    source, out = op.source, op.out
    if not source.buffer.same_as(out.buffer):
        return [False] * out.rank
    if source.axes == out.axes:
        return [
            axis is not None and tile_ir.simplify(out.mins[axis] > source.mins[axis]) for axis in out.axes
        ]
    sides = zip(source.mins, source.extents, out.mins, out.extents, strict=True)
    meet = all_of(tirx.And(a < c + n, c < a + m) for a, m, c, n in sides)
    if not b.facts.proves(tirx.Not(meet)):
        message = f"this copy is made in pieces, and its two parts of {out.name} cross each other"
        b.keep(
            *Check(meet, message, op.span, fix="copy it through another tensor", kind="overlap").statements()
        )
    return [False] * out.rank
