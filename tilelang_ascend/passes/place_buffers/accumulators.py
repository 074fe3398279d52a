"""Make every gemm's output a tile that only gemms write, since nothing else can write L0C."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import own_uses, rewrite_uses, uses, variables_in
from tilelang_ascend.tile_ir import Region, Space, TileOp, layout, ops_of
from tilelang_ascend.tile_ir.origin import with_stand_ins
from tilelang_ascend.tile_ir.restructure import (
    bounding_shape,
    for_each_matrix,
    rewrite_sequences,
    same_place,
    with_children,
)
from tilelang_ascend.tile_ir.signatures import BinaryOp, Broadcast, Copy, CubeOp, Gemm
from tilelang_ascend.tile_ir.walk import Piece


def isolate_accumulators(
    body: tirx.Stmt, movable: Collection[Space], clobbered: Collection[ir.Var]
) -> tirx.Stmt:
    """Where other ops write a gemm's output too, multiply into a new tile and then copy or add that.

    The same keeps the other lanes of the `clobbered` accumulators.
    """
    body = _fold_clears(body)
    gemms = list(ops_of(CubeOp, body))
    shared = {op.out.buffer for op in gemms if op.out.dtype != _accumulator_dtype(op)}
    shared.update(clobbered)
    for stmt in tile_ir.walk(body):
        op = TileOp.of(stmt)
        if not (isinstance(op, CubeOp) or (isinstance(op, Broadcast) and _is_clear(op))):
            shared |= own_uses(stmt).writes
    outputs = dict.fromkeys(op.out.buffer for op in gemms)
    isolated = [buffer for buffer in outputs if buffer in shared and tile_ir.space_of(buffer) in movable]
    return _fold_clears(rewrite_uses(body, isolated, _isolate))


def clear_on_the_cube(body: tirx.Stmt) -> tirx.Stmt:
    """Turn each zero fill of L0C that is left into a product of zeros."""

    def change(op: Broadcast) -> list[Piece] | None:
        if not _is_clear(op) or op.out.space is not Space.L0C:
            return None
        out = op.out
        rows, columns = tile_ir.static_shape(out.buffer)[-2:]
        dtype, depth = (
            ("int8", 2 * layout.FRACTAL_ROWS) if out.dtype == "int32" else ("float16", layout.FRACTAL_ROWS)
        )
        zeros = [
            Region.of(tile_ir.new_buffer(f"{out.name}_zeros", shape, dtype, Space.L1, op.span))
            for shape in ((rows, depth), (depth, columns))
        ]
        pieces: list[Piece] = [tile_ir.allocate_temporary(zero.buffer, op.span) for zero in zeros]
        pieces += [Broadcast(tirx.const(0, dtype), zero, span=op.span) for zero in zeros]

        def multiply(matrix: Region) -> TileOp:
            return Gemm(
                zeros[0], zeros[1], matrix, True, matrix.shape[0], depth, matrix.shape[1], span=op.span
            )

        return [*pieces, for_each_matrix(out, multiply, op.span)]

    return tile_ir.rewrite_ops(Broadcast, body, change)


def _accumulator_dtype(gemm: CubeOp) -> str:
    return "int32" if gemm.a.dtype == "int8" else "float32"


def _is_clear(op: Broadcast) -> bool:
    value = op.x
    while isinstance(value, tirx.Cast):
        value = value.value
    return isinstance(value, tirx.IntImm | tirx.FloatImm) and value.value == 0


def _fold_clears(body: tirx.Stmt) -> tirx.Stmt:
    """Drop a clear whose next use is a gemm on the same region, and let that gemm start afresh."""

    def fold(stmts: list[tirx.Stmt]) -> list[Piece]:
        clears: dict[ir.Var, tuple[int, Region]] = {}
        for i, stmt in enumerate(stmts):
            for buffer in uses(stmt).touched & clears.keys():
                position, region = clears.pop(buffer)
                if (started := _starting_afresh(stmts[i], region, tile_ir.as_expr(True))) is not None:
                    stmts[position], stmts[i] = tile_ir.seq([]), started
            if (op := Broadcast.of(stmt)) is not None and _is_clear(op):
                clears[op.out.buffer] = (i, op.out)
        return stmts

    return rewrite_sequences(body, fold)


def _starting_afresh(stmt: tirx.Stmt, region: Region, first: ir.Expr) -> tirx.Stmt | None:
    """`stmt` with its first gemm set to overwrite `region`, if it is sure to run before any other use."""
    if (op := TileOp.of(stmt)) is not None:
        if not isinstance(op, CubeOp) or region.buffer in own_uses(stmt).reads:
            return None
        if not same_place(op.product, region):
            return None
        return replace(op, init=tile_ir.simplify(tirx.Or(op.init, first))).to_stmt()
    if not isinstance(stmt, tirx.For) or (tile_ir.const_int(tile_ir.simplify(stmt.extent)) or 0) < 1:
        return None
    inner = tile_ir.statements(stmt.body)
    i = next((i for i, s in enumerate(inner) if region.buffer in uses(s).touched), None)
    first = tirx.And(first, tirx.EQ(stmt.loop_var, stmt.min))
    if i is None or (started := _starting_afresh(inner[i], region, first)) is None:
        return None
    return tile_ir.with_body(stmt, tile_ir.seq([*inner[:i], started, *inner[i + 1 :]]))


def _isolate(body: tirx.Stmt, buffer: ir.Var) -> tirx.Stmt:
    """Replace the longest runs of gemms on `buffer`, outermost first, so that few tiles cross cores."""
    stmts = tile_ir.statements(body)
    pieces: list[Piece] = []
    done = 0
    for start, stmt in enumerate(stmts):
        if start < done:
            continue
        done = start + 1
        if not _gemms(stmt, buffer):
            pieces.append(stmt)
            continue
        for end in _possible_ends(stmts, start, buffer):
            if (replacement := _isolate_run(tile_ir.seq(stmts[start:end]), buffer)) is not None:
                pieces += replacement
                done = end
                break
        else:
            pieces.append(with_children(stmt, [_isolate(child, buffer) for child in tile_ir.children(stmt)]))
    return tile_ir.seq(pieces)


def _gemms(stmt: tirx.Stmt, buffer: ir.Var) -> list[CubeOp]:
    ops = ops_of(CubeOp, stmt) if buffer in uses(stmt).writes else ()
    return [op for op in ops if op.out.buffer.same_as(buffer)]


def _only_multiplies_into(stmt: tirx.Stmt, buffer: ir.Var) -> bool:
    writers = sum(buffer in own_uses(inner).writes for inner in tile_ir.walk(stmt))
    return buffer not in uses(stmt).reads and writers == len(_gemms(stmt, buffer))


def _possible_ends(stmts: list[tirx.Stmt], start: int, buffer: ir.Var) -> list[int]:
    """Where a run from `start` may end: after the last gemm before another use, or else at once."""
    end = None
    for i in range(start, len(stmts)):
        if buffer in uses(stmts[i]).touched:
            if not _only_multiplies_into(stmts[i], buffer):
                break
            end = i + 1
    if end is None:  # a lone gemm may still read its own output as an operand
        return [start + 1] if TileOp.of(stmts[start]) else []
    return list(dict.fromkeys([end, start + 1]))


def _isolate_run(run: tirx.Stmt, buffer: ir.Var) -> list[Piece] | None:
    gemms = _gemms(run, buffer)
    region, span = gemms[0].product, gemms[-1].span
    if variables_in(*region.mins, *region.extents) & uses(run).writes:
        return None
    if not all(same_place(op.product, region) for op in gemms):
        return None
    shape = bounding_shape(gemms[0].out)

    def new_tile(suffix: str, dtype: str, space: Space) -> Region:
        tile = tile_ir.new_buffer(f"{buffer.name}_{suffix}", shape, dtype, space, span)
        return Region.of(tile, extents=region.shape)

    product = new_tile("product", _accumulator_dtype(gemms[0]), Space.L0C)
    part = new_tile("part", region.dtype, Space.UB)
    alloc = tile_ir.allocate_temporary(product.buffer, span)
    overwrite = Copy(product, region, span=span)
    add = tile_ir.seq(
        [
            tile_ir.allocate_temporary(part.buffer, span),
            Copy(product, part, span=span),
            BinaryOp("add", region, part, region, span=span),
        ]
    )

    def redirected(stmt: tirx.Stmt) -> list[Piece] | None:
        if TileOp.of(stmt) is None or not (found := _gemms(stmt, buffer)):
            return None
        return [replace(found[0], out=Region.of(product.buffer))]

    multiply = tile_ir.rewrite(run, redirected)
    if (runs := _overwrites_if(run, buffer, {})) is not None:
        # Then the new tile holds all that the author's would, after each gemm.
        is_corner = all(tile_ir.const_int(low) == 0 for low in region.mins)
        steps = with_stand_ins(multiply, {buffer: product.buffer} if is_corner else {})
        if tile_ir.const_int(runs) == 1:
            return [alloc, steps, overwrite]
        if len(tile_ir.statements(run)) == 1:
            return [alloc, steps, tirx.IfThenElse(runs, overwrite.to_stmt(), None, span)]
    if all(tile_ir.const_int(tile_ir.simplify(op.init)) == 0 for op in gemms):
        return [alloc, Broadcast(tirx.const(0, product.dtype), product, span=span), multiply, add]
    if (op := CubeOp.of(multiply)) is not None:
        always = replace(op, init=True)
        return [alloc, always, tirx.IfThenElse(op.init, overwrite.to_stmt(), add, span)]
    return None


def _overwrites_if(stmt: tirx.Stmt, buffer: ir.Var, firsts: dict[ir.Var, ir.Expr]) -> ir.Expr | None:
    """If `stmt` runs a gemm on `buffer` only after one that overwrites: the condition for running any."""

    def in_first_iteration(condition: ir.Expr) -> int | None:
        return tile_ir.const_int(tile_ir.simplify(tile_ir.substitute(condition, firsts)))

    if (op := CubeOp.of(stmt)) is not None:
        return tile_ir.as_expr(True) if in_first_iteration(op.init) == 1 else None
    if isinstance(stmt, tirx.IfThenElse):
        taken = in_first_iteration(stmt.condition)
        inner = None if taken is None else stmt.then_case if taken else stmt.else_case
    elif isinstance(stmt, tirx.For):
        inner, firsts = stmt.body, {**firsts, stmt.loop_var: tile_ir.substitute(stmt.min, firsts)}
    else:
        users = [child for child in tile_ir.children(stmt) if buffer in uses(child).touched]
        if len(users) == 1:
            return _overwrites_if(users[0], buffer, firsts)
        inner = users[0] if users else None
    if inner is None or buffer not in uses(inner).touched:
        return None
    runs = _overwrites_if(inner, buffer, firsts)
    if runs is None or tile_ir.const_int(runs) != 1:
        return None
    if not isinstance(stmt, tirx.For):
        return runs
    # The caller tests this after the loop, when an element that the bound loaded may have changed.
    return None if own_uses(stmt).reads & uses(stmt).writes else tile_ir.simplify(stmt.extent > 0)
