"""Which of the author's statements a step of the kernel comes from."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tvm import ir, tirx
from tvm_ffi.dataclasses import py_class

from tilelang_ascend.tile_ir.walk import changed, children, rewrite


@py_class("ascend.Origin")
class Origin(ir.Span):
    """The numbers that `number_statements` gave a statement, with its place in the source.

    A span is the only field that every TIR statement has, and passes hand it on to what they make of a
    statement. So the numbers travel there. Only `statement` ever decides any code.
    """

    statement: int
    """For `insert_sync`, or -1."""
    step: str
    """A `Step` as JSON, or nothing. It is text because a vector function's body is serialised."""

    @staticmethod
    def at(span: ir.Span | None, statement: int | None = None, step: Step | None = None) -> Origin:
        """What is not given stays as `span` has it."""
        place = span or ir.Span(ir.SourceName(""), 0, 0, 0, 0)
        old = (span.statement, span.step) if isinstance(span, Origin) else (-1, "")
        new = old[0] if statement is None else statement, old[1] if step is None else json.dumps(step)
        return Origin(place.source_name, place.line, place.column, place.end_line, place.end_column, *new)


class Step(NamedTuple):
    """What the source map needs to know of a statement. A pass that moves one's result says so here."""

    number: int
    """In the order of the source, from 1."""
    late: tuple[int, ...] = ()
    """The loops, by their numbers, that it runs one iteration behind."""
    renamed: tuple[tuple[str, str], ...] = ()
    """Each buffer that it used, with the one that has taken its place."""
    stores: tuple[tuple[str, Step], ...] = ()
    """Of a vector function: each buffer that it stores, with the statement whose result that is."""
    register: tuple[Any, ...] | None = None
    """Of an op in one: the name, shape and dtype of the buffer that it stands for, its part, and its row."""
    is_wave: bool = False
    """Whether it is the loop that runs several of the author's blocks on one core."""

    def stand_in(self, name: str) -> str:
        for old, new in self.renamed:
            name = new if name == old else name
        return name


def statement_of(stmt: tirx.Stmt) -> int | None:
    """None for a step that the compiler added for no statement in particular."""
    return stmt.span.statement if isinstance(stmt.span, Origin) and stmt.span.statement >= 0 else None


def step_of(holder: Any) -> Step | None:
    """Of anything that has a span."""
    span = holder.span
    return _decoded(text) if isinstance(span, Origin) and (text := span.step) else None


def span_with(holder: Any, **changes: Any) -> ir.Span | None:
    """The span of `holder`, with these fields of its step changed."""
    step = step_of(holder)
    return holder.span if step is None else Origin.at(holder.span, step=step._replace(**changes))


def renaming(holder: Any, buffers: Mapping[ir.Var, ir.Var]) -> ir.Span | None:
    """The span of `holder`, once each of these buffers has given way to its value."""
    pairs = [(str(old.name), str(new.name)) for old, new in buffers.items()]
    step = step_of(holder)
    return span_with(holder, renamed=(*step.renamed, *pairs)) if step and pairs else holder.span


def with_stand_ins(body: tirx.Stmt, buffers: Mapping[ir.Var, ir.Var]) -> tirx.Stmt:
    """`body` with all its statements marked by `renaming`. The caller replaces the buffers."""

    def mark(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        return None if children(stmt) or not step_of(stmt) else [changed(stmt, span=renaming(stmt, buffers))]

    return rewrite(body, mark) if buffers else body


def delayed(body: tirx.Stmt, loop: tirx.For) -> tirx.Stmt:
    """`body`, marked as running one iteration of `loop` behind."""

    def mark(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        step, own = step_of(stmt), step_of(loop)
        if step is None or own is None or children(stmt):
            return None
        return [changed(stmt, span=span_with(stmt, late=(*step.late, own.number)))]

    return rewrite(body, mark)


@functools.lru_cache(maxsize=1 << 12)
def _decoded(text: str) -> Step:
    return _as_step(_frozen(json.loads(text)))


def _as_step(fields: tuple[Any, ...]) -> Step:
    step = Step(*fields)
    return step._replace(stores=tuple((name, _as_step(own)) for name, own in step.stores))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
