"""Replace TensorIR's blocks by plain loops, conditions and stores."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import ir, s_tir, tirx

from tilelang_ascend.analysis.indices import all_of, conjuncts, map_accesses, variables
from tilelang_ascend.errors import CompileError
from tilelang_ascend.schedule.stagger import is_staggered, staggered_step
from tilelang_ascend.tile_ir import (
    changed,
    const_int,
    dtype_of,
    rewrite,
    seq,
    simplify,
    statements,
    substitute,
)
from tilelang_ascend.tile_ir.annotations import LoopNotes


def remove_blocks(body: tirx.Stmt, span: ir.Span | None) -> tuple[tirx.Stmt, list[ir.Var]]:
    """The body with every loop starting at 0, and the buffers that it allocated."""
    remover = _Remover()
    return remover.lower(body, span or span_of_block("root")), remover.buffers


def span_of_block(name: str) -> ir.Span:
    """TE keeps no source positions, so messages name the block in their place."""
    return ir.Span(ir.SourceName(f"<block {name}>"), 1, 1, 1, 1)


def is_span_of_block(span: ir.Span) -> bool:
    return str(span.source_name.name).startswith("<block ")


class _Remover:
    def __init__(self) -> None:
        self.buffers: list[ir.Var] = []
        self._counts: dict[ir.Var, ir.Var] = {}
        """For each staggered loop, what stands for the number of iterations so far, as against its step."""

    def lower(self, body: tirx.Stmt, span: ir.Span) -> tirx.Stmt:
        return seq(self._statement(stmt, stmt.span or span) for stmt in statements(body))

    def _statement(self, stmt: tirx.Stmt, span: ir.Span) -> tirx.Stmt:
        loops = []
        while isinstance(stmt, tirx.For):
            loops.append(stmt)
            stmt = stmt.body
        steps = {x.loop_var: staggered_step(x, span) for x in loops if is_staggered(x)}
        self._counts |= {var: tirx.Var(var.name, dtype_of(var)) for var in steps}
        steps |= {self._counts[var]: var for var in steps}

        def staggered(loop: tirx.Stmt) -> list[tirx.Stmt] | None:
            if not isinstance(loop, tirx.For) or loop.loop_var not in steps:
                return None
            own = {var: steps[var] for var in (loop.loop_var, self._counts[loop.loop_var])}
            return [changed(loop, body=substitute(loop.body, own))]

        lowered = self._in_loops(loops, stmt, span)
        return rewrite(lowered, staggered) if steps else lowered

    def _in_loops(self, loops: list[tirx.For], stmt: tirx.Stmt, span: ir.Span) -> tirx.Stmt:
        if isinstance(stmt, s_tir.SBlockRealize):
            return self._block(loops, stmt)
        if loops:
            return _nest(loops, self.lower(stmt, span), span)
        if isinstance(stmt, tirx.IfThenElse):
            otherwise = stmt.else_case and self.lower(stmt.else_case, span)
            return tirx.IfThenElse(stmt.condition, self.lower(stmt.then_case, span), otherwise, span)
        if isinstance(stmt, tirx.BufferStore | tirx.Bind):
            return changed(stmt, span=span)
        if isinstance(stmt, tirx.AllocBuffer):
            self.buffers.append(stmt.buffer)
            return seq([])
        raise CompileError(
            f"`{str(stmt).strip().splitlines()[0]}` cannot be compiled for Ascend",
            span,
            hint="a TensorIR function may hold blocks, loops, conditions, bindings and stores",
        )

    def _block(self, loops: list[tirx.For], realize: s_tir.SBlockRealize) -> tirx.Stmt:
        block = realize.block
        span = block.span or span_of_block(block.name_hint)
        self.buffers += block.alloc_buffers
        values = {
            axis.var: value.astype(dtype_of(axis.var))
            for axis, value in zip(block.iter_vars, realize.iter_values, strict=True)
        }

        def lowered(part: tirx.Stmt, conditions: Sequence[ir.Expr]) -> tirx.Stmt:
            part = self.lower(part, span)
            for match in block.match_buffers:
                part = _through(match, part)
            return _when(conditions, substitute(part, values), span)

        guards = conjuncts(realize.predicate)
        update = lowered(block.body, guards)
        if block.init is None:
            return _nest(loops, update, span)

        reduced = [axis for axis in block.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]
        first = [tirx.EQ(values[axis.var], axis.dom.min.astype(dtype_of(axis.var))) for axis in reduced]
        reducing = variables(first)
        spatial = variables([value for var, value in values.items() if var not in {x.var for x in reduced}])
        # The initial value gets a nest of its own, outside as many loops as can be split in two.
        cut = len(loops)
        while cut and _may_split(loops[cut - 1], reducing, spatial):
            cut -= 1
        at_start = {loop.loop_var: loop.min for loop in loops[cut:] if loop.loop_var in reducing}
        # A reduction over nothing still has its initial value, so a reduced tail does not guard it.
        own = [x for x in guards if variables(x).isdisjoint(at_start) or variables(x) & spatial - reducing]
        init = lowered(block.init, [simplify(substitute(guard, at_start)) for guard in own])
        init = _nest([loop for loop in loops[cut:] if loop.loop_var not in at_start], init, span, fresh=True)
        init = _when([simplify(substitute(test, self._counts | at_start)) for test in first], init, span)
        return _nest(loops[:cut], seq([init, _nest(loops[cut:], update, span)]), span)


def _may_split(loop: tirx.For, reducing: set[ir.Var], spatial: set[ir.Var]) -> bool:
    return loop.thread_binding is None and (loop.loop_var in reducing) != (loop.loop_var in spatial)


def _when(conditions: Sequence[ir.Expr], body: tirx.Stmt, span: ir.Span) -> tirx.Stmt:
    condition = all_of(conditions)
    return body if const_int(condition) else tirx.IfThenElse(condition, body, None, span)


def _nest(loops: Sequence[tirx.For], body: tirx.Stmt, span: ir.Span, fresh: bool = False) -> tirx.Stmt:
    for loop in reversed(loops):
        var = tirx.Var(loop.loop_var.name, dtype_of(loop.loop_var)) if fresh else loop.loop_var
        if loop.step is not None and const_int(loop.step) != 1:
            raise CompileError(f"the loop over {var.name} has a step, which must be 1", loop.span or span)
        if const_int(loop.extent) == 1 and loop.thread_binding is None:
            body = substitute(body, {loop.loop_var: loop.min})
            continue
        if fresh or const_int(loop.min) != 0:
            body = substitute(body, {loop.loop_var: var + loop.min})
        kind = tirx.ForKind.SERIAL if loop.thread_binding is None else loop.kind
        zero, notes = tirx.IntImm(dtype_of(var), 0), LoopNotes(num_stages=_stages(loop)).encoded()
        body = tirx.For(
            var, zero, loop.extent, kind, body, loop.thread_binding, notes, span=loop.span or span
        )
    return body


def _stages(loop: tirx.For) -> int:
    """Our pipelining annotation, from itself or from TVM's list of each statement's stage."""
    if "num_stages" in loop.annotations:
        return int(loop.annotations["num_stages"])
    if "software_pipeline_stage" in loop.annotations:
        return max(int(stage) for stage in loop.annotations["software_pipeline_stage"]) + 1
    return 0


def _through(match: s_tir.MatchBufferRegion, body: tirx.Stmt) -> tirx.Stmt:
    """`body` with its accesses to a matched buffer made on the buffer that it is a window of."""
    starts = [axis.min for axis in match.source.region]

    def moved(buffer: ir.Var, indices: Sequence[ir.Expr]) -> tuple[ir.Var, list[ir.Expr]] | None:
        if not buffer.same_as(match.buffer):
            return None
        offsets = [0] * (len(starts) - len(indices)) + list(indices)
        return match.source.source, [start + offset for start, offset in zip(starts, offsets, strict=True)]

    return map_accesses(body, moved)
