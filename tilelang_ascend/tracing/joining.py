"""One value for each name, where several ways through a kernel meet."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.analysis.uses import own_uses
from tilelang_ascend.tile_ir import Space, as_expr, new_buffer, seq, walk
from tilelang_ascend.tracing.buffers import Tile
from tilelang_ascend.tracing.scalars import Scalar, convert, is_scalar, promoted, scalar, type_of

NO_VALUE = object()
"""What a name has if a way leaves it undefined, or if the ways differ in more than scalars."""


class Join:
    """Each way brings values from `stretch`. Scalars that differ meet in a variable."""

    def __init__(
        self,
        ways: Sequence[Mapping[str, Any]],
        stretch: Sequence[tirx.Stmt],
        markers: Collection[tirx.Stmt],
        span: ir.Span,
    ) -> None:
        self.allocations: list[tirx.Stmt] = []
        """For the start of the stretch."""
        self.stores: list[list[tirx.Stmt]] = [[] for _ in ways]
        """For the end of each way."""
        self._span = span
        self._ended = _ending_with(stretch, set(markers))
        self.values = {name: self._joined(name, [way[name] for way in ways]) for name in ways[0]}

    def _joined(self, name: str, values: list[Any]) -> Any:
        first = values[0]
        if type(first) in (tuple, list) and all(_is_like(value, first) for value in values):
            items = [self._joined(name, list(each)) for each in zip(*values, strict=True)]
            if any(item is NO_VALUE for item in items):
                return NO_VALUE
            is_kept = all(a is b for a, b in zip(items, first, strict=True))
            return first if is_kept else type(first)(items)
        if all(_is_same(value, first) for value in values) and self._ended.isdisjoint(_made_of(first)):
            return first
        return self._variable(name, [*map(scalar, values)]) if all(map(is_scalar, values)) else NO_VALUE

    def _variable(self, name: str, values: list[Any]) -> Scalar:
        # A Python number takes the type of the run-time values, if that holds it.
        typed_first = sorted(values, key=lambda value: not isinstance(value, Scalar))
        widest = functools.reduce(lambda a, b: Scalar(promoted(a, b, keeps_signs=True)[0]), typed_first)
        dtype, zero = type_of(widest), [as_expr(0)]
        buffer = new_buffer(name, [1], dtype, Space.SCALAR, self._span)
        self.allocations.append(tirx.AllocBuffer(buffer, span=self._span))
        for stores, value in zip(self.stores, values, strict=True):
            stores.append(tirx.BufferStore(buffer, convert(value, dtype), zero, self._span))
        return Scalar(tirx.BufferLoad(buffer, zero))


def _ending_with(stretch: Sequence[tirx.Stmt], markers: set[tirx.Stmt]) -> set[ir.Var]:
    """The variables and buffers that will be out of scope: all that are defined from the first jump on."""
    inside = walk(seq(itertools.dropwhile(lambda stmt: markers.isdisjoint(walk(stmt)), stretch)))
    ended: set[ir.Var] = set()
    for stmt in inside:
        if isinstance(stmt, tirx.AllocBuffer):
            ended.add(stmt.buffer)
        elif isinstance(stmt, tirx.Bind | tirx.For):
            ended |= own_uses(stmt).writes
    return ended


def _is_like(value: Any, sequence: Sequence[Any]) -> bool:
    return type(value) is type(sequence) and len(value) == len(sequence)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | str) and a == b)


def _made_of(value: Any) -> set[ir.Var]:
    if isinstance(value, Tile):
        return variables(value.region.to_expr())
    return variables(value.expr) if isinstance(value, Scalar) else set()
