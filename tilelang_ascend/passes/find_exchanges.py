"""Find out whether a kernel is one sequence, or two programs that hand tiles to each other.

Where `Semantics.auto_cv_sync` is off, each core runs its own statements, and a read waits for the write that
it pairs with, wherever in the text that stands. Most kernels are written in order all the same, and
`split_cores` orders those more safely as a sequence. The rest are marked as `paired`. In them a copy between
the cores becomes a store to the workspace, and a load just before the tile's first reader.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import is_split_by_hand
from tilelang_ascend.analysis.exchanges import Visit, exchanged_tensors, is_sequential, paired_depths, visits
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Launch, Region, Semantics, Space, ops_of, with_launch_body
from tilelang_ascend.tile_ir.annotations import KernelNotes, LoopNotes
from tilelang_ascend.tile_ir.debug_ops import TimingNote
from tilelang_ascend.tile_ir.restructure import buffer_like, for_each_matrix, with_children
from tilelang_ascend.tile_ir.signatures import Copy, CubeOp, LoadOperand
from tilelang_ascend.tile_ir.walk import Piece

_ONE_COPY = (
    "The workspace tensors of a T.Pipelined loop were timed with one copy each, and not num_stages, so the "
    "cube and vector cores overlap less than the kernel asks."
)


def find_exchanges(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    body = Launch.of(func).body
    if Semantics.of(func).auto_cv_sync:
        return func
    pairs: list[tuple[Visit, Visit, list[Visit]]] = []
    for tensor in exchanged_tensors(func, options):
        order = list(visits(body, tensor))
        writes, reads = ([visit for visit in order if visit.writes is wanted] for wanted in (True, False))
        pairs += [(*pair, order) for pair in zip(writes, reads, strict=False) if len(writes) == len(reads)]
    repeating = [loop for writer, reader, _ in pairs for loop in writer.loops if loop in reader.loops]
    readers: dict[tirx.Stmt, tirx.Stmt] = {}  # For each copy, the statement that its load precedes.
    for tile, copies in _copies_between_cores(body).items():
        order = list(visits(body, tile))
        reads = [visit for visit in order if not visit.writes]
        for writer in (visit for visit in order if visit.stmt in copies and reads):
            later = [visit for visit in order[order.index(writer) :] if not visit.writes]
            # If nothing fills the tile before its first reader, that one is meant.
            reader = later[0] if later and order[0].writes else reads[0]
            pairs.append((writer, reader, order))
            readers[writer.stmt] = reader.at_depth(paired_depths(writer, reader)[1])
    if not is_split_by_hand(body) and all(is_sequential(*pair) for pair in pairs):
        notes = [TimingNote(_ONE_COPY, span=x.span) for x in repeating if LoopNotes.of(x).num_stages > 1]
        return with_launch_body(func, tile_ir.seq([notes[0], body])) if notes else func
    return KernelNotes(paired=True).added_to(with_launch_body(func, _through_workspace(body, readers)))


def _copies_between_cores(body: tirx.Stmt) -> dict[ir.Var, list[tirx.Stmt]]:
    """By the tile that they fill: the copies out of an accumulator, and those into an operand of the cube."""
    products = {op.out.buffer for op in ops_of(CubeOp, body)}
    operands = {x.buffer for kind in (CubeOp, LoadOperand) for op in ops_of(kind, body) for x in op.sources}
    found = defaultdict(list)
    for stmt in tile_ir.walk(body) if products else ():
        op = Copy.of(stmt)
        if op is None or any(region.space.is_global for region in op.regions):
            continue
        if (op.source.buffer in products) != (op.out.buffer in operands):
            found[op.out.buffer].append(stmt)
    return found


def _through_workspace(body: tirx.Stmt, readers: dict[tirx.Stmt, tirx.Stmt]) -> tirx.Stmt:
    """The copies that fill a tile for one reader share a twin of it."""
    twins: dict[tuple[ir.Var, tirx.Stmt], ir.Var] = {}
    sends: dict[tirx.Stmt, Copy] = {}
    for stmt, reader in readers.items():
        op = Copy.of(stmt)
        assert op is not None
        twin = twins.setdefault((op.out.buffer, reader), buffer_like(op.out.buffer, Space.WORKSPACE))
        sends[stmt] = replace(op, out=replace(op.out, buffer=twin))
    before: dict[tirx.Stmt, list[Piece]] = defaultdict(list)
    for (tile, reader), twin in twins.items():
        before[reader].append(_load(twin, tile, reader.span))

    def rebuild(stmt: tirx.Stmt) -> tirx.Stmt:
        rebuilt = sends.get(stmt) or with_children(stmt, [rebuild(child) for child in tile_ir.children(stmt)])
        return tile_ir.seq([*before.get(stmt, ()), rebuilt])

    allocs = (tile_ir.allocate_temporary(twin, twin.span) for twin in twins.values())
    return tile_ir.seq([*allocs, rebuild(body)])


def _load(twin: ir.Var, tile: ir.Var, span: ir.Span | None) -> Piece:
    return for_each_matrix(
        Region.of(twin), lambda part: Copy(part, replace(part, buffer=tile), span=span), span
    )
