"""Quick forms of the commonest ops, for operands that are wholly defined and a run without noise.

Most blocks are small, so an op's time goes on getting to NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Fault
from ascend_sim.mlir import CMPI_PREDICATES, DYNAMIC, Op, ShapedType, Value
from ascend_sim.numerics.functions import COMPARISONS
from ascend_sim.tensor import scalars
from ascend_sim.tensor.values import element_type, shape_of

_NATIVE = ("i8", "i16", "i32", "i64", "f32")
_BITWISE = ("arith.andi", "arith.ori", "arith.xori")
_ARITHMETIC = {
    *(f"arith.{name}{kind}" for name in ("add", "sub", "mul") for kind in "if"),
    *(f"arith.{name}" for name in ("divf", "maxsi", "minsi", "maxnumf", "minnumf", "maximumf", "minimumf")),
    *(f"math.{name}" for name in ("exp", "exp2", "log", "sqrt", "rsqrt")),
}


def shortcut(op: Op) -> Callable[..., Any] | None:
    if len(op.results) != 1 or not op.operands or str(op.operands[0].type).startswith("!"):
        return None
    source, target = element_type(op.operands[0].type), element_type(op.result.type)
    if not isinstance(op.result.type, ShapedType):
        convert = float if target.is_float else int
        return (lambda x, *at: convert(x[element_at(x.shape, at)])) if op.name == "tensor.extract" else None
    shape, storage = op.result.type.shape, target.storage
    if op.name in _BITWISE or (op.name in _ARITHMETIC and target.name in _NATIVE):
        return scalars.FUNCTIONS[op.name]
    if op.name == "arith.cmpi" and source.name in _NATIVE:
        predicate = CMPI_PREDICATES[op.attrs["predicate"]]
        return None if predicate[0] == "u" else COMPARISONS[predicate[-2:]]
    if op.name in ("arith.extsi", "arith.extf", "arith.trunci") and "i1" not in (source.name, target.name):
        return lambda x: x.astype(storage)
    if op.name == "arith.truncf" and source.name == "f32" and not op.attrs.get("roundingmode"):
        return lambda x: x.astype(storage)
    if op.name == "tensor.insert_slice":
        return _insert(slicer(op, op.operands[1]))
    if op.name == "tensor.extract_slice":
        slice_at = slicer(op, op.operands[0])
        return lambda whole, *offsets: whole[slice_at(offsets)]
    itemsize = op.attrs.get("itemsize", 1)
    forms: dict[str, Callable[..., Any]] = {
        "arith.select": np.where,
        "tt.addptr": lambda pointers, offsets: pointers + np.multiply(offsets, itemsize, dtype=np.int64),
        "tt.expand_dims": lambda x: x.reshape(shape),
        "tt.splat": lambda x: np.full(shape, x, storage),
    }
    return forms.get(op.name)


def _insert(slice_at: Callable[[Sequence[int]], Any]) -> Callable[..., Array]:
    def insert(part: Array, whole: Array, *offsets: int) -> Array:
        whole = whole.copy()
        whole[slice_at(offsets)] = part
        return whole

    return insert


def element_at(shape: Sequence[int], at: Sequence[int]) -> tuple[int, ...]:
    for index, size in zip(at, shape, strict=True):
        if not 0 <= index < size:
            raise Fault("out-of-bounds", f"the lane {list(at)} is outside a block of shape {list(shape)}")
    return tuple(at)


def slicer(op: Op, whole: Value) -> Callable[[Sequence[int]], tuple[slice, ...]]:
    """From the offsets of a `tl.extract_slice` or `tl.insert_slice` to its window. The rest is constant."""
    lists = (op.attrs[f"static_{name}"] for name in ("offsets", "sizes", "strides"))
    axes = list(zip(*lists, shape_of(whole.type), strict=True))

    def slice_at(offsets: Sequence[int]) -> tuple[slice, ...]:
        given, window = iter(offsets), []
        for static, size, stride, extent in axes:
            start = next(given) if static == DYNAMIC else static
            stop = start + (size - 1) * stride + 1
            if start < 0 or stop > extent:
                raise Fault(
                    "out-of-bounds", f"a slice of {size} lanes from {start} leaves an axis of {extent}"
                )
            window.append(slice(start, stop, stride or 1))
        return tuple(window)

    return slice_at
