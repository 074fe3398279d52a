"""Copies, atomics and the cube: values, padding, and the layout of fractals."""

import itertools

import numpy as np
import pytest
from sim.engine_kernels import BF16, BLOCK, element, fault, kernel, random

import ascend_sim
from ascend_sim import vendor

F16, F32, I8, I32 = np.float16, np.float32, np.int8, np.int32
BOTH = pytest.mark.parametrize("lowered", [False, True], ids=["written", "lowered"])


def run(text, *arrays, lowered=False, **options):
    text = vendor.lower_hivm(text, planned=False).hivm if lowered else text
    assert not ascend_sim.run(text, *arrays, **options).warnings


@pytest.mark.parametrize(
    ("clauses", "left", "padding"),
    [
        ("", 0, 0),
        ("pad_mode = <PadValue> pad_value = %five : f32", 0, 5),
        ("pad_mode = <PadValue> pad_value = %five : f32 left_padding_num = %c2 : index", 2, 5),
    ],
)
def test_a_load_pads_each_row_to_32_bytes_and_no_further(clauses, left, padding):
    a, y = random((2, 3)), np.zeros((2, 16), F32)
    body = f"""%u = memref.alloc() : memref<2x16xf32, #ub>
        %five = arith.constant 5.0 : f32
        %nine = arith.constant 9.0 : f32
        %part = memref.subview %u[0, {left}] [2, 3] [1, 1]
            : !u to memref<2x3xf32, strided<[16, 1], offset: {left}>, #ub>
        hivm.hir.vbrc ins(%nine : f32) outs(%u!)
        hivm.hir.load ins(%a!) outs(%part!) {clauses}
        hivm.hir.store ins(%u!) outs(%y!)"""
    run(kernel(body, a=a, y=y), a, y)
    expected = np.full((2, 16), 9, F32)
    expected[:, :8] = padding
    expected[:, left : left + 3] = a
    np.testing.assert_array_equal(y, expected)


@BOTH
def test_init_out_buffer_fills_the_whole_alloc(lowered):
    a, y = random((2, 3)), np.zeros((4, 16), F32)
    body = """%u = memref.alloc() : memref<4x16xf32, #ub>
        %five = arith.constant 5.0 : f32
        %part = memref.subview %u[0, 0] [2, 3] [1, 1] : !u to memref<2x3xf32, strided<[16, 1]>, #ub>
        hivm.hir.load ins(%a!) outs(%part!) pad_mode = <PadValue> pad_value = %five : f32
            left_padding_num = %c0 : index init_out_buffer = true
        hivm.hir.store ins(%u!) outs(%y!)"""
    run(kernel(body, a=a, y=y), a, y, lowered=lowered)
    np.testing.assert_array_equal(y, np.pad(a, ((0, 2), (0, 13)), constant_values=5))


def test_strided_and_rank_reducing_subviews():
    a, y = random((4, 6, 10)), np.zeros((3, 4), F32)
    body = """%u = memref.alloc() : memref<3x4xf32, #ub>
        %part = memref.subview %a[2, 1, 1] [1, 3, 4] [1, 2, 2]
            : !a to memref<3x4xf32, strided<[20, 2], offset: 131>, #gm>
        hivm.hir.load ins(%part!) outs(%u!)
        hivm.hir.store ins(%u!) outs(%y!)"""
    run(kernel(body, a=a, y=y), a, y)
    np.testing.assert_array_equal(y, a[2, 1::2, 1:9:2])


ROW = f"""{BLOCK}%u = memref.alloc() : memref<16xi32, #ub>
    %row = memref.subview %a[%block, 0] [1, 16] [1, 1] : !a to memref<16xi32, strided<[1], offset: ?>, #gm>
    hivm.hir.load ins(%row!) outs(%u!)
"""


