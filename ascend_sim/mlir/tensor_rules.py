"""What the types of `linalg`, `hfusion` and `vector` ops, and of the remaining `tensor` ops, must satisfy."""

from __future__ import annotations

import math

from ascend_sim.mlir import loop_nest
from ascend_sim.mlir.affine import AffineMap, Dim
from ascend_sim.mlir.ir import Op, Value
from ascend_sim.mlir.type_rules import axes, compatible, element, rule, same_element, same_shape, shaped
from ascend_sim.mlir.types import DYNAMIC, I1, INDEX, Shape, ShapedType, TensorType, join


def _expect(op: Op, value: Value, shape: Shape) -> None:
    if not compatible(shaped(op, value).shape, shape):
        sizes = "x".join("?" if size is None else str(size) for size in shape)
        raise op.invalid(
            f"{value.name or 'the result'} is {value.type}, where the shape {sizes or '()'} is needed"
        )


def _replaced(shape: Shape, axis: int, size: int | None) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _axis(op: Op, name: str, rank: int) -> int:
    if not -rank <= op.attrs[name] < rank:
        raise op.invalid(f"'{name}' must be an axis below {rank}, not {op.attrs[name]}")
    return op.attrs[name] % rank


def _returns_destinations(op: Op, outputs: list[Value]) -> None:
    tensors = [value.type for value in outputs if isinstance(value.type, TensorType)]
    if op.results and [value.type for value in op.results] != tensors:
        raise op.invalid(f"its results must have the types of its tensor destinations: ({join(tensors)})")


def _check_maps(op: Op, values: list[Value], maps: list[AffineMap]) -> None:
    """Each loop has one size, in all the operands that it indexes."""
    sizes: dict[int, tuple[int, Value]] = {}
    for value, map in zip(values, maps, strict=True):
        shape = value.type.shape if isinstance(value.type, ShapedType) else ()
        if len(shape) != len(map.results):
            raise op.invalid(
                f"{value.name or 'the result'} must have rank {len(map.results)}, but is {value.type}"
            )
        for size, index in zip(shape, map.results, strict=True):
            if isinstance(index, Dim) and size is not None:
                known, other = sizes.setdefault(index.position, (size, value))
                if known != size:
                    raise op.invalid(
                        f"the sizes of {other.type} and {value.type} disagree: {known} and {size}"
                    )
    if len({index for map in maps for index in map.results if isinstance(index, Dim)}) < maps[0].num_dims:
        raise op.invalid("each loop must index an operand by itself, which gives its size")


@rule(" ".join(loop_nest.NAMES))
def _loops(op: Op) -> None:
    nest = loop_nest.loop_nest(op)
    _check_maps(op, nest.inputs + nest.outputs, nest.maps)
    _returns_destinations(op, nest.outputs)
    taken = nest.inputs if op.name == "linalg.map" else nest.inputs + nest.outputs
    for what, found, values in (("takes", nest.body.args, taken), ("gives", nest.yields, nest.outputs)):
        expected = [element(op, value) for value in values]
        if [value.type for value in found] != expected:
            raise op.invalid(f"it {what} ({join(value.type for value in found)}), not ({join(expected)})")


@rule("tensor.concat")
def _concat(op: Op) -> None:
    same_element(op, [*op.operands, op.result])
    result = shaped(op, op.result)
    axis = _axis(op, "dim", result.rank)
    for value in op.operands:
        _expect(op, value, _replaced(result.shape, axis, None))
    sizes = [shaped(op, value).shape[axis] for value in op.operands]
    if None not in sizes:
        _expect(op, op.result, _replaced(result.shape, axis, sum(size or 0 for size in sizes)))


@rule("tensor.pad tensor.generate")
def _generated(op: Op) -> None:
    result = shaped(op, op.result)
    types = [value.type for value in op.body.args + op.body.ops[-1].operands]
    if types != [*[INDEX] * result.rank, result.element]:
        raise op.invalid(f"its body must take {result.rank} indices and yield one {result.element}")
    if op.name == "tensor.pad":
        source, low, high = shaped(op, op.operands[0]), op.attrs["static_low"], op.attrs["static_high"]
        if not source.rank == len(low) == len(high) or source.element != result.element:
            raise op.invalid(f"needs {source.rank} sizes on each side, and keeps the element type")
        parts = zip(source.shape, low, high, strict=True)
        _expect(
            op, op.result, tuple(None if a is None or DYNAMIC in (b, c) else a + b + c for a, b, c in parts)
        )


