"""Gemms on a corner of an accumulator whose other lanes are still needed.

The cube computes all the rows of a matrix, and whole fractals of its columns, whatever `m` and `n` are.
What it spills that way does no harm unless an earlier gemm wrote those lanes and something reads them later.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import loaded_elements, uses, variables_in
from tilelang_ascend.rewrite.value_ranges import ValueRanges
from tilelang_ascend.tile_ir import Region, Space, TileOp, layout, ops_of
from tilelang_ascend.tile_ir.signatures import CubeOp, Move

Box = list[tuple[ir.Expr, ir.Expr]]
"""For each axis of a buffer, the first index and the one after the last."""


class Clobber(NamedTuple):
    gemm: TileOp
    is_leftover: bool
    """The lanes hold only an earlier iteration's result, which that iteration has read already."""


class _Use(NamedTuple):
    op: TileOp | None
    box: Box
    writes: bool
    loops: tuple[tirx.For, ...]
    """Those around it in which the buffer lives on."""


def clobbered_accumulators(func: tirx.PrimFunc) -> dict[ir.Var, Clobber]:
    partial = {op.out.buffer for op in ops_of(CubeOp, func.body) if not op.product.is_whole()}
    if not partial:
        return {}
    facts, found = ValueRanges(func), {}
    for buffer, history in _uses_of(func.body, partial, facts).items():
        if clobbers := list(_History(history, facts).clobbers()):
            found[buffer] = min(clobbers, key=lambda clobber: clobber.is_leftover)
    return found


def _uses_of(body: tirx.Stmt, buffers: set[ir.Var], facts: ValueRanges) -> dict[ir.Var, list[_Use]]:
    found: dict[ir.Var, list[_Use]] = defaultdict(list)
    depths: dict[ir.Var, int] = {}

    def visit(stmt: tirx.Stmt, loops: tuple[tirx.For, ...]) -> None:
        op = TileOp.of(stmt)
        touched = [(element, False) for element in loaded_elements(stmt)]
        if op is not None:
            touched += [(_part_read(op, source), False) for source in op.sources]
            touched += [(op.product if isinstance(op, CubeOp) else out, True) for out in op.outs]
        for region, writes in touched:
            if region.buffer in buffers:
                box = [(start, start + n) for start, n in zip(region.mins, region.extents, strict=True)]
                found[region.buffer].append(_Use(op, box, writes, loops[depths.get(region.buffer, 0) :]))
        if isinstance(stmt, tirx.AllocBuffer):
            depths[stmt.buffer] = len(loops)
        elif isinstance(stmt, tirx.Bind):
            facts.add_binding(stmt.var, stmt.value)
        elif isinstance(stmt, tirx.For):
            facts.add_loop(stmt.loop_var, stmt.min, stmt.extent)
            loops = (*loops, stmt)
        for child in tile_ir.children(stmt):
            visit(child, loops)

    visit(body, ())
    return found


def _part_read(op: TileOp, source: Region) -> Region:
    """A copy to GM will be clipped at the tensor's edge."""
    if isinstance(op, Move) and (out := op.out).space is Space.GM:
        for dim, axis in enumerate(out.axes):
            if axis is not None and source.axes[dim] is not None:
                room = out.buffer.ty.shape[axis] - out.mins[axis]
                source = source.narrowed(dim, 0, tirx.min(source.shape[dim], room))
    return source


class _History:
    """The uses of one accumulator, in program order."""

    def __init__(self, history: list[_Use], facts: ValueRanges) -> None:
        self.history, self.facts = history, facts
        self.gemms = {id(use): use.op for use in history if isinstance(use.op, CubeOp) and use.writes}
        outs = [gemm.out for gemm in self.gemms.values() if len(gemm.out.mins) > 1]
        lower = [facts.largest_shape(out)[0] for out in outs if tile_ir.const_int(out.mins[-2]) != 0]
        self.band = max(lower, default=None)
        """The rows of the matrices that `legalize_operands` will cut the buffer into, if it does."""

    def clobbers(self) -> Iterator[Clobber]:
        for position, read in enumerate(self.history):
            if read.writes:
                continue
            earlier = (i for i in reversed(range(position)) if self._renews(self.history[i], read))
            start = next(earlier, None)
            reaching = self.history if start is None else self.history[start:position]
            writers = [use for use in reaching if use.writes]
            for place, use in enumerate(writers):
                for spill in self._spills(use):
                    for source, victim in enumerate(writers):
                        loops = [
                            x
                            for x in victim.loops
                            if x in use.loops and (start is None or x not in read.loops)
                        ]
                        if source < place or loops:
                            yield from self._clobber(use, spill, victim, read, loops, source < place)

    def _clobber(
        self, use: _Use, spill: Box, victim: _Use, read: _Use, loops: list[tirx.For], is_before: bool
    ) -> Iterator[Clobber]:
        gemm = self.gemms[id(use)]
        varying = [loop for loop in loops if _varies(victim.box, loop)]
        carries = any(loop in read.loops and _accumulates_over(gemm, loop) for loop in varying)
        written = self._hull(victim.box) if varying else victim.box
        if self._meet(spill, written) and self._meet(spill, self._hull(read.box) if carries else read.box):
            is_current = is_before and self._meet(spill, victim.box)
            yield Clobber(gemm, not is_current and all(loop in read.loops for loop in varying or loops))

    def _renews(self, use: _Use, read: _Use) -> bool:
        """Whether all that `read` takes was started afresh by `use`."""
        gemm = self.gemms.get(id(use))
        if not use.writes or (gemm is not None and tile_ir.const_int(gemm.init) == 0):
            return False
        if gemm is not None and any(_varies(use.box, x) and _accumulates_over(gemm, x) for x in use.loops):
            return False
        pairs = zip(use.box, read.box, strict=True)
        return all(self.facts.proves(a <= c) and self.facts.proves(d <= b) for (a, b), (c, d) in pairs)

    def _spills(self, use: _Use) -> list[Box]:
        """The rows below a gemm's product, and the columns beside it."""
        if (gemm := self.gemms.get(id(use))) is None or len(use.box) < 2:
            return []
        buffer = gemm.out.buffer
        *slot, (top, bottom), (left, right) = use.box
        unit = layout.FRACTAL_ROWS if gemm.b_transpose else layout.fractal_columns(buffer)
        last_row = top + (self.band or tile_ir.static_shape(buffer)[-2])
        last_column = left + (gemm.n + (unit - 1)) // unit * unit
        boxes = [
            [*slot, (bottom, last_row), (left, last_column)],
            [*slot, (top, last_row), (right, last_column)],
        ]
        return [box for box in boxes if not any(self.facts.proves(end <= start) for start, end in box[-2:])]

    def _meet(self, first: Box, second: Box) -> bool:
        pairs = zip(first, second, strict=True)
        return not any(self.facts.proves(b <= c) or self.facts.proves(d <= a) for (a, b), (c, d) in pairs)

    def _hull(self, box: Box) -> Box:
        """What `box` may cover in any iteration."""
        bounds = ((self.facts.bounds(start)[0], self.facts.bounds(end)[1]) for start, end in box)
        return [(tile_ir.as_expr(max(low, 0)), tile_ir.as_expr(min(high, 2**30))) for low, high in bounds]


def _varies(box: Box, loop: tirx.For) -> bool:
    return bool(variables_in(*(bound for pair in box for bound in pair)) & uses(loop).writes)


def _accumulates_over(gemm: CubeOp, loop: tirx.For) -> bool:
    init = gemm.init
    return tile_ir.const_int(init) == 0 or loop.loop_var in variables_in(init)
