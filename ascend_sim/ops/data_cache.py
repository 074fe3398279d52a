"""Which scalar accesses to GM go through the data cache, and `dcci`, which writes it back and empties it."""

from __future__ import annotations

import functools

from ascend_sim import events
from ascend_sim.engine.stream import PACKERS
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.mlir import Block, MemRefType, Op, Value

_VIEWS = (
    *("memref.view", "memref.subview", "memref.reinterpret_cast", "memref.cast", "memref.memory_space_cast"),
    *("memref.collapse_shape", "memref.expand_shape", "memref.reshape", "memref_ext.alloc_workspace"),
)
_WRITERS = (
    *("memref.store", "memref.copy", "memref.atomic_rmw", "affine.store"),
    *("hivm.hir.load", "hivm.hir.store", "hivm.hir.nd2nz", "hivm.hir.nz2nd", "hivm.hir.fixpipe"),
)


def _root(value: Value) -> Value:
    while isinstance(value.owner, Op) and value.owner.name in _VIEWS and value.owner.operands:
        value = value.owner.operands[0]
    return value


@functools.lru_cache(maxsize=8)
def _met_by_writers(function: Op) -> set[Value]:
    return {_root(value) for op in function.walk() if op.name in _WRITERS for value in op.operands}


def is_cached(op: Op) -> bool:
    """For a scalar load or store. If the vendor's `MarkDisableLoad` has yet to run, this is what it will say.

    It takes a load past the cache if its function has an op on the same argument that writes anything.
    """
    if op.name == "memref.atomic_rmw" or "disableDCache" in op.attrs:
        return False
    if op.name not in ("memref.load", "affine.load") or "markDCacheInvalidatePatternVisited" in op.attrs:
        return True
    root = _root(op.group("memref")[0])
    function = root.owner.parent if isinstance(root.owner, Block) else None
    return function is None or function.name != "func.func" or root not in _met_by_writers(function)


@translates("hivm.hir.dcci")
def _dcci(t: Translator, op: Op) -> None:
    pointer, reaches_gm = op.operand("ptr"), op.attrs["dataCacheKind"] in ("all", "out")
    if reaches_gm and op.attrs["mode"] == "all_cache_lines":
        t.event(t.form(events.FLUSH))
    elif (
        reaches_gm and pointer and isinstance(pointer.type, MemRefType) and pointer.type.space in (None, "gm")
    ):
        form = t.form(events.FLUSH, mode=events.ONE_LINE)
        index = t.linked(lambda context: context.stream.intern(form))
        t.line(f"emit({t.constant(PACKERS[1])}({index}, {t[pointer]}.memory.base + {t[pointer]}.start))")
    else:
        t.scalar_ops += 1
