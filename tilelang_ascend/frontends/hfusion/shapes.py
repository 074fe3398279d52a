"""Imports the ops that only move elements. Most become views, which cost nothing until they are read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tvm import ir, tirx

from ascend_sim.mlir import DenseAttr, Op, Value
from ascend_sim.mlir.symbols import bound_size
from tilelang_ascend.analysis.indices import all_of, same
from tilelang_ascend.frontends.hfusion import nests
from tilelang_ascend.frontends.hfusion.graph import Index, Tensor, replaced
from tilelang_ascend.frontends.hfusion.importer import Importer, imports, select_by
from tilelang_ascend.frontends.hfusion.requirements import shown
from tilelang_ascend.schedule.views import flattened, unflattened
from tilelang_ascend.tile_ir import as_expr, const_int, dtype_of, simplify
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.numbers import constant, converted

#: A kernel has no constant data, so a list of elements becomes a tree of selects.
MAX_LISTED = 256


def choose(condition: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Unlike a select, this does not read the side that it does not take."""
    known = const_int(simplify(condition))
    return tirx.if_then_else(condition, a, b) if known is None else a if known else b


def _listed(importer: Importer, op: Op, values: Sequence[ir.Expr]) -> Tensor:
    shape = importer.shape(op.result.type)
    if not values:
        return importer.empty(shape, importer.dtype(op.result))
    return Tensor(tuple(shape), importer.dtype(op.result), lambda at: select_by(flattened(at, shape), values))


@imports("arith.constant")
def _constant(importer: Importer, op: Op) -> Any:
    dense, dtype = op.attrs["value"], importer.dtype(op.result)
    if not isinstance(dense, DenseAttr):
        return constant(dense, dtype)
    values = dense.values[:1] if len(set(map(repr, dense.values))) == 1 else dense.values
    if len(values) > MAX_LISTED:
        raise op.unsupported(
            f"a constant of more than {MAX_LISTED} elements cannot be compiled; pass it as an argument"
        )
    return _listed(importer, op, [constant(value, dtype) for value in values])


@imports("tensor.from_elements")
def _from_elements(importer: Importer, op: Op) -> Tensor:
    return _listed(importer, op, [importer[value] for value in op.operands])


@imports("tensor.empty", "memref.alloc", "bufferization.alloc_tensor")
def _empty(importer: Importer, op: Op) -> Tensor:
    if (source := op.operand("copy")) is not None:
        return importer.tensor(source)
    sizes = op.group("dynamicSizes") or op.group("dynamic_sizes")
    return importer.empty(importer.shape(op.result.type, sizes), importer.dtype(op.result))


@imports("tensor.splat")
def _splat(importer: Importer, op: Op) -> Tensor:
    return Tensor.filled(importer.shape(op.result.type, op.operands[1:]), importer[op.operands[0]])


@imports("tensor.dim", "memref.dim")
def _dim(importer: Importer, op: Op) -> ir.Expr:
    shape, axis = importer.tensor(op.operands[0]).shape, const_int(importer[op.operands[1]])
    if axis is None or not 0 <= axis < len(shape):
        raise op.unsupported(f"the axis must be a constant below {len(shape)}")
    return converted(shape[axis], "int64")


@imports("symbol.symbolic_int", "hfusion.symbolic_dim")
def _symbol(importer: Importer, op: Op) -> ir.Expr:
    if (bound := bound_size(op)) is not None:
        return converted(importer.tensor(bound[0]).shape[bound[1]], "int64")
    if "int_expressions" not in op.attrs:
        raise op.unsupported("no argument's size is bound to this symbol, so it has no value")
    return converted(op.attrs["int_expressions"](*(importer[value] for value in op.operands))[0], "int64")


@imports("tensor.cast", "bufferization.to_tensor")
def _same(importer: Importer, op: Op) -> Tensor:
    return importer.snapshot(op.operands[0])


@imports("bufferization.materialize_in_destination", "memref.copy")
def _materialize(importer: Importer, op: Op) -> list[Tensor]:
    return importer.write(op.operands[1:], [importer.tensor(op.operands[0])])


@imports("tensor.extract")
def _extract(importer: Importer, op: Op) -> ir.Expr:
    source = importer.tensor(op.operands[0])
    index = [importer.index(value) for value in op.operands[1:]]
    _check_window(importer, op, source, index, [as_expr(1)] * len(index), [as_expr(1)] * len(index))
    return source.at(index)


@imports("tensor.insert")
def _insert(importer: Importer, op: Op) -> Tensor:
    scalar, into = importer[op.operands[0]], importer.tensor(op.operands[1])
    place = [importer.index(value) for value in op.operands[2:]]
    _check_window(importer, op, into, place, [as_expr(1)] * len(place), [as_expr(1)] * len(place))
    return importer.compute(
        into.shape, lambda at: tirx.Select(all_of(list(map(tirx.EQ, at, place))), scalar, into.at(at))
    )


def _before_narrowing(index: ir.Expr) -> ir.Expr:
    return index.value if isinstance(index, tirx.Cast) and dtype_of(index.value) == "int64" else index


