"""What the library's matrix product and fixpipe do, on each chip, with operands that are not whole."""

import re

import numpy as np
import pytest
from sim.engine_kernels import element, fault, kernel, random

import ascend_sim

A2, A950 = "Ascend910B1", "Ascend950PR_9589"
BARRIER = "hivm.hir.pipe_barrier[<PIPE_ALL>]"
KEEP, UPDATE = (f"unit_flag_mode([#hivm.unit_flag<ENABLED_{w}_UPDATE>])" for w in ("WITHOUT", "WITH"))


def fractals(rows, cols, name, space):
    width = 32 if name == "i8" else 16
    return f"memref<{-(-cols // width)}x{rows // 16}x16x{width}x{name}, #{space}>"


def gemm(a, b, c, chip, tile=None, calls=None, attributes="", fixpipe="", drain="", spare=0):
    """Planned text that multiplies into an accumulator of shape `tile`, and copies its top left into c.

    Each of `calls` is an mmad's m, its n and its suffix. `spare` bytes of L0C follow the accumulator.
    """
    tile, k = tile or c.shape, a.shape[1]
    flags = [f"_flag[<PIPE_M>, <PIPE_MTE1>, <EVENT_ID{id}>]\n" for id in (0, 1) if chip == A950]
    total = fractals(*tile, "i32" if a.dtype == np.int8 else "f32", "cc")
    body = f"""%l1 = memref.alloc() : memref<262144xi8, #cbuf>
        %l0c = memref.alloc() : memref<{4 * tile[0] * tile[1] + spare}xi8, #cc>
        %half = arith.constant 131072 : index
        %k = arith.constant {k} : index
        %true = arith.constant true
        %la = memref.view %l1[%c0][] : !l1 to {fractals(*a.shape, element(a), "cbuf")}
        %lb = memref.view %l1[%half][] : !l1 to {fractals(*b.shape, element(b), "cbuf")}
        %lc = memref.view %l0c[%c0][] : !l0c to {total}
        {"".join("hivm.hir.set" + flag for flag in flags)}
        hivm.hir.nd2nz {{dst_continuous}} ins(%a!) outs(%la!)
        hivm.hir.nd2nz {{dst_continuous}} ins(%b!) outs(%lb!)
        {BARRIER}"""
    for i, (m, n, suffix) in enumerate(calls or [(*c.shape, "")]):
        body += f"""
        %m{i} = arith.constant {m} : index
        %n{i} = arith.constant {n} : index
        hivm.hir.mmadL1 {{{attributes}}}
            ins(%la, %lb, %true, %m{i}, %k, %n{i} : !la, !lb, i1, index, index, index)
            outs(%lc!) {suffix}"""
    body += f"""
        {BARRIER}
        hivm.hir.fixpipe {{enable_nz2nd{fixpipe}}} ins(%lc!) outs(%c!) {drain}
        {"".join("hivm.hir.wait" + flag for flag in flags)}"""
    return kernel(body, "AIC", a=a, b=b, c=c)


def run(a, b, c, chip, **options):
    assert not ascend_sim.run(gemm(a, b, c, chip, **options), a, b, c, chip=chip).warnings
    return c


def failure(a, b, c, chip, **options):
    return fault(gemm(a, b, c, chip, **options), a, b, c, chip=chip)


def whole(*shape, dtype=np.float16, seed=0):
    return random(shape, np.int8, seed, -3, 4).astype(dtype)


