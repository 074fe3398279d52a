"""Bounds, alignment, spaces and undefined values: each fault beside its clean twin."""

import numpy as np
import pytest
from sim.engine_kernels import BLOCK, compute, fault, in_ub, kernel, line_of, random

import ascend_sim
from ascend_sim.dtypes import dtype_of
from ascend_sim.engine.layout import layout_of
from ascend_sim.engine.memory import Memory
from ascend_sim.events import UB

F32 = np.float32
ALL = "hivm.hir.pipe_barrier[<PIPE_ALL>]"
HALF = """%u = memref.alloc() : memref<2x8xf32, #ub>
    %top = memref.subview %u[0, 0] [1, 8] [1, 1] : !u to memref<1x8xf32, strided<[8, 1]>, #ub>
    hivm.hir.copy ins(%a!) outs(%top!)
"""
A = random((1, 8))


def arena(offset, size=256, op="hivm.hir.load ins(%a!) outs(%u!)"):
    body = f"""%arena = memref.alloc() : memref<{size}xi8, #ub>
        %at = arith.constant {offset} : index
        %u = memref.view %arena[%at][] : !arena to memref<1x8xf32, #ub>
        {op}"""
    return kernel(body, a=A)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (arena(240), "out-of-bounds"),
        (arena(-32), "out-of-bounds"),
        (arena(16), "misaligned"),
        (arena(0, 196640), "out-of-bounds"),
        (arena(0, op="hivm.hir.vexp ins(%a!) outs(%u!)"), "wrong-space"),
    ],
)
def test_a_misplaced_buffer_is_a_fault(text, kind):
    assert fault(text, A).kind == kind


@pytest.mark.parametrize("target", ["f16", "bf16"])
def test_an_unaligned_slice_is_cast_unless_the_library_has_no_scalar_code_for_it(target):
    y = np.zeros(4, dtype_of(target).storage)
    body = f"""%arena = memref.alloc() : memref<64xi8, #ub>
        %u = memref.view %arena[%c0][] : !arena to memref<8xf32, #ub>
        %v = memref.view %arena[%c32][] : !arena to memref<4x{target}, #ub>
        %part = memref.subview %u[3] [4] [1] : !u to memref<4xf32, strided<[1], offset: 3>, #ub>
        hivm.hir.load ins(%a!) outs(%u!)
        {ALL}
        hivm.hir.vcast ins(%part!) outs(%v!)
        {ALL}
        hivm.hir.store ins(%v!) outs(%y!)"""
    text = kernel(body, a=A[0], y=y)
    if target == "bf16":
        assert fault(text, A[0], y).kind == "misaligned"
    else:
        ascend_sim.run(text, A[0], y)
        np.testing.assert_array_equal(y, A[0, 3:7].astype(np.float16))


def test_buffers_may_reach_the_last_byte():
    assert not ascend_sim.run(arena(196576, 196608), A).warnings


def test_a_read_past_an_argument_names_the_block_the_line_and_the_bytes():
    a = random(20)
    body = f"""{BLOCK}%u = memref.alloc() : memref<8xf32, #ub>
        %at = arith.muli %block, %c8 : index
        %part = memref.subview %a[%at] [8] [1] : !a to memref<8xf32, strided<[1], offset: ?>, #gm>
        hivm.hir.load ins(%part!) outs(%u!) loc("k.py":12:4)"""
    text = kernel(body, a=a)
    ascend_sim.run(text, a, block_dim=2)
    found = fault(text, a, block_dim=3)
    assert (found.kind, found.core, found.byte_range) == ("out-of-bounds", "block 2 AIV0", (64, 96))
    assert (found.lines, found.sites[0].mlir_line) == ((12,), line_of(text, "hivm.hir.load"))
    with pytest.raises(ascend_sim.KernelFault):
        ascend_sim.estimate(text, block_dim=3)


@pytest.mark.parametrize(
    ("start", "size", "faulty"), [(500, 0, False), (19, 1, False), (-1, 1, True), (0, -1, True)]
)
def test_only_an_empty_copy_may_lie_outside(start, size, faulty):
    a = random(20)
    body = """%u = memref.alloc() : memref<8xf32, #ub>
        %to = memref.subview %u[0] [%n] [1] : !u to memref<?xf32, strided<[1]>, #ub>
        %part = memref.subview %a[%at] [%n] [1] : !a to memref<?xf32, strided<[1], offset: ?>, #gm>
        hivm.hir.load ins(%part!) outs(%to!)"""
    text = kernel(body, scalars="%at: index, %n: index", a=a)
    if faulty:
        assert fault(text, a, start, size).kind == "out-of-bounds"
    else:
        assert not ascend_sim.run(text, a, start, size).warnings


