"""The ops on tiles whose names or arguments are this dialect's own. The destination comes last."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang_ascend.statements import matmul
from tilelang_ascend.statements.elementwise import apply
from tilelang_ascend.statements.reductions import reduce
from tilelang_ascend.tile_ir.ops import OPS
from tilelang_ascend.tile_ir.signatures import UnaryOp
from tilelang_ascend.tracing.builder import warn
from tilelang_ascend.tracing.scalar_math import logical_or


def on_tiles(op: str) -> Callable[..., None]:
    """`T.v<op>`, for an op of one operand or of two."""

    def unary(A: Any, B: Any, size: Any = None) -> None:
        apply(op, [A], B, size)

    def binary(A: Any, B: Any, C: Any) -> None:
        apply(op, [A, B], C)

    function = unary if OPS[op].signature is UnaryOp else binary
    function.__name__ = function.__qualname__ = f"T.v{op}"
    return function


def vshr(A: Any, B: Any, C: Any, round: bool = False) -> None:
    """Shift right. With `round`, the last bit shifted out is added."""
    # TileLang-Ascend's default is True, but the vendor's library passes 0 to the instruction in any case.
    if round:
        warn("this shift rounds here, but Huawei's compiler ignores round=True in TileLang-Ascend's output")
    apply("shr", [A, B], C, round=bool(round))


def vexp2(A: Any, B: Any, Tmp: Any = None) -> None:
    """`Tmp` is accepted from existing kernels, and left untouched."""
    apply("exp2", [A], B)


def vlog2(A: Any, B: Any, Tmp: Any = None) -> None:
    """`Tmp` is accepted from existing kernels, and left untouched."""
    apply("log2", [A], B)


def along_one_axis(mode: str) -> Callable[..., None]:
    """`T.reduce_<mode>`."""

    def function(buffer: Any, out: Any, dim: Any = -1, size: Any = None, clear: bool = True) -> None:
        if isinstance(size, bool):  # GPU TileLang has `clear` in this place
            size, clear = None, size
        reduce(buffer, out, dim, mode, size, clear)

    function.__name__ = function.__qualname__ = f"T.reduce_{mode}"
    return function


def gemm(
    A: Any,
    B: Any,
    C: Any,
    size: Any = None,
    initC: Any = False,
    a_transpose: bool = False,
    b_transpose: bool = False,
    *,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Any = False,
    policy: Any = None,
) -> None:
    """C = A @ B if `initC`, else C += A @ B. `size` is [m, k, n], and picks the top-left corners."""
    flip_a, flip_b = bool(a_transpose or transpose_A), bool(b_transpose or transpose_B)
    matmul.gemm(A, B, C, size, logical_or(initC, clear_accum), flip_a, flip_b)
