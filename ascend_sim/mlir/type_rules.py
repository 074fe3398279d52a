"""What the types of the upstream dialects' ops must satisfy, beyond what their syntax says."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ascend_sim.mlir.affine import AffineMap, IntegerSet
from ascend_sim.mlir.attributes import CMPF_PREDICATES, CMPI_PREDICATES, DenseAttr, FloatAttr, IntAttr
from ascend_sim.mlir.dialects import scalar
from ascend_sim.mlir.ir import Op, Value
from ascend_sim.mlir.types import (
    DYNAMIC,
    I1,
    MemRefType,
    ScalarType,
    Shape,
    ShapedType,
    TensorType,
    Type,
    join,
)

Rule = Callable[[Op], None]
RULES: dict[str, list[Rule]] = {}


def rule(names: str, prefix: str = "") -> Callable[[Rule], Rule]:
    def register(check: Rule) -> Rule:
        for name in names.split():
            RULES.setdefault(prefix + name, []).append(check)
        return check

    return register


def _refuse_unranked(op: Op, value: Value) -> None:
    if str(value.type).startswith(("tensor<*", "memref<*")):
        raise op.unsupported(f"the unranked type {value.type} is not supported")


def shaped(op: Op, value: Value) -> ShapedType:
    kind = {"memref": MemRefType, "tensor": TensorType}.get(op.name.partition(".")[0], ShapedType)
    if not isinstance(value.type, kind):
        _refuse_unranked(op, value)
        wanted = "memref or tensor" if kind is ShapedType else op.name.partition(".")[0]
        raise op.invalid(f"{value.name or 'the result'} must be a ranked {wanted}, not {value.type}")
    assert isinstance(value.type, ShapedType)
    return value.type


def element(op: Op, value: Value) -> ScalarType:
    type = value.type.element if isinstance(value.type, ShapedType) else value.type
    if not isinstance(type, ScalarType):
        _refuse_unranked(op, value)
        raise op.invalid(f"cannot compute on {type}")
    return type


def same_element(op: Op, values: Sequence[Value]) -> None:
    elements = [element(op, value) for value in values]
    if len(set(elements)) > 1:
        raise op.invalid(f"the element types must be the same, but are {join(elements)}")


def compatible(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(x == y or x is None or y is None for x, y in zip(a, b, strict=True))


def same_shape(op: Op, a: Value, b: Value) -> None:
    if not compatible(shaped(op, a).shape, shaped(op, b).shape):
        raise op.invalid(f"the shapes of {a.type} and {b.type} differ")


def axes(op: Op, name: str, rank: int) -> tuple[int, ...]:
    """The attribute `name`, which must list distinct axes of that rank."""
    listed = op.attrs.get(name, ())
    if len(set(listed)) != len(listed) or not all(0 <= axis < rank for axis in listed):
        raise op.invalid(f"'{name}' must list distinct axes below {rank}, not [{join(listed)}]")
    return tuple(listed)


def _sizes(op: Op, name: str) -> Shape:
    return tuple(None if size == DYNAMIC else size for size in op.attrs[name])


# Scalars


@rule("arith.constant")
def _constant(op: Op) -> None:
    value = op.attrs.get("value")
    type: Type | None = I1 if isinstance(value, bool) else None
    if isinstance(value, IntAttr | FloatAttr | DenseAttr):
        type = value.type
    if type != op.result.type:
        raise op.invalid(f"its value is not of the type {op.result.type}")


@rule(f"{scalar.WRAPPING} {scalar.INTEGER_ARITHMETIC} mulsi_extended mului_extended", "arith.")
@rule("addui_extended cmpi extsi extui trunci sitofp uitofp index_cast index_castui", "arith.")
@rule("absi ctlz cttz ctpop ipowi", "math.")
@rule("scf.for")
def _takes_integers(op: Op) -> None:
    if element(op, op.operands[0]).is_float:
        raise op.invalid(f"takes integers, not {op.operands[0].type}")


@rule(f"{scalar.FLOAT_ARITHMETIC} negf cmpf extf truncf fptosi fptoui", "arith.")
@rule(f"{scalar.FLOAT_FUNCTIONS} atan2 copysign fma fpowi powf", "math.")
def _takes_floats(op: Op) -> None:
    if not element(op, op.operands[0]).is_float:
        raise op.invalid(f"takes floats, not {op.operands[0].type}")


@rule(scalar.CONVERSIONS, "arith.")
def _conversion(op: Op) -> None:
    source, result = op.operands[0], op.result
    old, new = element(op, source), element(op, result)
    name = op.name.removeprefix("arith.")
    if name.startswith("index_cast"):
        legal = (old.name == "index") != (new.name == "index") and not new.is_float
    elif name == "bitcast":
        legal = old.bits == new.bits
    else:
        legal = new.is_float == name.endswith(("f", "fp")) and "index" not in (old.name, new.name)
        if name.startswith(("ext", "trunc")):
            legal &= new.bits > old.bits if name.startswith("ext") else new.bits < old.bits
    if not legal or getattr(source.type, "shape", None) != getattr(result.type, "shape", None):
        raise op.invalid(f"cannot convert {source.type} to {result.type}")


@rule("arith.cmpi arith.cmpf")
def _comparison(op: Op) -> None:
    predicate = op.attrs.get("predicate")
    count = len(CMPI_PREDICATES if op.name == "arith.cmpi" else CMPF_PREDICATES)
    if not isinstance(predicate, int) or not 0 <= predicate < count or element(op, op.result) != I1:
        raise op.invalid("needs a predicate, and returns i1")


@rule("arith.select")
def _select(op: Op) -> None:
    condition, *choices = op.operands
    if element(op, condition) != I1 or any(choice.type != op.result.type for choice in choices):
        raise op.invalid("takes an i1 condition and two values of its result's type")
    if condition.type != I1:
        same_shape(op, condition, op.result)


@rule("affine.apply affine.min affine.max affine.load affine.store affine.if affine.for")
def _affine_maps(op: Op) -> None:
    applied = {
        "affine.if": {"condition": "operands"},
        "affine.for": {"lowerBoundMap": "lowerBoundOperands", "upperBoundMap": "upperBoundOperands"},
    }.get(op.name, {"map": "indices" if "memref" in op.groups() else "operands"})
    for name, group in applied.items():
        map = op.attrs.get(name)
        if isinstance(map, IntegerSet) and op.name == "affine.if":
            map = map.map
        elif not isinstance(map, AffineMap) or op.name == "affine.if":
            raise op.invalid(f"'{name}' must be an affine {'set' if op.name == 'affine.if' else 'map'}")
        if map.num_dims + map.num_symbols != len(op.group(group)):
            raise op.invalid(
                f"its map takes {map.num_dims + map.num_symbols} values, not {len(op.group(group))}"
            )
        if group == "indices":
            wanted = shaped(op, op.group("memref")[0]).rank
        else:
            wanted = 1 if op.name == "affine.apply" else len(map.results) or op.name != "affine.if"
        if len(map.results) != wanted:
            raise op.invalid(f"its map must have {wanted:d} results")


# Memrefs and tensors


@rule("memref.alloc memref.alloca memref.view tensor.empty tensor.generate")
def _dynamic_sizes(op: Op) -> None:
    given = op.group("dynamicSizes") or op.group("sizes") or op.group("dynamicExtents")
    wanted = shaped(op, op.result).shape.count(None)
    if len(given) != wanted:
        raise op.invalid(f"{op.result.type} has {wanted} dynamic sizes, but {len(given)} are given")


@rule("memref.view")
def _view(op: Op) -> None:
    source = shaped(op, op.operands[0])
    if source.rank != 1 or source.element.name != "i8":
        raise op.invalid(f"the source must be a one-dimensional memref of i8, not {source}")


@rule("memref.view memref.subview memref.reinterpret_cast memref.expand_shape memref.collapse_shape")
def _same_space(op: Op) -> None:
    source, result = op.operands[0].type, op.result.type
    if isinstance(source, MemRefType) and isinstance(result, MemRefType) and source.space != result.space:
        raise op.invalid(f"the memory spaces of {source} and {result} differ")


@rule("memref.load memref.store memref.atomic_rmw tensor.extract tensor.insert")
def _indices(op: Op) -> None:
    groups = op.groups()
    container = (groups.get("memref") or groups.get("tensor") or groups["dest"])[0]
    type = shaped(op, container)
    if len(groups["indices"]) != type.rank:
        raise op.invalid(f"{type} needs {type.rank} indices, not {len(groups['indices'])}")
    value = (groups.get("value") or groups.get("scalar") or op.results)[0]
    if value.type != type.element:
        raise op.invalid(f"the elements of {type} are not {value.type}")


@rule("memref.subview tensor.extract_slice tensor.insert_slice tensor.parallel_insert_slice")
def _slice(op: Op) -> None:
    whole, part = op.operands[1::-1] if "insert" in op.name else (op.operands[0], op.result)
    same_element(op, [whole, part])
    rank = shaped(op, whole).rank
    for name in ("offsets", "sizes", "strides"):
        if len(op.attrs[f"static_{name}"]) != rank:
            raise op.invalid(f"{whole.type} needs {rank} {name}, not {len(op.attrs[f'static_{name}'])}")
    sizes, remaining = _sizes(op, "static_sizes"), list(shaped(op, part).shape)
    for size in sizes:  # Axes of size 1 may be dropped.
        if remaining and remaining[0] == size:
            remaining.pop(0)
        elif size != 1:
            remaining.append(-1)
    if remaining:
        text = join("?" if size is None else size for size in sizes)
        raise op.invalid(f"the sizes [{text}] do not give {part.type}")


@rule("memref.reinterpret_cast")
def _reinterpret_cast(op: Op) -> None:
    result = shaped(op, op.result)
    if isinstance(op.operands[0].type, ShapedType):
        same_element(op, [op.operands[0], op.result])
    if len(op.attrs["static_offsets"]) != 1 or len(op.attrs["static_strides"]) != result.rank:
        raise op.invalid(f"needs one offset and {result.rank} strides")
    if not compatible(_sizes(op, "static_sizes"), result.shape):
        raise op.invalid(f"its sizes do not give {result}")


@rule("memref.cast memref.memory_space_cast memref.copy tensor.cast")
def _same_contents(op: Op) -> None:
    a, b = (*op.operands, *op.results)
    if isinstance(a.type, ShapedType) and isinstance(b.type, ShapedType):
        same_element(op, [a, b])
        same_shape(op, a, b)


@rule("memref.expand_shape memref.collapse_shape tensor.expand_shape tensor.collapse_shape")
def _reassociation(op: Op) -> None:
    same_element(op, [op.operands[0], op.result])
    source, result = shaped(op, op.operands[0]), shaped(op, op.result)
    small, large = (source, result) if "expand" in op.name else (result, source)
    groups = op.attrs["reassociation"]
    listed = [axis for group in groups for axis in group]
    if len(groups) != small.rank or (groups and listed != list(range(large.rank))) or not all(groups):
        raise op.invalid(f"the groups must list the {large.rank} axes in order, in {small.rank} groups")
    for size, group in zip(small.shape or (1,), groups or [range(large.rank)], strict=True):
        sizes = [large.shape[axis] for axis in group]
        if None not in (size, *sizes) and size != math.prod(each or 0 for each in sizes):
            raise op.invalid(f"{source} cannot be regrouped as {result}")
    if "expand" in op.name and len(op.attrs.get("static_output_shape", ())) != result.rank:
        raise op.invalid(f"its output_shape needs {result.rank} sizes")
