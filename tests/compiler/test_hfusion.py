"""HFusion and linalg, compiled: each op against NumPy, and whole graphs by four routes."""

import re

import numpy as np
import pytest
from kernel_checks import lowered_by_vendor
from tensor_cases import CASES, DEVICE, floats, integers

import ascend_sim
from ascend_sim import vendor
from ascend_sim.mlir import parse
from tilelang_ascend.cli import verify
from tilelang_ascend.frontends.hfusion.cpu import CpuProgram
from tilelang_ascend.frontends.hfusion.lowering import Settings, import_module, lower
from tilelang_ascend.options import make_options
from tools.hfusion_graphs import GRAPHS, problem

pytestmark = pytest.mark.filterwarnings("ignore:.*(scalar code|one column at a time)")


def compiled(text, **settings):
    return lower(import_module(parse(text, "k.mlir")), Settings(make_options(), **settings)).hivm


def on_cpu(text):
    (graph,) = import_module(parse(text))
    return CpuProgram(graph)


def launched(hivm, case, **options):
    outputs = case.outputs()
    ascend_sim.run(hivm, *case.inputs, *outputs, **options)
    return outputs


# Compiling takes time, so leave out the cases that take the same path as another.
ALIKE = re.compile(
    r"store (?!add)|cumprod . false|cumsum . true|reduce_with_index m..(ui)? false|compare v.. i32"
)


@pytest.mark.parametrize("name", [name for name in CASES if not ALIKE.match(name) or " max false" in name])
def test_op_gives_numpys_values(name):
    case = CASES[name]
    outputs = [np.zeros(expected.shape, expected.dtype) for expected in case.expected]
    ascend_sim.run(compiled(case.text), *case.inputs, *outputs)
    case.check(outputs)


@pytest.mark.parametrize(
    "name",
    [
        *("compare vne f32", "hfusion maxnumf", "hfusion lgamma", "hfusion sqrt bf16", "hfusion ceildivui"),
        *("cast odd to f16", "cast that saturates", "isinf", "sort with indices", "group_matmul"),
        *("cumprod 0 true", "reduce_with_index maxui false", "reduce to a value and its index"),
    ],
)
def test_op_gives_numpys_values_on_the_cpu(name):
    case = CASES[name]
    case.check(on_cpu(case.text)(*case.inputs))


# The vendor's compiler refuses the first three, and lets the last one's vector cores race.
BEYOND_THE_VENDOR = {"masked", "mlp", "cumulative_softmax", "linear_relu"}


@pytest.mark.parametrize("name", GRAPHS)
def test_four_routes_agree(name):
    case = problem(name, 52, 192)
    case.check(ascend_sim.run(case.text, *case.inputs).outputs)
    case.check(on_cpu(case.text)(*case.inputs))
    ours = compiled(case.text)
    with ascend_sim.record() as launches:
        case.check(launched(ours, case))
    assert len(launches) == 1
    case.check(launched(lowered_by_vendor(ours, planned=True), case))
    if name not in BEYOND_THE_VENDOR:
        case.check(launched(vendor.lower_tensor(case.text, block_dim=8).hivm, case))


@pytest.mark.parametrize("name", ["softmax", "add_layer_norm", "concat", "transposed_add"])
def test_intermediates_stay_on_chip(name):
    assert "workspace" not in compiled(problem(name, 512, 1024).text)


@pytest.mark.parametrize("name", ["dynamic_softmax", "mlp", "cumulative_softmax"])
def test_one_kernel_serves_all_run_time_sizes(name):
    hivm = compiled(problem(name, 9, 64).text, block_dim=6)
    for rows in (1, 300):
        case = problem(name, rows, 64)
        case.check(launched(hivm, case))


@pytest.mark.parametrize(("name", "count"), [("mlp", 2), ("cumulative_softmax", 3), ("bias_relu", 1)])
def test_a_host_function_launches_its_kernels(name, count):
    case = problem(name, 40, 64, kind="HOST")
    hivm = compiled(case.text)
    with ascend_sim.record() as launches:
        case.check(launched(hivm, case))
    assert len(launches) == count


@pytest.mark.parametrize(
    ("name", "block_dim", "blocks"), [("softmax", 1, 1), ("add", 40, 40), ("linear_relu", 20, 10)]
)
def test_block_dim_counts_vector_cores(name, block_dim, blocks):
    case = problem(name, 100, 64)
    hivm = compiled(case.text, block_dim=block_dim)
    assert f"hacc.block_dim = {blocks} : i64" in hivm
    case.check(launched(hivm, case))