def out(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


A, B = whole(64, 32), whole(32, 64, seed=1)
PRODUCT = A.astype(np.float64) @ B


def test_the_950_packs_its_result_to_the_real_m():
    np.testing.assert_array_equal(run(A, B, out(20, 64), A2, tile=(64, 64)), PRODUCT[:20])
    np.testing.assert_array_equal(run(A, B, out(50, 64), A950, tile=(64, 64)), PRODUCT[:50])
    np.testing.assert_array_equal(run(A, B, out(20, 64), A950, tile=(32, 64)), PRODUCT[:20])
    assert failure(A, B, out(20, 64), A950, tile=(64, 64)).kind == "uninitialized"
    # Columns of fractals are written 32 rows apart and read 64 apart, so every other one is read.
    c = run(A, B, out(20, 32), A950, tile=(64, 64), calls=[(20, 64, "")])
    np.testing.assert_array_equal(c, PRODUCT[:20, [*range(16), *range(32, 48)]])


@pytest.mark.parametrize(
    ("chip", "k", "n", "is_clean"),
    [
        (A2, 128, 200, False),
        (A2, 128, 256, True),
        (A2, 128, 112, True),
        (A2, 64, 200, True),
        (A950, 128, 200, True),
    ],
)
def test_the_a2_loads_a_short_transposed_b_past_its_half_of_l0b(chip, k, n, is_clean):
    a, b, options = whole(16, k), whole(256, k, seed=1), {"tile": (16, 256), "attributes": "b_transpose"}
    if is_clean:
        np.testing.assert_array_equal(run(a, b, out(16, n), chip, **options), a.astype(float) @ b.T[:, :n])
    else:
        found = failure(a, b, out(16, n), chip, **options)
        assert (found.kind, found.buffer, found.byte_range) == ("out-of-bounds", "L0B", (0, 53_248))


def test_the_a2_works_on_every_row_of_the_accumulator():
    options = {"tile": (64, 64), "calls": [(32, 64, "")]}
    np.testing.assert_array_equal(run(A[:32], B, out(32, 64), A2, **options), PRODUCT[:32])
    assert "rows of L0A" in failure(A[:32], B, out(48, 64), A2, **options).message
    a, b = whole(16, 512), whole(512, 16)
    assert failure(a, b, out(16, 16), A2, tile=(64, 16)).buffer == "L0A"
    run(a, b, out(16, 16), A2, tile=(32, 16))


def test_the_950_has_no_slice_of_k_for_more_than_1024_columns():
    a, b = whole(16, 16), whole(16, 1040)
    assert failure(a, b, out(16, 1040), A950).kind == "out-of-bounds"
    run(a, b, out(16, 1040), A2)
    run(a, b, out(16, 1024), A950)


def test_the_a2_writes_i8_products_32_columns_at_a_time():
    a, b, c = whole(16, 32, dtype=np.int8), whole(32, 48, dtype=np.int8), out(16, 48, dtype=np.int32)
    assert failure(a, b, c, A2, spare=1024).kind == "out-of-bounds"
    for chip, options in ((A2, {}), (A2, {"tile": (16, 64), "spare": 1024}), (A950, {"spare": 1024})):
        np.testing.assert_array_equal(run(a, b, c * 0, chip, **options), a.astype(int) @ b)


def test_a_conversion_to_i8_needs_what_the_library_does_not_set():
    a, b, c = np.ones((16, 32), np.int8), np.ones((32, 32), np.int8), out(16, 32, dtype=np.int8)
    options = {"fixpipe": ", pre_quant = #hivm.fixpipe_pre_quant_mode<S322I8>"}
    assert "never sets" in failure(a, b, c, A2, **options).message
    assert (run(a, b, c, A950, **options) == 32).all()
    assert "has a sign" in failure(-a, b, c, A950, **options).message
    assert "has a sign" in failure(4 * a, b, c, A950, **options).message


@pytest.mark.parametrize(
    ("filled", "drained", "kind"),
    [
        ((64, 64), (64, 64), None),
        ((64, 64), (50, 60), None),
        ((64, 64), (48, 64), "flag-misuse"),
        ((64, 64), (64, 48), "flag-misuse"),
        ((20, 64), (20, 64), "flag-misuse"),  # It fills every row of C.
        ((64, 48), (64, 64), "deadlock"),
    ],
)
def test_a_unit_flagged_tile_must_be_drained_whole(filled, drained, kind):
    options = {"tile": (64, 64), "calls": [(64, 64, ""), (*filled, UPDATE)], "drain": UPDATE}
    if kind is None:
        run(A, B, out(*drained), A2, **options)
    else:
        assert failure(A, B, out(*drained), A2, **options).kind == kind


def test_the_950_updates_the_unit_flag_in_every_flagged_mmad():
    options = {"calls": [(64, 64, KEEP), (64, 64, UPDATE)], "drain": UPDATE}
    run(A, B, out(64, 64), A2, **options)
    assert failure(A, B, out(64, 64), A950, **options).kind == "deadlock"
    run(A, B, out(64, 64), A950, calls=[(64, 64, UPDATE)], drain=UPDATE)


@pytest.mark.parametrize(
    ("cols", "chip", "then", "kind"),
    [
        (24, A2, "", None),
        (32, A2, "", "out-of-bounds"),  # One run too many.
        (24, A950, "", "layout"),
        (24, A2, "hivm.hir.nd2nz {dst_continuous} ins(%y!) outs(%nz!)", "cache"),
    ],
)
def test_nz2nd_is_scalar_code(cols, chip, then, kind):
    a, y = whole(16, cols), out(16, cols, dtype=np.float16)
    body = f"""%l1 = memref.alloc() : memref<1024xi8, #cbuf>
        %nz = memref.view %l1[%c0][] : !l1 to {fractals(16, cols, "f16", "cbuf")}
        hivm.hir.nd2nz {{dst_continuous}} ins(%a!) outs(%nz!)
        {BARRIER}
        hivm.hir.nz2nd ins(%nz!) outs(%y!)
        {BARRIER}
        {then}"""
    if kind is None:
        ascend_sim.run(kernel(body, "AIC", a=a, y=y), a, y, chip=chip)
        np.testing.assert_array_equal(y, a)
    else:
        assert fault(kernel(body, "AIC", a=a, y=y), a, y, chip=chip).kind == kind


@pytest.mark.parametrize(("cols", "is_clean"), [(64, True), (48, False)])
def test_the_950_copies_whole_rows_into_ub(cols, is_clean):
    c = out(64, 64)
    part = f"memref<64x{cols}xf32, strided<[64, 1]>, #ub>"
    text = gemm(A, B, c, A950).replace(", hivm.func_core_type = #hivm.func_core_type<AIC>", "")
    copies = f"""%ub = memref.alloc() : memref<16384xi8, #ub>
        %u = memref.view %ub[%c0][] : memref<16384xi8, #ub> to memref<64x64xf32, #ub>
        %part = memref.subview %u[0, 0] [64, {cols}] [1, 1] : memref<64x64xf32, #ub> to {part}
        hivm.hir.load ins(%c : memref<64x64xf32, #gm>) outs(%u : memref<64x64xf32, #ub>)
        {BARRIER}
        hivm.hir.fixpipe {{enable_nz2nd}} ins(%lc : {fractals(64, 64, "f32", "cc")}) outs(%part : {part})
        {BARRIER}
        hivm.hir.store ins(%u : memref<64x64xf32, #ub>) outs(%c : memref<64x64xf32, #gm>)"""
    text = re.sub("hivm.hir.fixpipe.*", copies, text)
    if is_clean:
        ascend_sim.run(text, A, B, c, chip=A950)
        np.testing.assert_array_equal(c, PRODUCT)
    else:
        assert "1024 of the 4096" in fault(text, A, B, c, chip=A950).message