@pytest.mark.parametrize(
    ("write", "reference"),
    [
        ("store ins(%u!) outs(%y!) atomic = <add>", np.add),
        ("store ins(%u!) outs(%y!) atomic = <max>", np.maximum),
        ("atomic_rmw ins(%u!) outs(%y!) atomic_kind = <min>", np.minimum),
        ("atomic_rmw ins(%u!) outs(%y!) atomic_kind = <xor>", np.bitwise_xor),
        ("set_atomic kind = <add> [type = i32]\nhivm.hir.store ins(%u!) outs(%y!)", np.add),
        # What the vendor lowers set_atomic to.
        (
            "set_ctrl true at ctrl[8]\nhivm.hir.set_ctrl true at ctrl[10]\nhivm.hir.store ins(%u!) outs(%y!)",
            np.minimum,
        ),
    ],
)
def test_atomics_of_all_blocks_combine_without_a_race(write, reference):
    a, y = random((5, 16), I32), random(16, I32, seed=1)
    expected = reference(reference.reduce(a), y)
    run(kernel(f"{ROW}hivm.hir.{write}", a=a, y=y), a, y, block_dim=5)
    np.testing.assert_array_equal(y, expected)


def test_compare_and_swap_and_exchange():
    a, y = np.arange(16, dtype=I32)[None], np.full(16, 3, I32)
    swap = """%new = memref.alloc() : memref<16xi32, #ub>
        hivm.hir.vmul ins(%u, %u : !u, !u) outs(%new!)
        hivm.hir.atomic_cas ins(%u, %new : !u, !new) outs(%y!)"""
    run(kernel(ROW + swap, a=a, y=y), a, y)
    assert y.tolist() == [3, 3, 3, 9] + [3] * 12
    exchange = "hivm.hir.atomic_xchg ins(%u!) outs(%y!)\nhivm.hir.store ins(%u!) outs(%row!)"
    run(kernel(ROW + exchange, a=a, y=y), a, y)
    assert (a[0].tolist(), y.tolist()) == ([3, 3, 3, 9] + [3] * 12, list(range(16)))


def test_a_lock_lets_blocks_in_one_at_a_time_in_order():
    a, y = random((60, 16), I32, high=3, low=0), np.zeros(16, I32)
    body = """%lock = hivm.hir.create_sync_block_lock : memref<1xi64, #gm>
        %old = memref.alloc() : memref<16xi32, #ub>
        hivm.hir.sync_block_lock lock_var(%lock : memref<1xi64, #gm>)
        hivm.hir.load ins(%y!) outs(%old!)
        hivm.hir.vsub ins(%u, %old : !u, !old) outs(%old!)
        hivm.hir.store ins(%old!) outs(%y!)
        hivm.hir.sync_block_unlock lock_var(%lock : memref<1xi64, #gm>)
        hivm.hir.free_lock_var lock_var(%lock : memref<1xi64, #gm>)"""
    run(kernel(ROW + body, a=a, y=y), a, y, block_dim=60)
    np.testing.assert_array_equal(y, a[1::2].sum(0) - a[::2].sum(0))


def test_a_barrier_of_all_blocks_publishes_their_writes():
    a, w, y = random((6, 16), I32), np.zeros((6, 16), I32), np.zeros((6, 16), I32)
    row = "[1, 16] [1, 1] : !a to memref<16xi32, strided<[1], offset: ?>, #gm>"
    body = f"""{ROW}%other = affine.apply affine_map<(b) -> (5 - b)>(%block)
        %mine = memref.subview %w[%block, 0] {row}
        %theirs = memref.subview %w[%other, 0] {row}
        %out = memref.subview %y[%block, 0] {row}
        hivm.hir.store ins(%u!) outs(%mine!)
        hivm.hir.sync_block[<ALL_VECTOR>, 1 : i16] tvector_pipe = <PIPE_ALL>
        hivm.hir.load ins(%theirs!) outs(%u!)
        hivm.hir.store ins(%u!) outs(%out!)"""
    run(kernel(body, a=a, w=w, y=y), a, w, y, block_dim=6)
    np.testing.assert_array_equal(y, a[::-1])


