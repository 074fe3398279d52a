"""The op table: every tile op of the compiler's IR, and what its operands mean.

A tile op has `ins` (regions or scalars), `outs` (regions), `params` (run-time integers or
conditions) and `attrs` (constants). Shapes below are `Region.shape`, as the op sees them.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

from tvm import ir


class Family(enum.Enum):
    COPY = "copy"
    CUBE = "cube"
    ELEMENTWISE = "elementwise"
    """All regions have one rank. An input axis of static extent 1 broadcasts; any input may be a scalar."""
    VECTOR = "vector"
    """Vector ops in which an output element depends on other positions."""
    SYNC = "sync"
    DEBUG = "debug"


@dataclass(frozen=True)
class OpInfo:
    name: str
    family: Family


PREFIX = "tirx.ascend."
OPS: dict[str, OpInfo] = {}


def _add(family: Family, names: str) -> None:
    for name in names.split():
        OPS[name] = OpInfo(name, family)
        ir.register_op_attr(PREFIX + name, "TCallEffectKind", 3)  # opaque: TVM must not drop or move it
        ir.register_op_attr(PREFIX + name, "TScriptPrinterName", f"ascend.{name}")


# ins (src), outs (dst), of one shape. The spaces decide the instruction, and a differing dtype
# converts. A GM region may reach past its tensor. attrs: relu (from L0C only).
_add(Family.COPY, "copy")
# As copy, but dst is in GM and is combined with src. attrs: kind = add | max | min.
_add(Family.COPY, "atomic")

# ins (A, B), outs (C), all 2-D; params (init, m, k, n); attrs a_transpose, b_transpose.
# C = op(A) op(B) if init, else C += op(A) op(B), on the top-left m, k, n corners.
_add(Family.CUBE, "gemm")

# Tiles share a dtype, and scalars have it too. shr has attrs: round. Integer div and mod truncate.
_add(Family.ELEMENTWISE, "add sub mul div mod floordiv floormod max min pow and or xor shl shr")
_add(Family.ELEMENTWISE, "exp exp2 ln log2 sqrt rsqrt rec abs neg relu not sigmoid")
_add(Family.ELEMENTWISE, "sin cos erf tanh floor ceil round trunc rint")
# brc fills from a scalar or broadcasts a tile. bitcast keeps the bits and the width.
# cast has attrs: round_mode = rint | round | floor | ceil | trunc | odd.
_add(Family.ELEMENTWISE, "brc cast bitcast")
# cmp: ins (a, b), a bool out, attrs: mode = eq | ne | lt | le | gt | ge. select: ins (mask, a, b).
_add(Family.ELEMENTWISE, "cmp select")

# ins (src), outs (dst[, index]) of the same rank with reduced axes of extent 1. attrs: dims, mode
# (sum | max | min | prod | any | all | xori | ori | abssum | absmax | max_with_index_left | ...),
# accumulate (combine with what dst holds).
_add(Family.VECTOR, "reduce")
# outs (dst), params (offset, *strides): dst[i, j] = offset + i * s0 + j * s1.
_add(Family.VECTOR, "arange")
# ins (src), outs (dst). attrs: dim, reverse.
_add(Family.VECTOR, "cumsum cumprod")
# ins (src), outs (values[, indices]), along the last axis. attrs: descending.
_add(Family.VECTOR, "sort")
# ins (src, indices), outs (dst), along the last axis.
_add(Family.VECTOR, "gather")
# ins (src), outs (dst). transpose has attrs: permutation; flip: axis. reshape copies in row-major order.
_add(Family.VECTOR, "transpose flip reshape")
# ins (*sources), outs (dst). attrs: dim.
_add(Family.VECTOR, "concat")
# ins (src, value), outs (dst), params (*low, *high).
_add(Family.VECTOR, "pad")
# Along the last axis. interleave: ins (*channels), outs (dst). deinterleave: ins (src), outs (*channels),
# attrs: channels (the count), index_mode = ALL_CHANNELS | CHANNEL_0 | CHANNEL_1.
_add(Family.VECTOR, "interleave deinterleave")

# Pipes are spelled as in HIVM, such as PIPE_MTE2. params (id), attrs: src, dst.
_add(Family.SYNC, "set_flag wait_flag")
# attrs: pipe.
_add(Family.SYNC, "pipe_barrier")
# Between cores. params (id), attrs: pipe, mode = intra_block | inter_subblock | inter_block.
_add(Family.SYNC, "sync_block_set sync_block_wait")

# print: ins (a region or a scalar), attrs: message, hex. assert: params (condition), attrs: message.
_add(Family.DEBUG, "print assert")
