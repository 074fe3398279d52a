"""What is reported to go wrong on a device with TileLang-Ascend gets one warning, and its near twins none."""

import warnings

import pytest
from kernel_text import FIRST_LINE, kernel_from

import tilelang_ascend as tla

TENSORS = {"X": ((64, 32), "float32"), "Q": ((2, 64, 4, 32), "float32"), "Out": ((64, 32), "float32")}
TILES = """\
x, y, c = T.alloc_shared((16, 32)), T.alloc_shared((16, 32)), T.alloc_fragment((16, 32))
w, mask = T.alloc_shared((32, 32)), T.alloc_shared((16, 32), "bool")
T.copy(X[0, 0], x); T.copy(X[0, 0], y); T.copy(X[0, 0], w)
"""
SELECT = """\
for k in T.serial(4):
    T.copy(X[k * 16, 0], {}); T.vcmp(x, y, mask, "gt")
    T.vselect(mask, x, y, {})"""
GEMM = "for t in T.serial({}): T.gemm(x, w, c, initC=True); T.copy(c, Out[{} * 16, 0])"


def warnings_of(body, parameters=TENSORS, chip=None):
    func = kernel_from(body, parameters, blocks=2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        tla.lower(func, planned=False, chip=chip)
    return [warning for warning in caught if "on a 910B" in str(warning.message)]


# Words of the warning, the line of the body that it names, the body, and bodies that it does not apply to.
CASES = [
    ("divide by a sqrt", 0, "T.vrsqrt(x, x)\nT.vrsqrt(y, y)", ["T.vsqrt(x, x); T.vrec(x, x)"]),
    ("divide by a sqrt", 0, "for i, j in T.Parallel(16, 32): x[i, j] *= T.rsqrt(y[i, j])", []),
    (
        "into y, its own last input",
        2,
        SELECT.format("x", "y"),
        [
            SELECT.format("x", "x"),
            SELECT.format("y", "y"),
            "T.vcmp(x, y, mask, 'gt'); T.vselect(mask, x, y, y)",
        ],
    ),
    ("persistent loop", 0, GEMM.format("cid, 4, 2", "t"), [GEMM.format(2, "cid")]),
    ("persistent loop", 0, GEMM.format(2, "(cid * 2 + t)"), []),
    (
        "write slices",
        0,
        "T.copy(Q[0, 0, 1, 0], x, size=[1, 16, 1, 32])\nT.copy(Q[0, 0, 2, 0], y, size=[1, 16, 1, 32])",
        ["T.copy(Q[0, 0:16, 1, :], x)", "T.copy(X[16, 0], x, size=[16, 32])"],
    ),
    ("write slices", 0, "T.load_nd2nz(Q[0, 0, 1, 0], w, [32, 1, 32])", []),
]


@pytest.mark.parametrize(("words", "line", "body", "twins"), CASES)
def test_a_reported_fault_warns_once_at_its_line(words, line, body, twins, monkeypatch):
    monkeypatch.setenv("TILELANG_ASCEND_MODE", "Developer")
    (warning,) = warnings_of(TILES + body)
    assert words in str(warning.message) and warning.lineno == FIRST_LINE + 3 + line
    assert [warnings_of(TILES + twin) for twin in twins] == [[]] * len(twins)


def test_a_persistent_loop_in_expert_mode_and_the_950_get_no_warning():
    assert warnings_of(TILES + GEMM.format("cid, 4, 2", "t")) == []
    assert warnings_of(TILES + "T.vrsqrt(x, x)", chip="Ascend950PR_9589") == []


def test_a_kernel_with_no_inputs_warns():
    out = {"Out": ((2,), "int32")}
    (warning,) = warnings_of("Out[cid] = 1", out)
    assert "no inputs" in str(warning.message)
    assert warnings_of("Out[cid] += 1", out) == warnings_of("Out[cid] = n", out | {"n": "int32"}) == []
