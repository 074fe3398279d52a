"""Pairs of a write and a read by which one kind of core hands a buffer to the other.

Where the two cores' statements have no order between them, the nth write of a buffer is for its nth read.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import own_uses, uses
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Semantics


def exchanged_tensors(func: tirx.PrimFunc, options: Options) -> list[ir.Var]:
    """The parameters that the author has asked the compiler to order between the cores."""
    part = Semantics.of(func).exchanged
    return [param for param in func.params if options.cv_sync and part and part in str(param.name)]


class Visit(NamedTuple):
    """A statement that uses a buffer."""

    stmt: tirx.Stmt
    writes: bool
    loops: tuple[tirx.For, ...]

    def depths(self) -> dict[tuple[int, tuple[str, ...]], int]:
        """For how often the body of its first n loops runs, the largest such n."""
        count = 1
        unknown: tuple[str, ...] = ()
        found = {(count, unknown): 0}
        for depth, loop in enumerate(self.loops, 1):
            if (trips := tile_ir.const_int(loop.extent)) is None:
                unknown = (*unknown, str(loop.extent))
            count *= trips or 1
            found[count, unknown] = depth
        return found

    def at_depth(self, depth: int) -> tirx.Stmt:
        """The statement that holds it, inside that many loops."""
        return (*self.loops, self.stmt)[depth]


def visits(stmt: tirx.Stmt, buffer: ir.Var, loops: tuple[tirx.For, ...] = ()) -> Iterator[Visit]:
    """In program order. A statement that reads and writes it counts as a read."""
    if buffer in (own := own_uses(stmt)).touched:
        yield Visit(stmt, buffer not in own.reads, loops)
    for child in tile_ir.children(stmt):
        if buffer in uses(child).touched:
            yield from visits(child, buffer, (*loops, stmt) if isinstance(stmt, tirx.For) else loops)


def paired_depths(writer: Visit, reader: Visit) -> tuple[int, int]:
    """The innermost loops around each that run equally often. One handover belongs to each such run."""
    sent, received = writer.depths(), reader.depths()
    runs = [each for each in sent if each in received][-1]
    return sent[runs], received[runs]


def is_sequential(writer: Visit, reader: Visit, order: list[Visit]) -> bool:
    """Whether running all statements in their `order` hands over the same tiles as the pairing does."""
    sent, received = paired_depths(writer, reader)
    repeated = [
        [loop for loop in loops if tile_ir.const_int(loop.extent) != 1]
        for loops in (writer.loops[:sent], reader.loops[:received])
    ]
    return order.index(writer) < order.index(reader) and repeated[0] == repeated[1]
