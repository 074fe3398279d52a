"""`T.Kernel` and `T.Scope`."""

from __future__ import annotations

from typing import Any

from tilelang_ascend.tile_ir import Core
from tilelang_ascend.tracing.builder import one_of
from tilelang_ascend.tracing.control import CoreScope, launch

_SCOPES = {"C": Core.CUBE, "V": Core.VECTOR}


def Kernel(blocks: Any, *, is_npu: bool = True, threads: Any = None) -> Any:
    """Launch `blocks` blocks, each of a cube core and two vector cores."""
    return launch(blocks)


def Scope(name: str) -> CoreScope:
    """`with T.Scope("C")` and `with T.Scope("V")` run at the same time, each on its own cores."""
    return CoreScope(_SCOPES[one_of("scope", name, _SCOPES)])
