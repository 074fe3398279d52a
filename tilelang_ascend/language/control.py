"""`T.Kernel`, `T.Scope`, and what existing kernels write around them."""

from __future__ import annotations

import enum
from typing import Any, NoReturn

from tilelang_ascend.language import other_branch
from tilelang_ascend.tile_ir import Core
from tilelang_ascend.tracing.builder import error, refuse_unknown, warn
from tilelang_ascend.tracing.control import CoreScope, launch


def Kernel(*blocks: Any, **hints: Any) -> Any:
    """Launch `blocks[0]` blocks. Further grid axes are loops inside each block."""
    refuse_unknown("T.Kernel", hints, ("is_npu", "threads", "is_cpu", "prelude", "pipeline"))
    return launch(*(blocks[0] if len(blocks) == 1 and isinstance(blocks[0], tuple | list) else blocks))


def Scope(name: str) -> CoreScope:
    """`with T.Scope("Cube")` and `with T.Scope("Vector")` run at the same time, each on its own cores."""
    other_branch.refuse("scope", name, shown=f'T.Scope("{name}")')
    if str(name).lower() not in list(Core):
        raise error(f"{name!r} is not a kind of core", 'use T.Scope("Cube") or T.Scope("Vector")')
    return CoreScope(Core(name.lower()))


def alloc_L0A(shape: Any, dtype: Any = "float32") -> NoReturn:
    raise error(
        "L0A and L0B cannot be allocated: T.gemm fills them itself",
        "keep both operands in T.alloc_L1 buffers",
    )


def annotate_layout(layouts: Any) -> None:
    warn("T.annotate_layout has no effect: the compiler chooses each buffer's layout")


class GemmWarpPolicy(enum.IntEnum):
    """Accepted from GPU kernels. The cube has no warps."""

    Square = 0
    FullRow = 1
    FullCol = 2
