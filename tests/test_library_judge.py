"""The library judge tells a faulty text from its clean twin.

These use only the cube cores' libraries, which take seconds to index. The vector libraries take longer.
"""

import re

import numpy as np
import pytest
from kernel_text import kernel_from

import tilelang_ascend as tla
from tilelang_ascend.probes.differences import mismatch
from tools.library_judge import compare, compare_text
from tools.library_judge.instructions import model_of
from tools.library_judge.instructions.casts import converted
from tools.library_judge.machine.log import Log
from tools.library_judge.machine.memory import READ, WRITE, Box, dense, on_chip, rows
from tools.library_judge.machine.unit_flags import UnitFlags
from tools.library_judge.results import Results
from tools.library_judge.verdict import Difference, NotJudged, Verdict

A2, A5 = "Ascend910B1", "Ascend950PR_9589"


def product():
    """64 x 128 times the transpose of 256 x 128."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype("f2") for shape in ((64, 128), (256, 128)))
    arrays = {"A": a, "B": b, "C": np.zeros((64, 256), "f4")}
    body = """
        a, b = T.alloc_L1((64, 128), "float16"), T.alloc_L1((256, 128), "float16")
        c = T.alloc_L0C((64, 256), "float32")
        T.copy(A, a)
        T.copy(B, b)
        T.gemm(a, b, c, initC=True, b_transpose=True)
        T.copy(c, C)
    """
    return kernel_from(body, arrays), list(arrays.values())


def before_the_product(text, line):
    return re.sub(r"^ *hivm.hir.mmadL1", lambda match: f"{line}\n{match[0]}", text, flags=re.MULTILINE)


@pytest.mark.parametrize("chip", [A2, A5])
def test_a_clean_product_is_the_same_and_its_arguments_are_left_alone(chip):
    func, arrays = product()
    verdict = compare("clean", func, arrays, chip=chip, tolerance=0)
    assert verdict, str(verdict)
    assert "mma_tile_half_to_float_tb" in verdict.calls
    assert not arrays[-1].any()


def test_a_short_n_overruns_l0b():
    func, arrays = product()
    text, count = re.subn(r"(mmadL1.*)%c256\b", r"\1%short", tla.lower(func))
    assert count == 1
    verdict = compare_text("short", before_the_product(text, "%short = arith.constant 200 : index"), arrays)
    # Eight columns of 13 fractals of 512 bytes, where one slice of k has only four.
    assert "overrun: 53,248 bytes are loaded into a half of L0B" in str(verdict)


def test_a_flag_that_the_library_waits_for_must_be_set():
    func, arrays = product()
    text = re.sub(r".*_flag\[<PIPE_M>, <PIPE_MTE1>.*\n", "", tla.lower(func, chip=A5))
    assert compare_text("no flags", text, arrays, chip=A5).kinds == {"flag"}


def test_a_copy_with_a_unit_flag_needs_a_product_with_one():
    log = Log(Verdict("case"))
    flags, tile = UnitFlags(log), Box(0, (32, 2, 16), (64, 64 * 32, 4), np.dtype("f4"))
    flags.multiply(3, tile)
    flags.copy_out(3, tile)
    flags.end()
    assert log.verdict
    flags.copy_out(3, tile)
    assert "a copy waits for 4 fractals" in str(log.verdict)


def test_a_simulator_that_disagrees_gives_a_difference_of_values(monkeypatch):
    from tools.library_judge import judge

    def off_by_one(text, *arguments, simulate=judge.simulate, **options):
        result = simulate(text, *arguments, **options)
        arguments[2][3, 5] += 1
        return result

    monkeypatch.setattr(judge, "simulate", off_by_one)
    assert "1 of 16,384 elements differ. At [3, 5]" in str(compare("off", *product()))


def test_an_unknown_instruction_is_never_agreement():
    with pytest.raises(NotJudged, match=r"MAD\.s4"):
        model_of(b"MAD.s4")
    assert not Verdict("case", unjudged="the instruction MAD.s4 is not modelled")


@pytest.mark.parametrize(
    ("written", "differences", "notes"),
    [
        (rows(0, 2, 64, 21), [], []),
        (rows(0, 2, 64, 22), [], ["padding"]),
        (dense(0, (85,)), ["stray-write"], []),
    ],
)
def test_a_write_beside_a_result_is_padding_only_within_its_block(written, differences, notes):
    log = Log(Verdict("case"))
    memory = on_chip("UB", 256, log.trespass)
    memory.grant(rows(0, 2, 64, 21), READ | WRITE)
    memory.write(written, 3)
    assert [found.kind for found in log.verdict.differences] == differences
    assert [found.kind for found in log.verdict.notes] == notes


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("r", [2048, -2052]),
        ("a", [2050, -2052]),
        ("f", [2048, -2052]),
        ("c", [2050, -2050]),
        ("z", [2048, -2050]),
    ],
)
def test_the_model_rounds_ties_as_each_mode_says(rounding, expected):
    assert converted(np.array([2049, -2051], "f4"), np.dtype("f2"), rounding).tolist() == expected


def test_a_nan_differs_from_a_number_at_any_tolerance():
    assert mismatch(np.array([1.0, 2.0]), np.array([1.0, np.nan]), 1.0, "the library")
    assert not mismatch(np.array([np.nan, 2.0]), np.array([np.nan, 2.001]), 1e-3, "the library")


def test_results_resume_with_the_last_verdict_on_each_case(tmp_path):
    results = Results(tmp_path / "results.jsonl")
    results.add("ops", A2, Verdict("a", [Difference("value", "1 differs")]))
    results.add("ops", A2, Verdict("b", unjudged="no model"))
    results.add("ops", A2, Verdict("a", calls=["vadd"]))
    assert f"| ops | {A2} | 2 | 1 | 0 | 1 | 0 | 1 |" in Results(tmp_path / "results.jsonl").table()


@pytest.mark.parametrize("rows", ["n", "19"])
def test_interleave_of_adjacent_rows_stays_in_its_scratch(rows):
    arrays = {"A": np.arange(640, dtype="f4").reshape(20, 32), "C": np.zeros((20, 64), "f4")}
    body = f"""
        a, c = T.alloc_ub((20, 32), "float32"), T.alloc_ub((20, 64), "float32")
        T.copy(A, a)
        T.interleave(a[0:{rows}, :], a[0:{rows}, :], c[0:{rows}, :])
        T.copy(c[0:{rows}, :], C[0:{rows}, :])"""
    verdict = compare("interleave", kernel_from(body, arrays | {"n": "int32"}), [*arrays.values(), 19])
    assert verdict, verdict
