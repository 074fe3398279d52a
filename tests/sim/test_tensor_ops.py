"""Tensor-level IR, run as written."""

import re

import numpy as np
import pytest
from tensor_cases import ATOMICS, CASES, DEVICE, floats, integers

import ascend_sim
from tools.vendor_checks import generic_form

HFUSION_OPS = (
    "arange assert atomic_cas atomic_rmw atomic_xchg barrier bitcast cast compare cumprod cumsum "
    "deinterleave elemwise_binary elemwise_unary flip gather group_matmul histogram interleave isfinite "
    "isinf isnan load mulext print reduce_with_index select sort store symbolic_dim"
)


@pytest.mark.parametrize("name", CASES)
def test_op_gives_numpys_values(name):
    case = CASES[name]
    case.check(ascend_sim.run(case.text, *case.inputs).outputs)


def test_the_cases_cover_all_30_hfusion_ops():
    used = {name for case in CASES.values() for name in re.findall(r"(?<!#)hfusion\.(\w+)", case.body)}
    assert used == {*HFUSION_OPS.split(), "erfinv"}


def test_the_vendor_accepts_the_cases_and_its_generic_form_runs_too():
    # The manual defines this form, but release 1.2 refuses it.
    cases = [case for name, case in CASES.items() if name != "deinterleave all"]
    modules = []
    for number, case in enumerate(cases):
        text = re.sub(r"!([ar]\d)", rf"!c{number}\1", case.text)
        modules.append(text.replace("@case", f"@case{number}"))
    generic = generic_form("\n".join(modules))
    for number, case in enumerate(cases):
        case.check(ascend_sim.run(generic, *case.inputs, entry=f"case{number}").outputs)


def run(arguments, body, *inputs, results="", **options):
    text = f"func.func @f({arguments}) -> ({results}) {DEVICE} {{\n{body}\n}}"
    generic_form(text)
    return ascend_sim.run(text, *inputs, **options).outputs


@pytest.mark.parametrize("kind", ATOMICS)
def test_an_atomic_updates_a_memref_and_returns_its_old_values(kind):
    new, memory = integers((16,)), integers((16,))
    old = memory.copy()
    body = f"""%0 = hfusion.atomic_rmw ins(%new : tensor<16xi32>) outs(%m : memref<16xi32>)
      atomic_kind = <{kind}> -> tensor<16xi32>
    return %0 : tensor<16xi32>"""
    (returned,) = run("%new: tensor<16xi32>, %m: memref<16xi32>", body, new, memory, results="tensor<16xi32>")
    np.testing.assert_array_equal(returned, old)
    np.testing.assert_array_equal(memory, ATOMICS[kind](old, new))


def test_blocks_may_add_atomically_but_not_plainly():
    arguments = "%a: memref<16xf32>, %m: memref<16xf32>"
    a, total = floats((16,)), np.zeros(16, np.float32)
    store = "hfusion.store {atomic_kind = #hfusion.atomic_kind<add>} ins(%a : memref<16xf32>)"
    run(arguments, f"{store} outs(%m : memref<16xf32>)\nreturn", a, total, block_dim=4)
    np.testing.assert_allclose(total, 4 * a, 1e-6)
    plain = "linalg.add ins(%a, %m : memref<16xf32>, memref<16xf32>) outs(%m : memref<16xf32>)\nreturn"
    with pytest.raises(ascend_sim.KernelFault, match="race"):
        run(arguments, plain, a, total, block_dim=4)


TAIL = """%e = tensor.empty() : tensor<16xf32>
%v = memref.subview %a[0] [%n] [1] : memref<16xf32> to memref<?xf32, strided<[1]>>
%t = bufferization.to_tensor %v restrict : memref<?xf32, strided<[1]>>
%0 = tensor.insert_slice %t into %e[0] [%n] [1] : tensor<?xf32> into tensor<16xf32>
%1 = COMPUTE
%2 = tensor.extract_slice %1[0] [%m] [1] : tensor<16xf32> to tensor<?xf32>
%w = memref.subview %b[0] [%m] [1] : memref<16xf32> to memref<?xf32, strided<[1]>>
bufferization.materialize_in_destination %2 in writable %w
  : (tensor<?xf32>, memref<?xf32, strided<[1]>>) -> ()
return"""


@pytest.mark.parametrize(
    ("compute", "reference"),
    [
        ("math.exp %0 : tensor<16xf32>", np.exp),
        ("hivm.hir.vexp ins(%0 : tensor<16xf32>) outs(%e : tensor<16xf32>) -> tensor<16xf32>", np.exp),
        ("hfusion.cumsum %0 : tensor<16xf32> cum_dims = [0] reverse = false -> tensor<16xf32>", np.cumsum),
    ],
)
def test_undefined_lanes_are_a_fault_only_once_they_are_stored(compute, reference):
    arguments = "%a: memref<16xf32>, %b: memref<16xf32>, %n: index, %m: index"
    a, b = floats((16,)), np.zeros(16, np.float32)
    run(arguments, TAIL.replace("COMPUTE", compute), a, b, 10, 10)
    np.testing.assert_allclose(b, np.r_[reference(a[:10]), np.zeros(6)], 1e-5, 1e-6)
    with pytest.raises(ascend_sim.KernelFault) as caught:
        run(arguments, TAIL.replace("COMPUTE", compute), a, b, 10, 11)
    assert caught.value.findings[0].kind == "uninitialized"


