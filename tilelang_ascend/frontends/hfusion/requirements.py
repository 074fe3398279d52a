"""What a function's run-time sizes and scalars must satisfy. Its code assumes it, so it checks it first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend.schedule.views import reshaped
from tilelang_ascend.tile_ir import dtype_of, seq
from tilelang_ascend.tile_ir.checks import Check


@dataclass(frozen=True, eq=False)
class Requirement:
    holds: ir.Expr
    message: str
    span: ir.Span
    index: ir.Expr | None = None
    """The index from data that this keeps inside its axis, if that is what it does."""

    def on_device(self) -> tirx.Stmt:
        kind, shown = (
            ("assertion", {}) if self.index is None else ("out-of-bounds", {"the index": self.index})
        )
        return seq(Check(tirx.Not(self.holds), self.message, self.span, shown, kind=kind).statements())

    def on_cpu(self) -> tirx.Stmt:
        return tirx.AssertStmt(
            self.holds, ir.StringImm("ValueError"), [ir.StringImm(self.message)], self.span
        )


@dataclass(frozen=True, eq=False)
class Interface:
    """A function's parameters as its caller gives them, and what is checked before any work."""

    params: tuple[ir.Var, ...]
    requirements: tuple[Requirement, ...] = ()


#: For an axis that the text leaves open, whose size follows from others: why, and where.
Reasons = Mapping[tuple[ir.Var, int], tuple[str, ir.Span]]


def interface_of(params: Sequence[ir.Var], reasons: Reasons, others: Sequence[Requirement]) -> Interface:
    """Each open axis gets a size of its own, to compare with the one that the code takes it to have."""
    tensors = [param for param in params if tirx.is_buffer_var(param)]
    axes = [(param, axis, size) for param in tensors for axis, size in enumerate(param.ty.shape)]
    sources = {
        size: f"be as long as axis {axis} of {param.name}"
        for param, axis, size in reversed(axes)
        if isinstance(size, ir.Var) and (param, axis) not in reasons
    }
    shapes = {param: list(param.ty.shape) for param, _ in reasons}
    equalities = []
    for param, axis, size in (each for each in axes if each[:2] in reasons):
        why, span = reasons[param, axis]
        given = shapes[param][axis] = ir.Var(f"{param.name}_size{axis}", "int32")
        wanted = sources.get(size, f"have the size {shown(size)}")
        equalities.append(
            Requirement(tirx.EQ(given, size), f"axis {axis} of {param.name} must {wanted}{why}", span)
        )
    outer = tuple(reshaped(param, shapes[param]) if param in shapes else param for param in params)
    # A result's size may be nonsense if another requirement fails, so that one is checked first.
    return Interface(outer, (*others, *equalities))


def shown(size: ir.Expr) -> str:
    """For a message: without the casts between indices and the text's integers."""
    return str(tvm_ffi.structural_map(size, (tirx.Cast, _uncast)))


def _uncast(cast: tirx.Cast) -> ir.Expr:
    return ir.Var(cast.value.name, dtype_of(cast)) if isinstance(cast.value, ir.Var) else cast
