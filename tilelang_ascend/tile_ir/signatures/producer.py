"""What the ops that have a result share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

from tvm import ir

from tilelang_ascend.tile_ir.region import Region
from tilelang_ascend.tile_ir.tile_op import TileOp


class _HasResult:
    out: Region
    """Not a field here, so that each signature can put it after its inputs."""


class Producer(TileOp, _HasResult):
    """An op that has a result. Its regions have one rank, and its `values` have one dtype with `out`."""

    converts: ClassVar[bool] = False
    """Whether `out` may have another dtype."""

    @property
    def values(self) -> tuple[Region | ir.Expr, ...]:
        """The inputs that the op computes on, as against a mask, indices or scales."""
        return self.ins

    def with_values(self, values: Sequence[Region | ir.Expr]) -> Self:
        return self.with_ins(values)

    @property
    def coupled_dims(self) -> Sequence[int]:
        """The axes along which a result depends on other positions."""
        return range(max(region.rank for region in self.regions))

    def renumbered(self, new_dim: Callable[[int], int]) -> Self:
        """With the axes that its attributes name changed, as when its regions lose some."""
        return self
