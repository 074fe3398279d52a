"""What the library's `mma_tile` assumes of its operands, and which flags it uses for L0A and L0B.

The A2's rules are from `lib/Cube/LocalMmad.cpp` in Ascend/AscendNPU-IR's `bishengir/lib/Template`. The 950's
are from `lib/RegBase/Cube`, and from the bitcode that release 1.2 links where the two differ.
"""

from __future__ import annotations

import math

from ascend_sim.engine.faults import Fault
from ascend_sim.engine.instruction import Call, Use
from ascend_sim.engine.layout import round_up, row_major
from ascend_sim.events import PIPE_M, PIPE_MTE1, Hidden
from ascend_sim.ops import fractal
from ascend_sim.ops.fixpipe import unit_flag

FRACTAL_ROWS = 16
_FRACTAL_BYTES = 512
_NO_FLAG = -1


def is_fractal(*uses: Use) -> bool:
    """Plain matrices still await the vendor's layout, so the library's rules say nothing of them."""
    return all(len(use.layout.shape) == 4 for use in uses)


def require_dense(use: Use, cols: int) -> None:
    """The library finds the next column of fractals from an operand's sizes, and ignores its strides."""
    layout = use.layout
    if is_fractal(use) and layout.strides[0] != math.prod(layout.shape[1:]) and cols > layout.shape[3]:
        raise Fault(
            "layout",
            f"the columns of fractals of {layout.name} ({layout}) do not follow each other, "
            "as the library assumes",
            "pass all the rows of the buffer, and the real m, k and n",
            layout.name,
        )


def accumulator(call: Call, c: Use, m: int, n: int) -> Use:
    """C as the library writes it. The 950's packs its columns of fractals to the real m."""
    fractal.blocks(call, c, m, n)
    if not is_fractal(c):
        return c
    if not call.chip.has.gemm_sized_by_product:
        require_dense(c, n)
        return c
    blocks, _, height, width = c.layout.shape
    shape = (blocks, -(-m // height), height, width)
    return c.viewed(c.layout.reshaped(shape, row_major(shape)))


def columns_of_bytes(call: Call, c: Use, n: int, start: int, used: int) -> int:
    """How many columns of C, which is at `start`, the A2 writes for an i8 B that is not transposed."""
    launch, columns = call.context.launch, fractal.extent(call, c)[1]
    wanted = round_up(n, 32)
    # The vendor's compiler does not make room for them. That does no harm past the `used` bytes of L0C.
    end = start + c.layout.high
    is_free = end >= used and end + c.layout.strides[0] * 4 <= launch.chip.l0c_bytes
    if wanted > columns and launch.planned and (unit_flag(call) or not is_free):
        raise Fault(
            "out-of-bounds",
            f"for i8 the library writes {wanted} columns of {c.layout.name}, which has {columns}",
            f"give {c.layout.name} a multiple of 32 columns",
            f"L0C {c.layout.name}",
        )
    return min(wanted, columns)


def slices_of_k(call: Call, a: Use, b: Use, c: Use, m: int, k: int, n: int) -> int:
    """In how many slices the library takes k. It is a fault if one does not fit its part of L0A or L0B."""
    if not is_fractal(a, b, c):
        return 1
    chip, flip_a, flip_b = call.chip, "a_transpose" in call.attrs, "b_transpose" in call.attrs
    size, per_block = a.layout.bits // 8, a.layout.shape[3]
    unit, room = max(per_block, FRACTAL_ROWS), chip.l0a_bytes // 2
    b_columns = fractal.extent(call, b)[not flip_b]
    by_product = chip.has.gemm_sized_by_product
    widest = max(m, n) if by_product else max(fractal.extent(call, a)[flip_a], b_columns)
    if not by_product and round_up(widest, unit) * unit * size > room:
        room *= 2  # The A2's library gives up double buffering.
    loaded = chosen_by = round_up(widest, unit)
    if by_product and per_block < unit:  # For f32 it rounds a length that lies along a block only to that.
        m_unit, n_unit = per_block if flip_a else unit, unit if flip_b else per_block
        chosen_by = max(round_up(m, m_unit), round_up(n, n_unit))
    part = room // size // chosen_by // unit * unit
    if not part:
        message = f"the library cannot fit {widest} rows or columns, {unit} deep, into {room} bytes of L0"
        raise Fault("out-of-bounds", message, f"use tiles of at most {room // size // unit} along m and n")
    count = -(-k // part)
    bias_bytes = 4 * (n if by_product else b_columns) * bool(call.op.group("per_channel_bias"))
    _require_room("the bias table", bias_bytes, chip.bias_bytes, "use a tile with fewer columns")
    if by_product:
        depth, rows = fractal.extent(call, a)[not flip_a], fractal.extent(call, b)[0]
        if not flip_b and n > per_block and round_up(depth, FRACTAL_ROWS) != rows:
            message = f"the library takes {b.layout.name} to have {depth} rows, as A has along k, not {rows}"
            raise Fault("layout", message, "pass views of A and B with one length along k", b.layout.name)
        fix = f"pass m and n that are multiples of {unit}, or a k of at most {room // size // loaded}"
        _require_room("L0A" if m > n else "L0B", loaded * min(part, round_up(k, per_block)) * size, room, fix)
        return count
    # The slice is chosen from A and B, but A is loaded with the rows of C.
    a_bytes = fractal.extent(call, c)[0] * min(part, round_up(k, per_block)) * size
    _require_room("L0A", a_bytes, room, f"give {a.layout.name} as many rows as {c.layout.name}")
    k_blocks, n_blocks = b.layout.shape[0], -(-n // FRACTAL_ROWS)
    if flip_b and k_blocks <= n_blocks < b.layout.shape[1]:
        # Its loop for a short n runs over all of B's k, in place of the slice.
        fix = f"pass all {b_columns} rows of the transposed {b.layout.name} as n"
        _require_room("L0B", k_blocks * n_blocks * _FRACTAL_BYTES, room, fix)
    return count


def _require_room(memory: str, nbytes: int, room: int, fix: str) -> None:
    if nbytes > room:
        message = f"the library loads {nbytes} bytes into a part of {memory} that has {room}"
        raise Fault("out-of-bounds", message, fix, memory, (0, nbytes))


def l0_flags(call: Call, slices: int) -> Hidden:
    """The flags between M and MTE1 that guard the two halves of L0A and L0B."""
    if call.chip.has.preset_l0_flags:
        takes = ((PIPE_MTE1, PIPE_M, 0),)
        if call.op.name == "hivm.hir.mmadmxL1":
            return Hidden(takes=(*takes, (PIPE_M, PIPE_MTE1, 6), (PIPE_M, PIPE_MTE1, 7)))
        # Its mmadL1 never sets its own, so the vendor's sync pass sets ids 0 and 1 for it.
        ids = (0, 1) if call.context.launch.synced and call.op.name.endswith("madL1") else ()
        return Hidden(takes=takes, needs=tuple((PIPE_M, PIPE_MTE1, id) for id in ids))
    first, *given = call.state[4:7]
    halves = (0, 1) if slices > 1 else (max(first, 0),)
    own = [(PIPE_M, PIPE_MTE1, half) for half in (0, 1) if given[half] == _NO_FLAG]
    back = [(PIPE_MTE1, PIPE_M, half if given[half] == _NO_FLAG else given[half]) for half in halves]
    needs = tuple((PIPE_M, PIPE_MTE1, given[half]) for half in halves if given[half] != _NO_FLAG)
    return Hidden(takes=(*own, *back), needs=needs)
