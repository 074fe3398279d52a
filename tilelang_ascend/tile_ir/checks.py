"""Building assertions: what one tests, and what it says when it fails."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tvm import ir, tirx

from tilelang_ascend.tile_ir.debug_ops import Assert
from tilelang_ascend.tile_ir.exprs import is_exact, loads, simplify


@dataclass(frozen=True, eq=False)
class Check:
    """A finding of this `kind` if `violation` holds."""

    violation: ir.Expr
    message: str
    span: ir.Span | None
    shown: Mapping[str, ir.Expr] = field(default_factory=dict)
    """The values that the finding gives, each after its label. They may be read even if nothing fails."""
    fix: str = ""
    kind: str = "out-of-bounds"
    is_warning: bool = False

    @staticmethod
    def of(op: Assert) -> Check:
        """What an assert op tests. The author's own is of the kind "assertion"."""
        shown = dict(zip(op.labels, op.shown, strict=True))
        return Check(
            tirx.Not(op.holds), op.message, op.span, shown, op.fix, op.finding or "assertion", op.warns
        )

    def statements(self) -> list[tirx.Stmt]:
        reading: list[tirx.Stmt] = []

        def read(name: str, value: ir.Expr) -> ir.Expr:
            if not loads(value):
                return value
            reading.append(tirx.Bind(tirx.Var(name, value.ty.dtype, self.span), value, self.span))
            return reading[-1].var  # a tile op's parameters read no memory

        holds = tirx.Not(self.violation)
        holds = read("inside", holds) if loads(holds) else simplify(holds) if is_exact(holds) else holds
        values = tuple(read("shown", value) for value in self.shown.values())
        finding = None if self.kind == "assertion" and not values else self.kind
        op = Assert(
            holds, self.message, values, tuple(self.shown), finding, self.fix, self.is_warning, span=self.span
        )
        return [*reading, op.to_stmt()]


def is_assertion(stmt: tirx.Stmt) -> bool:
    return Assert.of(stmt) is not None
