"""On a chip with vector registers, turn all vector work into vector functions. Its library has none.

Neighbouring ops on tiles of one shape share a function, and keep what they pass on in registers.
"""

from __future__ import annotations

from collections import Counter

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.options import Options
from tilelang_ascend.passes.form_vector_functions.barriers import with_barriers
from tilelang_ascend.passes.form_vector_functions.chains import Chain, touched_buffers
from tilelang_ascend.passes.form_vector_functions.shuffles import lower_alone
from tilelang_ascend.rewrite.rewriter import apply_rule
from tilelang_ascend.rewrite.value_ranges import ValueRanges
from tilelang_ascend.tile_ir import Space, TileOp, layout
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tile_ir.debug_ops import Assert
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.restructure import buffer_like, rewrite_sequences
from tilelang_ascend.tile_ir.signatures import Copy, Producer, VectorCall
from tilelang_ascend.tile_ir.walk import Piece


def form_vector_functions(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not options.chip.has.vector_registers:
        return func
    func = apply_rule(func, options, lower_alone)
    uses = _uses(func.body)
    facts = ValueRanges(func)
    body = rewrite_sequences(func.body, lambda stmts: _fuse(stmts, uses, facts, options.optimize))
    return func.with_body(tile_ir.rewrite_ops(VectorCall, _settle_buffers(body), with_barriers), func.span)


def _uses(body: tirx.Stmt) -> Counter[ir.Var]:
    """How many statements touch each buffer. One that the other core sees counts as used elsewhere."""
    uses = Counter(load.source for load in loads(body))
    for stmt in tile_ir.walk(body):
        if (op := TileOp.of(stmt)) is not None:
            uses.update(touched_buffers(op))
        elif isinstance(stmt, tirx.BufferStore) or BufferNotes.of(stmt).coupled:
            uses[stmt.buffer] += 1
    return uses


def _fuse(stmts: list[tirx.Stmt], uses: Counter[ir.Var], facts: ValueRanges, optimize: bool) -> list[Piece]:
    done: list[tirx.Stmt | Chain] = []
    chain: Chain | None = None
    for stmt in stmts:
        op = TileOp.of(stmt)
        if chain is not None and _can_pass(stmt, op, chain, optimize):
            done.insert(-1, stmt)
        elif not isinstance(op, Producer) or not Chain.takes(op):
            chain = None
            done.append(stmt)
        elif not (chain is not None and optimize and chain.join(op)):
            chain = Chain(op)
            done.append(chain)
    if not any(isinstance(item, Chain) for item in done):
        return list(stmts)
    return _lowered(done, _live_at_end(stmts, uses), facts)


def _lowered(items: list[tirx.Stmt | Chain], live: set[ir.Var], facts: ValueRanges) -> list[Piece]:
    """Go backwards, so that each chain knows which of its results are read later."""
    pieces: list[Piece] = []
    for item in reversed(items):
        if isinstance(item, Chain):
            for op in reversed(item.lowered(live, facts)):
                pieces.append(op)
                _step_back(op, live)
        else:
            pieces.append(item)
            _step_back(TileOp.of(item) or item, live)
    return pieces[::-1]


def _step_back(piece: Piece, live: set[ir.Var]) -> None:
    if not isinstance(piece, TileOp):
        live.update(_uses(piece))
        return
    live -= {out.buffer for out in piece.outs if out.is_whole()}
    live.update(source.buffer for source in piece.sources)
    live.update(load.source for x in piece.scalars for load in loads(x))


def _live_at_end(stmts: list[tirx.Stmt], uses: Counter[ir.Var]) -> set[ir.Var]:
    """The buffers that something may read after these statements: other code, or their next iteration."""
    own_uses, live_at_start = _uses(tile_ir.seq(stmts)), set[ir.Var]()
    for stmt in reversed(stmts):
        _step_back(TileOp.of(stmt) or stmt, live_at_start)
    local = {s.buffer for s in stmts if isinstance(s, tirx.AllocBuffer) and not BufferNotes.of(s).coupled}
    return {b for b in own_uses if b not in local and (uses[b] > own_uses[b] or b in live_at_start)}


def _can_pass(stmt: tirx.Stmt, op: TileOp | None, chain: Chain, optimize: bool) -> bool:
    """Whether a statement in the middle of a chain can run before it."""
    if isinstance(stmt, tirx.AllocBuffer) or isinstance(op, Assert):
        return True
    if isinstance(stmt, tirx.Bind):
        return not any(load.source in chain.written for load in loads(stmt.value))
    if not (optimize and isinstance(op, Copy) and op.source.space.is_global):
        return False
    return not loads(stmt) and not chain.touches(op.out.buffer)


def _settle_buffers(body: tirx.Stmt) -> tirx.Stmt:
    """Drop the tiles that became registers. A mask that stays in memory takes a byte for each element."""
    used, in_bytes = _uses(body), {}

    def change(stmt: tirx.Stmt) -> list[Piece] | None:
        if not isinstance(stmt, tirx.AllocBuffer) or tile_ir.space_of(buffer := stmt.buffer) is not Space.UB:
            return None
        if tile_ir.dtype_of(buffer) == "bool":
            strides = (
                layout.padded_strides(buffer_like(buffer, dtype="int8")) if len(buffer.ty.strides) else None
            )
            in_bytes[buffer] = buffer_like(buffer, dtype="int8", strides=strides)
        return None if used[buffer] else []

    kept = tile_ir.rewrite(body, change)
    return tile_ir.substitute(kept, in_bytes)
