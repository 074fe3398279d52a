"""The outer shape of a kernel: its grid of blocks, and the sections for each kind of core."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from tvm import ir, tirx

from tilelang_ascend.tile_ir.annotations import KernelNotes
from tilelang_ascend.tile_ir.exprs import as_expr, nodes_of
from tilelang_ascend.tile_ir.walk import seq

_SECTION = "ascend.core"


class Core(enum.StrEnum):
    CUBE = "cube"
    VECTOR = "vector"


@dataclass(frozen=True, eq=False)
class Launch:
    """A function's body: thread-bound loops over the blocks and the two vector cores of a block.

    As written, `body` may mix cube and vector work. Once it is split, it is one core section, or a
    cube and a vector section that run at the same time and share no on-chip buffer or binding. Only
    the vector section of such a mixed kernel reads `vector_core`.
    """

    block: ir.Var
    blocks: ir.Expr
    vector_core: ir.Var
    body: tirx.Stmt
    span: ir.Span | None = None

    @staticmethod
    def of(func: tirx.PrimFunc) -> Launch:
        outer = func.body
        return Launch(outer.loop_var, outer.extent, outer.body.loop_var, outer.body.body, outer.span)

    def to_stmt(self) -> tirx.Stmt:
        inner = self._bound(self.vector_core, "blockIdx.y", as_expr(2), self.body)
        return self._bound(self.block, "blockIdx.x", as_expr(self.blocks), inner)

    def _bound(self, var: ir.Var, tag: str, extent: ir.Expr, body: tirx.Stmt) -> tirx.Stmt:
        thread = tirx.IterVar(None, var, tirx.IterVar.ThreadIndex, tag)
        zero = tirx.IntImm(str(var.ty.dtype), 0)
        return tirx.For(var, zero, extent, tirx.ForKind.THREAD_BINDING, body, thread, span=self.span)


def with_launch_body(func: tirx.PrimFunc, *pieces: tirx.Stmt) -> tirx.PrimFunc:
    """`func` with other work in its launch."""
    return func.with_body(replace(Launch.of(func), body=seq(pieces)).to_stmt(), func.span)


def core_section(core: Core, body: tirx.Stmt, span: ir.Span | None = None) -> tirx.Stmt:
    """`body`, run only by one kind of core."""
    return tirx.AttrStmt(0, _SECTION, ir.StringImm(core.value), body, span)


def core_of(stmt: tirx.Stmt) -> Core | None:
    """The core that `stmt` is a section for, if it is a section."""
    if isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _SECTION:
        return Core(stmt.value.value)
    return None


def declared_params(func: tirx.PrimFunc) -> list[ir.Var]:
    """The parameters as the caller sees them. `func.params` may view the same bytes in other shapes."""
    return list(KernelNotes.of(func).declared_params or func.params)


def size_symbols(func: tirx.PrimFunc) -> list[ir.Var]:
    """The variables in the parameters' shapes and strides. The kernel takes them last, in this order."""
    shapes = [[x.ty.shape, x.ty.strides] for x in declared_params(func) if tirx.is_buffer_var(x)]
    found = dict.fromkeys(nodes_of(ir.Var, shapes))
    for param in func.params:
        found.pop(param, None)
    return list(found)
