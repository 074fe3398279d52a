"""The matrix products."""

from __future__ import annotations

from typing import Any

from tilelang_ascend.statements import matmul, sync
from tilelang_ascend.statements.operands import region_of
from tilelang_ascend.tile_ir import Space
from tilelang_ascend.tracing.builder import error


def gemm_v0(
    A: Any, B: Any, C: Any, transpose_A: bool = False, transpose_B: bool = False, init: Any = False
) -> None:
    """C = A @ B if `init`, else C += A @ B, from L1 into L0C.

    It orders itself against the core's copies, as the Ascend C function of this name does.
    """
    for operand in map(region_of, (A, B)):
        if operand.space in (Space.L0A, Space.L0B):
            raise error(f"T.gemm_v0 reads L1, and {operand.name} is in {operand.space.name}", "use T.mma")
    sync.handover("PIPE_MTE2", "PIPE_MTE1")
    sync.handover("PIPE_FIX", "PIPE_M")
    matmul.gemm(A, B, C, None, init, bool(transpose_A), bool(transpose_B))
    sync.handover("PIPE_MTE1", "PIPE_MTE2")
    sync.handover("PIPE_M", "PIPE_FIX")


def mma(A: Any, B: Any, C: Any, init: Any = False) -> None:
    """The same from L0A and L0B, on the pipe M alone. It waits for nothing."""
    for operand, space in ((region_of(A), Space.L0A), (region_of(B), Space.L0B)):
        if operand.space not in (space, Space.FRAGMENT):
            raise error(
                f"T.mma takes {operand.name} from {space.name}",
                f"copy it into a T.alloc_{space.name} buffer, or use T.gemm_v0",
            )
    matmul.gemm(A, B, C, None, init, from_l0=True)
