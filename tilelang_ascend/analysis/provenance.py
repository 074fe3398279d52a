"""Which buffers and steps the compiler made, as their source spans tell."""

from __future__ import annotations

from tilelang_ascend.analysis.core_flow import Node, Storage
from tilelang_ascend.errors import Location


def source_of(node: Node) -> Location | None:
    """The author's statement that `node` came from."""
    return Location.of(node.stmt.span)


def is_temporary(storage: Storage) -> bool:
    """Whether the author never sees this buffer. A temporary has the span of the op that needs it."""
    if storage.alloc is None or not storage.accesses:
        return False
    if "temporary" in storage.notes:
        return True
    source = source_of(storage.alloc)
    return source is not None and any(
        source_of(a.step) == source for a in (storage.accesses[0], storage.accesses[-1])
    )
