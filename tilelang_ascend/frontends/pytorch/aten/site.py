"""The table of rules, and what a rule builds its op with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tvm import relax, te, tirx

from tilelang_ascend.errors import Location
from tilelang_ascend.frontends.relax.exact import at_broadcast, call_exact
from tilelang_ascend.schedule.auto.graph import COMBINERS
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.numbers import constant, identity

aten, prims = torch.ops.aten, torch.ops.prims
DTYPES = ("float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")


class UnsupportedOpError(Exception):
    """The op, as it is called, has no rule."""


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def widened(dtype: str) -> str:
    """PyTorch computes on 16-bit floats in float32, and rounds once."""
    return "float32" if "float" in dtype else dtype


@dataclass(frozen=True)
class RuleContext:
    """Where a rule builds, and the shape and dtype that PyTorch gives the op's result."""

    builder: relax.BlockBuilder
    name: str
    shape: tuple[int, ...]
    dtype: str
    promoted: str
    """The dtype in which PyTorch would compare the first two arguments."""
    line: Location | None
    """Of the user's call."""
    stays_inside: bool
    """Whether the op's indices are known to be neither negative nor too large."""

    def map(self, formula: Callable[..., Any], *operands: tuple[Any, str]) -> relax.Expr:
        """An elementwise op on (tensor or number, dtype to compute in) pairs, with broadcasting."""
        tensors = [x for x, _ in operands if isinstance(x, relax.Expr)]

        def element(at: list[Any], *given: te.Tensor) -> Any:
            unused = iter(given)
            values = [
                at_broadcast(next(unused), at).astype(dtype)
                if isinstance(x, relax.Expr)
                else number(x, dtype)
                for x, dtype in operands
            ]
            return formula(*values).astype(self.dtype)

        return self.compute(element, *tensors)

    def compute(
        self, element: Callable[..., Any], *tensors: relax.Expr, shape: Sequence[int] | None = None
    ) -> relax.Expr:
        """`element` takes the index as a list, and then the tensors. The shape is by default the result's."""
        sizes = self.shape if shape is None else shape
        return self.builder.emit(call_exact(self.builder, self.name, sizes, element, *tensors))

    def pick(self, element: Callable[..., Any], *tensors: relax.Expr) -> relax.Expr:
        """As `compute`, with indices from data. One that misses its axis is a fault at the user's line."""
        line = None if self.stays_inside else self.line
        return self.builder.emit(
            call_exact(self.builder, self.name, self.shape, element, *tensors, line=line)
        )

    def view(self, x: relax.Expr, shape: Sequence[int]) -> relax.Expr:
        return x if shape_of(x) == tuple(shape) else self.builder.emit(relax.op.reshape(x, tuple(shape)))

    def arithmetic(self, formula: Callable[..., Any], *operands: Any) -> relax.Expr:
        if self.dtype == "bool":
            raise UnsupportedOpError("arithmetic on bool")
        return self.map(formula, *((x, widened(self.dtype)) for x in operands))

    def cast(self, x: relax.Expr, dtype: str) -> relax.Expr:
        if "float" in str(x.ty.dtype) and dtype in ("int16", "int8", "uint8"):
            x = self.cast(x, "int32")  # PyTorch wraps, and TIR saturates
        return x if str(x.ty.dtype) == dtype else self.builder.emit(relax.op.astype(x, dtype))


def number(value: Any, dtype: str) -> Any:
    if not isinstance(value, bool | int | float):
        raise UnsupportedOpError(f"an operand of type {type(value).__name__}")
    exact = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return constant(exact.to(getattr(torch, dtype)).item(), dtype)


def scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else tirx.Mul(x, number(factor, dtype_of(x)))


def reducer(mode: str) -> Callable[..., Any]:
    """For "sum", "prod", "max" or "min". TE's own maximum starts from a finite number, and so loses -inf."""
    return te.comm_reducer(lambda a, b: COMBINERS[mode](a, b), lambda dtype: identity(mode, str(dtype)))


def reduced_axis(size: int) -> Any:
    return te.reduce_axis((0, tirx.IntImm("int64", size)), "k")


def shape_of(x: relax.Expr) -> tuple[int, ...]:
    return tuple(map(int, x.ty.shape))


Rule = Callable[..., relax.Expr]
RULES: dict[Any, Rule] = {}


def rule(*ops: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register
