"""Kernels that users have reported as slow: the prediction must show it, and say where."""

import re

import pytest
from kernel_text import FIRST_LINE, kernel_from

import tilelang_ascend as tla
from ascend_sim.report.listing import listings
from examples import flash_attention, gemm

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")


def estimate(body, shape, dtype="float32", blocks=1, out=None):
    func = kernel_from(body, {"X": (shape, dtype), "Out": (out or shape, dtype)}, blocks)
    return tla.compile(func).estimate()


def problems(profile):
    return {problem.kind: problem for problem in profile.problems}


def test_narrow_rows_are_noted_at_their_copy():
    body = """
        for k in T.serial(8):
            x, y = T.alloc_ub((1024, 8), "float32"), T.alloc_ub((1024, 1), "float32")
            T.copy(X[k * 1024, 0], x)
            T.reduce_sum(x, y)
            T.copy(y, Out[k * 1024, 0])
    """
    note = problems(estimate(body, (8192, 8)))["small-copies"]
    assert note.line == FIRST_LINE + 4 and "4-byte rows" in note.message


def test_the_stall_of_a_barrier_is_charged_to_its_line():
    body = """
        for k in T.serial(16):
            x = T.alloc_ub((8192,), "float32")
            T.copy(X[k, :], x)
            {}
            Out[k] = 1
    """
    plain, barred = (
        estimate(body.format(line), (16, 8192), out=(16,)) for line in ("pass", "T.pipe_barrier('PIPE_ALL')")
    )
    assert barred.time_us > plain.time_us
    # The report's table of the source: line, critical path, busy and stalled microseconds.
    listing = listings(barred._timeline.launch, barred._spots).partition("HIVM:")[0]
    rows = re.findall(r"<tr><td>(\d+)</td><td[^>]*>[^<]*</td><td>[^<]*</td><td>([\d.]+)</td>", listing)
    line, stalled = max(rows, key=lambda row: float(row[1]))
    assert int(line) == FIRST_LINE + 3 and float(stalled) > 0.5 * barred.time_us


def test_a_second_buffer_shows_as_overlap():
    body = """
        for k in T.Pipelined(32, num_stages={}):
            x, y = T.alloc_ub((8192,), "float32"), T.alloc_ub((8192,), "float32")
            T.copy(X[k, :], x)
            T.vexp(x, y)
            T.vmul(x, y, y)
            T.copy(y, Out[k, :])
    """
    one, two = (estimate(body.format(stages), (32, 8192)) for stages in (1, 2))
    busy = [sum(p.utilization[pipe] for pipe in ("aiv_mte2", "aiv_vec", "aiv_mte3")) for p in (one, two)]
    assert two.time_us < 0.8 * one.time_us and busy[1] > 1.25 * busy[0]
    assert problems(one)["single-buffered"].line in (FIRST_LINE + 2, FIRST_LINE + 5)
    assert "single-buffered" not in problems(two)


def test_gemm_variants_are_ranked_and_the_slow_ones_limit_is_named():
    tilings = [(64, 64, 64, 1), (128, 256, 256, 1), (128, 256, 256, 2)]
    kernels = [
        tla.compile(gemm.matmul(1536, 2048, 2048, m, n, k, stages=stages)) for m, n, k, stages in tilings
    ]
    naive, larger, tuned = (kernel.estimate() for kernel in kernels)
    assert naive.time_us > 3 * tuned.time_us and naive.time_us > larger.time_us > tuned.time_us
    assert naive.bound == "MTE2" and {"small-copies", "single-buffered"} <= problems(naive).keys()
    assert naive.utilization["aic_cube"] < 0.5 * tuned.utilization["aic_cube"]
    # Generic MLIR would lose both, and with them the cube.
    text = kernels[-1].get_kernel_source()
    assert "hivm.hir.mmadL1" in text and all(f"address_space<{x}>" in text for x in ("gm", "cbuf", "cc"))


def test_attention_tiles_are_ranked():
    kernels = (flash_attention.causal_attention(1, 6, 6, 512, 64, size, size) for size in (32, 128))
    small, large = (tla.compile(func).estimate() for func in kernels)
    assert small.time_us > 1.5 * large.time_us


@pytest.mark.parametrize(
    ("line", "dtype", "is_scalar"),
    [
        ("T.arange(x, [256, 1])", "float32", False),
        ("T.arange(x, [256, 1])", "int64", False),
        ("T.vdiv(x, 3, x)", "int64", True),
        ("for i, j in T.Parallel(16, 255): x[i, j + 1] = x[i, j]", "float32", True),
        ("for i, j in T.Parallel(16, 256): x[i, j] = T.if_then_else(j <= i, x[i, j], 0)", "float32", False),
        ("T.vcmp(x, 1, mask, 'gt'); T.vselect(mask, x, 0, x)", "int16", False),
        ("T.vcmp(x, 1, mask, 'gt'); T.vselect(mask, x, 0, x)", "int64", False),
    ],
)
def test_scalar_fallback_is_flagged_at_its_line(line, dtype, is_scalar):
    tiles = f"x, mask = T.alloc_ub((16, 256), {dtype!r}), T.alloc_ub((16, 256), 'bool')"
    found = problems(estimate(f"{tiles}\nT.copy(X, x)\n{line}\nT.copy(x, Out)", (16, 256), dtype))
    flagged = [problem.line for kind, problem in found.items() if kind == "scalar-fallback"]
    assert flagged == [FIRST_LINE + 2] * is_scalar