def test_scalar_and_gathered_indices_are_checked():
    text = kernel("%v = memref.load %a[%c0, %i] : !a", scalars="%i: index", a=A)
    ascend_sim.run(text, A, 7)
    assert {fault(text, A, index).kind for index in (8, -1, 2**62)} == {"out-of-bounds"}
    order, y = np.full((1, 8), 8, np.int32), np.zeros_like(A)
    text = in_ub("hivm.hir.vgather ins(%a!) indices(%i!) outs(%y!)", {"a": A, "i": order}, {"y": y})
    assert "index 8" in fault(text, A, order, y).message


@pytest.mark.parametrize(
    ("op", "shape", "undefined"),
    [
        ("vexp ins(%u!) outs(%y!)", (2, 8), 8),
        ("vadd ins(%u, %a : !u, !a) outs(%y!) broadcast = [0]", (2, 8), 8),
        ("vreduce <max> ins(%u!) outs(%y!) reduce_dims = [1]", (2, 1), 1),
        ("vreduce <sum> ins(%u!) outs(%y!) reduce_dims = [0]", (1, 8), 8),
        ("vtranspose ins(%u!) outs(%y!) permutation = [1, 0]", (8, 2), 8),
        ("vcumsum ins(%u!) outs(%y!) cum_dims = [0] reverse = true", (2, 8), 16),
    ],
)
def test_undefined_lanes_are_followed_exactly_to_gm(op, shape, undefined):
    y = np.zeros(shape, F32)
    text = in_ub(f"{HALF}hivm.hir.{op}", {"a": A}, {"y": y})
    found = fault(text, A, y)
    assert (found.kind, found.lines) == ("uninitialized", (line_of(text, "hivm.hir.store"),))
    assert found.message.startswith(f"{undefined} of the {y.size} elements")
    assert "%u" in found.message


def test_computing_on_undefined_lanes_is_no_fault():
    body = f"""{HALF}hivm.hir.vmul ins(%u, %u : !u, !u) outs(%u!)
        hivm.hir.copy ins(%top!) outs(%y!)"""
    np.testing.assert_array_equal(compute(body, {"a": A}, y=A), A * A)


def test_a_select_or_a_false_mask_drops_undefined_lanes():
    valid = np.array([[1] * 8, [0] * 8], F32)
    body = f"""{HALF}%m = memref.alloc() : memref<2x8xi1, #ub>
        %p = memref.alloc() : memref<2x8xi1, #ub>
        %zero = arith.constant 0.0 : f32
        hivm.hir.vcmp ins(%v, %zero : !v, f32) outs(%m!) compare_mode = <gt>
        hivm.hir.vcmp ins(%u, %zero : !u, f32) outs(%p!) compare_mode = <gt>
        hivm.hir.vand ins(%m, %p : !m, !p) outs(%m!)
        hivm.hir.vsel ins(%m, %u, %v : !m, !u, !v) outs(%y!)"""
    y = compute(body, {"a": A, "v": valid}, y=valid)
    np.testing.assert_array_equal(y, [np.where(A[0] > 0, A[0], 1), [0] * 8])


@pytest.mark.parametrize(
    ("use", "what"),
    [
        ("scf.if %is {\n}", "a branch"),
        ("scf.for %j = %c0 to %i step %c1 {\n}", "a loop bound"),
        ("%w = memref.load %a[%c0, %i] : !a", "an address"),
        (
            "memref.store %twice, %gy[%c0, %c0] : !gy\nhivm.hir.dcci(<all_cache_lines>, <all>)",
            "elements written",
        ),
    ],
)
def test_an_undefined_scalar_is_a_fault_only_where_it_is_used(use, what):
    def text(row):
        body = f"""{HALF}hivm.hir.copy ins(%a!) outs(%y!)
            %v = memref.load %u[%c{row}, %c0] : !u
            %twice = arith.addf %v, %v : f32
            %is = arith.cmpf oeq, %twice, %v : f32
            %i = arith.select %is, %c1, %c2 : index
            {use}"""
        return in_ub(body, {"a": A}, {"y": A})

    ascend_sim.run(text(0), A, np.zeros_like(A))
    found = fault(text(1), A, np.zeros_like(A))
    assert (found.kind, found.lines) == ("uninitialized", (line_of(text(1), use.split(" :")[0]),))
    assert what in found.message


