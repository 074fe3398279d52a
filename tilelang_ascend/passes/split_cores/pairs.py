"""Order the tensors through which sections that the author wrote pass tiles to each other.

The two sections have no order between them to go by. So the nth copy of a tensor on one core pairs with the
nth on the other: the writer signals after its copy, and the reader waits before its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.errors import CompileError
from tilelang_ascend.passes.split_cores.flags import WHOLE_CORE, FlagIds, flag_ops, pipe_of
from tilelang_ascend.tile_ir import Core
from tilelang_ascend.tile_ir.restructure import with_children
from tilelang_ascend.tile_ir.signatures import CoreSignal, CoreWait, Move
from tilelang_ascend.tile_ir.walk import Piece


class _Visit(NamedTuple):
    copy: tirx.Stmt
    writes: bool
    loops: tuple[tirx.For, ...]

    def places(self) -> dict[tuple[int, tuple[str, ...]], tirx.Stmt]:
        """By how often it runs, the innermost statement around the copy that runs so often."""
        found, count = {}, 1
        unknown: tuple[str, ...] = ()
        for loop in self.loops:
            found[count, unknown] = loop
            if (trips := tile_ir.const_int(loop.extent)) is None:
                unknown = (*unknown, str(loop.extent))
            count *= trips or 1
        return found | {(count, unknown): self.copy}


def pair_copies(
    programs: dict[Core, tirx.Stmt], tensors: Collection[ir.Var], ids: FlagIds
) -> dict[Core, tirx.Stmt]:
    before: dict[tirx.Stmt, list[Piece]] = defaultdict(list)
    after: dict[tirx.Stmt, list[Piece]] = defaultdict(list)
    for tensor in tensors:
        cube, vector = (list(_visits(programs[core], tensor, ())) for core in Core)
        if not cube or not vector:
            continue
        if [visit.writes for visit in cube] != [not visit.writes for visit in vector]:
            raise CompileError(
                f"the cores' copies of {tensor.name} do not pair up: each write by one needs one read by the "
                "other, in the same order",
                cube[0].copy,
                hint="use a tensor for each tile that they pass, or write the cross-core flags yourself",
            )
        for pair in zip(cube, vector, strict=True):
            reader, writer = sorted(pair, key=lambda visit: visit.writes)
            sent, received, flag = writer.places(), reader.places(), ids.take()
            runs = [each for each in sent if each in received][-1]
            after[sent[runs]] += flag_ops(CoreSignal, flag, pipe_of(writer.copy), writer.copy.span)
            before[received[runs]] += flag_ops(CoreWait, flag, WHOLE_CORE, reader.copy.span)

    def rebuild(stmt: tirx.Stmt) -> tirx.Stmt:
        rebuilt = with_children(stmt, [rebuild(child) for child in tile_ir.children(stmt)])
        return tile_ir.seq([*before.get(stmt, ()), rebuilt, *after.get(stmt, ())])

    return {core: rebuild(program) for core, program in programs.items()} if after else programs


def _visits(stmt: tirx.Stmt, tensor: ir.Var, loops: tuple[tirx.For, ...]) -> Iterator[_Visit]:
    if (op := Move.of(stmt)) is not None and any(region.buffer.same_as(tensor) for region in op.regions):
        yield _Visit(stmt, op.out.buffer.same_as(tensor), loops)
    for child in tile_ir.children(stmt):
        yield from _visits(child, tensor, (*loops, stmt) if isinstance(stmt, tirx.For) else loops)
