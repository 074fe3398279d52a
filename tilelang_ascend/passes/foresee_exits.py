"""Work out when a loop that may stop early does stop, where its text shows that.

`if k * 64 >= length: break` at the top of a loop is only a bound. As one, it leaves the loop to every
optimisation. And a `while` loop that changes nothing that it tests never ends, which gets a check.
"""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import written_tensors
from tilelang_ascend.analysis.elimination import NotLinear, first_turns
from tilelang_ascend.analysis.indices import IndexFacts, subexpressions, variables
from tilelang_ascend.analysis.uses import own_uses, slice_for, uses
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Launch, Space, allocations, changed, with_launch_body
from tilelang_ascend.tile_ir.annotations import LoopNotes
from tilelang_ascend.tile_ir.checks import Check
from tilelang_ascend.tile_ir.early_exit import ENDLESS, most_trips, running_condition
from tilelang_ascend.tile_ir.exprs import loads, negated, operands, with_operands
from tilelang_ascend.tile_ir.numbers import may_divide_by_zero
from tilelang_ascend.tile_ir.ops import COMPARISON_MODES
from tilelang_ascend.tile_ir.restructure import when

_EXACT = (
    tirx.Add,
    tirx.Sub,
    tirx.Mul,
    tirx.FloorDiv,
    tirx.Min,
    tirx.Max,
    tirx.Select,
    tirx.And,
    tirx.Or,
    tirx.Not,
    *COMPARISON_MODES,
)


def foresee_exits(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    body = Launch.of(func).body
    if all(running_condition(stmt) is None for stmt in tile_ir.walk(body)):
        return func
    shared = written_tensors(body)

    def change(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        if (running := running_condition(stmt)) is None:
            return None
        if tile_ir.const_int(most_trips(stmt.extent)) == ENDLESS:
            return None if _may_end_later(stmt, running, shared) else [_with_check(stmt)]
        return _with_bound(stmt, running)

    return with_launch_body(func, tile_ir.rewrite(body, change))


def _with_bound(loop: tirx.For, running: ir.Expr) -> list[tirx.Stmt] | None:
    """A plain loop, if `loop` stops only at its top, on a linear test of its variable."""
    branch = loop.body
    if not (isinstance(running, ir.TensorLoad) and isinstance(branch, tirx.IfThenElse)):
        return None
    stop, test = branch.else_case, negated(branch.condition)
    if not (isinstance(stop, tirx.BufferStore) and stop.buffer.same_as(running.source)):
        return None
    may_fault = loads(test) or any(map(may_divide_by_zero, subexpressions(test)))
    if may_fault or running.source in uses(branch.then_case).writes:
        return None
    trips = most_trips(loop.extent)
    try:
        cases = list(first_turns(test, loop.loop_var, loop.min, trips, IndexFacts()))
    except NotLinear:
        return None
    count = whole = _in_64_bits(trips)
    for happens, turn in cases:
        count = tirx.Min(count, tirx.Select(_in_64_bits(happens), _in_64_bits(turn - loop.min), whole))
    done = tirx.Var("trips", "int32")
    notes = replace(LoopNotes.of(loop), stops_early=False).encoded()
    return [
        tirx.Bind(done, tirx.Cast("int32", count), loop.span),
        # The `min` changes no value. It keeps the old bound where the passes can see it.
        changed(loop, extent=tirx.Min(done, trips), annotations=notes, body=branch.then_case),
        when(done < trips, [stop], stop.span),
    ]


def _in_64_bits(expr: ir.Expr) -> ir.Expr:
    """The author's `k > n` cannot overflow, so the `n + 1` that comes of it must not."""
    if isinstance(expr, _EXACT):
        return with_operands(expr, [*map(_in_64_bits, operands(expr))])
    return expr.astype("int64") if tile_ir.dtype_of(expr) == "int32" else expr


def _may_end_later(loop: tirx.For, running: ir.Expr, shared: set[ir.Var]) -> bool:
    """Whether an iteration may decide otherwise than the one before. Other cores may write `shared`."""
    test = tirx.Evaluate(running)
    deciding = slice_for(tile_ir.seq([loop.body, test]), test.same_as)
    read = {var for stmt in deciding for var in own_uses(stmt).reads} - variables(running)
    own = {stmt.buffer for stmt in allocations(loop.body)}  # A channel's slots are among them.
    renewed = {buffer for buffer in own if tile_ir.space_of(buffer) is Space.SCALAR}
    changing = {*filter(tirx.is_buffer_var, uses(loop.body).writes), *own, *shared}
    return not read.isdisjoint(changing - renewed)


def _with_check(loop: tirx.For) -> tirx.Stmt:
    message = "this loop never ends: nothing in it changes what its conditions read"
    check = Check(
        loop.loop_var > 0, message, loop.span, fix="step the variable that it tests", kind="deadlock"
    )
    return tile_ir.with_body(loop, tile_ir.seq([*check.statements(), loop.body]))
