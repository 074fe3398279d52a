"""Imports loop nests: `linalg`, the elementwise ops of `hfusion`, and `arith` and `math` on tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tvm import ir, tirx

from ascend_sim.mlir import Block, MemRefType, Op, Value, loop_nest
from ascend_sim.mlir.affine import AffineMap, Dim
from ascend_sim.mlir.loop_nest import LoopNest
from ascend_sim.mlir.syntax import DEFINITIONS
from tilelang_ascend.analysis.indices import linear, same, subexpressions, variables
from tilelang_ascend.frontends.hfusion import kernels, scalars
from tilelang_ascend.frontends.hfusion.graph import Index, StandaloneOp, Tensor
from tilelang_ascend.frontends.hfusion.importer import Importer, has_tensors, imports, span_of
from tilelang_ascend.frontends.hfusion.requirements import Requirement
from tilelang_ascend.schedule.auto.graph import COMBINERS, Axis, Stage, in_loops, index_of, new_axes
from tilelang_ascend.schedule.int32 import narrow_index
from tilelang_ascend.tile_ir import Space, as_expr, const_int, dtype_of, new_buffer, seq, substitute
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.numbers import constant, converted, identity, is_float, value_of, widened

# An expression with more nodes than this gets a buffer before it is repeated, or it could grow exponentially.
_LARGEST_REPEAT = 16
_DEEPEST = 200


def _size(expr: ir.Expr) -> int:
    return sum(1 for _ in zip(range(_DEEPEST + 1), subexpressions(expr), strict=False))


def read_body(
    importer: Importer, body: Block, known: dict[Value, ir.Expr], axes: Sequence[Axis], share: bool = False
) -> None:
    """Add an expression for each value of `body` to `known`. With `share`, large ones get a stage."""
    uses = Counter(value for op in body.ops[:-1] for value in op.operands)

    def operand(value: Value) -> Any:
        return known[value] if value in known else importer[value]

    for op in body.ops[:-1]:
        if op.name == "linalg.index" and 0 <= op.attrs["dim"] < len(axes):
            results = [tirx.Cast("int64", axes[op.attrs["dim"]].var)]
        elif op.name == "cf.assert" and share and op.operands[0] in known:
            add_check(importer, op, known[op.operands[0]], axes)
            results = []
        elif op.name == "tensor.extract":
            source, index = operand(op.operands[0]), [narrow_index(operand(x)) for x in op.operands[1:]]
            is_data = not variables(index) <= variables([index_of(axes), list(source.shape)])
            results = [(importer.stored(source) if is_data else source).at(index)]
        elif has_tensors(op):
            raise op.unsupported(f"this op cannot be compiled in the body of {importer.op.name}")
        elif all(value in known or value.owner is not body for value in op.operands):
            results = scalars.translate(op, [operand(value) for value in op.operands])
        else:
            continue  # It combines with an output, which the caller handles.
        for value, expr in zip(op.results, results, strict=True):
            if share and uses[value] and _size(expr) > (_LARGEST_REPEAT if uses[value] > 1 else _DEEPEST):
                used = [axis for axis in axes if axis.var in variables(expr)]
                expr = importer.add_stage(used, expr).at(index_of(used))
            known[value] = expr
    known.update({value: operand(value) for value in body.ops[-1].operands if _is_outside(value, body)})


def add_check(
    importer: Importer,
    op: Op,
    holds: ir.Expr,
    axes: Sequence[Axis],
    message: str = "",
    index: ir.Expr | None = None,
) -> None:
    """Stop the kernel unless `holds` is true at every point of `axes`."""
    span, message, used = span_of(op), message or op.attrs["msg"], variables(holds)
    if varying := [axis for axis in axes if axis.var in used]:
        zero, one = constant(0, "float32"), constant(1, "float32")
        holds = tirx.GT(reduce_over(importer, "min", tirx.Select(holds, one, zero), (), varying).at([]), zero)
    if const_int(holds) != 1:
        check, inputs = Requirement(holds, message, span, index), {load.source for load in loads(holds)}
        on_device = kernels.on_one_core([check.on_device()], span)
        importer.nodes.append(StandaloneOp("check", inputs, (), span, check.on_cpu(), on_device))


def _is_outside(value: Value, body: Block) -> bool:
    return (value.owner.parent if isinstance(value.owner, Op) else value.owner) is not body


def _output_axes(op: Op, nest: LoopNest, map: AffineMap, axes: Sequence[Axis]) -> list[Axis]:
    own = [axes[index.position] if isinstance(index, Dim) else Axis.new("unit", 1) for index in map.results]
    positions = [index.position for index in map.results if isinstance(index, Dim)]
    is_plain = all(isinstance(index, Dim) or index == 0 for index in map.results)
    if not is_plain or sorted(positions) != [axis for axis in range(nest.rank) if axis not in nest.reduced]:
        raise op.unsupported("each output must be indexed by exactly the parallel loops")
    return own


def _element(importer: Importer, tensor: Tensor, map: AffineMap, axes: Sequence[Axis]) -> ir.Expr:
    """An index such as `i + j` must stay inside its axis. Its extremes are in corners of the loops."""
    indices = map(*index_of(axes))
    for position, (index, size) in enumerate(zip(indices, tensor.shape, strict=True)):
        form = linear(as_expr(index), index_of(axes))
        if isinstance(map.results[position], Dim) or form is None:
            continue
        reaches = [(form.steps[x.var], x.extent - 1) for x in axes if x.var in form.steps]
        low = sum((step * last for step, last in reaches if step < 0), form.base)
        high = sum((step * last for step, last in reaches if step > 0), form.base)
        is_idle = [tirx.EQ(axis.extent, as_expr(0)) for axis in axes]
        message = f"the index {index} must stay inside axis {position} of its operand"
        importer.require([tirx.any(tirx.all(low >= 0, high < size), *is_idle)], message)
    return tensor.at([as_expr(index) for index in indices])


@imports(
    *loop_nest.NAMES, *(name for name in DEFINITIONS if name.startswith(("arith.", "math", "hfusion.mulext")))
)
def import_nest(importer: Importer, op: Op) -> list[Any]:
    if not has_tensors(op):
        return scalars.translate(op, [importer[value] for value in op.operands])
    nest = loop_nest.loop_nest(op)
    tensors = [importer.tensor(value) for value in op.operands]
    extents: dict[int, ir.Expr] = {}
    for tensor, map in zip(tensors, nest.maps, strict=False):
        for index, size in zip(map.results, tensor.shape, strict=True):
            if isinstance(index, Dim):
                importer.unify(extents.setdefault(index.position, size), size)
    axes = new_axes(extents[axis] for axis in range(nest.rank))
    elements = [_element(importer, x, map, axes) for x, map in zip(tensors, nest.maps, strict=False)]
    own_axes = [_output_axes(op, nest, map, axes) for map in nest.maps[len(nest.inputs) :]]
    known = dict(zip(nest.body.args, elements, strict=False))
    starts = tensors[len(nest.inputs) :]
    if not nest.reduced:
        read_body(importer, nest.body, known, axes, share=True)
        # A view of a memref would see later writes.
        may_view = not any(isinstance(value.type, MemRefType) for value in op.operands)
        results = [
            _pointwise(importer, own, known[value], may_view)
            for own, value in zip(own_axes, nest.yields, strict=True)
        ]
    elif (combiners := nest.combiners()) is not None:
        for carried in nest.carried:
            del known[carried]
        read_body(importer, nest.body, known, axes, share=True)
        reduced = [axes[axis] for axis in nest.reduced]
        results = [
            _reduction(
                importer, combiner, known[term] if term in known else importer[term], own, reduced, start
            )
            for (combiner, term), own, start in zip(combiners, own_axes, starts, strict=True)
        ]
    else:
        results = _in_order(importer, nest, known, axes, own_axes, starts)
    return importer.write(nest.outputs, results)


def _pointwise(importer: Importer, axes: Sequence[Axis], value: ir.Expr, may_view: bool) -> Tensor:
    """Constants, and elements that are only moved, need no stage."""
    is_move = isinstance(value, ir.TensorLoad) and not loads(list(value.indices))
    is_uniform = variables(value).isdisjoint(index_of(axes))
    if not may_view or not (is_move or (is_uniform and _size(value) <= _LARGEST_REPEAT)):
        return importer.add_stage(axes, value)

    def at(index: Index) -> ir.Expr:
        return substitute(value, dict(zip(index_of(axes), map(as_expr, index), strict=True)))

    shape = tuple(axis.extent for axis in axes)
    return Tensor(shape, dtype_of(value), at, is_empty=importer.is_undefined(value))


def reduce_over(
    importer: Importer, kind: str, term: ir.Expr, axes: Sequence[Axis], reduced: Sequence[Axis]
) -> Tensor:
    """`kind` is "sum", "prod", "max", "min", "and", "or" or "xor"."""
    dtype = dtype_of(term)
    if kind in COMBINERS:
        combine, init = COMBINERS[kind], identity(kind, dtype)
    elif dtype == "bool":
        combine, init = {"and": tirx.And, "or": tirx.Or}[kind], constant(kind == "and", dtype)
    else:
        combine = {"and": tirx.BitwiseAnd, "or": tirx.BitwiseOr, "xor": tirx.BitwiseXor}[kind]
        init = constant(-(kind == "and"), dtype)
    return importer.add_stage(axes, term, reduced=tuple(reduced), combine=combine, init=init)


def _reduction(
    importer: Importer,
    combiner: Op,
    term: ir.Expr,
    axes: Sequence[Axis],
    reduced: Sequence[Axis],
    start: Tensor,
) -> Tensor:
    """Narrow floats add up in f32. A destination that is a `tensor.empty` plays no part."""
    name, dtype = combiner.name.removeprefix("arith."), start.dtype
    kind = {"add": "sum", "mul": "prod", "ori": "or"}.get(name[:3], name[:3])
    if dtype == "bool":
        kind = {
            "addi": "xor",
            "muli": "and",
            "maxui": "or",
            "minui": "and",
            "maxsi": "and",
            "minsi": "or",
        }.get(name, kind)
        term = converted(term, "int16") if kind == "xor" else term
    elif kind == "sum" and isinstance(term, tirx.Mul) and is_float(dtype):
        term = tirx.Mul(widened(term.a), widened(term.b))
    elif kind in ("sum", "prod"):
        term = widened(term)
    elif name.endswith("ui"):
        term = scalars.unsigned(term)
    elif name.endswith("numf"):
        term = tirx.Select(scalars.is_nan(term), identity(kind, dtype), term)
    total = reduce_over(importer, kind, term, axes, reduced)
    first, stage = converted(start.at(index_of(axes)), total.dtype), importer.nodes[-1]
    assert isinstance(stage, Stage)
    if kind == "sum" and value_of(first) == 0:  # either zero
        stage = importer.nodes[-1] = replace(stage, init=first)
    value = total.at(index_of(axes))
    if not start.is_empty and not same(first, stage.init):
        value = scalars.FUNCTIONS["arith.xori" if kind == "xor" else combiner.name](first, value)
    elif total.dtype == dtype:
        return total
    return importer.add_stage(axes, converted(value, dtype))


def _in_order(
    importer: Importer,
    nest: LoopNest,
    known: dict[Value, ir.Expr],
    axes: Sequence[Axis],
    own_axes: Sequence[Sequence[Axis]],
    starts: Sequence[Tensor],
) -> list[Tensor]:
    """Any other reduction, as scalar loops."""
    span, zero = span_of(importer.op), [as_expr(0)]
    outputs = [importer.buffer(start.shape, start.dtype) for start in starts]
    cells = [new_buffer("carried", [1], start.dtype, Space.SCALAR, span) for start in starts]
    before = [tirx.AllocBuffer(cell, span=span) for cell in cells]
    for cell, carried in zip(cells, nest.carried, strict=True):
        before.append(tirx.BufferStore(cell, known[carried], zero, span))
        known[carried] = tirx.BufferLoad(cell, zero)
    read_body(importer, nest.body, known, axes)
    updated = [ir.Var("next", dtype_of(cell)) for cell in cells]
    step = [tirx.Bind(var, known[value], span) for var, value in zip(updated, nest.yields, strict=True)]
    step += [tirx.BufferStore(cell, var, zero, span) for cell, var in zip(cells, updated, strict=True)]
    inner = in_loops([axes[axis] for axis in nest.reduced], seq(step), span)
    after = []
    for output, cell, own in zip(outputs, cells, own_axes, strict=True):
        index = [axis.var if axis in axes else as_expr(0) for axis in own]
        after.append(tirx.BufferStore(output, tirx.BufferLoad(cell, zero), index, span))
    parallel = [axis for position, axis in enumerate(axes) if position not in nest.reduced]
    loops = in_loops(parallel, seq([*before, inner, *after]), span)
    inputs = {load.source for load in loads(loops)} - set(cells)
    importer.nodes.append(StandaloneOp(outputs[0].name, inputs, tuple(outputs), span, loops))
    return [Tensor.of(output) for output in outputs]
