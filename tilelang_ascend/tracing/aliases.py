"""A reshape after which the two buffers are one, as `Semantics.reshape_aliases` or a dialect's view asks.

The IR has no aliases: a reshape copies. Nearly every kernel goes on with only one of the buffers, and
cannot tell. Where one can, the copy is repeated after each write that the other buffer must show.
"""

from __future__ import annotations

import bisect
from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tvm import ir, tirx

from tilelang_ascend.analysis.uses import uses
from tilelang_ascend.errors import CompileError, warn
from tilelang_ascend.tile_ir import (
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
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.signatures import Reinterpret, Reshape

Pairs = ChainMap[ir.Var, list[tuple[ir.Var, ir.Var]]]
"""For each buffer, the source and the result of each reshape that ties it."""


class _Rest(NamedTuple):
    """What runs after some point: `items` from `start`, and then `later`."""

    items: Sequence[tirx.Stmt]
    users: Mapping[ir.Var, Sequence[int]]
    """The positions of the items that use each buffer."""
    start: int
    later: _Rest | None

    @staticmethod
    def of(items: Sequence[tirx.Stmt], later: _Rest | None) -> _Rest:
        users = defaultdict(list)
        for position, item in enumerate(items):
            for var in uses(item).touched:
                users[var].append(position)
        return _Rest(items, users, 0, later)

    def using(self, buffer: ir.Var) -> Iterator[tirx.Stmt]:
        positions = self.users.get(buffer, ())
        for i in range(bisect.bisect_left(positions, self.start), len(positions)):
            yield self.items[positions[i]]
        if self.later is not None:
            yield from self.later.using(buffer)


def with_aliases_honoured(body: tirx.Stmt, reshapes: Sequence[tirx.Stmt]) -> tirx.Stmt:
    """Each of `reshapes` ties its two buffers together, to the end of its block."""
    ties = set(reshapes)
    are_views = all(map(Reinterpret.of, reshapes))

    def visit(block: tirx.Stmt, outer: Pairs, later: _Rest | None) -> tirx.Stmt:
        result: list[tirx.Stmt | TileOp] = []
        whole, pairs = _Rest.of(statements(block), later), outer.new_child()
        for i, item in enumerate(whole.items):
            rest = whole._replace(start=i + 1)
            if isinstance(item, tirx.IfThenElse):
                otherwise = None if item.else_case is None else visit(item.else_case, pairs, rest)
                item = tirx.IfThenElse(
                    item.condition, visit(item.then_case, pairs, rest), otherwise, item.span
                )
            elif children(item) and getattr(item, "kind", None) != tirx.ForKind.PARALLEL:
                item = with_body(item, visit(item.body, pairs, whole._replace(start=i) if pairs else rest))
            elif item in ties:
                _tie(pairs, *(region.buffer for region in TileOp.of(item).regions))  # type: ignore[union-attr]
            else:
                result += [item, *_updates(item, pairs, rest, are_views)]
                continue
            result.append(item)
        return seq(result)

    return visit(body, ChainMap(), None) if reshapes else body


def _tie(pairs: Pairs, src: ir.Var, dst: ir.Var) -> None:
    """Make `dst` an alias of `src`, and no longer of any other buffer."""
    for old in [pair for pair in pairs.get(dst, ()) if pair[1].same_as(dst)]:
        for buffer in old:
            pairs[buffer] = [pair for pair in pairs[buffer] if pair is not old]
    new = (src, dst)
    for buffer in dict.fromkeys(new):
        pairs[buffer] = [*pairs.get(buffer, ()), new]


def _updates(statement: tirx.Stmt, pairs: Pairs, rest: _Rest, are_views: bool) -> Iterator[TileOp]:
    """Views are aliases that the author asked for, so they need no warning."""
    written = _written(statement) if pairs else ()
    for changed in written:
        group = _aliases_of(changed, pairs)
        for other in group[1:]:
            if other in written:
                raise CompileError(
                    f"{'a view' if are_views else 'T.reshape'} made {changed.name} and {other.name} aliases, "
                    "and this writes both",
                    statement,
                    hint="write them in separate statements",
                )
            # A write to part of it would be passed on with all the rest, which must be current by then.
            is_passed_on = any(other in _written(later) for later in rest.using(other)) and any(
                _is_read(third, rest) for third in group if not third.same_as(other)
            )
            if not is_passed_on and not _is_read(other, rest):
                continue
            if are_views:
                yield Reinterpret(Region.of(changed), Region.of(other), span=statement.span, for_alias=True)
            else:
                warn(
                    f"T.reshape made {other.name} an alias of {changed.name}, so this changes both, at the "
                    "price of a copy; in Developer mode it would not",
                    statement,
                )
                yield Reshape(Region.of(changed), Region.of(other), span=statement.span, follows=True)


def _aliases_of(buffer: ir.Var, pairs: Pairs) -> list[ir.Var]:
    """`buffer`, and then all that a chain of reshapes ties to it."""
    group, seen = [buffer], {buffer}
    for member in group:
        tied = dict.fromkeys(end for pair in pairs.get(member, ()) for end in pair if end not in seen)
        group += tied
        seen.update(tied)
    return group


def _written(statement: tirx.Stmt) -> Collection[ir.Var]:
    stores = [store.buffer for store in walk(statement) if isinstance(store, tirx.BufferStore)]
    return dict.fromkeys([*stores, *(region.buffer for op in tile_ops(statement) for region in op.outs)])


def _is_read(buffer: ir.Var, rest: _Rest) -> bool:
    """Whether `rest` uses `buffer` before it overwrites all of it."""
    for statement in rest.using(buffer):
        if any(load.source.same_as(buffer) for load in loads(statement)):
            return True
        ops = [op for inner in walk(statement) if (op := TileOp.of(inner))]
        for op in ops:
            inputs = op.regions if op.accumulates else op.sources
            if any(region.buffer.same_as(buffer) for region in inputs):
                return True
        outs = ops[0].outs if TileOp.of(statement) else ()
        if any(out.buffer.same_as(buffer) and out.static_shape == static_shape(buffer) for out in outs):
            return False
    return False
