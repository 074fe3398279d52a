"""The Ascend 950: vector functions, the paths between its cores, and 8- and 4-bit floats."""

import importlib
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from kernel_checks import check_kernel, lowered_by_vendor
from op_bench import Bench, exact, values

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import vendor
from examples import flash_attention, gemm_mxfp8, softmax, softmax_registers
from tilelang_ascend.tile_ir import Space
from tilelang_ascend.tile_ir.numbers import numpy_type

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.errors.KernelWarning")

CHIP = "Ascend950PR_9589"
FP8 = ["float8_e4m3fn", "float8_e5m2"]
SOURCES = {path.stem: path.read_text() for path in (Path(__file__).parents[2] / "examples").glob("*.py")}
PORTABLE = sorted(name for name, text in SOURCES.items() if "def problem(" in text and "CHIP =" not in text)


@pytest.mark.parametrize("name", PORTABLE)
def test_an_example_runs_unchanged(name):
    example = importlib.import_module(f"examples.{name}")
    func, inputs = example.problem(**example.RAGGED)
    kernel = tla.compile(func, out_idx=[-1], chip=CHIP)
    np.testing.assert_allclose(exact(kernel(*inputs)), example.reference(*inputs), **example.TOLERANCE)
    lowered_by_vendor(kernel.get_kernel_source(), True, CHIP)


def test_fusion_is_predicted_faster_and_changes_no_bit():
    func, inputs = softmax.problem(M=256, N=1024)
    fused, apart = (
        tla.compile(func, out_idx=[-1], chip=CHIP, pass_configs={"ascend.enable_optimizer": is_on})
        for is_on in (True, False)
    )
    assert fused.get_kernel_source().count("func.call") < apart.get_kernel_source().count("func.call")
    assert fused.estimate().time_us < apart.estimate().time_us
    np.testing.assert_array_equal(fused(*inputs), apart(*inputs))


def test_a_dense_tile_of_ragged_rows_is_narrowed_beside_a_reduction():
    @T.prim_func
    def kernel(X: T.Tensor((5, 24)), Sums: T.Tensor((5, 1)), Y: T.Tensor((5, 24), "float16")):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub((5, 24), "float32"), T.alloc_ub((5, 24), "float16")
            sums = T.alloc_ub((5, 1), "float32")
            T.copy(X, x)
            T.reduce_sum(x, sums, dim=1)
            T.vcast(x, y)
            T.copy(sums, Sums)
            T.copy(y, Y)

    x = np.arange(120, dtype=np.float32).reshape(5, 24)
    check_kernel(kernel, [x, np.zeros((5, 1), np.float32)], x, chip=CHIP)


def test_a_mixed_kernel_needs_no_workspace():
    func, _ = flash_attention.problem(**flash_attention.RAGGED)
    assert "workspace" in tla.lower(func, chip="Ascend910B1")
    assert "workspace" not in tla.lower(func, chip=CHIP)


def nearest_code(x, dtype):
    """The nearest in the table of all values, ties to the even code. One step past the top overflows."""
    table = np.arange(128, dtype=np.uint8).view(numpy_type(dtype)).astype(np.float64)
    finite = table[np.isfinite(table)]
    steps = np.append(finite, 2 * finite[-1] - finite[-2])
    distance = np.abs(np.minimum(np.abs(x), steps[-1])[:, None] - steps)
    is_nearest = distance == distance.min(axis=1, keepdims=True)
    code = np.argmax(is_nearest * (2 - np.arange(len(steps)) % 2), axis=1)
    return np.copysign(table[code], x)


@pytest.mark.parametrize("dtype", FP8)
def test_fp8_converts_every_code_and_rounds_ties_and_overflow(dtype):
    bench, codes = Bench(CHIP), np.arange(256, dtype=np.uint8).view(numpy_type(dtype))
    for target in ("float32", "bfloat16"):
        wide = bench.tile(np.zeros(256, numpy_type(target)))
        bench.op("cast", bench.tile(codes), out=wide)
        bench.expect(f"to {target}", wide, exact(codes))
    exacts = np.unique(exact(codes)[np.isfinite(exact(codes))])
    top = exacts[-1] + (exacts[-1] - exacts[-2]) / 2
    ties = np.append((exacts[1:] + exacts[:-1]) / 2, [top, -top]).astype(np.float32)
    x = np.concatenate([exacts, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [1e9]])
    narrow, back = bench.tile(np.zeros(len(x), codes.dtype)), bench.tile(np.zeros(len(x), np.float32))
    bench.op("cast", bench.tile(x.astype(np.float32)), out=narrow)
    bench.expect("keeps the codes in memory", bench.part(narrow, slice(0, len(exacts))), exacts)
    bench.op("cast", narrow, out=back)
    bench.expect("rounds", back, nearest_code(x, dtype))
    bench.check()


