"""`kernel.compare`, and the commands that trace and compare."""

import json
import subprocess
import sys

import numpy as np
import pytest
from kernel_text import FIRST_LINE, kernel_from

import tilelang_ascend as tla
from ascend_sim import cli as sim_cli
from tilelang_ascend import cli

pytestmark = pytest.mark.filterwarnings("ignore:.*npuir branch")

X = np.random.default_rng(0).uniform(1, 2, (22, 48)).astype(np.float32)
BODY = """
x = T.alloc_ub((8, 16), 'float32')
for k in T.serial(3):
    T.copy(X[cid * 8, k * 16], x)
    T.vadd(x, x, x)
    T.copy(x, Out[cid * 8, k * 16])
"""


@pytest.fixture(scope="module")
def double():
    return tla.compile(kernel_from(BODY, {"X": X, "Out": X}, blocks=3), out_idx=[-1])


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (np.s_[16:], "on axis 0, only in the tail, at 16 to 21: the last tile has 6 of 8"),
        (np.s_[8:16, 32:], "they are in 1 of 9 tiles, from block 1"),
        (np.s_[:, 16:32], "they are written only when k is 1"),
        (np.s_[:, 15::16], "on axis 1, only at 15 within a tile of 16"),
        (np.s_[:], "they are 0.5 times the reference"),
    ],
)
def test_errors_are_described_by_where_they_cluster(double, part, words):
    expected = 2 * X
    expected[part] *= 2
    report = double.compare(expected, X)
    assert not report and words in report.clusters
    np.testing.assert_array_equal(report.outputs["Out"].wrong, expected != 2 * X)


def test_the_worst_element_has_its_line_and_block(double):
    expected = 2 * X
    expected[3, 3], expected[17, 40] = 0.9 * expected[3, 3], 0.25
    worst = double.compare(lambda x: expected, X).worst
    assert (worst.index, worst.actual, worst.expected) == ((17, 40), 2 * X[17, 40], 0.25)
    assert (worst.line, worst.block, worst.loops) == (FIRST_LINE + 4, 2, {"k": 2})
    assert double.compare(expected, X, atol=10) and double.compare(lambda x: 2 * x.astype(float), X)


def test_outputs_that_are_passed_in_and_elements_that_nothing_wrote():
    kernel = tla.compile(kernel_from(BODY, {"X": X, "Out": X}, blocks=2))

    def in_place(x, out):
        out[...] = 2 * x

    for reference in (lambda x: 2 * x), in_place, {"Out": 2 * X}:
        report = kernel.compare(reference, X, np.zeros_like(X))
        assert report.outputs["Out"].count == 6 * 48 and report.worst.line is None
        assert "the kernel never writes any of them" in report.clusters
    assert "data:image/png" in report._repr_html_()


def test_large_integers_are_compared_exactly_in_any_shape():
    x = np.arange(64, dtype=np.int64) + (1 << 60)
    body = "x = T.alloc_ub((16,), 'int64')\nT.copy(X[cid * 16], x)\nT.copy(x, Out[cid * 16])"
    report = tla.compile(kernel_from(body, {"X": x, "Out": x}, 4), out_idx=[-1]).compare(
        x + (x % 64 == 37), x
    )
    assert (report.worst.index, report.worst.block, report.worst.actual) == ((37,), 2, x[37])
    assert report.heat_map().axes


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (X.T, r"shape \(22, 48\), and its reference \(48, 22\)"),
        ([X, X], "must give Out"),
        ("text", "real numbers"),
    ],
)
def test_a_reference_that_does_not_fit_is_refused(double, reference, message):
    with pytest.raises(tla.ArgumentError, match=message):
        double.compare(reference, X)


PROGRAM = """
import numpy as np
import {package}.language as T

@T.prim_func
def root(X: T.Tensor((4, 16), "float32"), Y: T.Tensor((4, 16), "float32")):
    with T.Kernel(4, is_npu=True) as (cid, _):
        x = T.alloc_ub((16,), "float32")
        T.copy(X[cid, :], x)
        T.vsqrt(x, x)
        T.copy(x, Y[cid, :])

def reference(x):
    return abs(x) ** 0.5

x = np.full((4, 16), 4, np.float32)
x[2, 5] = -4
"""
FINDINGS = ("root.py:10: a NaN arises in block 2", "x[5] = nan, from vsqrt(x = -4)")
WORST = ("Y[2, 5] = nan, where the reference has 2", "root.py:11 in block 2")


def test_the_commands(tmp_path, monkeypatch, capsys):
    def printed(main, command, status, *words):
        assert main(command.split()) == status
        text = "".join(capsys.readouterr())
        assert all(word in text for word in words), text
        return text

    monkeypatch.chdir(tmp_path)
    (tmp_path / "root.py").write_text(PROGRAM.format(package="tilelang_ascend") + "np.save('x', x)")
    np.save("y.npy", np.full((4, 16), 2))
    printed(cli.main, "trace root.py:root x.npy --watch x --blocks 1-2 -o out", 0, *FINDINGS, "4 snapshots")
    assert np.load("out/snapshots.npz")["x_2"][5] == -4
    printed(cli.main, "compare root.py:root x.npy --reference root.py:reference -o out", 1, *WORST)
    assert (tmp_path / "out" / "errors_Y.png").exists()
    printed(cli.main, "trace root.py:root", 2, "X needs a value")
    printed(cli.main, "compile root.py:root -o root.mlir", 0)
    printed(sim_cli.main, "trace root.mlir x.npy --watch 10", 0, FINDINGS[0], "4 snapshots")
    report = json.loads(printed(sim_cli.main, "compare root.mlir x.npy --expect Y=y.npy --json", 1, *WORST))
    assert (report["status"], report["outputs"][0]["wrong"]) == ("mismatch", 1)


def test_a_program_is_traced_and_compared_under_the_drop_in_without_an_edit(tmp_path):
    launch = "import tilelang\nprint(tilelang.compile(root, out_idx=[-1], target='npuir')(x)[0, 0])\n"
    (tmp_path / "root.py").write_text(PROGRAM.format(package="tilelang") + launch)
    options = ["--watch", "x", "--blocks", "2", "--compare", "reference", "--debug-out", "out"]
    command = [sys.executable, "-m", "tilelang_ascend.cli", "run", *options, "root.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "2.0\n" and all(x in done.stderr for x in (*FINDINGS, *WORST, "2 snapshots"))
    assert {"errors_Y.png", "snapshots.npz"} <= {
        path.name for path in (tmp_path / "out" / "0001-root").iterdir()
    }
