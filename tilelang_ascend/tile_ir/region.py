"""A rectangular part of a buffer, as a tile op sees it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tvm import ir, tirx

from tilelang_ascend.tile_ir.buffers import Space, declared_strides, dtype_of, space_of
from tilelang_ascend.tile_ir.exprs import as_expr, const_int


@dataclass(frozen=True, eq=False)
class Region:
    """`mins` and `extents` have the buffer's rank. `axes` gives the rank that the op sees.

    Each entry of `axes` is an axis of the buffer, in increasing order, or None for an added axis of
    extent 1. Axes left out have extent 1. So `Q[b, s:s+64, h, :]` as a matrix has axes (1, 3), and a
    vector as a column has axes (0, None).
    """

    buffer: ir.Var
    mins: tuple[ir.Expr, ...]
    extents: tuple[ir.Expr, ...]
    axes: tuple[int | None, ...]

    @staticmethod
    def of(
        buffer: ir.Var,
        mins: Sequence[int | ir.Expr] | None = None,
        extents: Sequence[int | ir.Expr] | None = None,
        axes: Sequence[int | None] | None = None,
    ) -> Region:
        """By default the whole buffer, at its own rank."""
        shape = buffer.ty.shape
        return Region(
            buffer,
            tuple(map(as_expr, [0] * len(shape) if mins is None else mins)),
            tuple(map(as_expr, shape if extents is None else extents)),
            tuple(range(len(shape)) if axes is None else axes),
        )

    @cached_property
    def shape(self) -> tuple[ir.Expr, ...]:
        return tuple(as_expr(1) if axis is None else self.extents[axis] for axis in self.axes)

    @cached_property
    def static_shape(self) -> tuple[int | None, ...]:
        """`shape`, with None for run-time extents."""
        return tuple(1 if axis is None else const_int(self.extents[axis]) for axis in self.axes)

    @cached_property
    def dtype(self) -> str:
        return dtype_of(self.buffer)

    @cached_property
    def space(self) -> Space:
        return space_of(self.buffer)

    @property
    def name(self) -> str:
        return str(self.buffer.name)

    def squeezed(self) -> Region:
        """Without the axes of static extent 1. One axis always stays."""
        kept = [axis for axis, extent in zip(self.axes, self.static_shape, strict=True) if extent != 1]
        return replace(self, axes=tuple(kept or self.axes[-1:]))

    def narrowed(self, dim: int, offset: int | ir.Expr, extent: int | ir.Expr) -> Region:
        """The part from `offset` on along `dim`, which counts the axes that the op sees."""
        axis = self.axes[dim]
        assert axis is not None
        mins, extents = list(self.mins), list(self.extents)
        mins[axis], extents[axis] = mins[axis] + offset, as_expr(extent)
        return replace(self, mins=tuple(mins), extents=tuple(extents))

    @property
    def rank(self) -> int:
        return len(self.axes)

    def seen_as(self, dims: Iterable[int | None]) -> Region:
        """With only these of the axes that the op sees. None adds one of extent 1."""
        return replace(self, axes=tuple(None if dim is None else self.axes[dim] for dim in dims))

    def at(self, dim: int, index: int | ir.Expr) -> Region:
        """One position along `dim`, which keeps extent 1. An axis that broadcasts has only the one."""
        return self if self.static_shape[dim] == 1 else self.narrowed(dim, index, 1)

    def indices(self, position: Sequence[int | ir.Expr]) -> list[ir.Expr]:
        """Where in the buffer an element of the region is. Axes of static extent 1 broadcast."""
        found = list(self.mins)
        for axis, extent, index in zip(self.axes, self.static_shape, position, strict=True):
            if axis is not None and extent != 1:
                found[axis] = found[axis] + index
        return found

    def load(self, position: Sequence[int | ir.Expr]) -> ir.Expr:
        return tirx.BufferLoad(self.buffer, self.indices(position))

    def broadcast_dims(self, out: Region) -> list[int]:
        """The axes along which this region is repeated to give `out`."""
        pairs = enumerate(zip(self.static_shape, out.static_shape, strict=True))
        return [dim for dim, (have, want) in pairs if have == 1 and want != 1]

    def is_contiguous(self) -> bool:
        """Whether the elements are known to be adjacent, if the buffer has no padding."""
        extents = [const_int(extent) for extent in self.extents]
        if declared := declared_strides(self.buffer):
            return [const_int(step) for n, step in zip(extents, declared, strict=True) if n != 1] in ([], [1])
        first = next((axis for axis, extent in enumerate(extents) if extent != 1), len(extents))
        sizes = [const_int(size) for size in self.buffer.ty.shape][first + 1 :]
        return None not in sizes and extents[first + 1 :] == sizes

    def is_whole(self) -> bool:
        return all(
            const_int(start) == 0 and const_int(extent) is not None and const_int(extent) == const_int(size)
            for start, extent, size in zip(self.mins, self.extents, self.buffer.ty.shape, strict=True)
        )

    def to_expr(self) -> ir.TensorRegion:
        ranges = [ir.Range.from_min_extent(*pair) for pair in zip(self.mins, self.extents, strict=True)]
        return tirx.BufferRegion(self.buffer, ranges)