def matmul(a, b, c, attributes="", fixpipe="", sizes=None, bias=None, before_store=""):
    """Unplanned text for c = a @ b, on operands as they are stored."""
    shapes = {name: "x".join(map(str, array.shape)) for name, array in (("a", a), ("b", b), ("c", c))}
    (m, n), total = c.shape[-2:], "i32" if a.dtype == I8 else "f32"
    m, k, n = sizes or (m, a.shape[-2 if "a_transpose" in attributes else -1], n)
    arrays, extra, extra_type, load_bias = {"a": a, "b": b, "c": c}, "", "", ""
    if bias is not None:
        arrays["bias"], extra, extra_type = bias, ", %lbias", ", !lbias"
        load_bias = f"""%lbias = memref.alloc() : memref<1x{n}xf32, #cbuf>
            hivm.hir.nd2nz {{dst_continuous}} ins(%bias!) outs(%lbias!)"""
    body = f"""%la = memref.alloc() : memref<{shapes["a"]}x{element(a)}, #cbuf>
        %lb = memref.alloc() : memref<{shapes["b"]}x{element(b)}, #cbuf>
        %lc = memref.alloc() : memref<{shapes["c"]}x{total}, #cc>
        %m = arith.constant {m} : index
        %k = arith.constant {k} : index
        %n = arith.constant {n} : index
        %true = arith.constant true
        hivm.hir.nd2nz {{dst_continuous}} ins(%a!) outs(%la!)
        hivm.hir.nd2nz {{dst_continuous}} ins(%b!) outs(%lb!)
        {load_bias}
        hivm.hir.{"batchMmadL1" if a.ndim == 3 else "mmadL1"} {{{attributes}}}
            ins(%la, %lb, %true, %m, %k, %n{extra} : !la, !lb, i1, index, index, index{extra_type}) outs(%lc!)
        {before_store}
        hivm.hir.fixpipe {{enable_nz2nd{fixpipe}}} ins(%lc!) outs(%c!)"""
    return kernel(body, "AIC", **arrays)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("flips", [(), ("a",), ("b",), ("a", "b")], ids=str)
@pytest.mark.parametrize("dtype", [F16, BF16, F32, I8])
def test_matrix_products_are_the_same_before_and_after_the_vendor_makes_fractals(dtype, flips):
    a, b = random((37, 70), dtype), random((70, 45), dtype, seed=1)
    stored = [np.ascontiguousarray(x.T) if name in flips else x for name, x in (("a", a), ("b", b))]
    plain, fractal = (np.zeros((37, 45), I32 if dtype is I8 else F32) for _ in range(2))
    text = matmul(*stored, plain, ", ".join(f"{name}_transpose" for name in flips))
    run(text, *stored, plain)
    run(text, *stored, fractal, lowered=True)
    np.testing.assert_allclose(plain, product(a, b), atol=2e-5)
    np.testing.assert_array_equal(fractal, plain)


@pytest.mark.parametrize("rows", [1, 5, 8, 23, 32])
def test_every_count_of_rows_is_multiplied(rows):
    a, b, c = random((rows, 16), F16), random((16, 32), F16, seed=1), np.zeros((rows, 32), F32)
    run(matmul(a, b, c), a, b, c)
    np.testing.assert_allclose(c, product(a, b), atol=1e-5)


@pytest.mark.parametrize("lowered", [False, True])
def test_i4_operands_are_pairs_of_nibbles_along_their_rows(lowered):
    a, b = random((16, 64), I8, low=-8, high=8), random((64, 64), I8, seed=1, low=-8, high=8)
    stored = [x[:, ::2] & 15 | x[:, 1::2] << 4 for x in (a, b)]
    c = np.zeros((16, 64), I32)
    run(matmul(*stored, c, "enable_I4", sizes=(16, 32, 32)), *stored, c, lowered=lowered)
    np.testing.assert_array_equal(c, product(a, b))


