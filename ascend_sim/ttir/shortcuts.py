"""Quick forms of the commonest ops, for operands that are wholly defined and a run without noise.

Most blocks are small, so an op's time goes on getting to NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Fault
from ascend_sim.mlir import CMPI_PREDICATES, DYNAMIC, Op, ShapedType
from ascend_sim.numerics.functions import COMPARISONS
from ascend_sim.tensor import scalars
from ascend_sim.tensor.values import element_type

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
    itemsize = op.attrs.get("itemsize", 1)

    def insert(part: Array, whole: Array, *offsets: int) -> Array:
        whole = whole.copy()
        whole[slice_at(op, whole.shape, offsets)] = part
        return whole

    forms: dict[str, Callable[..., Any]] = {
        "arith.select": np.where,
        "tensor.insert_slice": insert,
        "tt.addptr": lambda pointers, offsets: pointers + np.multiply(offsets, itemsize, dtype=np.int64),
        "tt.expand_dims": lambda x: x.reshape(shape),
        "tt.splat": lambda x: np.full(shape, x, storage),
    }
    return forms.get(op.name)


def element_at(shape: Sequence[int], at: Sequence[int]) -> tuple[int, ...]:
    if not all(0 <= index < size for index, size in zip(at, shape, strict=True)):
        raise Fault("out-of-bounds", f"the lane {list(at)} is outside a block of shape {list(shape)}")
    return tuple(at)


def slice_at(op: Op, shape: Sequence[int], offsets: Sequence[int]) -> tuple[slice, ...]:
    """Of `tl.extract_slice` or `tl.insert_slice`, whose sizes and strides are constants."""
    given, window = iter(offsets), []
    lists = (op.attrs[f"static_{name}"] for name in ("offsets", "sizes", "strides"))
    for static, size, stride, extent in zip(*lists, shape, strict=True):
        start = next(given) if static == DYNAMIC else static
        window.append(slice(start, start + (size - 1) * stride + 1, stride or 1))
        if start < 0 or window[-1].stop > extent:
            raise Fault("out-of-bounds", f"a slice of {size} lanes from {start} leaves an axis of {extent}")
    return tuple(window)
