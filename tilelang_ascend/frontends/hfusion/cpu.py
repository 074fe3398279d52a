"""Builds an imported function for the CPU through TVM, as a reference that shares none of our passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import ir, tirx
from tvm.tirx import compilation_pipeline

from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.frontends.hfusion.graph import TensorGraph
from tilelang_ascend.frontends.hfusion.scalars import is_nan
from tilelang_ascend.schedule.auto.graph import Stage, in_loops, index_of
from tilelang_ascend.tile_ir import Space, as_expr, dtype_of, new_buffer, seq, simplify, substitute
from tilelang_ascend.tile_ir.formulas import call
from tilelang_ascend.tile_ir.math_functions import MATH_FUNCTIONS, math_function_of
from tilelang_ascend.tile_ir.numbers import (
    DIVISIONS,
    constant,
    converted,
    is_float,
    like,
    may_divide_by_zero,
    numpy_type,
    widened,
)


def stage_loops(stage: Stage) -> tirx.Stmt:
    """Floats add up in float64, so that a long sum is a better reference than any order in float32."""
    index, span = index_of(stage.axes), stage.span
    if stage.combine is None:
        return in_loops(stage.axes, tirx.BufferStore(stage.buffer, stage.value, index, span), span)
    dtype, first = dtype_of(stage.buffer), [as_expr(0)]
    wide = "float64" if is_float(dtype) else dtype
    total = new_buffer("total", [1], wide, Space.SCALAR, span)
    update = stage.combine(tirx.BufferLoad(total, first), converted(widened(stage.value), wide))
    body = [
        tirx.AllocBuffer(total, span=span),
        tirx.BufferStore(total, converted(stage.init, wide), first, span),
        in_loops(stage.reduced, tirx.BufferStore(total, update, first, span), span),
        tirx.BufferStore(stage.buffer, converted(tirx.BufferLoad(total, first), dtype), index, span),
    ]
    return in_loops(stage.axes, seq(body), span)


def to_loops(graph: TensorGraph) -> tirx.PrimFunc:
    """The whole function as plain loops. Its parameters are the arguments, then the results."""
    # TVM itself compares the arrays' shapes with the parameters'.
    known = variables([list(graph.params), *(x.ty.shape for x in graph.params if tirx.is_buffer_var(x))])
    checks = [each.on_cpu() for each in graph.interface.requirements if variables(each.holds) <= known]
    allocations = [tirx.AllocBuffer(buffer) for buffer in graph.intermediates]
    loops = [stage_loops(node) if isinstance(node, Stage) else node.loops for node in graph.nodes]
    return tirx.PrimFunc(list(graph.params), seq([*checks, *allocations, *loops]), span=graph.span).with_attr(
        "global_symbol", graph.name
    )


def _cast(expr: tirx.Cast) -> ir.Expr:
    """From a float to an integer, saturate as the device does. In LLVM that overflow is undefined."""
    dtype = dtype_of(expr)
    if not is_float(dtype_of(expr.value)) or is_float(dtype) or dtype == "bool":
        return expr
    limits, value = np.iinfo(dtype), converted(widened(expr.value), "float64")
    inside = tirx.Select(
        value >= like(limits.max, value), constant(limits.max, dtype), tirx.Cast(dtype, value)
    )
    inside = tirx.Select(value <= like(limits.min, value), constant(limits.min, dtype), inside)
    return tirx.Select(is_nan(value), constant(0, dtype), inside)


def _extremum(expr: ir.Expr) -> ir.Expr:
    """A NaN wins. LLVM's code takes the second operand if either is one."""
    if not is_float(dtype_of(expr)):
        return expr
    a = ir.Var("a", dtype_of(expr))
    return tirx.Let(a, expr.a, tirx.Select(is_nan(a), a, type(expr)(a, expr.b)))


def _division(expr: ir.Expr) -> ir.Expr:
    """A zero divisor would stop the process."""
    if not may_divide_by_zero(expr):
        return expr
    return type(expr)(expr.a, tirx.Select(tirx.EQ(expr.b, like(0, expr)), like(1, expr), expr.b))


