"""TE computations whose float arithmetic stays as written.

`te.create_prim_func` simplifies by the rules of real numbers: x * 0 and x - x become 0, and `not x < y`
becomes y <= x. So each float operation is hidden from it in opaque calls, which are then taken away.
TVM's Python operators fold in the same way, so build with `tirx.Mul(a, b)` and not `a * b`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tvm_ffi
from tvm import ir, relax, s_tir, te, tirx

from tilelang_ascend.analysis.indices import call_name
from tilelang_ascend.errors import Location
from tilelang_ascend.schedule.auto.read import SOURCE_LINE
from tilelang_ascend.schedule.int32 import ARITHMETIC
from tilelang_ascend.tile_ir import const_int, dtype_of
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.ops import COMPARISONS

_OPAQUE = "ascend.as_written"


def call_exact(
    builder: relax.BlockBuilder,
    name: str,
    shape: Sequence[Any],
    element: Callable[..., ir.Expr],
    *operands: Any,
    line: Location | None = None,
) -> relax.Expr:
    """A `call_tir`. `element` takes the index as a list, and then the operands: tensors, and sizes."""

    def compute(sizes: Sequence[Any], *given: Any) -> te.Tensor:
        return te.compute(sizes, lambda *index: _hidden(element(list(index), *given)), name=name)

    func, args, types = relax.utils.gen_call_tir_inputs(compute, list(shape), *operands)
    body = tvm_ffi.structural_map(func.body, (ir.Call, _shown))
    if line is not None:
        body = tvm_ffi.structural_map(body, (s_tir.SBlock, lambda block: _at_line(block, line)))
    func = func.with_body(body)
    return relax.call_tir(builder.add_func(func, name), args, types)


def at_broadcast(tensor: te.Tensor, index: Sequence[tirx.Var]) -> Any:
    trailing = index[len(index) - len(tensor.shape) :]
    return tensor(*(0 if const_int(n) == 1 else i for i, n in zip(trailing, tensor.shape, strict=True)))


def _at_line(x: s_tir.SBlock, line: Location) -> s_tir.SBlock:
    parts = x.iter_vars, x.reads, x.writes, x.name_hint, x.body, x.init, x.alloc_buffers, x.match_buffers
    return s_tir.SBlock(*parts, {**x.annotations, SOURCE_LINE: [line.file, line.line]})


def _hidden(value: ir.Expr) -> ir.Expr:
    numbers = itertools.count()  # so that no two calls are equal

    def opaque(x: ir.Expr) -> ir.Expr:
        return tirx.call_pure_extern(dtype_of(x), _OPAQUE, next(numbers), x)

    def hide(x: ir.Expr) -> ir.Expr:
        return opaque(type(x)(opaque(x.a), opaque(x.b))) if is_float(dtype_of(x.a)) else x

    return tvm_ffi.structural_map(value, ((*ARITHMETIC, *COMPARISONS.values()), hide))


def _shown(call: ir.Call) -> ir.Expr:
    is_opaque = call_name(call) == "call_pure_extern" and call.args[0].value == _OPAQUE
    return call.args[2] if is_opaque else call
