"""Stores that involve an accumulator in L0C: the matrix product, and the copy that drains it."""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.analysis.updates import Update, as_drained
from tilelang_ascend.errors import CompileError
from tilelang_ascend.passes.vectorize.lanes import Lane, LaneAccess, NestPosition, NotALane
from tilelang_ascend.tile_ir import Region, Space, as_expr, space_of, static_shape
from tilelang_ascend.tile_ir.signatures import Gemm


def multiply(store: tirx.BufferStore, update: Update, target: LaneAccess, scope: NestPosition) -> tirx.Stmt:
    """`C[i, j] += A[i, k] * B[k, j]` on the last two axes of each buffer. A and B may be transposed."""
    factors = [update.term.a, update.term.b] if isinstance(update.term, tirx.Mul) else []
    factors = [x.value if isinstance(x, tirx.Cast) else x for x in factors]
    refusal = CompileError(
        f"{store.buffer.name} is in L0C, which can only accumulate a product of two matrices",
        store.span,
        hint='write C[i, j] += A[i, k].astype("float32") * B[k, j].astype("float32"), or keep it in UB',
    )
    if update.mode != "sum" or not factors or not all(isinstance(x, ir.TensorLoad) for x in factors):
        raise refusal
    a, b = (LaneAccess.of(x.source, x.indices, scope) for x in factors)
    if scope.mask is not None or min(len(x.along) for x in (a, b, target)) < 2:
        raise refusal
    for access in (target, a, b):
        for lane in access.along[:-2]:
            if lane is not None:
                raise NotALane(lane, "it counts whole matrices")
    m, n = target.along[-2:]
    if m in b.lanes or n in a.lanes:
        a, b = b, a
    summed = [lane for lane in scope.lanes if lane not in target.lanes]
    if len(summed) > 1:
        raise NotALane(summed[0], "it counts whole matrices")
    k = summed[0] if summed else None
    if a.along[-2:] not in ((m, k), (k, m)) or b.along[-2:] not in ((k, n), (n, k)):
        raise refusal
    gemm = Gemm(
        _matrix(a), _matrix(b), _matrix(target), False, _extent(m), _extent(k), _extent(n), span=store.span
    )
    return replace(gemm, a_transpose=a.along[-2:] != (m, k), b_transpose=b.along[-2:] != (k, n)).to_stmt()


def _extent(lane: Lane | None) -> ir.Expr:
    return as_expr(1) if lane is None else lane.extent


def _matrix(access: LaneAccess) -> Region:
    """The whole static tile: a gemm takes its real sizes as parameters."""
    rank = len(access.along)
    extents = [1 if lane is None else lane.bound for lane in access.along]
    if not space_of(access.buffer).is_global:
        extents = [min(pair) for pair in zip(extents, static_shape(access.buffer), strict=True)]
    return Region.of(access.buffer, access.mins, extents, (rank - 2, rank - 1))


def drain(value: ir.Expr, target: Region) -> tuple[ir.TensorLoad, bool] | None:
    """The load and whether to apply a ReLU, if `value` is an accumulator narrowed or rectified on its way."""
    load, relu = as_drained(value) if target.space.is_global else (value, False)
    if not isinstance(load, ir.TensorLoad):
        return None
    if space_of(load.source) == Space.L0C or (space_of(load.source) == Space.FRAGMENT and not relu):
        return load, relu
    return None
