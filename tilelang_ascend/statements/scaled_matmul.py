"""`T.gemm_mx`: the matrix product of the MX formats, whose every 32 elements along K share a scale."""

from __future__ import annotations

from typing import Any

from tilelang_ascend.statements.operands import checked, region_of
from tilelang_ascend.tile_ir.ops import EIGHT_BIT_FLOATS, MX_GROUP
from tilelang_ascend.tile_ir.signatures import GemmMx
from tilelang_ascend.tracing.buffers import describe
from tilelang_ascend.tracing.builder import current, error


def gemm_mx(A: Any, B: Any, C: Any, scale_a: Any, scale_b: Any) -> None:
    """C = A @ B, with A (M, K) and B (K, N) scaled by powers of two. It cannot add to C.

    A and B are both float8_e4m3fn or float8_e5m2, or uint8 with two E2M1 values along K in each byte, the
    first in the low half. `scale_a` (M, K / 32) and `scale_b` (N, K / 32) are uint8: 127 is a scale of 1.
    """
    a, b, c, *scales = regions = [checked(region_of(x)) for x in (A, B, C, scale_a, scale_b)]
    for region in regions:
        if region.rank != 2 or None in region.static_shape:
            raise error(f"T.gemm_mx needs matrices of a fixed shape, not {describe(region)}")
    if a.dtype != b.dtype or a.dtype not in EIGHT_BIT_FLOATS | {"uint8"} or c.dtype != "float32":
        raise error(
            f"T.gemm_mx cannot multiply {a.dtype} by {b.dtype} into {c.dtype}",
            "use one float8 dtype, or uint8 for packed fp4, and a float32 result",
        )
    m, stored, n = (int(extent) for extent in (*a.shape, b.shape[1]))
    k = stored * (2 if a.dtype == "uint8" else 1)
    if k % (2 * MX_GROUP):
        raise error(
            f"K is {k}, and the cube takes its scales in pairs", f"make K a multiple of {2 * MX_GROUP}"
        )
    wanted = [(stored, n), (m, n), (m, k // MX_GROUP), (n, k // MX_GROUP)]
    for region, shape in zip([b, c, *scales], wanted, strict=True):
        if region.static_shape != shape:
            raise error(f"beside {describe(a)}, {region.name} must be {shape}, not {region.static_shape}")
    for region in scales:
        if region.dtype != "uint8":
            raise error(f"scales are uint8 exponents, but {region.name} is {region.dtype}")
    current().emit_op(GemmMx(a, b, c, True, m, stored, n, a_scales=scales[0], b_scales=scales[1]))
