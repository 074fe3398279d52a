"""Order the tensors through which two programs pass tiles to each other.

The two have no order between them to go by. So the nth copy of a tensor on one core pairs with the
nth on the other: the writer signals after its copy, and the reader waits before its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.exchanges import paired_depths, visits
from tilelang_ascend.errors import CompileError
from tilelang_ascend.passes.split_cores.flags import WHOLE_CORE, FlagIds, flag_ops, pipe_of
from tilelang_ascend.tile_ir import Core
from tilelang_ascend.tile_ir.restructure import with_children
from tilelang_ascend.tile_ir.sync_ops import CoreSignal, CoreWait
from tilelang_ascend.tile_ir.walk import Piece


def pair_copies(
    programs: dict[Core, tirx.Stmt], tensors: Collection[ir.Var], ids: FlagIds
) -> dict[Core, tirx.Stmt]:
    before: dict[tirx.Stmt, list[Piece]] = defaultdict(list)
    after: dict[tirx.Stmt, list[Piece]] = defaultdict(list)
    for tensor in tensors:
        cube, vector = (list(visits(programs[core], tensor)) for core in Core)
        if not cube or not vector:
            continue
        if [visit.writes for visit in cube] != [not visit.writes for visit in vector]:
            raise CompileError(
                f"the cores' copies of {tensor.name} do not pair up: each write by one needs one read by the "
                "other, in the same order",
                cube[0].stmt,
                hint="use a tensor for each tile that they pass, or write the cross-core flags yourself",
            )
        for pair in zip(cube, vector, strict=True):
            reader, writer = sorted(pair, key=lambda visit: visit.writes)
            (sent, received), flag = paired_depths(writer, reader), ids.take()
            after[writer.at_depth(sent)] += flag_ops(CoreSignal, flag, pipe_of(writer.stmt), writer.stmt.span)
            before[reader.at_depth(received)] += flag_ops(CoreWait, flag, WHOLE_CORE, reader.stmt.span)

    def rebuild(stmt: tirx.Stmt) -> tirx.Stmt:
        rebuilt = with_children(stmt, [rebuild(child) for child in tile_ir.children(stmt)])
        return tile_ir.seq([*before.get(stmt, ()), rebuilt, *after.get(stmt, ())])

    return {core: rebuild(program) for core, program in programs.items()} if after else programs
