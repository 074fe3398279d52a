"""A tile op, and its encoding as a TIR call."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend.tile_ir.exprs import as_expr
from tilelang_ascend.tile_ir.memo import remembered
from tilelang_ascend.tile_ir.ops import OPS, PREFIX, Family, OpInfo
from tilelang_ascend.tile_ir.region import Region


@dataclass(frozen=True, eq=False)
class TileOp:
    """See the op table for what each op takes. `attrs` holds bools, ints, strings and tuples of them."""

    name: str
    ins: tuple[Region | ir.Expr, ...] = ()
    outs: tuple[Region, ...] = ()
    params: tuple[ir.Expr, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    span: ir.Span | None = None

    @property
    def info(self) -> OpInfo:
        return OPS[self.name]

    @property
    def family(self) -> Family:
        return OPS[self.name].family

    @functools.cached_property
    def sources(self) -> tuple[Region, ...]:
        """The inputs that are regions."""
        return tuple(operand for operand in self.ins if isinstance(operand, Region))

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.sources + self.outs

    def to_stmt(self) -> tirx.Stmt:
        args = [x.to_expr() if isinstance(x, Region) else x for x in (*self.ins, *self.outs)]
        attrs = {
            **self.attrs,
            "_counts": (len(self.ins), len(self.outs)),
            "_axes": [[-1 if axis is None else axis for axis in region.axes] for region in self.regions],
        }
        params = [as_expr(param) for param in self.params]
        call = ir.Call(PREFIX + self.name, args + params, attrs=attrs, ret_ty="void", span=self.span)
        return tirx.Evaluate(call, self.span)

    @staticmethod
    def of(stmt: tirx.Stmt) -> TileOp | None:
        """The tile op that `stmt` is, if it is one."""
        return _decode(stmt) if isinstance(stmt, tirx.Evaluate) else None


@remembered
def _decode(stmt: tirx.Evaluate) -> TileOp | None:
    if not isinstance(call := stmt.value, ir.Call):
        return None
    name = str(getattr(call.op, "name", ""))
    if not name.startswith(PREFIX):
        return None
    attrs = {str(key): _plain(value) for key, value in call.attrs.items()}
    n_ins, n_outs = attrs.pop("_counts")
    axes = iter(attrs.pop("_axes"))
    args = [_region(arg, next(axes)) if isinstance(arg, ir.TensorRegion) else arg for arg in call.args]
    ins, outs, params = args[:n_ins], args[n_ins : n_ins + n_outs], args[n_ins + n_outs :]
    return TileOp(name.removeprefix(PREFIX), tuple(ins), tuple(outs), tuple(params), attrs, stmt.span)


def _region(expr: ir.TensorRegion, axes: tuple[int, ...]) -> Region:
    ranges = list(expr.region)
    return Region(
        expr.source,
        tuple(r.min for r in ranges),
        tuple(r.extent for r in ranges),
        tuple(None if axis < 0 else axis for axis in axes),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Array):
        return tuple(_plain(item) for item in value)
    return str(value) if isinstance(value, str) else value
