"""The declarations that are this dialect's own, and other names for a buffer's bytes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tilelang_ascend.statements import declarations
from tilelang_ascend.statements.operands import is_whole, on_chip
from tilelang_ascend.tile_ir import Region, Space
from tilelang_ascend.tile_ir.signatures import Reinterpret
from tilelang_ascend.tracing.buffers import Tile, Variable, allocate, checked_shape, describe
from tilelang_ascend.tracing.builder import current, error
from tilelang_ascend.tracing.dtypes import BITS, dtype_name
from tilelang_ascend.tracing.scalar_math import symbolic


class dyn:
    """`T.dyn["K"]` or `T.dyn["K", dtype]`: the same as `T.symbolic`."""

    def __class_getitem__(cls, key: Any) -> Any:
        return symbolic(*key) if isinstance(key, tuple) else symbolic(key)


def alloc_var(dtype: Any, *args: Any, scope: str = "local.var", init: Any = None) -> Variable:
    """A mutable scalar, which starts at `init` or 0. That and a scope may also come without their names."""
    starts = [value for value in (*args, init) if value is not None and not isinstance(value, str)]
    if len(starts) > 1:
        raise error("T.alloc_var is given more than one starting value")
    return declarations.alloc_var(dtype, *starts)


def annotate_layout(layout_map: Mapping[Any, Any]) -> None:
    """Accepted, and without effect. A layout changes no value, since indices count rows and columns."""
    if not isinstance(layout_map, Mapping):
        raise error("T.annotate_layout takes a dictionary", "write T.annotate_layout({buffer: layout})")


def reinterpretcast(dst: Any, src: Any, casttype: str) -> None:
    """From here on `dst` is the bytes of `src`. `casttype` is its dtype, as C++ spells it."""
    if dtype_name(str(casttype).removesuffix("_t")) != (target := _buffer(dst)).dtype:
        raise error(f"{target.name} is {target.dtype}, and the cast is to {casttype}")
    _alias(_buffer(src), target)


def view(src: Any, shape: Any = None, dtype: Any = None) -> Tile:
    """The bytes of `src`, in another shape or dtype."""
    source = _buffer(src)
    extents = source.shape if shape is None else checked_shape(shape)
    name, kind = current().name_or(source.name), dtype_name(dtype or source.dtype)
    target = allocate(name, extents, kind, Space.UB, is_temporary=True)
    if None in target.static_shape or _bits(target) > _bits(source):
        raise error(f"a view {describe(target)} would have more than the bytes of {describe(source)}")
    _alias(source, target)
    return Tile(target, is_whole=True)


def reshape(src: Any, shape: Any) -> Tile:
    return view(src, shape)


def _buffer(operand: Any) -> Region:
    if not is_whole(operand) or on_chip(operand).space not in (Space.UB, Space.SHARED):
        raise error(f"only a whole buffer in UB can have an alias, and {operand!r} is not one")
    return operand.region


def _bits(region: Region) -> int:
    return math.prod(map(int, region.shape)) * BITS[region.dtype]


def _alias(source: Region, target: Region) -> None:
    builder = current()
    builder.emit_op(Reinterpret(source, target, for_alias=True))
    builder.aliases.append(builder.statements[-1])
