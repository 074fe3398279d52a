"""64-bit integer ops for a vector unit that has only 32 bits: each is done on the low and the high words.

Taking a tile apart and putting it together costs more than most ops do. So a buffer that only such ops
touch is kept as two buffers of words.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import own_uses
from tilelang_ascend.options import Options
from tilelang_ascend.passes.expand_ops.formulas import evaluate
from tilelang_ascend.passes.expand_ops.words import Words, holds, in_words, words_of_scalar
from tilelang_ascend.rewrite.dtypes import working_dtype
from tilelang_ascend.rewrite.pieces import FEW, in_strips, is_few, is_same
from tilelang_ascend.rewrite.rewriter import Operand, Rewriter
from tilelang_ascend.rewrite.views import dense, unzipped, viewed, zipped
from tilelang_ascend.tile_ir import Region, Space, TileOp, dtype_of, layout
from tilelang_ascend.tile_ir import signatures as s
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.numbers import constant, is_unsigned
from tilelang_ascend.tile_ir.ops import INTEGERS

Twins = Mapping[ir.Var, tuple[ir.Var, ir.Var]]
"""The buffers of low and of high words that stand for a buffer."""

WIDE = ("int64", "uint64")
_LEAST_BUDGET = 8192
"""Words are taken apart in whole squares, which need about this much for the smallest strip."""
_COMPUTED = ("add", "sub", "mul", "mulhi", "neg", "max", "min", "shl", "shr", "cmp", "select")
_ON_WORDS_TOO = ("and", "or", "xor", "not", "brc", "copy", "bitcast", "cast")


def twins_of(func: tirx.PrimFunc, options: Options) -> Twins:
    if options.chip.has.vector_registers or (options.temporary_bytes or _LEAST_BUDGET) < _LEAST_BUDGET:
        return {}
    found = {
        stmt.buffer
        for stmt in tile_ir.allocations(func.body)
        if dtype_of(stmt.buffer) in WIDE
        and tile_ir.space_of(stmt.buffer) is Space.UB
        and BufferNotes.of(stmt).temporary
        and math.prod(tile_ir.static_shape(stmt.buffer)) >= FEW
    }
    if not found:
        return {}
    found -= {load.source for load in loads(func.body)}
    computed: set[ir.Var] = set()
    for stmt in tile_ir.walk(func.body):
        if (op := TileOp.of(stmt)) is None or not _has_words(op):
            found -= own_uses(stmt).touched
        elif op.name in _COMPUTED:
            computed |= own_uses(stmt).touched

    def word(buffer: ir.Var, part: str) -> ir.Var:
        return tile_ir.new_buffer(f"{buffer.name}_{part}", buffer.ty.shape, "int32", Space.UB, buffer.span)

    return {buffer: (word(buffer, "low"), word(buffer, "high")) for buffer in found & computed}


def with_twins_allocated(func: tirx.PrimFunc, twins: Twins) -> tirx.PrimFunc:
    def change(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        if not isinstance(stmt, tirx.AllocBuffer) or stmt.buffer not in twins:
            return None
        return [BufferNotes.of(stmt).allocate(word, stmt.span) for word in twins[stmt.buffer]]

    return func.with_body(tile_ir.rewrite(func.body, change), func.span) if twins else func


def _has_words(op: TileOp) -> bool:
    """Whether it can be done on words."""
    if op.name not in _COMPUTED + _ON_WORDS_TOO or (isinstance(op, s.Shift) and op.round):
        return False
    is_on_integers = op.name in _COMPUTED or all(region.dtype in INTEGERS for region in op.regions)
    return is_on_integers and all(region.space is Space.UB for region in op.regions)


def is_computed(op: TileOp) -> bool:
    """Whether it is arithmetic on 64 bits, for which the A2 has no instruction."""
    is_arithmetic = op.name in _COMPUTED and _has_words(op)
    return is_arithmetic and isinstance(op, s.Producer) and working_dtype(op) in WIDE


def takes(b: Rewriter, op: s.Producer, twins: Twins) -> bool:
    if any(region.buffer in twins for region in op.regions):
        return True
    has_room = (b.limit or _LEAST_BUDGET) >= _LEAST_BUDGET
    return is_computed(op) and has_room and not b.has_registers and not is_few(b, op)


def on_words(b: Rewriter, op: s.Producer, twins: Twins) -> None:
    in_strips(b, op, lambda b, strip: _on_words(b, strip, twins))


def _on_words(b: Rewriter, op: s.Producer, twins: Twins) -> None:
    out, tiles = op.out, dict[ir.Expr, Region]()
    values: list[Words] = []
    for value in op.values:
        twin = next(
            (words for old, words in zip(op.values, values, strict=False) if is_same(old, value)), None
        )
        values.append(twin or _words(b, value, twins, tiles))
    results = _formula(op, values, tiles)
    if out.dtype == "bool":
        evaluate(b, results, tiles, [out])
    elif out.dtype not in WIDE:
        low = b.temp(out, "int32")
        evaluate(b, results[:1], tiles, [low])
        b.op("copy", low, out=out)
    elif out.buffer not in twins:
        width = _whole_blocks(b, out)
        words = [
            _like(out, b.alloc([*b.facts.largest_shape(out.squeezed())[:-1], width], "int32")) for _ in "lh"
        ]
        with b.scope():
            evaluate(b, results, tiles, words)
        joined = viewed(b, zipped(b, words), tile_ir.static_shape(words[0].buffer), out.dtype)
        b.op("copy", _like(out, joined.buffer), out=out)
    else:
        targets = [replace(out, buffer=word) for word in twins[out.buffer]]
        is_in_place = any(source.buffer.same_as(out.buffer) for source in op.sources)
        words = [b.temp(target) for target in targets] if is_in_place else targets
        evaluate(b, results, tiles, words)
        for word, target in zip(words, targets, strict=True) if is_in_place else ():
            b.op("copy", word, out=target)


def _formula(op: s.Producer, values: list[Words], tiles: dict[ir.Expr, Region]) -> list[ir.Expr]:
    dtype = working_dtype(op)
    if isinstance(op, s.Compare):
        return [holds(op.mode, values[0], values[1], is_unsigned(dtype))]
    if isinstance(op, s.Select):
        mask = _named(op.mask, tiles) if isinstance(op.mask, Region) else op.mask
        return [tirx.Select(mask, yes, no) for yes, no in zip(*values, strict=True)]
    names = [tirx.Var("x", dtype) for _ in values]
    unary = {"neg": lambda x: tirx.Sub(constant(0, dtype), x), "not": lambda x: ~x}
    element = op.info.element or unary.get(op.name, lambda x: x)
    return list(in_words(element(*names), dict(zip(names, values, strict=True))))


def _named(tile: Region, tiles: dict[ir.Expr, Region]) -> ir.Var:
    tiles[name := tirx.Var("word", tile.dtype)] = tile
    return name


def _words(b: Rewriter, value: Operand, twins: Twins, tiles: dict[ir.Expr, Region]) -> Words:
    if not isinstance(value, Region):
        return words_of_scalar(value)
    if value.buffer in twins:
        return Words(*(_named(replace(value, buffer=word), tiles) for word in twins[value.buffer]))
    if value.dtype not in WIDE:
        low = _named(b.cast(value, "int32"), tiles)
        return Words(low, constant(0, "int32") if is_unsigned(value.dtype) else low >> 31)
    if set(value.static_shape) == {1}:
        return words_of_scalar(b.bind(value.load([0] * value.rank)))
    whole = dense(b, value.squeezed(), _whole_blocks(b, value))
    words = (viewed(b, word, tile_ir.static_shape(whole.buffer)) for word in unzipped(b, whole, 2, "int32"))
    return Words(*(_named(_like(value, word.buffer), tiles) for word in words))


def _whole_blocks(b: Rewriter, tile: Region) -> int:
    return layout.round_up(b.facts.largest_shape(tile.squeezed())[-1], layout.block_elements("int32"))


def _like(tile: Region, buffer: ir.Var) -> Region:
    """The corner of `buffer`, which has only the axes that `tile` spans, in the shape of `tile`."""
    spanned = [dim for dim, extent in enumerate(tile.static_shape) if extent != 1] or [tile.rank - 1]
    axes = [spanned.index(dim) if dim in spanned else None for dim in range(tile.rank)]
    return Region.of(buffer, extents=tile.squeezed().shape, axes=axes)
