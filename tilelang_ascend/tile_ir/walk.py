"""Walking and rewriting statements.

Plain Python recursion, so that a CompileError keeps its class, which it would lose crossing the FFI.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from tvm import tirx

from tilelang_ascend.tile_ir.exprs import as_expr
from tilelang_ascend.tile_ir.tile_op import TileOp

Piece: TypeAlias = tirx.Stmt | TileOp
AnyOp = TypeVar("AnyOp", bound=TileOp)

_FIELDS = {
    tirx.AllocBuffer: ("buffer", "annotations"),
    tirx.AttrStmt: ("node", "attr_key", "value", "body"),
    tirx.Bind: ("var", "value"),
    tirx.BufferStore: ("buffer", "value", "indices"),
    tirx.Evaluate: ("value",),
    tirx.For: ("loop_var", "min", "extent", "kind", "body", "thread_binding", "annotations"),
    tirx.IfThenElse: ("condition", "then_case", "else_case"),
}


def statements(stmt: tirx.Stmt | None) -> list[tirx.Stmt]:
    """`stmt` as a flat list. An empty body gives an empty list."""
    if isinstance(stmt, tirx.SeqStmt):
        return [inner for item in stmt.seq for inner in statements(item)]
    if stmt is None or (isinstance(stmt, tirx.Evaluate) and isinstance(stmt.value, tirx.IntImm)):
        return []
    return [stmt]


def seq(pieces: Iterable[Piece]) -> tirx.Stmt:
    """Any number of statements and tile ops as one flat statement."""
    flat = [s for p in pieces for s in statements(p.to_stmt() if isinstance(p, TileOp) else p)]
    if len(flat) > 1:
        return tirx.SeqStmt(flat)
    return flat[0] if flat else tirx.Evaluate(as_expr(0))


def children(stmt: tirx.Stmt) -> list[tirx.Stmt]:
    """The statements directly inside `stmt`."""
    if isinstance(stmt, tirx.SeqStmt):
        return list(stmt.seq)
    if isinstance(stmt, tirx.IfThenElse):
        return [arm for arm in (stmt.then_case, stmt.else_case) if arm is not None]
    return [stmt.body] if isinstance(stmt, tirx.For | tirx.AttrStmt) else []


def walk(stmt: tirx.Stmt) -> Iterator[tirx.Stmt]:
    """`stmt` and every statement in it, in program order."""
    yield stmt
    for child in children(stmt):
        yield from walk(child)


def allocations(stmt: tirx.Stmt) -> list[tirx.AllocBuffer]:
    return [inner for inner in walk(stmt) if isinstance(inner, tirx.AllocBuffer)]


def tile_ops(stmt: tirx.Stmt) -> Iterator[TileOp]:
    return ops_of(TileOp, stmt)


def ops_of(kind: type[AnyOp], stmt: tirx.Stmt) -> Iterator[AnyOp]:
    """The ops of one class in `stmt`, in program order."""
    return (op for inner in walk(stmt) if (op := kind.of(inner)) is not None)


def changed(stmt: tirx.Stmt, **fields: Any) -> tirx.Stmt:
    """As `dataclasses.replace`, for any statement of the tile IR but a sequence."""
    own = {name: getattr(stmt, name) for name in _FIELDS[type(stmt)]}
    return type(stmt)(**{"span": stmt.span, **own, **fields})


def with_body(stmt: tirx.For | tirx.AttrStmt, body: tirx.Stmt) -> tirx.Stmt:
    """The same loop or section around another body."""
    return changed(stmt, body=body)


def rewrite(stmt: tirx.Stmt, change: Callable[[tirx.Stmt], Iterable[Piece] | None]) -> tirx.Stmt:
    """Replace statements, innermost first. `change` returns what takes one's place, or None to keep it."""
    if isinstance(stmt, tirx.SeqStmt):
        return seq(rewrite(item, change) for item in stmt.seq)
    if isinstance(stmt, tirx.IfThenElse):
        otherwise = None if stmt.else_case is None else rewrite(stmt.else_case, change)
        stmt = tirx.IfThenElse(stmt.condition, rewrite(stmt.then_case, change), otherwise, stmt.span)
    elif isinstance(stmt, tirx.For | tirx.AttrStmt):
        stmt = with_body(stmt, rewrite(stmt.body, change))
    pieces = change(stmt)
    return stmt if pieces is None else seq(pieces)


def rewrite_ops(
    kind: type[AnyOp], body: tirx.Stmt, change: Callable[[AnyOp], Iterable[Piece] | None]
) -> tirx.Stmt:
    """`rewrite` for the ops of one class."""
    return rewrite(body, lambda stmt: None if (op := kind.of(stmt)) is None else change(op))
