"""The vector ops that combine or move positions, and the call of a vector function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, field, replace
from typing import Literal, Self

from tilelang_ascend.tile_ir.region import Region
from tilelang_ascend.tile_ir.signatures.producer import Producer
from tilelang_ascend.tile_ir.tile_op import In, InOrScalar, Out, Param, TileOp

IndexedMode = Literal[
    "max_with_index_left", "max_with_index_right", "min_with_index_left", "min_with_index_right"
]
ReduceMode = Literal[
    "sum", "prod", "max", "min", "abssum", "absmax", "any", "all", "xori", "ori", IndexedMode
]
ChannelChoice = Literal["ALL_CHANNELS", "CHANNEL_0", "CHANNEL_1"]


class CrossLane(Producer):
    """A vector op in which an element of the result depends on other positions."""


class AlongRows(CrossLane):
    """One that works along the last axis."""

    @property
    def coupled_dims(self) -> Sequence[int]:
        return [self.out.rank - 1]


class AlongDim(CrossLane):
    dim: int = field(kw_only=True)

    @property
    def coupled_dims(self) -> Sequence[int]:
        return [self.dim]

    def renumbered(self, new_dim: Callable[[int], int]) -> Self:
        return replace(self, dim=new_dim(self.dim))


class Reduce(CrossLane):
    """The results have extent 1 on the axes `dims`."""

    name = "reduce"
    source: In
    out: Out
    dims: tuple[int, ...]
    mode: ReduceMode
    accumulate: bool = False
    indices: Out | None = None
    """With an `IndexedMode`, where each extreme is."""

    @property
    def accumulates(self) -> bool:
        return self.accumulate

    @property
    def coupled_dims(self) -> Sequence[int]:
        return self.dims

    def renumbered(self, new_dim: Callable[[int], int]) -> Self:
        return replace(self, dims=tuple(map(new_dim, self.dims)))


class Scan(AlongDim):
    """Inclusive running totals."""

    name: str
    source: In
    out: Out
    reverse: bool = False


class Arange(CrossLane):
    """out[i, j] = offset + i * steps[0] + j * steps[1]."""

    name = "arange"
    out: Out
    offset: Param
    steps: tuple[Param, ...]


class Sort(AlongRows):
    """Stable, with a NaN as the largest value. Results that are shorter than `source` get only the first."""

    name = "sort"
    source: In
    out: Out
    indices: Out | None = None
    descending: bool = False


class Gather(AlongRows):
    """out[i, j] = source[i, indices[i, j]]."""

    name = "gather"
    source: In
    indices: In
    out: Out

    @property
    def values(self) -> tuple[Region]:
        return (self.source,)

    def with_values(self, values: Sequence[Region]) -> Self:
        return self.with_ins([*values, self.indices])


class GatherFlat(Gather):
    """out[i, j] is the element (indices[i, j] + base) // unit of `source`, in row-major order."""

    name = "gather_flat"
    base: Param = 0
    unit: int = 1
    """A power of two."""


class Transpose(CrossLane):
    """Axis i of `out` is axis `permutation[i]` of `source`."""

    name = "transpose"
    source: In
    out: Out
    permutation: tuple[int, ...]


class Flip(AlongDim):
    name = "flip"
    source: In
    out: Out


class Repeat(AlongDim):
    """Position i of `out` is position `i // times` of `source`, or `i % times` if it `is_cyclic`.

    It may also turn uint8 into int16.
    """

    name = "repeat"
    source: In
    out: Out
    times: int
    is_cyclic: bool = False
    converts = True


class Reshape(CrossLane):
    """Copies in row-major order. It alone may change the rank."""

    name = "reshape"
    source: In
    out: Out


class Reinterpret(Reshape):
    """Copies the bits, whatever the two dtypes, as far as the shorter side goes. A bool is one bit."""

    name = "reinterpret"
    _: KW_ONLY
    for_alias: bool = False
    """To the author the two buffers are one, and this op does not exist."""
    converts = True


class Concat(AlongDim):
    name = "concat"
    parts: tuple[In, ...]
    out: Out


class Pad(CrossLane):
    """`source` starts at the position `starts` of `out`, and `filler` is everywhere else."""

    name = "pad"
    source: In
    filler: InOrScalar
    out: Out
    starts: tuple[Param, ...]


class Interleave(AlongRows):
    name = "interleave"
    parts: tuple[In, ...]
    out: Out


class Deinterleave(AlongRows):
    """`out` is the first of the channels that `index_mode` names, and `others` are the rest."""

    name = "deinterleave"
    source: In
    out: Out
    channels: int
    index_mode: ChannelChoice
    others: tuple[Out, ...] = ()


class VectorCall(TileOp):
    """The call of a vector function, whose body is ops of its own. See vector_function.py."""

    name = "vf"
    inputs: tuple[InOrScalar, ...]
    results: tuple[Out, ...]
    lanes: int
    positions: tuple[int, ...]
    """For each parameter of the function, which of the operands it stands for."""
    json: str
    """The function as text, so that a pass which walks the kernel does not take its insides for its own."""
    is_physical: bool = False
    """Its ops are all `Intrinsic`s, and it stands as its author wrote it, with no barrier added."""
