"""What would pass a limit is refused after a small part of it, and what would not is left to run."""

import numpy as np
import pytest
from sim.engine_kernels import BLOCK, kernel, line_of

import ascend_sim
from ascend_sim import UnsupportedError
from ascend_sim.engine import budget
from ascend_sim.engine.stream import EventStream

WORK = "hivm.hir.pipe_barrier[<PIPE_V>]"
FIRST_BLOCK = f"{BLOCK}%first = arith.cmpi eq, %block, %c0 : index\n"


def loop(name, bound, body=""):
    return f"scf.for %{name} = %c0 to %{bound} step %c1 {{\n{body}\n}}"


def while_loop(test, step="%c1"):
    return f"""%end = scf.while (%i = %c0) : (index) -> index {{
          {test}
          scf.condition(%go) %i : index
        }} do {{
        ^bb0(%j: index):
          %next = arith.addi %j, {step} : index
          scf.yield %next : index
        }}"""


BELOW = "%go = arith.cmpi slt, %i, %n : index"
SPIN = "%v = memref.load %g[%c0] : !g\n%zero = arith.constant 0 : i32\n%go = arith.cmpi eq, %v, %zero : i32"
JUMPS = """cf.br ^top(%c0 : index)
    ^top(%i: index):
      %next = arith.addi %i, %c1 : index
      %go = arith.cmpi ne, %next, %n : index
      cf.cond_br %go, ^top(%next : index), ^out
    ^out:"""


@pytest.fixture
def executed(monkeypatch):
    """The instructions so far, with a lower limit on loops that show no end."""
    monkeypatch.setattr(budget, "MAX_OPEN_ENDED", 20_000)
    counts, flush = [0], EventStream.flush
    monkeypatch.setattr(EventStream, "flush", lambda self: (counts.append(self.count()), flush(self)))
    return lambda: max(counts)


def run(body, n, **options):
    flag = np.zeros(1, np.int32)
    text = kernel(body, scalars="%n: index", g=flag)
    try:
        ascend_sim.run(text, flag, n, **options)
    except UnsupportedError as error:
        return error.message, text.splitlines()[error.line - 1].strip()
    return None


@pytest.mark.parametrize(
    ("body", "n", "blocks", "words", "line"),
    [
        (loop("i", "n"), 10**12, 1, "1,000,000,000,000 iterations", "scf.for %i"),
        (loop("i", "n", loop("j", "n")), 10**6, 1, "1,000,000 iterations", "scf.for %i"),
        (loop("i", "n", loop("j", "i")), 10**7, 1, "10,000,000 iterations", "scf.for %i"),
        (loop("i", "n", "\n".join([WORK] * 9)), 10**8, 1, "limit is 200,000,000", "scf.for %i"),
        (loop("i", "n"), 10**6, 10**4, "10,000 blocks", "scf.for %i"),
        ("", 0, 10**9, "1,000,000,000 blocks", "func.func"),
        ("\n".join([WORK] * 9), 0, 10**8, "100,000,000 blocks", ""),
        (while_loop(BELOW, step="%c0"), 5, 1, "does not seem to end", "%end = scf.while"),
        (while_loop(BELOW), 10**15, 1, "does not seem to end", "%end = scf.while"),
        (while_loop(SPIN), 0, 1, "does not seem to end", "%end = scf.while"),
        (JUMPS, -1, 1, "does not seem to end", ""),
    ],
)
def test_what_would_pass_the_limit_is_refused_early(executed, body, n, blocks, words, line):
    message, blamed = run(body, n, block_dim=blocks)
    assert words in message
    assert "limit" in message
    assert blamed.startswith(line)
    assert executed() < 150_000


@pytest.mark.parametrize(
    ("body", "n", "blocks"),
    [
        (while_loop(BELOW), 100_000, 1),
        (JUMPS, 50_000, 1),
        (f"{FIRST_BLOCK}scf.if %first {{\n{loop('i', 'n')}\n}}", 100_000, 5000),
        (f"{FIRST_BLOCK}%m = arith.select %first, %n, %c1 : index\n{loop('i', 'm')}", 100_000, 5000),
        (
            loop("i", "n", f"%top = arith.cmpi eq, %i, %c0 : index\nscf.if %top {{\n{loop('j', 'n')}\n}}"),
            10**5,
            1,
        ),
    ],
)
def test_a_long_or_uneven_run_within_the_limit_is_not_refused(executed, body, n, blocks):
    assert run(body, n, block_dim=blocks) is None
    assert executed() > 100_000


def test_the_environment_sets_the_limit(monkeypatch):
    monkeypatch.setenv("ASCEND_SIM_MAX_INSTRUCTIONS", "20000")
    assert "limit is 20,000" in run(loop("i", "n"), 30_000)[0]
    assert run(loop("i", "n"), 30_000, max_instructions=40_000) is None


@pytest.mark.parametrize(
    ("calls", "depth", "words"), [(1, 400, None), (1, 10**9, "limit of 500"), (2, 60, "more calls than")]
)
def test_recursion_is_limited_in_depth_and_in_calls(executed, calls, depth, words):
    text = kernel("func.call @down(%n) : (index) -> ()", scalars="%n: index")
    text += f"""func.func @down(%n: index) {{
      %one = arith.constant 1 : index
      %go = arith.cmpi sgt, %n, %one : index
      scf.if %go {{
        %less = arith.subi %n, %one : index
        {"func.call @down(%less) : (index) -> () " * calls}
      }}
      return
    }}"""
    if words is None:
        assert ascend_sim.run(text, depth).warnings == []
        return
    with pytest.raises(UnsupportedError, match=words) as caught:
        ascend_sim.run(text, depth)
    assert caught.value.line == line_of(text, "func.call @down(%less)")