@pytest.mark.parametrize("name", ["matmul", "linear_relu"])
def test_a_matmul_can_be_left_to_the_vendors_library(name):
    case = problem(name, 48, 64)
    hivm = compiled(case.text, global_matmul=True)
    assert "hivm.hir.matmul" in hivm and "mmadL1" not in hivm
    case.check(launched(hivm, case))
    vendor.lower_hivm(hivm, planned=True)


@pytest.mark.parametrize("rows", [512, 499])
def test_a_long_sum_is_shared_among_the_cores(rows):
    case = problem("total", rows, 512)
    hivm = compiled(case.text)
    assert "hacc.block_dim = 48" in hivm
    case.check(launched(hivm, case))


def function(arguments, body, results=""):
    return f"func.func @f({arguments}) -> ({results}) {DEVICE} {{\n{body}\n}}"


@pytest.mark.parametrize(("axis", "shape"), [(1, (2, 5000)), (0, (700, 12))])
def test_a_scan_carries_its_total_from_tile_to_tile(axis, shape):
    type = "tensor<?x?xf32>"
    body = (
        f"%0 = hfusion.cumprod %x : {type} cum_dims = [{axis}] reverse = true -> {type}\nreturn %0 : {type}"
    )
    x, y = floats(shape, 0.99, 1.01), np.zeros(shape, np.float32)
    ascend_sim.run(compiled(function(f"%x: {type}", body, type)), x, y)
    np.testing.assert_allclose(y, np.flip(np.flip(x, axis).astype(float).cumprod(axis), axis), 1e-4)


def test_memref_arguments_are_updated_in_order():
    body = """%t = bufferization.to_tensor %m restrict : memref<64xi32>
    %r = hfusion.flip %t : tensor<64xi32> flip_axis = 0 -> tensor<64xi32>
    %old = hfusion.atomic_rmw ins(%r : tensor<64xi32>) outs(%m : memref<64xi32>) atomic_kind = <add>
      -> tensor<64xi32>
    hfusion.store {atomic_kind = #hfusion.atomic_kind<max>} ins(%a : memref<64xi32>) outs(%m : memref<64xi32>)
    return %old : tensor<64xi32>"""
    text = function("%a: memref<64xi32>, %m: memref<64xi32>", body, "tensor<64xi32>")
    a, before, returned = integers((64,)), integers((64,)), np.zeros(64, np.int32)
    memory = before.copy()
    ascend_sim.run(compiled(text), a, memory, returned)
    np.testing.assert_array_equal(returned, before)
    np.testing.assert_array_equal(memory, np.maximum(before + before[::-1], a))


def test_loops_are_unrolled_and_calls_inlined():
    type, x, y = "tensor<40xf32>", floats((40,)), np.zeros(40, np.float32)
    helper = (
        f"func.func private @g(%a: {type}) -> {type} {{ %0 = arith.addf %a, %a : {type} return %0 : {type} }}"
    )
    body = f"""%c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %0 = scf.for %i = %c1 to %c4 step %c1 iter_args(%v = %x) -> {type} {{
      %1 = func.call @g(%v) : ({type}) -> {type}
      scf.yield %1 : {type}
    }}
    return %0 : {type}"""
    ascend_sim.run(compiled(helper + function(f"%x: {type}", body, type)), x, y)
    np.testing.assert_array_equal(y, 8 * x)


def test_a_failed_assertion_stops_the_kernel():
    hivm = compiled(function("%x: tensor<8xi32>", 'hfusion.assert "no zeros" %x : tensor<8xi32>\nreturn'))
    ascend_sim.run(hivm, np.arange(1, 9, dtype=np.int32))
    with pytest.raises(ascend_sim.KernelFault, match="no zeros"):
        ascend_sim.run(hivm, np.arange(8, dtype=np.int32))


VECTOR, MATRIX = "tensor<?xf32>", "tensor<?x?xf32>"
WINDOW = f"""linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
  affine_map<(i, j) -> (i + j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i)>]}}
  ins(%a, %b : {VECTOR}, {VECTOR}) outs(%c : {VECTOR}) {{
  ^bb0(%x: f32, %y: f32, %sum: f32):
    %0 = arith.addf %sum, %x : f32
    linalg.yield %0 : f32
  }} -> {VECTOR}"""