@pytest.mark.parametrize("mode", ["LEAKY_RELU", "P_RELU"])
def test_a_relu_with_a_slope_leaves_negative_lanes_undefined(mode):
    a, b, c = abs(random((16, 16), F16)), abs(random((16, 16), F16, seed=1)), np.zeros((16, 16), F32)
    text = matmul(a, b, c, fixpipe=f", pre_relu = #hivm.fixpipe_pre_relu_mode<{mode}>")
    run(text, a, b, c)
    np.testing.assert_allclose(c, product(a, b), atol=1e-5)
    a[3] *= -1
    finding = fault(text, a, b, c)
    assert finding.kind == "uninitialized"
    assert "16 of the 256" in finding.message and "slope" in finding.message


def test_only_the_real_k_is_summed():
    a, b, c = random((16, 32), F16), random((32, 16), F16, seed=1), np.zeros((16, 16), F32)
    run(matmul(a, b, c, sizes=(16, 21, 16)), a, b, c, lowered=True)
    np.testing.assert_allclose(c, product(a[:, :21], b[:21]), atol=1e-5)
    assert fault(matmul(a, b, c, sizes=(16, 33, 16)), a, b, c).kind == "out-of-bounds"


@BOTH
def test_bias_relu_and_quantisation(lowered):
    a, b = (random((32, 32), I8, seed, -3, 4).astype(F16) for seed in (0, 1))
    bias, c = random((1, 32)), np.zeros((32, 32), BF16)
    modes = ", pre_quant = #hivm.fixpipe_pre_quant_mode<F322BF16>"
    modes += ", pre_relu = #hivm.fixpipe_pre_relu_mode<NORMAL_RELU>"
    run(matmul(a, b, c, fixpipe=modes, bias=bias), a, b, c, bias, lowered=lowered)
    np.testing.assert_array_equal(c, np.maximum(product(a, b) + bias, 0).astype(F32).astype(BF16))


def test_batches_and_atomic_fixpipe():
    a, b, c = random((3, 16, 32), F16), random((3, 32, 16), F16, seed=1), np.ones((3, 16, 16), F32)
    run(matmul(a, b, c, before_store="hivm.hir.set_atomic kind = <add> [type = f32]"), a, b, c, block_dim=2)
    np.testing.assert_allclose(c, 1 + 2 * product(a, b), atol=2e-5)


def test_a_fractal_slice_that_the_library_would_misread_is_a_fault():
    a, b, c = random((16, 32), F16), random((32, 16), F16), np.zeros((16, 16), F32)
    text = matmul(a, b, c).replace(
        "memref<16x32xf16, #cbuf>", "memref<2x1x16x16xf16, strided<[512, 256, 16, 1]>, #cbuf>"
    )
    assert fault(text, a, b, c).kind == fault(text, a, b, c, chip="Ascend950PR").kind == "layout"


def test_hf32_drops_the_low_bits_of_its_inputs():
    a, b, c = np.full((16, 16), 1 + 2**-14, F32), np.eye(16, dtype=F32), np.zeros((16, 16), F32)
    run(matmul(a, b, c), a, b, c)
    assert (c == a).all()
    run(matmul(a, b, c, "enable_HF32"), a, b, c)
    assert (c == 1).all()


def test_l1_holds_true_fractals_with_a_zeroed_last_block():
    a, y = random((32, 24), F16), np.ones((1, 1024), F16)
    body = """%l1 = memref.alloc() : memref<2048xi8, #cbuf>
        %nz = memref.view %l1[%c0][] : !l1 to memref<2x2x16x16xf16, #cbuf>
        %flat = memref.view %l1[%c0][] : !l1 to memref<1x1024xf16, #cbuf>
        hivm.hir.nd2nz {dst_continuous} ins(%a!) outs(%nz!)
        hivm.hir.pipe_barrier[<PIPE_ALL>]
        hivm.hir.nz2nd ins(%flat!) outs(%y!)"""
    run(kernel(body, "AIC", a=a, y=y), a, y)
    for row, col in itertools.product(range(32), range(32)):
        assert y[0, col // 16 * 512 + row * 16 + col % 16] == (a[row, col] if col < 24 else 0)
