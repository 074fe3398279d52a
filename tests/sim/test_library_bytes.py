"""The A2's library on elements of one byte. The bytes outside each slice are those that its source writes."""

import numpy as np
import pytest
from sim.engine_kernels import fault, kernel, random

import ascend_sim

A950 = "Ascend950PR_9589"
X, Z = random((5, 64), np.int8), random((5, 64), np.int8, seed=1)
BARRIER = "hivm.hir.pipe_barrier[<PIPE_ALL>]"
FILL = "hivm.hir.vbrc ins(%three : i8) outs(%zs!)"
OPS = {
    "hivm.hir.copy ins(%xs!) outs(%zs!)": X,
    "hivm.hir.vnot ins(%xs!) outs(%zs!)": ~X,
    "hivm.hir.vand ins(%xs, %zs : !xs, !zs) outs(%zs!)": X & Z,
    "hivm.hir.vor ins(%xs, %zs : !xs, !zs) outs(%zs!)": X | Z,
}


def text(op, rows, first, end, before=BARRIER):
    """`op` on the slices [:rows, first:end] of two planned tiles."""
    place = f"[0, {first}] [{rows}, {end - first}] [1, 1]"
    part = f"memref<{rows}x{end - first}xi8, strided<[64, 1], offset: {first}>, #ub>"
    byte = f"memref<1x1xi8, strided<[64, 1], offset: {end}>, #ub>"
    body = f"""%arena = memref.alloc() : memref<1024xi8, #ub>
        %c512 = arith.constant 512 : index
        %three = arith.constant 3 : i8
        %x = memref.view %arena[%c0][] : !arena to memref<5x64xi8, #ub>
        %z = memref.view %arena[%c512][] : !arena to memref<5x64xi8, #ub>
        %xs = memref.subview %x{place} : !x to {part}
        %zs = memref.subview %z{place} : !z to {part}
        %next = memref.subview %z[0, {end}] [1, 1] [1, 1] : !z to {byte}
        hivm.hir.load ins(%gx!) outs(%x!)
        hivm.hir.load ins(%gz!) outs(%z!)
        {before}
        {op}
        {BARRIER}
        hivm.hir.store ins(%z!) outs(%gz!)"""
    return kernel(body, gx=X, gz=Z)


def result(*args, chip=None):
    z = Z.copy()
    assert not ascend_sim.run(text(*args), X, z, chip=chip).warnings
    return z


def changed(values, rows, first, end):
    z = Z.copy()
    z[:rows, first:end] = np.broadcast_to(values, Z.shape)[:rows, first:end]
    return z


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("rows", "first", "end", "real_end"),
    [(1, 0, 21, 22), (1, 0, 22, 22), (3, 32, 33, 34), (3, 3, 41, 42), (3, 3, 21, 21)],
)
def test_copies_and_bitwise_ops_write_whole_16_bit_lanes(op, rows, first, end, real_end):
    np.testing.assert_array_equal(result(op, rows, first, end), changed(OPS[op], rows, first, real_end))


def test_the_950_writes_only_the_slice():
    copy = next(iter(OPS))
    np.testing.assert_array_equal(result(copy, 3, 0, 21, chip=A950), changed(X, 3, 0, 21))


@pytest.mark.parametrize(
    ("rows", "first", "end", "real_end"), [(3, 0, 22, 64), (1, 0, 22, 22), (1, 0, 21, 21), (3, 1, 22, 22)]
)
def test_a_fill_of_several_rows_covers_the_gaps_too(rows, first, end, real_end):
    np.testing.assert_array_equal(result(FILL, rows, first, end), changed(3, rows, first, real_end))


def test_such_a_fill_from_a_later_block_leaves_the_buffer():
    assert fault(text(FILL, 5, 32, 40), X, Z.copy()).kind == "out-of-bounds"
    assert (result(FILL, 4, 32, 40).ravel()[32 : 32 + 256] == 3).all()


@pytest.mark.parametrize(("op", "rows"), [(FILL, 3), (next(iter(OPS)), 1)])
def test_the_extra_bytes_race(op, rows):
    peek = "\n%seen = memref.load %next[%c0, %c0] : !next"
    assert fault(text(op + peek, rows, 0, 21), X, Z.copy()).kind == "race"
    result(op + peek, 1, 0, 22)


def test_the_last_byte_of_an_odd_fill_waits_for_no_pipe():
    flag = "".join(f"hivm.hir.{op}_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID0>]\n" for op in ("set", "wait"))
    found = fault(text(FILL, 1, 0, 21, flag), X, Z.copy())
    assert (found.kind, found.pipes, found.byte_range) == ("race", ("MTE2", "S"), (532, 533))
    result(FILL, 1, 0, 22, flag)
