"""The vector ops that work on each position by itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import Literal, Self

from tvm import ir

from tilelang_ascend.tile_ir.region import Region
from tilelang_ascend.tile_ir.signatures.producer import Producer
from tilelang_ascend.tile_ir.tile_op import InOrScalar, Out

Mark = Literal["filler", "running", "divisor"]
RoundMode = Literal["rint", "round", "floor", "ceil", "trunc", "odd"]
Comparison = Literal["eq", "ne", "lt", "le", "gt", "ge"]


class Elementwise(Producer):
    """An input axis of static extent 1 broadcasts. Integers wrap, and their div and mod truncate."""

    mark: Mark | None = field(default=None, kw_only=True)
    """Tells the simulator that this fills a tail, is a step of a running product, or takes a divisor last."""
    coupled_dims = ()


class UnaryOp(Elementwise):
    name: str
    x: InOrScalar
    out: Out


class BinaryOp(Elementwise):
    name: str
    x: InOrScalar
    y: InOrScalar
    out: Out


class MulAdd(Elementwise):
    """x * y + z. The product is rounded too."""

    name = "mul_add"
    x: InOrScalar
    y: InOrScalar
    z: InOrScalar
    out: Out


class Shift(BinaryOp):
    round: bool = False
    """A right shift rounds to nearest, with ties upwards."""


class Broadcast(Elementwise):
    """Fills with a scalar, or repeats a tile."""

    name = "brc"
    x: InOrScalar
    out: Out
    tail_fill: bool = False
    """It stands alone in an `if`, and when it is skipped the next copy overwrites its region."""


class Bitcast(Elementwise):
    """Keeps the bits and the width."""

    name = "bitcast"
    source: InOrScalar
    out: Out
    converts = True


class Cast(Elementwise):
    """Wraps from one integer to another, and saturates from a float to an integer."""

    name = "cast"
    source: InOrScalar
    out: Out
    round_mode: Literal[RoundMode, "truncwithoverflow"] = "rint"
    converts = True

    @property
    def narrows_in_library(self) -> bool:
        """Whether it is the library's function for keeping an integer's low bits."""
        return self.round_mode == "truncwithoverflow"


class Compare(Elementwise):
    """Into a bool tile."""

    name = "cmp"
    x: InOrScalar
    y: InOrScalar
    out: Out
    mode: Comparison
    converts = True


class Select(Elementwise):
    name = "select"
    mask: InOrScalar
    yes: InOrScalar
    no: InOrScalar
    out: Out

    @property
    def values(self) -> tuple[Region | ir.Expr, ...]:
        return self.yes, self.no

    def with_values(self, values: Sequence[Region | ir.Expr]) -> Self:
        return self.with_ins([self.mask, *values])