def _check_window(
    importer: Importer, op: Op, whole: Tensor, offsets: Index, sizes: Index, strides: Index
) -> None:
    for offset, size, stride, extent in zip(offsets, sizes, strides, whole.shape, strict=True):
        offset, stride = _before_narrowing(offset), _before_narrowing(stride)
        last = offset + (size - 1) * stride
        fits = tirx.any(
            tirx.EQ(size, as_expr(0)), tirx.all(offset >= 0, offset < extent, last >= 0, last < extent)
        )
        if loads(fits):
            message = f"{op.name} reaches outside an axis of {shown(extent)}"
            nests.add_check(importer, op, fits, (), message, offset)
        else:
            numbers = map(shown, (size, offset, stride, extent))
            message = "{} elements from {} in steps of {} do not fit an axis of {}".format(*numbers)
            importer.require([fits], message)


def _window(importer: Importer, op: Op, whole: Tensor, part: Any) -> tuple[Index, Index, Index, list[int]]:
    """The offsets, sizes and strides of a slice, and the axes that the type `part` keeps."""
    offsets, strides = ([importer.index(item) for item in op.mixed(name)] for name in ("offsets", "strides"))
    sizes = [importer.size(item) for item in op.mixed("sizes")]
    _check_window(importer, op, whole, offsets, sizes, strides)
    kept: list[int] = []
    for axis, size in enumerate(op.attrs["static_sizes"]):
        if size != 1 or part.shape[len(kept) : len(kept) + 1] == (1,):
            kept.append(axis)
    return offsets, sizes, strides, kept


@imports("tensor.extract_slice")
def _extract_slice(importer: Importer, op: Op) -> Tensor:
    whole = importer.tensor(op.operands[0])
    offsets, sizes, strides, kept = _window(importer, op, whole, op.result.type)

    def source_index(index: Index) -> Index:
        steps = dict(zip(kept, index, strict=True))
        return [
            offset + steps[axis] * strides[axis] if axis in steps else offset
            for axis, offset in enumerate(offsets)
        ]

    return whole.viewed([sizes[axis] for axis in kept], source_index)


