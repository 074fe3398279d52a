"""What a legal tile op does on the hardware: its pipes, its hidden scratch, and what may overlap."""

from __future__ import annotations

from typing import NamedTuple

from tilelang_ascend.ops import Family
from tilelang_ascend.tir import layout
from tilelang_ascend.tir.buffers import Space
from tilelang_ascend.tir.region import Region
from tilelang_ascend.tir.tile_op import TileOp


class Pipes(NamedTuple):
    """The pipe that reads an op's ins, and the one that writes (and, to accumulate, reads) its outs."""

    reads: str
    writes: str


def pipes(op: TileOp) -> Pipes | None:
    """None for flags, barriers and asserts, which touch no buffer."""
    if op.family is Family.SYNC or not (op.ins or op.outs):
        return None
    if op.family is Family.CUBE:
        return Pipes("PIPE_MTE1", "PIPE_M")
    if op.family is Family.DEBUG:
        pipe = "PIPE_S"
    elif op.family is Family.COPY and op.sources[0].space is Space.L0C:
        pipe = "PIPE_FIX"
    elif op.outs[0].space.is_global:
        pipe = "PIPE_MTE3"
    elif op.outs[0].space is Space.L1 or any(source.space.is_global for source in op.sources):
        pipe = "PIPE_MTE2"
    else:
        pipe = "PIPE_V"
    return Pipes(pipe, pipe)


def may_run_in_place(op: TileOp, source: Region) -> bool:
    """Whether the op's output may lie exactly on `source`. It may never lie partly on it."""
    if op.family is not Family.ELEMENTWISE or op.name == "select":
        return False
    out = op.outs[0]
    return (
        layout.bits(source.dtype) == layout.bits(out.dtype)
        and source.static_shape == out.static_shape
        and layout.strides(source.buffer) == layout.strides(out.buffer)
    )


def scratch_bytes(op: TileOp) -> int:
    """The UB that the vendor's compiler adds after the arena for this op. Ops may share it."""
    return layout.size_bytes(op.sources[0].buffer) // 2 if op.name == "reduce" else 0
