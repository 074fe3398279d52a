"""`@T.prim_func` and `@T.macro`, and what this dialect tells the tracer and the passes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from tilelang_ascend.errors import user_facing
from tilelang_ascend.language import copies
from tilelang_ascend.statements import debug, declarations, elementwise, loops
from tilelang_ascend.tile_ir import Overhang, Semantics
from tilelang_ascend.tracing.buffers import Tile
from tilelang_ascend.tracing.builder import error, refuse_unknown
from tilelang_ascend.tracing.dialect import Dialect
from tilelang_ascend.tracing.function import inline, trace
from tilelang_ascend.tracing.scalars import is_scalar

_SPELLINGS = {
    "set_flag": '`with T.rs("PIPE_$src"): T.set_flag("PIPE_$dst", $id)`',
    "wait_flag": '`with T.rs("PIPE_$dst"): T.wait_flag("PIPE_$src", $id)`',
    "pipe_barrier": 'T.pipe_barrier("PIPE_$src")',
    "sync_block_set": "T.sync_block_set",
    "sync_block_wait": "T.sync_block_wait",
    "sync_block": "T.block_barrier",
    "get_sub_block_idx": "vid",
}


def _semantics() -> Semantics:
    mode = os.environ.get("TILELANG_ASCEND_MODE", "").lower().strip()
    is_developer_mode = mode not in ("", "expert", "exp", "e")
    return Semantics(
        overhang=Overhang.CLIPPED,
        overhang_warning="but tilelang-ascend's npuir branch does not clip",
        checks_axes=True,
        allocators_are_hints=is_developer_mode,
        reshape_aliases=not is_developer_mode,
        spellings=tuple(_SPELLINGS.items()),
        review="tilelang_ascend.language.portability:review",
    )


def _assign_tile(tile: Tile, value: Any) -> None:
    (elementwise.vbrc if is_scalar(value) else copies.copy)(value, tile)


NPUIR = Dialect(
    name="npuir",
    semantics=_semantics,
    parameter=declarations.parameter,
    annotated=declarations.annotated,
    range=loops.serial,
    assert_=debug.assert_,
    assign_tile=_assign_tile,
    launch_example="with T.Kernel(blocks, is_npu=True) as (cid, vid):",
    op_example="T.vadd(a, b, out)",
)


@user_facing
def prim_func(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Turn a Python function into a kernel: a TVM PrimFunc of tile ops."""
    refuse_unknown("T.prim_func", options, ("private", "check_well_formed", "s_tir"))
    return prim_func if function is None else trace(NPUIR, function, sys._getframe(2))  # past `user_facing`


def macro(function: Callable[..., Any] | None = None, *, hygienic: bool = True, **options: Any) -> Any:
    """Mark a function whose statements are inlined into the kernels that call it."""
    refuse_unknown("T.macro", options, ())
    if not hygienic:
        raise error("a macro cannot read the names of the kernel that calls it", "pass them as arguments")
    return macro if function is None else inline(NPUIR, function, sys._getframe(1))
