"""An author's prints, and the code that is there only for them."""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx

from tilelang_ascend.analysis.cores import is_work
from tilelang_ascend.analysis.uses import slice_for
from tilelang_ascend.tile_ir.debug_ops import Print


def is_print(stmt: tirx.Stmt) -> bool:
    return Print.of(stmt) is not None


def needed_without(body: tirx.Stmt, is_left_out: Callable[[tirx.Stmt], bool] = is_print) -> set[tirx.Stmt]:
    """The statements that the kernel would have without its prints."""
    return slice_for(body, lambda stmt: is_work(stmt) and not is_left_out(stmt))