def _overlaid(part: Any, offsets: Index, sizes: Index, strides: Index, shape: Index, rest: Any) -> Any:
    """The element function of `rest` with the elements of `part` placed in it."""

    def element(index: Index) -> ir.Expr:
        tests, inner = [], []
        for at, offset, size, stride, extent in zip(index, offsets, sizes, strides, shape, strict=True):
            is_dense = const_int(stride) == 1
            inner.append(at - offset if is_dense else (at - offset) // stride)
            tests += [] if is_dense else [tirx.EQ((at - offset) % stride, as_expr(0)), inner[-1] >= 0]
            tests += [at >= offset] if is_dense and const_int(offset) != 0 else []
            if not is_dense or const_int(simplify(extent - offset - size)) != 0:
                tests.append(at < offset + size if is_dense else inner[-1] < size)
        return choose(all_of(tests), part(inner), rest(index))

    return element


@imports("tensor.insert_slice")
def _insert_slice(importer: Importer, op: Op) -> Tensor:
    part, whole = (importer.tensor(value) for value in op.operands[:2])
    offsets, sizes, strides, kept = _window(importer, op, whole, op.operands[0].type)
    for size, axis in zip(part.shape, kept, strict=True):
        importer.unify(size, sizes[axis])
    element = _overlaid(
        lambda at: part.at([at[axis] for axis in kept]), offsets, sizes, strides, whole.shape, whole.at
    )
    return importer.compute(whole.shape, element)


def _generated(importer: Importer, op: Op, index: Index) -> ir.Expr:
    known = {argument: converted(at, "int64") for argument, at in zip(op.body.args, index, strict=True)}
    nests.read_body(importer, op.body, known, ())
    return known[op.body.ops[-1].operands[0]]


@imports("tensor.generate")
def _generate(importer: Importer, op: Op) -> Tensor:
    return importer.compute(
        importer.shape(op.result.type, op.operands), lambda at: _generated(importer, op, at)
    )


@imports("tensor.pad")
def _pad(importer: Importer, op: Op) -> Tensor:
    source = importer.tensor(op.operands[0])
    low, high = ([importer.size(item) for item in op.mixed(name)] for name in ("low", "high"))
    shape = [simplify(a + b + c) for a, b, c in zip(low, source.shape, high, strict=True)]
    ones = [as_expr(1)] * len(shape)
    return importer.compute(
        shape, _overlaid(source.at, low, source.shape, ones, shape, lambda at: _generated(importer, op, at))
    )


@imports("tensor.concat")
def _concat(importer: Importer, op: Op) -> Tensor:
    parts, axis = [importer.tensor(value) for value in op.operands], op.attrs["dim"]
    importer.same_shape(
        *(replace(part, shape=tuple(replaced(part.shape, axis, as_expr(1)))) for part in parts)
    )
    starts = [as_expr(0)]
    for part in parts:
        starts.append(simplify(starts[-1] + part.shape[axis]))

    def element(index: Index) -> ir.Expr:
        values = [
            part.at(replaced(index, axis, index[axis] - start))
            for part, start in zip(parts, starts, strict=False)
        ]
        value = values.pop()
        for earlier, end in reversed(list(zip(values, starts[1:], strict=False))):
            value = choose(index[axis] < end, earlier, value)
        return value

    return importer.compute(replaced(parts[0].shape, axis, starts[-1]), element)


@imports("tensor.collapse_shape")
def _collapse(importer: Importer, op: Op) -> Tensor:
    source = importer.tensor(op.operands[0])
    groups = [[source.shape[axis] for axis in group] for group in op.attrs["reassociation"]]

    def source_index(index: Index) -> Index:
        found = [
            each for at, sizes in zip(index, groups, strict=True) for each in unflattened(as_expr(at), sizes)
        ]
        return found or [as_expr(0)] * len(source.shape)

    return source.viewed([importer.product(sizes) for sizes in groups], source_index)


@imports("tensor.expand_shape")
def _expand(importer: Importer, op: Op) -> Tensor:
    source, groups = importer.tensor(op.operands[0]), op.attrs["reassociation"]
    shape = [importer.size(item) for item in op.mixed("output_shape")]
    for size, group in zip(source.shape, groups, strict=True):
        importer.unify(size, importer.product([shape[axis] for axis in group]))
    return source.viewed(
        shape, lambda at: [flattened([at[a] for a in group], [shape[a] for a in group]) for group in groups]
    )


@imports("tensor.reshape")
def _reshape(importer: Importer, op: Op) -> Tensor:
    source, sizes = (importer.tensor(value) for value in op.operands)
    declared = op.result.type.shape  # type: ignore[attr-defined]
    shape = [
        importer.size(sizes.at([as_expr(axis)]) if size is None else size)
        for axis, size in enumerate(declared)
    ]
    importer.unify(*(importer.product(each) for each in (source.shape, shape)))
    old, new = len(source.shape), len(shape)
    while min(old, new) > 1 and same(source.shape[old - 1], shape[new - 1]):  # These axes need no division.
        old, new = old - 1, new - 1
    return source.viewed(
        shape, lambda at: [*unflattened(flattened(at[:new], shape[:new]), source.shape[:old]), *at[new:]]
    )


@imports("hfusion.arange")
def _arange(importer: Importer, op: Op) -> list[Tensor]:
    (output,) = op.group("init")
    dtype, shape = importer.dtype(output), importer.tensor(output).shape

    def number(value: Value) -> ir.Expr:
        return importer[value] if dtype == "int64" else importer.index(value)

    def element(index: Index) -> ir.Expr:
        steps = [number(stride) * at for at, stride in zip(index, op.group("strides"), strict=True)]
        return converted(sum(steps + [number(offset) for offset in op.group("offset")], as_expr(0)), dtype)

    return importer.write([output], [Tensor(shape, dtype, element)])


@imports("hfusion.flip")
def _flip(importer: Importer, op: Op) -> Tensor:
    source = importer.tensor(op.operands[0])
    axis = op.attrs["flip_axis"] % len(source.shape)
    return source.viewed(source.shape, lambda at: replaced(at, axis, source.shape[axis] - 1 - at[axis]))


@imports("hfusion.interleave")
def _interleave(importer: Importer, op: Op) -> Tensor:
    even, odd = (importer.tensor(value) for value in op.operands)
    importer.same_shape(even, odd)

    def element(index: Index) -> ir.Expr:
        source = [*index[:-1], index[-1] // 2]
        return tirx.Select(tirx.EQ(index[-1] % 2, as_expr(0)), even.at(source), odd.at(source))

    return importer.compute([*even.shape[:-1], even.shape[-1] * 2], element)


@imports("hfusion.deinterleave")
def _deinterleave(importer: Importer, op: Op) -> list[Tensor]:
    source, channel = importer.tensor(op.operands[0]), op.attrs["channelIndex"]
    importer.require([tirx.EQ(source.shape[-1] % 2, as_expr(0))], "the last size must be even")
    shape = [*source.shape[:-1], simplify(source.shape[-1] // 2)]
    channels = (0, 1) if channel < 0 else (channel,)
    return [source.viewed(shape, lambda at, each=each: [*at[:-1], at[-1] * 2 + each]) for each in channels]  # type: ignore[misc]


@imports("hfusion.gather")
def _gather(importer: Importer, op: Op) -> list[Tensor]:
    source, picks, output = (importer.tensor(value) for value in op.operands)
    axis = op.attrs["axis"] % len(source.shape)
    importer.same_shape(
        picks, output, replace(source, shape=tuple(replaced(source.shape, axis, picks.shape[axis])))
    )
    table = importer.stored(source)
    picked = importer.compute(
        picks.shape, lambda at: table.at(replaced(at, axis, converted(picks.at(at), "int32")))
    )
    return importer.write(op.operands[2:], [picked])
