"""`run`, `profile`, `estimate` and `record`: arguments, hidden arguments, limits and errors."""

import random as python_random
import re
import subprocess
import sys

import numpy as np
import pytest
from sim.engine_kernels import ALIASES, BLOCK, function, in_ub, kernel, line_of, random

import ascend_sim
from ascend_sim import KernelFault, ParseError, UnsupportedError, vendor
from ascend_sim.api import signature
from ascend_sim.chips import ChipError

A = random((4, 8))
DOUBLE = in_ub("hivm.hir.vadd ins(%a, %a : !a, !a) outs(%y!)", {"a": A}, {"y": A})
FILL = """%u = memref.alloc() : memref<64xf32, #ub>
    %one = arith.constant 1.0 : f32
    hivm.hir.vbrc ins(%one : f32) outs(%u!)
    scf.for %i = %c0 to %n step %c64 {
      %part = memref.reinterpret_cast %y to offset: [%i], sizes: [64], strides: [1]
            : memref<?xf32, #gm> to memref<64xf32, strided<[1], offset: ?>, #gm>
      hivm.hir.store ins(%u!) outs(%part!)
    }"""


def test_arrays_may_be_strided_read_only_or_the_same():
    a = np.asfortranarray(A)
    a.flags.writeable = False
    whole = np.zeros((4, 16), np.float32)
    assert ascend_sim.run(DOUBLE, a, whole[::-1, ::2]).written == (1,)
    np.testing.assert_array_equal(whole[::-1, ::2], 2 * A)
    assert not whole[:, 1::2].any()
    for both in (A.copy(), np.asfortranarray(A)):
        ascend_sim.run(DOUBLE, both, both)
        np.testing.assert_array_equal(both, 2 * A)


def test_overlapping_arguments_share_their_bytes():
    body = """%v = memref.load %b[%c0] : !b
        memref.store %v, %a[%c2] : !a
        %w = memref.load %b[%c1] : !b
        memref.store %w, %a[%c0] : !a"""
    data = np.arange(10, dtype=np.int32)
    text = kernel(body, a=data[:4], b=data[:4])
    ascend_sim.run(text, data[:4], data[1:5])
    assert data[:5].tolist() == [1, 1, 1, 3, 4]
    with pytest.raises(ValueError, match="overlaps argument 1"):
        ascend_sim.run(text, data[:8:2], data[2::2])
    with pytest.raises(ValueError, match="overlaps argument 1"):
        ascend_sim.run(text, data[2:6], data[2::2])
    with pytest.raises(ValueError, match="elements share memory"):
        ascend_sim.run(text, np.lib.stride_tricks.as_strided(data, (4,), (0,)), data[6:])
    assert data.tolist() == [1, 1, 1, 3, 4, 5, 6, 7, 8, 9]


def test_masked_elements_are_undefined_until_they_are_written():
    body = """%v = memref.load %b[%c0] : !b
        memref.store %v, %a[%c2] : !a"""
    a, b = np.ma.masked_all(4, np.int32), np.ma.array(np.int32([5, 6, 7, 8]), mask=[0, 1, 1, 1])
    text = kernel(body, a=a.data, b=b.data)
    ascend_sim.run(text, a, b)
    assert a.tolist() == [None, None, 5, None]
    with pytest.raises(ascend_sim.KernelFault, match="uninitialized"):
        ascend_sim.run(text, b, a)


def test_writing_a_read_only_array_is_refused_and_changes_nothing():
    y = np.zeros_like(A)
    y.flags.writeable = False
    with pytest.raises(ValueError, match=rf":{line_of(DOUBLE, 'hivm.hir.store')}:.*%gy.*read-only"):
        ascend_sim.run(DOUBLE, A, y)
    assert not y.any()


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((A,), TypeError, "takes 2 arguments"),
        ((A.astype(np.float64), A), TypeError, "float32, not float64"),
        ((A.astype(">f4"), A), TypeError, "float32"),
        ((A.tolist(), A), TypeError, "not list"),
        ((A[:3], A), ValueError, r"shape \(3, 8\)"),
    ],
)
def test_wrong_arguments_are_named(args, error, message):
    with pytest.raises(error, match=message):
        ascend_sim.run(DOUBLE, *args)


def test_scalars_must_fit_their_type():
    text = kernel("", scalars="%n: i8")
    ascend_sim.run(text, np.int64(-128))
    with pytest.raises(ValueError, match="cannot hold 256"):
        ascend_sim.run(text, 256)
    with pytest.raises(TypeError, match="needs an integer"):
        ascend_sim.run(text, 1.5)


