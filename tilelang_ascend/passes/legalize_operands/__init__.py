"""Give every op operands that its library function takes: in rank, alignment, strides and kind."""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend.analysis.cores import written_tensors
from tilelang_ascend.options import Options
from tilelang_ascend.passes.legalize_operands import copies, cube, detours, gemm_sizes, one_byte, vector
from tilelang_ascend.rewrite.rewriter import Rewriter, apply_rule
from tilelang_ascend.tile_ir import TileOp, layout
from tilelang_ascend.tile_ir.signatures import Arange, Interleave, Move, Producer


def legalize_operands(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    func = gemm_sizes.span_accumulator_rows(cube.split_accumulators(func, options), options.chip)
    reloaded, scales = copies.reloaded_buffers(func), cube.scale_buffers(func)
    written = written_tensors(func.body)

    def rule(b: Rewriter, op: TileOp) -> None:
        if not isinstance(op, Producer):
            b.keep(op)
        elif any(layout.is_fractal(region.buffer) for region in op.regions):
            cube.legalize(b, op, options.chip, scales)
        elif isinstance(op, Move):
            copies.legalize(b, op, reloaded, written)
        elif isinstance(op, Arange) and op.out.rank > 1 and not options.chip.has.vector_registers:
            vector.arange_on_one_axis(b, op)
        elif isinstance(op, Interleave) and not options.chip.has.vector_registers:
            vector.interleave_few_rows(b, op)
        else:
            vector.legalize(b, op)

    func = apply_rule(func, options, rule)
    if not options.chip.has.vector_registers:
        func = detours.take_detours(func, options)
    return func if options.chip.has.byte_lanes else one_byte.keep_inside_slices(func, options)
