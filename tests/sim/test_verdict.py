import pytest
from timing_kernels import cube_then_vector, gemm, sums_and_exps, vector_loop

from ascend_sim import estimate
from tools.calibration.hand_kernels import add, read_only


def exps(blocks, work=4800):
    return vector_loop("vexp", [0, 0x4000], times=work // blocks, blocks=blocks)


def big_gemm(**options):
    return gemm(3072, cores=(6, 4), K=2048, **options)


# kind: (a kernel that suffers from it, its fixed twin, the op that is to blame)
TWINS = {
    "single-buffered": (big_gemm(stages=1), big_gemm(), "nd2nz"),
    "late-copies": (sums_and_exps(sum_last=True), sums_and_exps(sum_last=False), "load"),
    "small-copies/rows": (big_gemm(depth=64), big_gemm(), "nd2nz"),
    "small-copies/whole": (add(3 << 17, 48, 128, stages=2), add(3 << 17, 48, 4096, stages=2), "load"),
    "unaligned-copies": (*(read_only("L1", 24, (1536, n), (64, 256)) for n in (4095, 4096)), "nd2nz"),
    "idle-cores": (exps(6), exps(48), None),
    "uneven-waves": (exps(50), exps(48), None),
    "many-waves": (exps(2400), exps(48), None),
    "scalar-fallback/loop": (add(3 << 16, 48, 1024, scalar=True), add(3 << 16, 48, 1024), "memref."),
    "scalar-fallback/library": (
        *(vector_loop("vadd", [0, 0x10100, 0x20000], dtype=t, times=20, blocks=48) for t in ("i64", "i32")),
        "vadd",
    ),
    "narrow-vectors": (
        vector_loop(
            "vreduce <max>|reduce_dims = [1]", [0, 0x10000], [(256, 16), (256, 1)], times=20, blocks=48
        ),
        vector_loop(
            "vreduce <max>|reduce_dims = [0]", [0, 0x10000], [(16, 256), (1, 256)], times=20, blocks=48
        ),
        "vreduce",
    ),
    "bank-conflicts": (
        *(vector_loop("vadd", [0, b, 0x20000], blocks=48) for b in (0x10000, 0x10100)),
        "vadd",
    ),
    "cross-core-stalls": (cube_then_vector(1), cube_then_vector(3), "sync_block_set"),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_problem_is_named_and_its_fixed_twin_is_cleared(name):
    kind, (text, fixed_text, op) = name.partition("/")[0], TWINS[name]
    suffering, fixed = estimate(text), estimate(fixed_text)
    [problem] = [problem for problem in suffering.problems if problem.kind == kind]
    assert problem.message in suffering.verdict
    if op:
        assert op in text.splitlines()[problem.line - 1]
        assert f"line {problem.line} " in problem.message
    assert kind not in [problem.kind for problem in fixed.problems]
    assert fixed.time_us < 0.9 * suffering.time_us


def test_a_late_copy_is_blamed_on_the_op_that_holds_it_back():
    text = sums_and_exps(sum_last=True)
    [line] = [n for n, op in enumerate(text.splitlines(), 1) if "vreduce" in op]
    assert f"The vreduce at line {line} of the HIVM holds up all later" in estimate(text).verdict


@pytest.mark.parametrize(
    ("op", "operands", "dtype", "advice"),
    [("vadd", 3, "i64", "Use 32 bits"), ("vflip|flip_axis = 0", 2, "f32", "gather with reversed indices")],
)
def test_the_advice_on_scalar_code_fits_the_op(op, operands, dtype, advice):
    assert (
        advice in estimate(vector_loop(op, [0, 0x10100, 0x20000][:operands], dtype=dtype, times=20)).verdict
    )


@pytest.mark.parametrize(
    ("text", "bound", "words"),
    [
        (gemm(1536, cores=(6, 3), K=2048, dtype="f32", depth=128, result="f32"), "cube", "mmadL1"),
        (big_gemm(depth=64), "MTE2", "128-byte rows"),
        (add(3 << 23, 48, 8192, stages=2), "memory", "HBM is busy"),
        (exps(48), "vector", "vexp"),
        (add(3 << 16, 48, 1024, scalar=True), "scalar", "sets the pace"),
        (exps(48, work=48), "launch", "Starting the kernel"),
    ],
    ids=lambda value: value[:12],
)
def test_the_bound_is_named(text, bound, words):
    profile = estimate(text)
    assert profile.bound == bound
    assert profile.verdict.lower().startswith(f"{bound.lower()}-bound. ")
    assert words in profile.verdict


@pytest.mark.parametrize(
    "text", [add(3 << 23, 48, 8192, stages=2), exps(48), big_gemm()], ids=["add", "exp", "gemm"]
)
def test_a_good_kernel_gets_no_advice(text):
    assert estimate(text).problems == []
