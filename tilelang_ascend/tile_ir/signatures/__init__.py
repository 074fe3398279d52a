"""The operands, attributes and effects of each op that moves or computes data.

The other ops are in sync_ops.py and debug_ops.py, and the op table in ops.py has the rest.
Shapes are `Region.shape`, as the op sees them. `verify` holds every op to what is said here.
"""
# ruff: noqa: F401

from tilelang_ascend.tile_ir.signatures.copies import (
    Atomic,
    AtomicKind,
    Copy,
    Move,
    StridedCopy,
    UnitFlagMode,
)
from tilelang_ascend.tile_ir.signatures.cross_lane import (
    AlongDim,
    AlongRows,
    Arange,
    ChannelChoice,
    Concat,
    CrossLane,
    Deinterleave,
    Flip,
    Gather,
    GatherFlat,
    IndexedMode,
    Interleave,
    Pad,
    Reduce,
    ReduceMode,
    Reinterpret,
    Repeat,
    Reshape,
    Scan,
    Sort,
    Transpose,
    VectorCall,
)
from tilelang_ascend.tile_ir.signatures.cube import CubeOp, Gemm, GemmMx, GlobalMatmul, LoadOperand
from tilelang_ascend.tile_ir.signatures.elementwise import (
    BinaryOp,
    Bitcast,
    Broadcast,
    Cast,
    Compare,
    Comparison,
    Elementwise,
    Mark,
    MulAdd,
    RoundMode,
    Select,
    Shift,
    UnaryOp,
)
from tilelang_ascend.tile_ir.signatures.producer import Producer
