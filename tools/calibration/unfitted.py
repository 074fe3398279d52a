"""The timings that are kept out of the fit, each with the kernel that we take it to be of."""

from __future__ import annotations

from math import prod

import numpy as np

from ascend_sim.chips import get_chip

from . import hand_attention
from . import hand_kernels as hand
from .rows import DTYPES, Row, StandIn

ALSO_PLANNED_BY_US = ("mha", "adaln", "lse")
_TILE = 8192  # elements of a tile of rows: the largest power of two with which all these kernels fit UB


def stand_in(row: Row) -> StandIn:
    builders = {"ptofa": _pipelined, "ptojit": _pipelined, "tlfa": _pipelined, "bmm": _library_matmul}
    return builders.get(row.series, _tile_kernel)(row)


def planned_by_us(row: Row) -> StandIn:
    """The same kernel as our own compiler plans it, with a block for each core and pipelined loops."""
    return _tile_kernel(row, by_vendor=False)


def _tile_kernel(row: Row, by_vendor: bool = True) -> StandIn:
    import tilelang_ascend as tla  # Only these need TVM.

    from . import attention_kernels, row_kernels, tile_kernels

    dtype, arguments = DTYPES[row.dtype], None
    if row.series == "mha":
        [batch], [heads], [length], [dim] = map(row.note, "BHSD")
        func = attention_kernels.causal(batch * heads, length, dim, dtype)
    elif row.series == "tlsfa":
        func, arguments = attention_kernels.sparse(128, 8192, 2048, 512, 64, dtype), _sparse_arguments()
    elif row.series == "mishrep":
        func = tile_kernels.unary(int(row.shape), 8192, dtype, 48, tile_kernels.mish_through_square)
    else:
        *outer, N = map(int, row.shape.split()[0].split("x"))
        M, N = (outer[1], outer[0] * N) if "multi-dim" in row.shape else (prod(outer), N)
        rows = 1 if row.series == "triton" else _rows_of_a_tile(M, N, row.chip)
        if row.series == "lse":
            width = max(n for n in range(64, _TILE + 1, 64) if N % n == 0)
            func = row_kernels.logsumexp(M, N, rows, width, dtype)
        elif row.op == "softmax":
            func = row_kernels.softmax(M, N)
        else:
            func = row_kernels.norm(M, N, rows, dtype, row.op != "rmsnorm", row.series == "adaln")
    text = tile_kernels.lowered(func, row.chip) if by_vendor else tla.lower(func, chip=row.chip)
    return StandIn(text, arguments=arguments)


def _rows_of_a_tile(M: int, N: int, chip: str) -> int:
    """A power of two: as many as fit, short of leaving half of the cores idle."""
    most = min(_TILE // N, 2 * M // get_chip(chip).vector_cores)
    return 1 << max(most, 1).bit_length() - 1


def _sparse_arguments() -> tuple[np.ndarray, ...]:
    from ml_dtypes import bfloat16

    indices = np.random.default_rng(0).permutation(8192)[:2048].astype(np.int32)
    q, kv, gathered, weights, out = (
        np.zeros(shape, bfloat16) for shape in ((128, 576), (8192, 576), (2048, 576), (64, 64), (128, 512))
    )
    scores, partial = (np.zeros((64, n), np.float32) for n in (64, 512))
    return q, kv, indices, gathered, scores, weights, partial, out


def _pipelined(row: Row) -> StandIn:
    [keys], cores = row.note("S"), get_chip(row.chip).cube_cores
    queries = prod(row.note("Hq")) * (row.note("Q") or [keys])[0]
    waves, tile = -(-queries // hand_attention.SIDE // cores), (row.note("block") or [256])[0]
    if waves <= 3:
        return StandIn(hand_attention.attention(queries, keys, tile, cores))
    timed = min(keys, 16384)
    return StandIn(
        hand_attention.attention(cores * hand_attention.SIDE, timed, tile, cores), waves * keys / timed
    )


def _library_matmul(row: Row) -> StandIn:
    [batch], (size, _, _), tile = row.note("B"), row.sizes(), (128, 256)
    walk = hand.by_batches(batch, size, tile, get_chip(row.chip).cube_cores)
    return StandIn(hand.Gemm(batch * size, batch * size, size, tile, walk, 256, 256, b_layout="KN").text())
