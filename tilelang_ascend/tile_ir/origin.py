"""Which of the author's statements a step of the kernel comes from."""

from __future__ import annotations

from tvm import ir, tirx
from tvm_ffi.dataclasses import py_class


@py_class("ascend.Origin")
class Origin(ir.Span):
    """The number that `number_statements` gave a statement, with its place in the source.

    A span is the only field that every TIR statement has, and passes hand it on to what they make of a
    statement. So the number travels there. The place is for messages, and never decides any code.
    """

    statement: int

    @staticmethod
    def at(span: ir.Span | None, statement: int) -> Origin:
        place = span or ir.Span(ir.SourceName(""), 0, 0, 0, 0)
        return Origin(
            place.source_name, place.line, place.column, place.end_line, place.end_column, statement
        )


def statement_of(stmt: tirx.Stmt) -> int | None:
    """None for a step that the compiler added for no statement in particular."""
    return stmt.span.statement if isinstance(stmt.span, Origin) else None