def test_returning_undefined_lanes_is_a_fault():
    with pytest.raises(ascend_sim.KernelFault, match="uninitialized"):
        run("", "%e = tensor.empty() : tensor<4xf32>\nreturn %e : tensor<4xf32>", results="tensor<4xf32>")


@pytest.mark.parametrize(
    ("op", "index"),
    [
        ("tensor.extract %t[%i] : tensor<?xf32>", -1),
        ("tensor.extract %t[%i] : tensor<?xf32>", 8),
        ("tensor.extract_slice %t[%i] [4] [1] : tensor<?xf32> to tensor<4xf32>", 5),
        ("tensor.cast %t : tensor<?xf32> to tensor<4xf32>", 0),
        ("tensor.empty(%i) : tensor<?xf32>", -2),
        ("arith.addf %t, %u : tensor<?xf32>", 0),
        ("tensor.expand_shape %t [[0, 1]] output_shape [%i, 2] : tensor<?xf32> into tensor<?x2xf32>", 3),
    ],
)
def test_wrong_sizes_and_indices_are_faults(op, index):
    with pytest.raises(ascend_sim.KernelFault) as caught:
        run(
            "%t: tensor<?xf32>, %u: tensor<?xf32>, %i: index",
            f"%0 = {op}\nreturn",
            floats((8,)),
            floats((1,)),
            index,
        )
    assert caught.value.findings[0].kind == "out-of-bounds"


def test_a_huge_tensor_is_refused():
    with pytest.raises(ascend_sim.UnsupportedError, match="limit"):
        run("", "%0 = tensor.empty() : tensor<1000000x1000000xf32>\nreturn")


def test_a_matmul_in_vector_ops_with_ragged_edges():
    a, b, c = floats((10, 20)), floats((20, 12)), np.zeros((10, 12), np.float32)
    body = """%c0 = arith.constant 0 : index
    %c8 = arith.constant 8 : index
    %c10 = arith.constant 10 : index
    %c20 = arith.constant 20 : index
    %z = arith.constant 0.0 : f32
    %zeros = vector.splat %z : vector<8x16xf32>
    scf.for %i = %c0 to %c10 step %c8 {
      %sum = scf.for %k = %c0 to %c20 step %c8 iter_args(%acc = %zeros) -> vector<8x16xf32> {
        %x = vector.transfer_read %a[%i, %k], %z : memref<10x20xf32>, vector<8x8xf32>
        %y = vector.transfer_read %b[%k, %c0], %z {permutation_map = affine_map<(k, n) -> (n, k)>}
          : memref<20x12xf32>, vector<16x8xf32>
        %0 = vector.contract {iterator_types = ["parallel", "parallel", "reduction"], indexing_maps = [
          affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]}
          %x, %y, %acc : vector<8x8xf32>, vector<16x8xf32> into vector<8x16xf32>
        scf.yield %0 : vector<8x16xf32>
      }
      vector.transfer_write %sum, %c[%i, %c0] : vector<8x16xf32>, memref<10x12xf32>
    }
    return"""
    run("%a: memref<10x20xf32>, %b: memref<20x12xf32>, %c: memref<10x12xf32>", body, a, b, c)
    np.testing.assert_allclose(c, a.astype(float) @ b, 1e-5, 1e-5)


def test_masked_vector_ops_touch_only_their_lanes():
    a, b = floats((5,)), np.full(8, 9, np.float32)
    body = """%c0 = arith.constant 0 : index
    %z = arith.constant dense<0.0> : vector<8xf32>
    %mask = vector.create_mask %n : vector<8xi1>
    %0 = vector.maskedload %a[%c0], %mask, %z : memref<5xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
    %1 = vector.fma %0, %0, %0 : vector<8xf32>
    vector.maskedstore %b[%c0], %mask, %1 : memref<8xf32>, vector<8xi1>, vector<8xf32>
    %2 = vector.mask %mask { vector.reduction <mul>, %0 : vector<8xf32> into f32 } : vector<8xi1> -> f32
    %3 = vector.outerproduct %0, %1 : vector<8xf32>, vector<8xf32>
    %4 = vector.transpose %3, [1, 0] : vector<8x8xf32> to vector<8x8xf32>
    %5 = vector.multi_reduction <add>, %4, %z [1] : vector<8x8xf32> to vector<8xf32>
    %6 = vector.extract %5[2] : f32 from vector<8xf32>
    return %2, %6 : f32, f32"""
    arguments = "%a: memref<5xf32>, %b: memref<8xf32>, %n: index"
    outputs = run(arguments, body, a, b, 5, results="f32, f32")
    np.testing.assert_allclose(b, np.r_[a * a + a, 9, 9, 9], 1e-6, 1e-6)
    np.testing.assert_allclose(outputs, [a.prod(), a.sum() * (a * a + a)[2]], 1e-5)
    with pytest.raises(ascend_sim.KernelFault, match="out-of-bounds"):
        run(arguments, body, a, b, 6, results="f32, f32")
