"""Prints a HOST function: it allocates what passes between the kernels, and launches them in order."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.codegen_hivm.convention import Convention
from tilelang_ascend.codegen_hivm.memrefs import UNKNOWN, Memrefs, memref_type
from tilelang_ascend.codegen_hivm.scalars import Scalars
from tilelang_ascend.codegen_hivm.writer import SsaValue, Writer, location, quoted, symbol
from tilelang_ascend.frontends.hfusion.graph import TensorGraph
from tilelang_ascend.runtime.program import FFTS, WORKSPACE
from tilelang_ascend.tile_ir import Space

_DEVICE = "hacc.function_kind = #hacc.function_kind<DEVICE>"


def host_convention(graph: TensorGraph, kernels: Sequence[Convention]) -> Convention:
    """It passes the FFTS address on, and allocates the kernels' workspaces itself."""
    return Convention(
        name=graph.name,
        core_type="HOST",
        hidden=(FFTS,) if any(FFTS in kernel.hidden for kernel in kernels) else (),
        params=dict(zip(graph.params, graph.interface.params, strict=True)),
        symbols=(),
        shaped=True,
        blocks=tile_ir.as_expr(1),
        workspace_bytes=0,
        span=graph.span,
    )


def host_function(graph: TensorGraph, host: Convention, kernels: Sequence[Convention]) -> list[str]:
    """The lines of the function, after a declaration for each mixed kernel, whose halves have other names."""
    w = Writer()
    w.span = graph.span
    scalars = Scalars(w)
    memrefs, values = Memrefs(scalars), scalars.values
    ffts = SsaValue(w.name("ffts"), "i64")
    arguments = [f"{ffts.name}: i64 {{hacc.arg_type = #hacc.arg_type<{FFTS}>}}"] * (FFTS in host.hidden)
    for param in graph.interface.params:
        is_tensor = tirx.is_buffer_var(param)
        type = (
            memrefs.storage_type(param, is_shaped=True) if is_tensor else w.type_of(tile_ir.dtype_of(param))
        )
        values[param] = value = SsaValue(w.name(param.name), type)
        arguments.append(f"{value.name}: {type}{location(graph.span, param.name)}")
        for axis, size in enumerate(param.ty.shape if is_tensor else ()):
            if isinstance(size, ir.Var) and size not in values:
                dim = w.pure(f"memref.dim {value.name}, {scalars.index(axis).name} : {type}", "index")
                values[size] = w.pure(f"arith.index_cast {dim.name} : index to i32", "i32")
    for requirement in graph.interface.requirements:
        w.span = requirement.span
        w.line(f"cf.assert {scalars.of(requirement.holds).name}, {quoted(requirement.message)}")
    for param, given in host.params.items():
        value = values[param] = values[given]
        if not param.same_as(given) and (type := memrefs.storage_type(param, is_shaped=True)) != value.type:
            values[param] = w.define(f"memref.cast {value.name} : {value.type} to {type}", type, param.name)

    def allocate(name: str, type: str, sizes: Sequence[ir.Expr]) -> SsaValue:
        return w.define(
            f"memref.alloc({', '.join(scalars.index(x).name for x in sizes)}) : {type}", type, name
        )

    last_use = {param: number for number, kernel in enumerate(kernels) for param in kernel.params}
    declarations = []
    for number, kernel in enumerate(kernels):
        w.span, operands = kernel.span, [ffts] * (FFTS in kernel.hidden)
        finished = []
        if WORKSPACE in kernel.hidden:
            type = memref_type("i8", Space.GM, [UNKNOWN])
            finished.append(allocate("workspace", type, [kernel.workspace_bytes]))
            operands += finished
        for param in kernel.params:
            if param not in values:
                sizes = [size for size in param.ty.shape if tile_ir.const_int(size) is None]
                values[param] = allocate(param.name, memrefs.storage_type(param, is_shaped=True), sizes)
            operands.append(values[param])
            if last_use[param] == number and param not in set(graph.params):
                finished.append(values[param])
        name, types = symbol(kernel.name), ", ".join(value.type for value in operands)
        w.line(f"func.call {name}({', '.join(value.name for value in operands)}) : ({types}) -> ()")
        for value in finished:
            w.line(f"memref.dealloc {value.name} : {value.type}")
        if kernel.core_type == "MIX":
            kind = "hivm.func_core_type = #hivm.func_core_type<MIX>"
            declarations.append(
                f"  func.func private {name}({types}) attributes {{hacc.mix_entry, {_DEVICE}, {kind}}}"
            )
    w.span = graph.span
    w.line("return")
    kind = "hacc.function_kind = #hacc.function_kind<HOST>"
    return declarations + w.function(symbol(graph.name), arguments, [kind], graph.span)
