"""The compiler's own assertions: what one tests, and what it says when it fails."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import IndexFacts
from tilelang_ascend.tile_ir import TileOp
from tilelang_ascend.tile_ir.exprs import loads


@dataclass(frozen=True, eq=False)
class Check:
    """A finding of this `kind` if `fault` holds."""

    fault: ir.Expr
    message: str
    span: ir.Span | None
    shown: Mapping[str, ir.Expr] = field(default_factory=dict)
    """The values that the finding gives, each after its label. They may be read even if nothing fails."""
    fix: str = ""
    kind: str = "out-of-bounds"
    is_warning: bool = False

    @staticmethod
    def of(op: TileOp) -> Check:
        """What an assert op tests. The author's own is of the kind "assertion"."""
        holds, *values = op.params
        shown = dict(zip(op.attrs.get("shown", ()), values, strict=True))
        details = op.attrs.get("fix", ""), op.attrs.get("finding", "assertion"), bool(op.attrs.get("warns"))
        return Check(tirx.Not(holds), op.attrs["message"], op.span, shown, *details)

    def statements(self) -> list[tirx.Stmt]:
        reading: list[tirx.Stmt] = []

        def read(name: str, value: ir.Expr) -> ir.Expr:
            if not loads(value):
                return value
            reading.append(tirx.Bind(tirx.Var(name, value.ty.dtype, self.span), value, self.span))
            return reading[-1].var  # a tile op's parameters read no memory

        holds = tirx.Not(self.fault)
        holds = read("inside", holds) if loads(holds) else IndexFacts().simplify(holds)
        params = (holds, *(read("shown", value) for value in self.shown.values()))
        attrs: dict[str, object] = {"message": self.message}
        if self.kind != "assertion" or self.shown:
            attrs |= {
                "finding": self.kind,
                "shown": tuple(self.shown),
                "fix": self.fix,
                "warns": self.is_warning,
            }
        return [*reading, TileOp("assert", params=params, attrs=attrs, span=self.span).to_stmt()]


def is_assertion(stmt: tirx.Stmt) -> bool:
    return (op := TileOp.of(stmt)) is not None and op.name == "assert"
