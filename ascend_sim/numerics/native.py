"""The few loops that NumPy is too slow for, compiled once by numba and cached on disk.

They take raw addresses, which callers have bounds-checked. A strided tile is given as `rows`, the
byte offset of each contiguous run, and the length of a run.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ascend_sim.numerics.dtypes import Array

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(_FEATURES.split(","))

#: Without these instructions LLVM would call a library that numba does not link, so NumPy converts.
HAS_F16 = _TRIPLE.startswith(("aarch64", "arm64")) or "+f16c" in FEATURES

compiled = njit(cache=True, nogil=True, error_model="numpy")


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@intrinsic
def move_bytes(_: Any, target: Any, source: Any, nbytes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = (builder.inttoptr(address, context.get_value_type(types.voidptr)) for address in args[:2])
        cgutils.raw_memmove(builder, *places, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def from_f16(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(builder.bitcast(args[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), generate


@intrinsic
def to_f16(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fptrunc(args[0], ir.HalfType()), ir.IntType(16))

    return types.uint16(types.float32), generate


@compiled
def widen_f16(address: int, rows: Array, run: int, out: Array) -> None:
    """Read an f16 tile into the flat f32 array `out`."""
    for row in range(len(rows)):
        source = carray(pointer(address + rows[row]), run, np.uint16)
        target = out[row * run : (row + 1) * run]
        for i in range(run):
            target[i] = from_f16(source[i])


@compiled
def narrow_f16(values: Array, address: int, rows: Array, run: int) -> None:
    """Write the flat f32 array `values` to an f16 tile, to nearest even."""
    for row in range(len(rows)):
        source = values[row * run : (row + 1) * run]
        target = carray(pointer(address + rows[row]), run, np.uint16)
        for i in range(run):
            target[i] = to_f16(source[i])


@compiled
def read_runs(address: int, rows: Array, run: int, target: int) -> None:
    """Copy a tile, whose runs are `run` bytes, to dense bytes at `target`."""
    for row in range(len(rows)):
        move_bytes(target + row * run, address + rows[row], run)


@compiled
def write_tracked(source: int, base: int, start: int, rows: Array, run: int, written: Array) -> bool:
    """Copy dense bytes at `source` to a tile at `base + start`, and set their bits in `written`.

    Returns whether that changed a byte whose bit was already set.
    """
    overwrote = False
    for row in range(len(rows)):
        first = start + rows[row]
        new = carray(pointer(source + row * run), run, np.uint8)
        old = carray(pointer(base + first), run, np.uint8)
        head = min(-first & 7, run)
        marks = written[(first + head) >> 3 : (first + run) >> 3]
        tail = head + 8 * len(marks)
        some, every = np.uint8(0), np.uint8(0xFF)
        for i in range(len(marks)):
            some |= marks[i]
            every &= marks[i]
        if not some:
            marks[:] = 0xFF
        elif every != 0xFF:
            head = tail = run
        elif not overwrote:
            changes = np.uint8(0)
            middle, fresh = old[head:tail], new[head:tail]
            for i in range(len(middle)):
                changes |= middle[i] ^ fresh[i]
            overwrote = changes != 0
        # Bytes go one by one at the ragged ends, and throughout if only some were written before.
        for low, high in ((0, head), (tail, run)):
            for i in range(low, high):
                bit = 1 << ((first + i) & 7)
                if written[(first + i) >> 3] & bit and old[i] != new[i]:
                    overwrote = True
                written[(first + i) >> 3] |= bit
        move_bytes(base + first, source + row * run, run)
    return overwrote
