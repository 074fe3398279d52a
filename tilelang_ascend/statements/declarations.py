"""The annotations of parameters, and the allocators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm import ir

from tilelang_ascend.tile_ir import Space, const_int
from tilelang_ascend.tracing.buffers import (
    Tile,
    Variable,
    checked_shape,
    mutable_scalar,
    new_tile,
    scalar_parameter,
    shape_text,
    tensor_parameter,
)
from tilelang_ascend.tracing.builder import error
from tilelang_ascend.tracing.dtypes import dtype_name
from tilelang_ascend.tracing.scalar_math import symbolic
from tilelang_ascend.tracing.scalars import Scalar, TypeName, index, is_scalar


class Tensor:
    """`T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`: a contiguous, row-major tensor in GM."""

    strides: tuple[ir.Expr, ...] = ()

    def __init__(self, shape: Any, dtype: Any = "float32") -> None:
        self.shape, self.dtype = checked_shape(shape), dtype_name(dtype)

    def __class_getitem__(cls, key: Any) -> Tensor:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and not is_scalar(key[1])
        return cls(*key) if has_dtype else cls(key)


class StridedTensor(Tensor):
    """`T.StridedTensor(shape, strides, dtype)`, or the same in brackets. The strides count elements."""

    def __init__(self, shape: Any, strides: Any, dtype: Any = "float32") -> None:
        super().__init__(shape, dtype)
        steps = list(strides) if isinstance(strides, tuple | list) else [strides]
        if len(steps) != len(self.shape):
            raise error(
                f"the shape {shape_text(self.shape)} needs {len(self.shape)} strides, not {len(steps)}"
            )
        self.strides = tuple(index(symbolic(x) if isinstance(x, str) else x, "a stride") for x in steps)
        if any((known := const_int(stride)) is not None and known < 1 for stride in self.strides):
            raise error(
                f"a constant stride must be at least 1, but the strides are {shape_text(self.strides)}",
                "for an axis that is broadcast, make the stride a T.symbolic, which may be 0",
            )

    def __class_getitem__(cls, key: Any) -> StridedTensor:
        return cls(*key)


def parameter(name: str, annotation: Any) -> Tile | Scalar:
    if isinstance(annotation, Tensor):
        return tensor_parameter(name, annotation.shape, annotation.dtype, annotation.strides)
    if isinstance(annotation, TypeName) or annotation in (int, float, bool):
        return scalar_parameter(name, annotation)
    raise error(
        f"the parameter {name} needs a type",
        f'write `{name}: T.Tensor(shape, "float16")` or `{name}: T.int32`',
    )


def allocator(name: str, space: Space) -> Callable[..., Tile]:
    def alloc(shape: Any, dtype: Any = "float32", scope: str | None = None) -> Tile:
        return new_tile(shape, dtype, space)

    alloc.__name__ = alloc.__qualname__ = name
    return alloc


def alloc_var(dtype: Any, init: Any = None, scope: str | None = None) -> Variable:
    """A mutable scalar, which starts at `init` or 0."""
    return mutable_scalar(dtype, 0 if init is None or isinstance(init, str) else init)


def annotated(annotation: Any, *value: Any) -> Any:
    """`x: T.int32` declares a mutable scalar, and `x: T.int32 = value` converts the value."""
    if not value:
        return alloc_var(annotation)
    return annotation(*value) if isinstance(annotation, TypeName) else value[0]
