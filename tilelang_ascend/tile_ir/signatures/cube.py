"""Matrix products, and the loads of their operands."""

from __future__ import annotations

from dataclasses import KW_ONLY

from tvm import ir

from tilelang_ascend.tile_ir.region import Region
from tilelang_ascend.tile_ir.signatures.copies import UnitFlagMode
from tilelang_ascend.tile_ir.signatures.producer import Producer
from tilelang_ascend.tile_ir.tile_op import In, Out, Param


class CubeOp(Producer):
    """out = a b if `init`, else out += a b, on the top-left m, k, n corners of the three matrices.

    A legal one may overwrite the rest of out's rows and of its last fractals.
    """

    a: In
    b: In
    out: Out
    init: Param
    m: Param
    k: Param
    n: Param
    _: KW_ONLY
    a_transpose: bool = False
    b_transpose: bool = False
    from_l0: bool = False
    """Its inputs are in L0A and L0B, where the author has put them. See `fold_l0_operands`."""
    rows: int | None = None
    """What the library is given in place of `m`."""
    loses_lanes: bool = False
    """What it overwrites beside its corner is undefined to the simulator."""
    unit_flag: UnitFlagMode | None = None
    update_if: Param = True
    """The condition of the unit flag of that name."""
    events: tuple[Param, ...] = ()
    """None at all, or the library's seven `sync_related_args`."""
    converts = accumulates = True

    @property
    def values(self) -> tuple[Region, Region]:
        return self.a, self.b

    @property
    def scales(self) -> tuple[Region, ...]:
        return ()

    @property
    def product(self) -> Region:
        """The corner of `out` that it computes."""
        return self.out.narrowed(0, 0, self.m).narrowed(1, 0, self.n)

    def corners(self) -> list[tuple[Region, tuple[ir.Expr, ir.Expr]]]:
        """Each of the three matrices, with the rows and the columns of it that count."""
        m, k, n = self.m, self.k, self.n
        a, b = (k, m) if self.a_transpose else (m, k), (n, k) if self.b_transpose else (k, n)
        return [(self.a, a), (self.b, b), (self.out, (m, n))]


class Gemm(CubeOp):
    name = "gemm"
    _: KW_ONLY
    hf32: bool = False
    """Inputs of float32 are rounded to HF32 first."""


class LoadOperand(Producer):
    """Copies a matrix from L1 to L0A or L0B, for a gemm `from_l0`."""

    name = "load_operand"
    source: In
    out: Out
    transposed: bool = False


class GemmMx(CubeOp):
    """In an MX format. `k` counts bytes."""

    name = "gemm_mx"
    _: KW_ONLY
    a_scales: In
    b_scales: In
    scales_transposed: tuple[bool, ...] = ()
    """Empty for the library's function, which takes whole matrices and cannot add to its result.

    Otherwise only the simulator takes the op. The scales are then ordinary matrices of bytes or of pairs of
    bytes, and this says of each whether K runs down it.
    """

    @property
    def scales(self) -> tuple[Region, ...]:
        return self.a_scales, self.b_scales


class GlobalMatmul(Producer):
    """out = a b on whole matrices in GM, which the vendor's library tiles. No pass ever sees it."""

    name = "matmul"
    a: In
    b: In
    out: Out
    a_transpose: bool = False
    b_transpose: bool = False
    converts = True