@rule("tensor.from_elements")
def _from_elements(op: Op) -> None:
    result = shaped(op, op.result)
    if not result.is_static or math.prod(size or 0 for size in result.shape) != len(op.operands):
        raise op.invalid(f"{len(op.operands)} elements do not fill {result}")


@rule("tensor.reshape")
def _reshape(op: Op) -> None:
    same_element(op, [op.operands[0], op.result])
    _expect(op, op.operands[1], (shaped(op, op.result).rank,))


@rule("bufferization.materialize_in_destination")
def _materialize(op: Op) -> None:
    same_element(op, op.operands)
    same_shape(op, *op.operands)


@rule("cumsum cumprod cummax cummin flip sort", "hfusion.")
def _along_an_axis(op: Op) -> None:
    source = shaped(op, op.operands[0])
    if "cum_dims" in op.attrs and len(axes(op, "cum_dims", source.rank)) != 1:
        raise op.invalid("'cum_dims' must list one axis")
    for name in {"flip_axis", "sort_axis"} & op.attrs.keys():
        _axis(op, name, source.rank)
    same_element(op, [op.operands[0], *op.results[:1]])
    for result in op.results:
        _expect(op, result, source.shape)


@rule("hfusion.interleave hfusion.deinterleave")
def _channels(op: Op) -> None:
    wholes, parts = (
        (op.results, op.operands) if op.name == "hfusion.interleave" else (op.operands, op.results)
    )
    channel = op.attrs.get("channelIndex", -1)
    if channel not in (-1, 0, 1) or len(parts) != (2 if channel < 0 else 1) or not shaped(op, wholes[0]).rank:
        raise op.invalid("works on the two channels of the last axis")
    same_element(op, [*wholes, *parts])
    *outer, last = shaped(op, wholes[0]).shape
    if last is not None and last % 2:
        raise op.invalid(f"the last size of {wholes[0].type} must be even")
    for part in parts:
        _expect(op, part, (*outer, last and last // 2))


@rule("hfusion.gather")
def _gather(op: Op) -> None:
    source, index, output = op.operands
    same_element(op, [source, output])
    same_shape(op, index, output)
    _returns_destinations(op, [output])
    _expect(op, source, _replaced(shaped(op, index).shape, _axis(op, "axis", shaped(op, index).rank), None))
    if element(op, index).is_float:
        raise op.invalid("the indices must be integers")


@rule("hfusion.arange")
def _arange(op: Op) -> None:
    output = op.operands[-1]
    _returns_destinations(op, [output])
    if len(op.group("strides")) != shaped(op, output).rank:
        raise op.invalid(f"{output.type} needs a stride for each axis")


@rule("hfusion.reduce_with_index")
def _reduce_with_index(op: Op) -> None:
    inputs, outputs = op.group("inputs"), op.group("inits")
    if len(inputs) not in (1, 2) or len(outputs) != 2 or "tie_break_left" not in op.attrs:
        raise op.invalid("takes values and optional indices, two destinations, and 'tie_break_left'")
    source = shaped(op, inputs[0])
    reduced = axes(op, "dimensions", source.rank)
    if len(reduced) != 1 or element(op, outputs[1]).is_float:
        raise op.invalid("reduces one axis, and gives integer indices")
    same_element(op, [inputs[0], outputs[0]])
    _expect(op, inputs[-1], source.shape)
    _returns_destinations(op, outputs)
    for output in outputs:
        _expect(op, output, source.shape[: reduced[0]] + source.shape[reduced[0] + 1 :])


@rule("hfusion.histogram")
def _histogram(op: Op) -> None:
    _expect(op, op.result, (op.attrs["num_bins"],))
    if element(op, op.operands[0]).is_float or element(op, op.result).is_float:
        raise op.invalid("counts integers, in integers")
    for mask in op.group("mask"):
        same_shape(op, op.operands[0], mask)


@rule("hfusion.atomic_cas hfusion.atomic_xchg hfusion.atomic_rmw")
def _atomic(op: Op) -> None:
    values = op.group("input") + op.group("dst")
    if len(values) != (3 if op.name.endswith("cas") else 2):
        raise op.invalid("takes the expected values and the new ones")
    same_element(op, values + op.results)
    for value in op.operands + op.results:
        same_shape(op, value, values[-1])


@rule("hfusion.group_matmul")
def _group_matmul(op: Op) -> None:
    if [shaped(op, value).rank for value in op.operands] != [3, 2, 1, 2]:
        raise op.invalid("takes 3-D weights, 2-D tokens and a count for each expert, and gives a matrix")
    _returns_destinations(op, op.operands[3:])


@rule("vector.transfer_read vector.transfer_write")
def _transfer(op: Op) -> None:
    groups = op.groups()
    source, vector = shaped(op, groups["source"][0]), shaped(op, groups.get("vector", op.results)[0])
    map = op.attrs.get("permutation_map")
    if not isinstance(map, AffineMap) or (map.num_dims, len(map.results)) != (source.rank, vector.rank):
        raise op.invalid(f"its permutation_map must go from {source.rank} axes to {vector.rank}")
    if len(groups["indices"]) != source.rank or source.element != vector.element:
        raise op.invalid(f"{source} needs {source.rank} indices and a vector of {source.element}")
    if any(element(op, mask) != I1 for mask in groups["mask"]):
        raise op.invalid("the mask must be a vector of i1")


@rule("vector.contract")
def _contract(op: Op) -> None:
    maps, kinds = op.attrs.get("indexing_maps"), op.attrs.get("iterator_types")
    if not isinstance(kinds, tuple) or not isinstance(maps, tuple) or len(maps) != 3:
        raise op.invalid("needs 'iterator_types' and three 'indexing_maps'")
    if not all(isinstance(map, AffineMap) and map.num_dims == len(kinds) for map in maps):
        raise op.invalid(f"each of its 'indexing_maps' must take the {len(kinds)} loops")
    _check_maps(op, op.operands, list(maps))


@rule("vector.broadcast vector.shape_cast vector.transpose")
def _rearranged(op: Op) -> None:
    same_element(op, [op.operands[0], op.result])
    old, new = getattr(op.operands[0].type, "shape", ()), shaped(op, op.result).shape
    if op.name == "vector.transpose":
        order = axes(op, "permutation", len(old))
        fits = len(order) == len(old) and tuple(old[axis] for axis in order) == new
    elif op.name == "vector.broadcast":
        fits = len(old) <= len(new) and all(a in (1, b) for a, b in zip(old[::-1], new[::-1], strict=False))
    else:
        fits = math.prod(size or 0 for size in old) == math.prod(size or 0 for size in new)
    if not fits:
        raise op.invalid(f"{op.operands[0].type} does not give {op.result.type}")


@rule("vector.reduction vector.multi_reduction")
def _vector_reduction(op: Op) -> None:
    same_element(op, [*op.operands, op.result])
    shape = shaped(op, op.operands[0]).shape
    reduced = axes(op, "reduction_dims", len(shape)) if "multi" in op.name else (0,)
    kept = tuple(size for axis, size in enumerate(shape) if axis not in reduced)
    if not shape or kept != getattr(op.result.type, "shape", ()):
        raise op.invalid(f"reducing {op.operands[0].type} does not give {op.result.type}")


@rule("vector.extract vector.insert")
def _vector_part(op: Op) -> None:
    part, whole = (op.result, op.operands[0]) if op.name == "vector.extract" else op.operands[:2]
    same_element(op, [part, whole])
    shape, depth = shaped(op, whole).shape, len(op.attrs["static_position"])
    if depth > len(shape) or math.prod(n or 0 for n in shape[depth:]) != math.prod(
        getattr(part.type, "shape", ())
    ):
        raise op.invalid(f"{part.type} is not what {depth} indices pick from {whole.type}")