def test_another_shape_of_as_many_elements_is_viewed_with_a_warning():
    y = np.zeros_like(A)
    assert [warning.kind for warning in ascend_sim.run(DOUBLE, A.reshape(2, 2, 8), y).warnings] == ["shape"]
    np.testing.assert_array_equal(y, 2 * A)
    with pytest.raises(ValueError, match="scrambled"):
        ascend_sim.run(DOUBLE, A.reshape(8, 4), y)


def test_tritons_hidden_arguments_are_supplied():
    y = np.zeros((2, 3, 16), np.int32)  # A cache line for each block.
    ids = ", ".join(f"%{name}: i32" for name in ("gx", "gy", "gz", "px", "py", "pz"))
    arguments = f"%lock: memref<?xi8>, %ws: memref<?xi8>, %y: memref<?xi32, #gm>, %base: i32, {ids}"
    body = """%row = arith.muli %px, %gy : i32
        %id = arith.addi %row, %py : i32
        %line = arith.index_cast %id : i32 to index
        %at = arith.muli %line, %c16 : index
        %v = arith.addi %id, %base : i32
        memref.store %v, %y[%at] : memref<?xi32, #gm>"""
    text = ALIASES + function(arguments, body, attributes="SyncBlockLockArgIdx = 0, WorkspaceArgIdx = 1")
    assert signature(text) == [("%y", "i32", (None,)), ("%base", "i32", None)]
    ascend_sim.run(text, y, 10, block_dim=(2, 3))
    assert y[..., 0].tolist() == [[10, 11, 12], [13, 14, 15]]


def test_the_workspace_is_as_large_as_its_host_function_says():
    host = """func.func @size(%n: index) -> index attributes {hacc.function_kind = #hacc.function_kind<HOST>,
        hacc.host_func_type = #hacc.host_func_type<infer_workspace_shape_function>} { return %n : index }\n"""
    arguments = "%ws: memref<?xi8, #gm> {hacc.arg_type = #hacc.arg_type<workspace>}, %n: index"
    body = "%v = arith.constant 1 : i8\nmemref.store %v, %ws[%c8] : memref<?xi8, #gm>"
    link = "hacc.infer_workspace_shape_function = #hacc.infer_workspace_shape_function<@size>"
    text = ALIASES + host + function(arguments, body, attributes=link)
    ascend_sim.run(text, 9)
    with pytest.raises(KernelFault, match="which has 8 bytes"):
        ascend_sim.run(text, 8)
    with pytest.raises(UnsupportedError, match="limit"):
        ascend_sim.run(text, 2**35)


def test_a_host_function_launches_kernels_in_turn():
    g = "memref<4x8xf32, #gm>"
    host = f"""func.func @main(%a: {g}, %y: {g})
        attributes {{hacc.function_kind = #hacc.function_kind<HOST>}} {{
        %between = memref.alloc() : {g}
        func.call @k(%a, %between) : ({g}, {g}) -> ()
        func.call @k(%between, %y) : ({g}, {g}) -> ()
        return
    }}"""
    y = np.zeros_like(A)
    with ascend_sim.record() as outer:
        with ascend_sim.record() as inner:
            ascend_sim.run(DOUBLE + host, A, y)
        ascend_sim.run(DOUBLE + host, A, A.copy(), entry="k")
    ascend_sim.run(DOUBLE, A, A.copy())
    np.testing.assert_array_equal(y, 4 * A)
    assert (len(inner), len(outer)) == (2, 3)


def test_several_entries_need_a_choice():
    text = ALIASES + function("", "", name="one") + function("", "", name="two")
    with pytest.raises(ValueError, match="one, two"):
        ascend_sim.run(text)
    with pytest.raises(ValueError, match="no function 'three'"):
        ascend_sim.run(text, entry="three")
    assert ascend_sim.run(text, entry="two").outputs == ()


def test_the_chip_comes_from_the_module_unless_given():
    body = "%big = memref.alloc() : memref<200000xi8, #ub>"
    text = ALIASES + f'module attributes {{tile.chip = "Ascend950PR_9589"}} {{ {function("", body)} }}'
    ascend_sim.run(text)
    with pytest.raises(KernelFault, match="196608"):
        ascend_sim.run(text, chip="910b1")
    with pytest.raises(ChipError, match="built-in"):
        ascend_sim.run(text.replace("Ascend950PR_9589", "mine.toml"))


