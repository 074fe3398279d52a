"""The few loops that NumPy is too slow for, compiled once by numba and cached on disk.

They take raw addresses, which callers have bounds-checked. A strided tile is given as `rows`, the
byte offset of each contiguous run, and the length of a run.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, types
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


ADD, SUBTRACT, MULTIPLY, DIVIDE = range(4)
_STAGED = 1024


@compiled
def combine_f16(operation: int, first: int, second: int, result: int, count: int) -> None:
    """Elementwise arithmetic on dense f16 tiles. The result may be a source, but not overlap one otherwise."""
    # Through a small buffer, which lets the loops vectorise even in place.
    staging = np.empty(_STAGED, np.uint16)
    for start in range(0, count, _STAGED):
        size = min(_STAGED, count - start)
        a = carray(pointer(first + 2 * start), size, np.uint16)
        b = carray(pointer(second + 2 * start), size, np.uint16)
        out = carray(pointer(result + 2 * start), size, np.uint16)
        for i in range(size):
            x, y = from_f16(a[i]), from_f16(b[i])
            if operation == ADD:
                staging[i] = to_f16(x + y)
            elif operation == SUBTRACT:
                staging[i] = to_f16(x - y)
            elif operation == MULTIPLY:
                staging[i] = to_f16(x * y)
            else:
                staging[i] = to_f16(x / y)
        for i in range(size):
            out[i] = staging[i]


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
        seen = np.uint8(0)
        for i in range(len(marks)):
            seen |= marks[i]
        # Bytes go one by one at the ragged ends, and throughout if any was written before.
        if seen:
            head = tail = run
        else:
            marks[:] = 0xFF
        for low, high in ((0, head), (tail, run)):
            for i in range(low, high):
                bit = 1 << ((first + i) & 7)
                if written[(first + i) >> 3] & bit and old[i] != new[i]:
                    overwrote = True
                written[(first + i) >> 3] |= bit
        for i in range(run):
            old[i] = new[i]
    return overwrote