def test_the_shadows_shortcuts_agree_with_a_plain_map_of_bits():
    rng, memory, model = np.random.default_rng(0), Memory.fresh(UB, 256, True), np.ones(2048, bool)
    tiles = []
    for name in ["f32", "i8", "i1"] * 5:
        dtype, (rows, cols, gap, offset) = dtype_of(name), rng.integers(1, 8, 4).tolist()
        layout = layout_of("t", UB, dtype, (rows, cols), (cols + gap % 2, 1))
        lanes = offset + np.arange(rows)[:, None] * layout.strides[0] + np.arange(cols)
        tiles.append(
            (
                memory.buffer(0, 256).tile(layout, offset),
                lanes[..., None] * dtype.bits + np.arange(dtype.bits),
            )
        )
    for step in rng.integers(0, 40, 6000):
        tile, bits = tiles[rng.integers(len(tiles))]
        if step == 0:
            memory.reset()
            model[:] = True
        elif step < 20:
            undefined = None if step < 15 else True if step < 18 else rng.random(tile.layout.shape) < 0.2
            tile.mark(undefined)
            model[bits] = False if undefined is None else np.asarray(undefined)[..., None]
        else:
            found = tile.undefined()
            np.testing.assert_array_equal(False if found is None else found, model[bits].any(-1))


def test_a_block_does_not_inherit_the_memory_of_the_one_before():
    y = np.zeros((2, 8), F32)
    body = f"""{BLOCK}%zero = arith.constant 0 : i64
        %u = hivm.hir.pointer_cast(%zero) : memref<1x8xf32, #ub>
        %row = memref.subview %y[%block, 0] [1, 8] [1, 1]
            : !y to memref<1x8xf32, strided<[8, 1], offset: ?>, #gm>
        %first = arith.cmpi eq, %block, %c0 : index
        scf.if %first {{
          hivm.hir.load ins(%a!) outs(%u : memref<1x8xf32, #ub>)
        }}
        {ALL}
        hivm.hir.store ins(%u : memref<1x8xf32, #ub>) outs(%row!)"""
    ascend_sim.run(kernel(body, a=A, y=y), A, y)
    found = fault(kernel(body, a=A, y=y), A, y, block_dim=2)
    assert (found.kind, found.core) == ("uninitialized", "block 1 AIV0")


def test_scratch_that_overlaps_a_live_buffer_spoils_it():
    def text(scratch_at):
        body = f"""%arena = memref.alloc() : memref<256xi8, #ub>
            %u = memref.view %arena[%c0][] : !arena to memref<1x8xf32, #ub>
            %s = memref.view %arena[%c32][] : !arena to memref<1x1xf32, #ub>
            %t = memref.view %arena[%c{scratch_at}][] : !arena to memref<8xf32, #ub>
            hivm.hir.load ins(%a!) outs(%u!)
            {ALL}
            hivm.hir.vreduce <sum> ins(%u!) outs(%s!) temp_buffer(%t!) reduce_dims = [1]
            {ALL}
            hivm.hir.store ins(%u!) outs(%a!)"""
        return kernel(body, a=A)

    ascend_sim.run(text(64), A.copy())
    assert fault(text(0), A.copy()).kind == "uninitialized"


def test_undefined_values_pass_through_a_workspace_without_a_fault():
    y = np.zeros((2, 8), F32)
    arguments = "%ws: memref<?xi8, #gm> {hacc.arg_type = #hacc.arg_type<workspace>}"
    body = f"""{HALF}%w = memref.view %ws[%c0][] : memref<?xi8, #gm> to memref<2x8xf32, #gm>
        %back = memref.alloc() : memref<2x8xf32, #ub>
        hivm.hir.store ins(%u!) outs(%w!)
        hivm.hir.load ins(%w!) outs(%back!)
        hivm.hir.store ins(%back!) outs(%y!)""".replace("copy", "load")
    found = fault(kernel(body, scalars=arguments, a=A, y=y), A, y)
    assert (found.byte_range, "%u" in found.message) == ((32, 64), True)


