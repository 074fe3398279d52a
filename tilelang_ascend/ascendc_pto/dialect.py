"""`@T.prim_func` and `@T.macro`, and what this dialect tells the tracer and the passes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tilelang_ascend.ascendc_pto import copies
from tilelang_ascend.errors import user_facing
from tilelang_ascend.statements import debug, declarations, elementwise, loops
from tilelang_ascend.tile_ir import Overhang, Semantics
from tilelang_ascend.tracing.buffers import Tile
from tilelang_ascend.tracing.builder import error, refuse_unknown
from tilelang_ascend.tracing.dialect import Dialect
from tilelang_ascend.tracing.function import inline, trace
from tilelang_ascend.tracing.scalars import is_scalar

_SEMANTICS = Semantics(
    overhang=Overhang.PADDED,
    auto_sync=False,
    orders_compute_pipes=True,  # Upstream builds with BiSheng, whose --cce-auto-sync is on by default.
    signals_late=True,
    auto_cv_sync=False,
    exchanged="workspace",
    plans_memory=False,
    addresses_may_clash=True,
    spellings=(
        ("set_flag", 'T.set_flag("$src", "$dst", $id)'),
        ("wait_flag", 'T.wait_flag("$src", "$dst", $id)'),
        ("pipe_barrier", 'T.pipe_barrier("$src")'),
        ("sync_block_set", "T.set_cross_flag"),
        ("sync_block_wait", "T.wait_cross_flag"),
        ("sync_block", "T.sync_all"),
        ("get_sub_block_idx", "vid"),
    ),
    review="tilelang_ascend.ascendc_pto.targets:review",
)


def _assign_tile(tile: Tile, value: Any) -> None:
    (elementwise.vbrc if is_scalar(value) else copies.copy)(value, tile)


ASCENDC_PTO = Dialect(
    name="ascendc_pto",
    semantics=lambda: _SEMANTICS,
    parameter=declarations.parameter,
    annotated=declarations.annotated,
    range=loops.serial,
    assert_=debug.assert_,
    assign_tile=_assign_tile,
    launch_example="with T.Kernel(blocks, is_npu=True) as (cid, vid):",
    op_example="T.tile.add(out, a, b)",
    rebinds_locally=True,
)


@user_facing
def prim_func(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Turn a Python function into a kernel: a TVM PrimFunc of tile ops."""
    refuse_unknown("T.prim_func", options, ("private", "check_well_formed"))
    # The frame is the one past `user_facing`.
    return prim_func if function is None else trace(ASCENDC_PTO, function, sys._getframe(2))


def macro(function: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """Mark a function whose statements are inlined into the kernels that call it."""
    if not hygienic:
        raise error("a macro cannot read the names of the kernel that calls it", "pass them as arguments")
    return macro if function is None else inline(ASCENDC_PTO, function, sys._getframe(1))