# The op, its result's shape, arguments that suit it, and ones that do not. A tuple is a tensor's shape.
RUN_TIME_SIZES = {
    "add": (f"arith.addf %a, %b : {VECTOR}", (8,), [(8,), (8,)], [(8,), (9,)]),
    "matmul": (
        f"linalg.matmul ins(%a, %b : {MATRIX}, {MATRIX}) outs(%c : {MATRIX}) -> {MATRIX}",
        (4, 5),
        [(4, 8), (8, 5), (4, 5)],
        [(4, 8), (9, 5), (4, 5)],
    ),
    "destination": (
        f"linalg.softmax dimension(0) ins(%a : {VECTOR}) outs(%b : {VECTOR}) -> {VECTOR}",
        (8,),
        [(8,), (8,)],
        [(8,), (5,)],
    ),
    "split axis": (
        f"tensor.expand_shape %a [[0, 1]] output_shape [%b, %c] : {VECTOR} into {MATRIX}",
        (4, 2),
        [(8,), 4, 2],
        [(8,), 3, 2],
    ),
    "slice": (
        f"tensor.extract_slice %a[%b] [%c] [1] : {VECTOR} to {VECTOR}",
        (4,),
        [(8,), 4, 4],
        [(8,), 5, 4],
    ),
    "pairs": (f"hfusion.deinterleave %a channel<0> : {VECTOR} -> {VECTOR}", (4,), [(8,)], [(9,)]),
    "window": (WINDOW, (8,), [(10,), (3,), (8,)], [(9,), (3,), (8,)]),
}


@pytest.mark.parametrize(("name", "kind"), [*((name, "DEVICE") for name in RUN_TIME_SIZES), ("add", "HOST")])
def test_run_time_sizes_that_do_not_suit_an_op_are_a_fault_at_its_line(name, kind):
    op, shape, good, bad = RUN_TIME_SIZES[name]
    types = ["index" if isinstance(x, int) else (VECTOR, MATRIX)[len(x) - 1] for x in (*good, shape)]
    arguments = ", ".join(f"%{letter}: {type}" for letter, type in zip("abc", types[:-1], strict=False))
    text = function(arguments, f"%r = {op}\nreturn %r : {types[-1]}", types[-1]).replace("DEVICE", kind)
    good, bad = ([x if isinstance(x, int) else floats(x) for x in each] for each in (good, bad))
    hivm, result = compiled(text), np.zeros(shape, np.float32)
    ascend_sim.run(hivm, *good, result)
    np.testing.assert_allclose(result, ascend_sim.run(text, *good).outputs[0], 1e-5, 1e-5)
    if name == "split axis":  # The default sizes do not suit it.
        verify.compiled(text, "k.mlir", import_module(parse(text))[0], hivm)
    with pytest.raises(ascend_sim.KernelFault, match="line 2"):
        ascend_sim.run(text, *bad)
    with pytest.raises(ascend_sim.KernelFault, match=rf"for {op.split()[0]}\s+k\.mlir:2"):
        ascend_sim.run(hivm, *bad, result)
    with pytest.raises(ascend_sim.KernelFault, match="to take the result"):
        ascend_sim.run(hivm, *good, np.zeros([size + 1 for size in shape], np.float32))


def test_undefined_elements_are_not_zeros():
    type, y = "tensor<8xf32>", np.zeros(8, np.float32)
    body = f"%e = tensor.empty() : {type}\n%0 = arith.addf %x, %e : {type}\nreturn %0 : {type}"
    with pytest.warns(UserWarning, match="nothing has written"):
        ascend_sim.run(compiled(function(f"%x: {type}", body, type)), floats((8,)), y)
    assert np.isnan(y).all()


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("%0 = math.ctpop %i : tensor<8xi32>", ascend_sim.UnsupportedError, "cannot be compiled"),
        ("%0 = arith.addf %i, %i : tensor<8xi32>", ascend_sim.ParseError, "takes floats"),
        ("%0 = tensor.empty(%loaded) : tensor<?xf32>", ascend_sim.UnsupportedError, "depends on"),
        (
            "%0 = tensor.extract_slice %i[6] [4] [1] : tensor<8xi32> to tensor<4xi32>",
            ascend_sim.ParseError,
            "not fit",
        ),
        ("scf.for %k = %c0 to %n step %n { }", ascend_sim.UnsupportedError, "constant bounds"),
    ],
)
def test_what_cannot_be_compiled_is_refused_at_its_line(line, error, words):
    body = (
        f"%c0 = arith.constant 0 : index\n%loaded = tensor.extract %s[%c0] : tensor<1xindex>\n{line}\nreturn"
    )
    with pytest.raises(error, match=rf"k\.mlir:4:.*{words}"):
        compiled(function("%i: tensor<8xi32>, %s: tensor<1xindex>, %n: index", body))