@pytest.mark.parametrize("dtype", FP8)
def test_fp8_gemm_in_every_orientation(dtype):
    rng, bench = np.random.default_rng(0), Bench(CHIP)
    for a_transpose, b_transpose in np.ndindex(2, 2):
        left, right = (values(rng, shape, "int32", -4, 4) for shape in ((20, 70), (70, 40)))
        a, b = (
            bench.tile((x.T.copy() if is_turned else x).astype(numpy_type(dtype)), Space.L1)
            for x, is_turned in ((left, a_transpose), (right, b_transpose))
        )
        c = bench.tile(np.zeros((20, 40), np.float32), Space.L0C)
        turns = {"a_transpose": bool(a_transpose), "b_transpose": bool(b_transpose)}
        bench.op("gemm", a, b, out=c, params=(True, 20, 70, 40), **turns)
        bench.expect(str(turns), c, left @ right)
    bench.check()


def test_mxfp4_gemm_on_every_code():
    @T.prim_func
    def main(
        A: T.Tensor((32, 64), "uint8"),
        B: T.Tensor((64, 32), "uint8"),
        SA: T.Tensor((32, 4), "uint8"),
        SB: T.Tensor((32, 4), "uint8"),
        C: T.Tensor((32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True):
            a, b = T.alloc_shared((32, 64), "uint8"), T.alloc_shared((64, 32), "uint8")
            sa, sb = T.alloc_shared((32, 4), "uint8"), T.alloc_shared((32, 4), "uint8")
            c = T.alloc_fragment((32, 32), "float32")
            for source, tile in ((A, a), (B, b), (SA, sa), (SB, sb)):
                T.copy(source, tile)
            T.gemm_mx(a, b, c, sa, sb)
            T.copy(c, C)

    def decoded(packed, scales):
        halves = np.stack([packed & 15, packed >> 4], axis=-1).reshape(32, 128)
        return halves.view(ml_dtypes.float4_e2m1fn).astype(np.float64) * 2.0 ** (scales - 127.0).repeat(
            32, axis=1
        )

    rng = np.random.default_rng(1)
    a, b = (values(rng, (32, 64), "uint8") for _ in range(2))
    sa, sb = (values(rng, (32, 4), "uint8", 125, 129) for _ in range(2))
    check_kernel(main, [a, b.T.copy(), sa, sb], decoded(a, sa) @ decoded(b, sb).T, chip=CHIP)


def test_the_vendors_mx_product_is_not_told_whether_to_accumulate():
    """When a later release passes it the op's `init`, T.gemm_mx can take an initC."""
    text = tla.lower(gemm_mxfp8.problem(**gemm_mxfp8.RAGGED)[0], chip=CHIP)
    lowered = vendor.lower_hivm(text, planned=True, chip=CHIP).std
    (call,) = (line for line in lowered.splitlines() if "call @mmadmxL1" in line)
    assert re.search(r"mmadmxL1.*\bi1\b", text) and not re.search(r"\bi1\b", call)


def test_older_chips_refuse_what_they_lack_by_name():
    for example, name in [(gemm_mxfp8, "float8_e4m3fn"), (softmax_registers, "T.vf")]:
        with pytest.raises(tla.CompileError, match=f"Ascend910B1 has no .*{name}"):
            tla.lower(example.problem(**example.RAGGED)[0], chip="Ascend910B1")


def in_registers(body, lanes=64):
    @T.prim_func
    def main(X: T.Tensor((2, 100), "float32"), Y: T.Tensor((2, 100), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((2, 100), "float32")
            T.copy(X, x)
            with T.vf(lanes):
                body(x, T.alloc_reg("float32"))
            T.copy(x, Y)

    return main


def test_a_hand_written_function_may_use_expanded_ops_and_masks():
    @T.macro
    def body(x, v):
        for j in T.serial(0, 100, 64):
            T.vload(x[1, j], v, 100 - j)
            T.vtanh(v, v)
            T.vmul(v[0:10], x[0, 0], v[0:10])
            T.vstore(v, x[1, j], 100 - j)

    x = values(np.random.default_rng(2), (2, 100), "float32")
    wanted = np.stack([exact(x[0]), np.tanh(exact(x[1])) * np.where(np.arange(100) % 64 < 10, x[0, 0], 1)])
    check_kernel(in_registers(body), [x], wanted, rtol=2e-6, chip=CHIP)


@pytest.mark.parametrize(
    ("body", "lanes", "message"),
    [
        (lambda x, v: T.vexp(x, x), 64, "neither a register"),
        (lambda x, v: T.vload(x[0, 0], v), 64, "stores nothing"),
        (lambda x, v: T.vstore(v, x[0, 0], 100), 128, "do not fit a register"),
        (lambda x, v: T.flip(v, x[0, 0:64]), 64, "cannot be done in registers"),
        (lambda x, v: T.vmul(v, v[0] + 1, x[0, 0:64]), 64, "cannot be read as a scalar"),
    ],
)
def test_a_mistake_in_a_vector_function_is_refused(body, lanes, message):
    with pytest.raises(tla.CompileError, match=message):
        tla.lower(in_registers(body, lanes), chip=CHIP)
