"""The tensor intrinsics for `Schedule.tensorize`. Each function registers one and returns its name.

An intrinsic's implementation is its own loop nest, marked parallel. The vectoriser makes it a tile
op, so a tensorized nest and a plain one take the same path. What `tensorize` adds is TVM's proof,
at scheduling time, that the nest is that instruction on those memories.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from tvm import ir, s_tir, tirx

from tilelang_ascend.errors import CompileError, caller
from tilelang_ascend.tile_ir import Region, Space, as_expr
from tilelang_ascend.tile_ir.formulas import call
from tilelang_ascend.tile_ir.math_functions import MATH_FUNCTIONS
from tilelang_ascend.tile_ir.ops import OPS

# By tile op: how many operands it has, and what builds one element from them.
_ELEMENTS: dict[str, tuple[int, Any]] = {
    **{op: (2, OPS[op].element) for op in ("add", "sub", "mul", "div", "max", "min")},
    **{row.op: (row.arity, partial(call, row.name)) for row in MATH_FUNCTIONS.values()},
    "abs": (1, tirx.abs),  # which is a choice on integers
}
ACCUMULATORS = {"float16": "float32", "bfloat16": "float32", "float32": "float32", "int8": "int32"}

# An operand: its name, dtype and memory, and the letters of the axes that index it.
_Operand = tuple[str, str, Space, str]


@cache
def gemm_intrin(
    m: int, n: int, k: int, dtype: str = "float16", *, a_transpose: bool = False, b_transpose: bool = False
) -> str:
    """`C[i, j] += A[i, k] * B[k, j]` over loops (i, j, k), from L1 to L0C. Operands are cast to C's dtype."""
    if dtype not in ACCUMULATORS:
        raise CompileError(f"the cube multiplies {', '.join(ACCUMULATORS)}, not {dtype}", caller())
    wide = ACCUMULATORS[dtype]
    operands = [
        ("A", dtype, Space.L1, "ki" if a_transpose else "ik"),
        ("B", dtype, Space.L1, "jk" if b_transpose else "kj"),
        ("C", wide, Space.L0C, "ij"),
    ]
    name = f"gemm_{m}x{n}x{k}_{dtype}_{'nt'[a_transpose]}{'nt'[b_transpose]}"
    sizes = {"i": m, "j": n, "k": k}
    return _register(name, sizes, operands, lambda a, b, c: c + a.astype(wide) * b.astype(wide))


@cache
def vector_intrin(op: str, *shape: int, dtype: str = "float16") -> str:
    """An elementwise op on UB tiles: add, sub, mul, div, max, min, or a maths function such as exp or ln."""
    if op not in _ELEMENTS:
        raise CompileError(f"there is no vector intrinsic {op!r}; there are {', '.join(_ELEMENTS)}", caller())
    arity, element = _ELEMENTS[op]
    sizes = dict(zip("ijklmnop", shape, strict=False))
    operands = [(name, dtype, Space.UB, "".join(sizes)) for name in "AB"[:arity] + "C"]
    name = f"{op}_{'x'.join(map(str, shape))}_{dtype}"
    return _register(name, sizes, operands, lambda *values: element(*values[:-1]))


def _register(
    name: str, sizes: dict[str, int], operands: Sequence[_Operand], value: Callable[..., ir.Expr]
) -> str:
    name = f"ascend.{name}"
    description, implementation = (_function(sizes, operands, value, parallel) for parallel in (False, True))
    s_tir.TensorIntrin.register(name, description, implementation, override=True)
    return name


def _function(
    sizes: dict[str, int], operands: Sequence[_Operand], value: Callable[..., ir.Expr], parallel: bool
) -> tirx.PrimFunc:
    loops = {axis: tirx.Var(axis, "int32") for axis in sizes}
    axes = loops if parallel else {axis: tirx.Var(f"v{axis}", "int32") for axis in sizes}
    buffers = [
        tirx.decl_buffer([sizes[x] for x in at], dtype, name, scope=space.value, offset_factor=1, layout=None)
        for name, dtype, space, at in operands
    ]
    indices = [[axes[x] for x in at] for *_, at in operands]
    elements = [tirx.BufferLoad(buffer, at) for buffer, at in zip(buffers, indices, strict=True)]
    body = tirx.BufferStore(buffers[-1], value(*elements), indices[-1])
    reduced = [axis for axis in sizes if axis not in operands[-1][3]]
    read = [len(buffers) - 1] * bool(reduced) + list(range(len(buffers) - 1))
    if not parallel:
        points = [Region.of(x.source, x.indices, [1] * len(x.indices)).to_expr() for x in elements]
        kinds = {x: tirx.IterVar.CommReduce if x in reduced else tirx.IterVar.DataPar for x in sizes}
        domain = [tirx.IterVar(ir.Range(0, size), axes[x], kinds[x]) for x, size in sizes.items()]
        block = s_tir.SBlock(domain, [points[at] for at in read], points[-1:], "update", body)
        body = s_tir.SBlockRealize(list(loops.values()), True, block)
    kind = tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL
    for axis, size in reversed(sizes.items()):
        body = tirx.For(loops[axis], as_expr(0), as_expr(size), kind, body)
    whole = [Region.of(buffer).to_expr() for buffer in buffers]
    root = s_tir.SBlock([], [whole[at] for at in read], whole[-1:], "root", body)
    return tirx.PrimFunc(buffers, s_tir.SBlockRealize([], True, root)).with_attr("s_tir", True)
