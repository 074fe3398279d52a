"""The annotations of parameters, and the allocators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tvm import ir

from tilelang_ascend.tile_ir import Space
from tilelang_ascend.tracing.buffers import (
    Tile,
    Variable,
    checked_shape,
    mutable_scalar,
    new_tile,
    scalar_parameter,
    tensor_parameter,
)
from tilelang_ascend.tracing.builder import error
from tilelang_ascend.tracing.dtypes import dtype_name
from tilelang_ascend.tracing.scalars import Scalar, TypeName, is_scalar


@dataclass(frozen=True)
class TensorAnnotation:
    """The annotation of a parameter in global memory."""

    shape: tuple[ir.Expr, ...]
    dtype: str


class _TensorAnnotation:
    """`T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`: a contiguous, row-major tensor."""

    def __call__(self, shape: Any, dtype: Any = "float32") -> TensorAnnotation:
        return TensorAnnotation(checked_shape(shape), dtype_name(dtype))

    def __getitem__(self, key: Any) -> TensorAnnotation:
        if isinstance(key, tuple) and len(key) == 2 and not is_scalar(key[1]):
            return self(*key)
        return self(key)


Tensor = _TensorAnnotation()


def parameter(name: str, annotation: Any) -> Tile | Scalar:
    if isinstance(annotation, TensorAnnotation):
        return tensor_parameter(name, annotation.shape, annotation.dtype)
    if isinstance(annotation, TypeName) or annotation in (int, float, bool):
        return scalar_parameter(name, annotation)
    raise error(
        f"the parameter {name} needs a type",
        f'write `{name}: T.Tensor(shape, "float16")` or `{name}: T.int32`',
    )


def _allocator(name: str, space: Space) -> Callable[..., Tile]:
    def alloc(shape: Any, dtype: Any = "float32", scope: str | None = None) -> Tile:
        return new_tile(shape, dtype, space)

    alloc.__name__ = alloc.__qualname__ = name
    return alloc


alloc_ub = _allocator("alloc_ub", Space.UB)
alloc_L1 = _allocator("alloc_L1", Space.L1)
alloc_L0C = _allocator("alloc_L0C", Space.L0C)
alloc_shared = _allocator("alloc_shared", Space.SHARED)
alloc_fragment = _allocator("alloc_fragment", Space.FRAGMENT)
alloc_local = _allocator("alloc_local", Space.FRAGMENT)


def alloc_L0A(shape: Any, dtype: Any = "float32") -> Tile:
    raise error(
        "L0A and L0B cannot be allocated: T.gemm fills them itself",
        "keep both operands in T.alloc_L1 buffers",
    )


def alloc_var(dtype: Any, init: Any = None, scope: str | None = None) -> Variable:
    """A mutable scalar, which starts at `init` or 0."""
    return mutable_scalar(dtype, 0 if init is None or isinstance(init, str) else init)