@pytest.mark.parametrize(("step", "kinds"), [(0, ["race"]), (1, [])])
def test_blocks_that_write_the_same_bytes_race_only_if_their_values_differ(step, kinds):
    a, y = np.arange(40, dtype=np.int8), np.zeros(40, np.int8)
    body = f"""{BLOCK}%u = memref.alloc() : memref<21xi8, #ub>
        %to = affine.apply affine_map<(b) -> (b * 19)>(%block)
        %from = affine.apply affine_map<(b) -> (b * {19 * step})>(%block)
        %src = memref.subview %a[%from] [21] [1] : !a to memref<21xi8, strided<[1], offset: ?>, #gm>
        %dst = memref.subview %y[%to] [21] [1] : !y to memref<21xi8, strided<[1], offset: ?>, #gm>
        hivm.hir.load ins(%src!) outs(%u!)
        hivm.hir.store ins(%u!) outs(%dst!)"""
    text = kernel(body, a=a, y=y)
    if kinds:
        assert [fault(text, a, y, block_dim=2).kind] == kinds
    else:
        assert [warning.kind for warning in ascend_sim.run(text, a, y, block_dim=2).warnings] == ["race"]


def test_an_equal_overlap_stays_a_warning_when_the_write_changes_other_bytes():
    y = np.zeros(24, np.int8)
    body = f"""{BLOCK}%u = memref.alloc() : memref<16xi8, #ub>
        %to = arith.muli %block, %c8 : index
        %last = affine.apply affine_map<(b) -> (b * 23)>(%block)
        %dst = memref.subview %y[%to] [16] [1] : !y to memref<16xi8, strided<[1], offset: ?>, #gm>
        %one = arith.constant 1 : i8
        %two = arith.constant 2 : i8
        %edge = memref.subview %y[%last] [1] [1] : !y to memref<1xi8, strided<[1], offset: ?>, #gm>
        %first = memref.subview %u[0] [1] [1] : !u to memref<1xi8, strided<[1]>, #ub>
        memref.store %two, %u[%c0] : !u
        hivm.hir.store ins(%first!) outs(%edge!)
        hivm.hir.vbrc ins(%one : i8) outs(%u!)
        hivm.hir.store ins(%u!) outs(%dst!)"""
    assert [warning.kind for warning in ascend_sim.run(kernel(body, y=y), y, block_dim=2).warnings] == [
        "race"
    ]


def test_plain_allocs_are_checked_for_races_only_if_their_flags_are_manual():
    y = np.zeros_like(A)
    text = in_ub("hivm.hir.vexp ins(%a!) outs(%y!)", {"a": A}, {"y": y})
    assert not ascend_sim.run(text, A, y).warnings
    assert fault(text.replace("hacc.entry", 'hacc.entry, tile.sync = "manual"'), A, y).kind == "race"


def test_prints_show_values_and_undefined_lanes(capsys):
    a = np.arange(8, dtype=F32)[None]
    body = f"""{HALF}hivm.hir.copy ins(%a!) outs(%y!)
        %n = arith.constant -1 : i16
        hivm.hir.debug {{debugtype = "print", hex = false, prefix = "tile\\1B"}} %u!
        hivm.hir.debug {{debugtype = "print", hex = true, prefix = "n"}} %n : i16"""
    compute(body, {"a": a}, y=a)
    assert capsys.readouterr().out == (
        "[block 0 AIV0] tile\n[[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0],\n [?, ?, ?, ?, ?, ?, ?, ?]]\n"
        "[block 0 AIV0] n 0xffff\n"
    )


def test_asserts_and_division_by_zero():
    body = """%ok = arith.cmpi sge, %n, %c0 : index
        hivm.hir.debug {debugtype = "assert", hex = false, prefix = "n is negative"} %ok : i1
        %q = arith.divsi %c8, %n : index"""
    text = kernel(body, scalars="%n: index")
    ascend_sim.run(text, 2)
    assert (fault(text, -1).kind, "n is negative" in fault(text, -1).message) == ("assertion", True)
    assert (fault(text, 0).kind, fault(text, 0).lines) == ("division-by-zero", (line_of(text, "divsi"),))