def _call(expr: ir.Call) -> ir.Expr:
    """The C library's functions in float64: TVM's own expansions of several are rough."""
    row, dtype = math_function_of(expr), dtype_of(expr)
    if row is None:
        return expr
    if row.name == "rsqrt":  # which is common, and a call back into Python is slow
        root = call("sqrt", converted(expr.args[0], "float32"))
        return converted(tirx.Div(constant(1, "float32"), root), dtype)
    operands = [converted(widened(operand), "float64") for operand in expr.args]
    if row.in_libm:
        value = tirx.call_pure_extern("float64", row.name, *operands)
    else:
        value = ir.Call(
            "tirx.tvm_call_packed",
            [ir.StringImm(_ON_HOST), ir.StringImm(row.name), *operands],
            ret_ty="float64",
        )
    if not is_float(dtype):
        return converted(tirx.Cast("int64", value), dtype)
    return converted(converted(value, "float32") if dtype != "float64" else value, dtype)


_ON_HOST = "ascend.math_on_host"
tvm.register_global_func(
    _ON_HOST, lambda name, *operands: MATH_FUNCTIONS[name].value(*operands), override=True
)


def _pipeline() -> tuple[Any, Any, Any]:
    """TVM's passes without its optimisations, whose rules assume that there are no NaNs."""
    passes = tirx.transform
    needed = [
        passes.FlattenBuffer(),
        passes.BF16ComputeLegalize(),
        passes.AnnotateEntryFunc(),
        passes.SplitHostDevice(),
        passes.MakePackedAPI(),
        passes.BF16StorageLegalize(),
    ]
    sequence = tvm.transform.Sequential(needed)
    return sequence, compilation_pipeline.finalize_host_passes, compilation_pipeline.finalize_device_passes


_PIPELINE = "ascend.cpu_reference"
compilation_pipeline.register_tir_pipeline(_PIPELINE, _pipeline)


class CpuProgram:
    """Call it with the function's arguments. It returns the results, and writes memref arguments in place."""

    def __init__(self, graph: TensorGraph) -> None:
        self.graph = graph
        func = to_loops(graph)
        rules = [
            (tirx.Cast, _cast),
            ((tirx.Max, tirx.Min), _extremum),
            (DIVISIONS, _division),
            (ir.Call, _call),
        ]
        func = func.with_body(tvm_ffi.structural_map(func.body, rules))
        self.module = tirx.build(func, target="llvm", pipeline=_PIPELINE)

    def __call__(self, *arguments: Any) -> list[np.ndarray[Any, Any]]:
        graph, values = self.graph, []
        sizes: dict[ir.Var, ir.Expr] = {}
        if len(arguments) != len(graph.arguments):
            raise ArgumentError(f"{graph.name} takes {len(graph.arguments)} arguments, not {len(arguments)}")
        for param, argument in zip(graph.arguments, arguments, strict=True):
            if tirx.is_buffer_var(param):
                pairs = zip(param.ty.shape, argument.shape, strict=False)
                sizes |= {size: as_expr(given) for size, given in pairs if isinstance(size, ir.Var)}
                values.append(tvm.runtime.tensor(np.array(argument, order="C")))
            else:
                sizes[param] = constant(argument, dtype_of(param))
                values.append(np.asarray(argument).item())
        results = [
            tvm.runtime.tensor(np.zeros(shape_for(result, sizes), numpy_type(dtype_of(result))))
            for result in graph.results
        ]
        self.module[graph.name](*values, *results)
        written = {node.buffer for node in graph.nodes if isinstance(node, Stage)}
        for param, argument, value in zip(graph.arguments, arguments, values, strict=True):
            if param in written:
                argument[...] = value.numpy()
        return [result.numpy() for result in results]


def shape_for(buffer: ir.Var, sizes: dict[ir.Var, ir.Expr]) -> Sequence[int]:
    return [int(simplify(substitute(size, sizes))) for size in buffer.ty.shape]
