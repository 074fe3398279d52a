"""Five bugs in the attention example are each traced to their line, with `compare` and `trace` alone."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import tilelang_ascend as tla

pytestmark = pytest.mark.filterwarnings("ignore:this copy reaches past the edge")

ROOT = Path(__file__).parents[2]
SOURCE = (ROOT / "examples" / "flash_attention.py").read_text(encoding="utf-8")
MASKED_BY_INFINITY = ("-1e30", '-T.infinity("float32")')
ROWS, KEYS = 64, 32


def write_attention(folder, *changes):
    """Returns the line of the last change."""
    text = SOURCE
    for old, new in changes:
        assert text.count(old) == 1, old
        line, text = text[: text.index(old)].count("\n") + 1, text.replace(old, new)
    (folder / "attention.py").write_text(text, encoding="utf-8")
    return line


class Planted:
    def __init__(self, folder, *changes, chip="Ascend910B1", scale=1):
        self.line = write_attention(folder, *changes)
        example = runpy.run_path(str(folder / "attention.py"))
        func, (q, self.k, self.v) = example["problem"](**example["RAGGED"])
        self.inputs = (q * np.float16(scale), self.k, self.v)
        self.kernel = tla.compile(func, out_idx=[-1], chip=chip)
        self.report = self.kernel.compare(example["reference"], *self.inputs)
        assert not self.report

    def trace(self, block, *tiles):
        return self.kernel.trace(*self.inputs, watch=tiles, blocks=[block])


def test_a_mask_that_hides_the_diagonal(tmp_path):
    bug = Planted(tmp_path, MASKED_BY_INFINITY, ("n <= row + i", "n < row + i"), chip="Ascend950PR")
    nan = bug.report.trace.first_nan
    assert "T.vsub(scores, new_peak, scores)" in nan.source and (nan.block, nan.index) == (0, (0, 0))
    assert [(x.name, x.value) for x in nan.operands] == [("scores", -np.inf), ("new_peak", -np.inf)]
    # No overflow made those infinities, so some statement put them there.
    assert bug.report.trace.first_inf is None
    scores = bug.trace(nan.block, "scores")["scores"]
    assert next(x for x in scores if np.isinf(x[nan.index[0]]).all()).line == bug.line


def test_a_maximum_that_is_added(tmp_path):
    bug = Planted(
        tmp_path, MASKED_BY_INFINITY, ("T.vsub(scores, new_peak", "T.vadd(scores, new_peak"), scale=3
    )
    overflow = bug.report.trace.first_inf
    assert "T.vcast(scores, probabilities)" in overflow.source and overflow.operands[0].value > 65504
    # Before the exponential, no score may be above 0.
    scores = [x for x in bug.trace(overflow.block, "scores")["scores"] if x.loops == overflow.loops]
    assert scores[-2].max() > 0 and np.allclose(np.exp(scores[-2]), scores[-1], rtol=1e-5)
    assert scores[-2].line == bug.line


def test_values_from_the_wrong_head(tmp_path):
    bug = Planted(tmp_path, ("V[b, kv_head,", "V[b, head % kv_heads,"))
    assert "on axis 1, only at 1, 2 of 4" in bug.report.clusters
    _, head, *_ = bug.report.worst.index
    trace = bug.trace(bug.report.worst.block, "k", "v")
    loads = [(x, whole) for name, whole in (("k", bug.k), ("v", bug.v)) for x in trace[name][:1]]
    assert [x.line for x, whole in loads if (x != whole[0, head // 2, :KEYS]).any()] == [bug.line]


def test_an_accumulator_that_is_rescaled_by_the_wrong_tile(tmp_path):
    bug = Planted(tmp_path, ("T.vmul(acc, rescale, acc)", "T.vmul(acc, row_sum, acc)"))
    trace = bug.trace(bug.report.worst.block, "acc", "rescale", "probabilities", "v")
    acc, expected = trace["acc"], [np.zeros((ROWS, 64))]
    for j, (weights, values) in enumerate(zip(trace["probabilities"], trace["v"], strict=True)):
        expected.append(expected[-1] * trace["rescale"][2 * j + 1].data)
        expected.append(expected[-1] + weights.data.astype(np.float64) @ values.data)
    first = next(x for x, wanted in zip(acc, expected, strict=False) if not np.allclose(x, wanted, atol=1e-3))
    assert (first.line, first.loops) == (bug.line, {"j": 1})


def test_a_loop_that_drops_the_last_keys_as_the_manual_tells_it(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs" / "debugging.md").read_text(encoding="utf-8")
    chapter = page[: page.index("## Traces")]
    (diff,), code, shown = (
        re.findall(rf"```{x}\n(.*?)```", chapter, re.S) for x in ("diff", "python", "text")
    )
    line = write_attention(tmp_path, tuple(row[1:].strip() for row in diff.splitlines()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "attention", None)
    monkeypatch.delitem(sys.modules, "attention")
    Path("hunt.py").write_text("\n".join(code), encoding="utf-8")
    runpy.run_path("hunt.py")
    assert capsys.readouterr().out.replace(f"{tmp_path}/", "").split() == "".join(shown).split()
    assert f"line {line}" in chapter and Path("report", "errors_Out.png").exists()
