"""`T.print` and `T.assert_`."""

from __future__ import annotations

from typing import Any

from tilelang_ascend.language.buffers import Tile
from tilelang_ascend.language.builder import current, error
from tilelang_ascend.language.operands import checked
from tilelang_ascend.language.scalars import Scalar, convert, expr_of, truth


def print_(obj: Any, msg: str = "", hex: bool = False) -> None:
    """Print a scalar, a buffer or a slice when the kernel runs."""
    value = checked(obj.region) if isinstance(obj, Tile) else expr_of(obj)
    current().emit_op("print", [value], message=str(msg or getattr(obj, "name", "value")), hex=bool(hex))


def assert_(condition: Any, message: str = "") -> None:
    """Stop the kernel if `condition` is false; while compiling, if that is known by then."""
    builder, test = current(), truth(condition)
    if isinstance(test, Scalar) or (not test and builder.depth):
        builder.emit_op("assert", [], [], [convert(test, "bool")], message=str(message or "assertion failed"))
    elif not test:
        raise error(f"assertion failed: {message}" if message else "assertion failed")
