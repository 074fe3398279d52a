"""Expert mode's `T.reshape`, after which the two buffers are one.

The IR has no aliases: a reshape copies. Nearly every kernel goes on with only one of the buffers, and
cannot tell. Where one can, the copy is repeated after each write that the other buffer must show.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tvm import ir, tirx

from tilelang_ascend.errors import CompileError, warn
from tilelang_ascend.tir import (
    Region,
    TileOp,
    children,
    seq,
    statements,
    static_shape,
    tile_ops,
    walk,
    with_body,
)
from tilelang_ascend.tir.exprs import loads

Pair = tuple[ir.Var, ir.Var]


def with_aliases_honoured(body: tirx.Stmt, reshapes: Sequence[tirx.Stmt]) -> tirx.Stmt:
    """Each of `reshapes` ties its two buffers together, to the end of its block."""

    def visit(block: tirx.Stmt, pairs: list[Pair], later: list[tirx.Stmt]) -> tirx.Stmt:
        result: list[tirx.Stmt | TileOp] = []
        items = statements(block)
        for i, item in enumerate(items):
            rest = items[i + 1 :] + later
            if isinstance(item, tirx.IfThenElse):
                otherwise = None if item.else_case is None else visit(item.else_case, pairs, rest)
                item = tirx.IfThenElse(
                    item.condition, visit(item.then_case, pairs, rest), otherwise, item.span
                )
            elif children(item) and getattr(item, "kind", None) != tirx.ForKind.PARALLEL:
                item = with_body(item, visit(item.body, pairs, [item, *rest] if pairs else rest))
            elif any(item.same_as(reshape) for reshape in reshapes):
                src, dst = (region.buffer for region in TileOp.of(item).regions)  # type: ignore[union-attr]
                pairs = [(a, b) for a, b in pairs if not b.same_as(dst)] + [(src, dst)]
            else:
                result += [item, *_updates(item, pairs, rest)]
                continue
            result.append(item)
        return seq(result)

    return visit(body, [], []) if reshapes else body


def _updates(statement: tirx.Stmt, pairs: list[Pair], rest: list[tirx.Stmt]) -> Iterator[TileOp]:
    written = _written(statement) if pairs else set()
    for changed in dict.fromkeys(buffer for pair in pairs for buffer in pair if buffer in written):
        group = _aliases_of(changed, pairs)
        for other in group[1:]:
            if other in written:
                raise CompileError(
                    f"T.reshape made {changed.name} and {other.name} aliases, and this writes both",
                    statement,
                    hint="write them in separate statements",
                )
            # A write to part of it would be passed on with all the rest, which must be current by then.
            is_passed_on = any(other in _written(later) for later in rest) and any(
                _is_read(third, rest) for third in group if not third.same_as(other)
            )
            if is_passed_on or _is_read(other, rest):
                warn(
                    f"T.reshape made {other.name} an alias of {changed.name}, so this changes both, at the "
                    "price of a copy; in Developer mode it would not",
                    statement,
                )
                yield TileOp("reshape", (Region.of(changed),), (Region.of(other),), span=statement.span)


def _aliases_of(buffer: ir.Var, pairs: list[Pair]) -> list[ir.Var]:
    """`buffer`, and then all that a chain of reshapes ties to it."""
    group = {buffer: None}
    while tied := [b for pair in pairs for a, b in (pair, pair[::-1]) if a in group and b not in group]:
        group |= dict.fromkeys(tied)
    return list(group)


def _written(statement: tirx.Stmt) -> set[ir.Var]:
    stores = {store.buffer for store in walk(statement) if isinstance(store, tirx.BufferStore)}
    return stores | {region.buffer for op in tile_ops(statement) for region in op.outs}


def _is_read(buffer: ir.Var, rest: list[tirx.Stmt]) -> bool:
    """Whether `rest` uses `buffer` before it overwrites all of it."""
    for statement in rest:
        if any(load.source.same_as(buffer) for load in loads(statement)):
            return True
        ops = [op for inner in walk(statement) if (op := TileOp.of(inner))]
        for op in ops:
            inputs = op.regions if op.attrs.get("accumulate") else op.sources
            if any(region.buffer.same_as(buffer) for region in inputs):
                return True
        outs = ops[0].outs if TileOp.of(statement) else ()
        if any(out.buffer.same_as(buffer) and out.static_shape == static_shape(buffer) for out in outs):
            return False
    return False
