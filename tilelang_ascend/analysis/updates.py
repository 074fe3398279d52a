"""Stores that accumulate: the scalar form of a reduction."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import same, variables
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.numbers import identity

_MODES = {
    tirx.Add: "sum",
    tirx.Mul: "prod",
    tirx.Max: "max",
    tirx.Min: "min",
    tirx.Or: "any",
    tirx.And: "all",
    tirx.BitwiseXor: "xori",
    tirx.BitwiseOr: "ori",
}


@dataclass(frozen=True, eq=False)
class Update:
    """A store `x[i] = combine(x[i], term)`, where `combine` is associative and commutative."""

    combine: type
    term: ir.Expr

    @staticmethod
    def of(store: tirx.BufferStore) -> Update | None:
        if type(store.value) not in _MODES:
            return None
        for old, term in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
            if (
                isinstance(old, ir.TensorLoad)
                and old.source.same_as(store.buffer)
                and same(old.indices, store.indices)
                and store.buffer not in variables([term, store.indices])
            ):
                return Update(type(store.value), term)
        return None

    @property
    def mode(self) -> str:
        return _MODES[self.combine]

    @property
    def identity(self) -> ir.Expr:
        return identity(self.mode, dtype_of(self.term))


def as_drained(value: ir.Expr) -> tuple[ir.Expr, bool]:
    """`value` without the narrowing and ReLU that a copy out of L0C can do, and whether it had a ReLU."""
    inner, relu, narrowed = value, False, False
    while True:
        if isinstance(inner, tirx.Cast) and dtype_of(inner) in ("float16", "bfloat16") and not narrowed:
            inner, narrowed = inner.value, True
        elif isinstance(inner, tirx.Max) and isinstance(inner.b, tirx.FloatImm) and inner.b.value == 0:
            inner, relu = inner.a, True
        else:
            return (inner, relu) if dtype_of(inner) == "float32" else (value, False)
