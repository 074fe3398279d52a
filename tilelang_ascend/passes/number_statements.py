"""Number the author's statements: for the source map, and for `insert_sync` where the flags are theirs.

`insert_sync` must know where no flag of theirs can go. To it, a statement is a store, a parallel nest, or an
op with the ops that are marked as following it. The scalars that are bound just before an op, and that it
reads, are part of it too.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import own_uses
from tilelang_ascend.errors import Location
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Launch, TileOp, changed, with_launch_body
from tilelang_ascend.tile_ir.origin import Origin, Step
from tilelang_ascend.tile_ir.restructure import with_children
from tilelang_ascend.tile_ir.signatures import Reinterpret


def number_statements(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    body = _with_steps(Launch.of(func).body)
    # With automatic flags every conflict is ordered, whoever wrote it.
    return with_launch_body(func, body if options.auto_sync else _for_flags(body))


def _with_steps(body: tirx.Stmt) -> tirx.Stmt:
    """All that one call has built shares a step: a loop of its own, or the ops that follow its first."""
    numbers = itertools.count(1)

    def block(body: tirx.Stmt, outer: tuple[Location | None, int] | None) -> tirx.Stmt:
        pieces, last_op = [], 0
        for stmt in tile_ir.statements(body):
            op, place, number = TileOp.of(stmt), Location.of(stmt), next(numbers)
            if outer is not None and place == outer[0] and not isinstance(stmt, tirx.AllocBuffer):
                number = outer[1]
            elif op is not None and op.follows and last_op:
                number = last_op
            if inner := tile_ir.children(stmt):
                is_built = all(
                    Location.of(x) == place for x in tile_ir.walk(stmt) if not isinstance(x, tirx.SeqStmt)
                )
                stmt = with_children(stmt, [block(x, (place, number) if is_built else None) for x in inner])
            last_op = number if op is not None else 0 if inner else last_op
            # One that has no place must go on taking its neighbours'.
            pieces.append(changed(stmt, span=Origin.at(stmt.span, step=Step(number))) if place else stmt)
        return tile_ir.seq(pieces)

    return block(body, None)


def _for_flags(body: tirx.Stmt) -> tirx.Stmt:
    numbers = itertools.count()

    def block(body: tirx.Stmt) -> tirx.Stmt:
        items = tile_ir.statements(body)
        own = [next(numbers) for _ in items]
        last = None
        for position, item in enumerate(items):
            if isinstance(item, tirx.Bind | tirx.AllocBuffer):
                continue
            if (op := TileOp.of(item)) is not None:
                if op.follows and last is not None:
                    own[position] = last
                for bind in _operands_bound_before(items, position):
                    own[bind] = own[position]
            last = own[position]
        return tile_ir.seq(map(numbered, items, own))

    def numbered(stmt: tirx.Stmt, number: int) -> tirx.Stmt:
        def as_part(inner: tirx.Stmt) -> list[tirx.Stmt]:
            return [changed(inner, span=Origin.at(inner.span, number))]

        if (op := Reinterpret.of(stmt)) is not None and op.for_alias:
            return stmt
        if isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL:
            return tile_ir.rewrite(stmt, as_part)
        return tile_ir.seq(as_part(with_children(stmt, [block(child) for child in tile_ir.children(stmt)])))

    return block(body)


def _operands_bound_before(items: Sequence[tirx.Stmt], position: int) -> list[int]:
    """The positions of the bindings that the op at `position` needs, back to the statement before it."""
    needed: set[ir.Var] = set(own_uses(items[position]).reads)
    found = []
    while position and isinstance(item := items[position := position - 1], tirx.Bind | tirx.AllocBuffer):
        if isinstance(item, tirx.Bind) and item.var in needed:
            needed |= own_uses(item).reads
            found.append(position)
    return found
