"""`T.copy`."""

from __future__ import annotations

from typing import Any

from tilelang_ascend.statements import copies


def copy(src: Any, dst: Any, enable_relu: bool = False) -> None:
    """Copy a tile. Each side is a buffer, a slice, or the element at which the tile starts."""
    copies.copy(src, dst, relu=bool(enable_relu))
