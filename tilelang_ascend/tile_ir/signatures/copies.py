"""The ops that move data from one memory to another."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Literal

from tilelang_ascend.tile_ir.signatures.producer import Producer
from tilelang_ascend.tile_ir.tile_op import In, Out, Param, TileOp

AtomicKind = Literal["add", "max", "min"]
UnitFlagMode = Literal["keep", "update", "update_if"]


class Move(Producer):
    """Between regions of one shape, whose spaces decide the instruction. In GM they may overhang."""

    source: In
    out: Out
    _: KW_ONLY
    relu: bool = False
    """Only from L0C."""
    unit_flag: UnitFlagMode | None = None
    """Only from L0C. See `insert_sync.unit_flags`."""
    converts = True
    coupled_dims = ()


class Copy(Move):
    name = "copy"
    _: KW_ONLY
    pad: bool = False
    """A load may write its filler from the end of each row to the next block."""
    filler: Param | None = None
    """What a load gives for the part that is outside its tensor. By default 0."""
    ends: tuple[Param, ...] = ()
    """With a `filler`, where each axis of that tensor is taken to end, if that is before its real end."""
    scales: bool = False
    """To L1, laid out for `GemmMx`."""
    split_rows: bool = False
    """From L0C to UB: half of the rows go to each vector core."""
    split_columns: bool = False
    scalar_store: bool = False
    """The author wrote it as a store of one element."""
    fetches: bool = False
    """It loads the old values for the atomic after it, and no other core may come between the two."""
    for_print: bool = False
    """It updates the twin that prints read in place of a tile."""
    on_blocks: bool = False
    """Within UB, and both regions are known to start on blocks."""


class Atomic(Move):
    """`out` is in GM, and is combined with `source`."""

    name = "atomic"
    kind: AtomicKind
    accumulates = True


class StridedCopy(TileOp):
    """Between GM and UB, as a walk over each side's memory. It counts in the elements of the side in GM.

    The two regions only bound what it touches. It is inside its tensor, and a load writes on to the end of
    each row's last block.
    """

    name = "strided_copy"
    source: In
    out: Out
    filler: Param
    geometry: tuple[Param, ...]
    """The offset in UB. Then, for each axis, its length and its steps in GM and in UB. Then pairs of
    factors, whose products add up to the offset in GM."""
    _: KW_ONLY
    rank: int
    pads: bool = False
    """What it writes after each row is the `filler`."""
    fills_out: bool = False
    """It is sure to write all of `out`."""
    atomic: AtomicKind | None = None

    @property
    def accumulates(self) -> bool:
        return self.atomic is not None or not (self.fills_out or self.out.space.is_global)