def test_estimate_agrees_with_profile_without_knowing_the_arrays():
    text = kernel(FILL, scalars="%y: memref<?xf32, #gm>, %n: index")
    measured = ascend_sim.profile(text, np.zeros(6400, np.float32), 6400)
    estimated = ascend_sim.estimate(text, 6400)
    assert (estimated.time_us, estimated.gm_bytes) == (measured.time_us, 25600)


def test_estimate_takes_shapes_when_the_kernel_reads_them():
    text = kernel(f"%n = memref.dim %y, %c0 : memref<?xf32, #gm>\n{FILL}", scalars="%y: memref<?xf32, #gm>")
    assert ascend_sim.estimate(text, (128,)).gm_bytes == 512
    with pytest.raises(UnsupportedError, match="shape of %y"):
        ascend_sim.estimate(text)


def test_estimate_refuses_only_control_flow_that_needs_data():
    sizes = np.zeros(1, np.int64)
    load = """%v = memref.load %s[%c0] : !s
        %n = arith.index_cast %v : i64 to index
        memref.store %v, %s[%c0] : !s
    """
    assert ascend_sim.estimate(kernel(load, s=sizes)).time_us > 0
    text = kernel(load + FILL, scalars="%y: memref<?xf32, #gm>", s=sizes)
    with pytest.raises(UnsupportedError, match="a loop bound depends on the contents of %s") as caught:
        ascend_sim.estimate(text)
    assert caught.value.line == line_of(text, "scf.for")


def test_a_runaway_loop_stops_at_the_budget_and_progress_is_reported():
    text = kernel(BLOCK + "scf.for %i = %c0 to %n step %c1 {\n}", scalars="%n: index")
    with pytest.raises(UnsupportedError, match="max_instructions") as caught:
        ascend_sim.run(text, 2**62, max_instructions=50_000)
    assert caught.value.line == line_of(text, "scf.for")
    seen = []
    ascend_sim.run(text, 10_000, block_dim=6, progress=lambda done, total: seen.append((done, total)))
    assert (seen == sorted(seen), len(set(seen)) > 2, seen[-1]) == (True, True, (6, 6))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%m = memref.alloc() : memref<1000000000000xf32>\nhivm.hir.set_mask_norm", "limit"),
        ("".join(f"scf.for %i{n} = %c0 to %c1 step %c1 {{\n" for n in range(25)) + "}" * 25, "nested"),
        ('hivm.hir.custom "mine"', "outside code"),
        ('"mystery.op"() : () -> ()', "mystery.op"),
    ],
)
def test_what_cannot_be_simulated_is_refused_at_its_line(body, message):
    with pytest.raises(UnsupportedError, match=message) as caught:
        ascend_sim.run(kernel(body))
    assert caught.value.line > 1


def test_names_in_the_text_never_become_code():
    name = "x\\22); raise SystemExit #{0}"
    text = DOUBLE.replace("#ub>\n", f'#ub> loc("{name}"("{name}":1:1))\n', 1).replace("@k", f'@"{name}"')
    y = np.zeros_like(A)
    ascend_sim.run(text, A, y)
    np.testing.assert_array_equal(y, 2 * A)


def test_damaged_kernels_end_in_one_of_our_errors():
    body = """%s = memref.alloc() : memref<4x1xf32, #ub>
        hivm.hir.vreduce <sum> ins(%a!) outs(%s!) reduce_dims = [1]
        hivm.hir.vdiv ins(%a, %s : !a, !s) outs(%y!) broadcast = [1]"""
    written = in_ub(body, {"a": A}, {"y": A})
    rng, outcomes = python_random.Random(0), set()
    for text in (written, vendor.lower_hivm(written, planned=False).hivm) * 100:
        old, choices = rng.choice(
            [
                (r"constant \d+", [f"constant {value}" for value in (0, 4, -32, 196600, 2**40)]),
                (r"\b\d+x", ["", "0x", "1x", "5x", "?x", "2x3x"]),
                (r"f32", ["i1", "i8", "f16", "index"]),
                (r"\b(?:ub|gm)>", ["gm>", "ub>", "cc>"]),
            ]
        )
        old, new = rng.choice(re.findall(old, text[text.index("func.func") :])), rng.choice(choices)
        try:
            ascend_sim.run(text.replace(old, new, rng.choice([1, 2, -1])), A.copy(), A.copy())
        except (KernelFault, ParseError, UnsupportedError, ChipError) as error:
            outcomes.add(type(error))
        except (TypeError, ValueError) as error:
            assert "argument" in str(error)
    assert {KernelFault, ParseError} <= outcomes


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, ascend_sim; assert not {'numba', 'numpy', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
