"""The loop annotation "stagger": each tile of a product starts its sum at another step, and wraps around.

In step, all the cores that share an operand would wait for the same lines to come from HBM. Out of
step, each fetches other lines, and then finds the rest in L2.
"""

from __future__ import annotations

from tvm import ir, s_tir, tirx

from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.errors import CompileError
from tilelang_ascend.schedule.compact import terms_of
from tilelang_ascend.tile_ir import const_int, dtype_of
from tilelang_ascend.tile_ir.exprs import nodes_of

STAGGER = "stagger"


def is_staggered(loop: tirx.For) -> bool:
    return bool(loop.annotations.get(STAGGER)) and const_int(loop.extent) != 1


def staggered_step(loop: tirx.For, span: ir.Span) -> ir.Expr:
    """Which step the loop takes in each of its iterations."""
    blocks, loops = nodes_of(s_tir.SBlockRealize, loop), nodes_of(tirx.For, loop)
    sums = [x for x in blocks if loop.loop_var in variables(_bound(x, tirx.IterVar.CommReduce))]
    totals = {region.source for x in sums for region in x.block.writes}
    inner = {x for outer in sums for x in nodes_of(s_tir.SBlockRealize, outer.block)}
    others = [x.block for x in blocks if x not in sums and x not in inner]
    is_free = all(
        totals.isdisjoint(x.source for x in (*block.reads, *block.writes))
        and {x.source for x in block.writes}.isdisjoint(x.source for x in block.reads)
        for block in others
    )
    if not sums or not is_free or const_int(loop.min) != 0:
        raise CompileError(
            f"the loop over {loop.loop_var.name} cannot be staggered: the order of its steps may matter",
            span,
            hint="annotate the outer loop of a split reduction, with only the operands' stages inside it",
        )
    own = {each.loop_var for each in loops}
    tile_numbers = [
        term.astype(dtype_of(loop.loop_var))
        for value in _bound(sums[0], tirx.IterVar.DataPar)
        for _, term in terms_of(value, 1)
        if const_int(term) is None and own.isdisjoint(variables(term))
    ]
    return sum(tile_numbers, loop.loop_var) % loop.extent if tile_numbers else loop.loop_var


def _bound(realize: s_tir.SBlockRealize, kind: int) -> list[ir.Expr]:
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    return [value for axis, value in pairs if axis.iter_type == kind]
