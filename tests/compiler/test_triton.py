"""`@triton.jit` kernels. They run in this process on plain tensors; the manual's page covers the "npu"."""

import pickle
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from triton_support import fault_of, marks, own_cache_and_no_stray_warnings, tl, triton  # noqa: F401

import ascend_sim
from ascend_sim import KernelFault
from tilelang_ascend.runtime import blanks, host_tensors
from tools.triton_kernels import attention, matmul, softmax

ROOT = Path(__file__).parents[2]


def test_softmax_matmul_and_attention_match_pytorch_in_both_kinds_of_launch():
    for _ in range(2):
        x, a, b, q = (
            torch.randn(5, 100),
            torch.randn(40, 50).half(),
            torch.randn(50, 33).half(),
            torch.randn(2, 64, 32),
        )
        torch.testing.assert_close(softmax(x), x.softmax(1))
        torch.testing.assert_close(matmul(a, b, 32, 32), (a.double() @ b.double()).half())
        found = attention(q.half(), q.half(), q.half(), 32).float()
        torch.testing.assert_close(found, F.scaled_dot_product_attention(q, q, q), atol=5e-3, rtol=5e-3)


@triton.jit
def copy_rows(x, y, stride, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * stride + at)  # load
    tl.store(y + tl.program_id(0) * BLOCK + at, row)  # store


@pytest.mark.parametrize(
    ("x", "y", "stride", "line", "words"),
    [
        (torch.ones(100), torch.zeros(128), 64, "load", "program 1 reads x + 100, which is outside"),
        (torch.ones(128), torch.zeros(200)[:120], 64, "store", "writes y + 120"),
        (torch.ones(256)[128:], torch.zeros(128), -64, "load", "reads x - 64"),
        (
            torch.ones(3, 64)[:, :48],
            torch.zeros(128),
            64,
            "load",
            "program 0 reads x + 48, which is in a gap",
        ),
    ],
)
def test_pointer_is_checked_against_its_view_and_a_fault_changes_nothing(x, y, stride, line, words):
    copy_rows[(2,)](torch.ones(128), torch.zeros(128), 64, 64)
    kind, lines, message = fault_of(lambda: copy_rows[(2,)](x, y, stride, 64))
    assert (kind, lines) == ("out-of-bounds", [line]) and words in message
    assert not y.any()


def test_tensor_that_is_reinterpreted_as_a_narrower_type_is_checked_by_its_bytes():
    x, y = torch.arange(32, dtype=torch.int32), torch.zeros(32, dtype=torch.int32)
    halves = [triton.reinterpret(tensor, tl.int16) for tensor in (x, y)]
    copy_rows[(2,)](*halves, 32, 32)
    assert torch.equal(x, y)
    assert fault_of(lambda: copy_rows[(2,)](*halves, 33, 32))[:2] == ("out-of-bounds", ["load"])


def test_interleaved_views_and_an_empty_grid_are_fine():
    both, y = torch.randn(2, 2, 64), torch.zeros(2, 64)
    copy_rows[(0,)](torch.ones(0), y, 128, 64)
    copy_rows[(2,)](both[:, 1], y, 128, 64)
    assert torch.equal(y, both[:, 1])


@triton.jit
def fetch(pointer):
    return tl.load(pointer + tl.arange(0, 32))  # load


@triton.jit
def add_fetched(x, y):
    first = fetch(x)
    second = fetch(y)  # call
    tl.store(x + tl.arange(0, 32), first + second)


def test_fault_in_a_helper_names_the_call_too():
    with pytest.raises(KernelFault) as caught:
        add_fetched[(1,)](torch.ones(32), torch.ones(30))
    (site,) = caught.value.findings[0].sites
    call = re.fullmatch(r"\(called from (.*):(\d+)\)", site.role)
    assert marks([site, replace(site, filename=call[1], line=int(call[2]))]) == ["load", "call"]


@pytest.mark.parametrize(
    ("grid", "x", "error", "words"),
    [
        (1.5, torch.ones(32), TypeError, "must hold integers"),
        (-1, torch.ones(32), ValueError, "negative size"),
        (1, torch.ones(32).numpy(), TypeError, "the pointer x needs a torch tensor, not ndarray"),
    ],
)
def test_bad_launch_says_what_is_wrong(grid, x, error, words):
    with pytest.raises(error, match=words):
        add_fetched[(grid,)](x, torch.ones(32))


@triton.jit
def add_up(x, total, HOW: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * 32 + tl.arange(0, 32)))
    if HOW == "plain":
        old = tl.load(total)  # read
        tl.store(total, old + part)  # write
    else:
        if HOW == "cleared" and tl.program_id(0) == 0:
            tl.store(total, 0.0)  # clear
        tl.atomic_add(total, part)  # atomic


def test_lost_update_is_a_race_and_an_atomic_is_not():
    x, total = torch.randn(128), torch.zeros(1)
    assert fault_of(lambda: add_up[(4,)](x, total, "plain"))[:2] == ("race", ["write", "read"])
    assert fault_of(lambda: add_up[(4,)](x, total, "cleared"))[:2] == ("race", ["clear", "atomic"])
    add_up[(4,)](x, total, "atomic")
    torch.testing.assert_close(total[0], x.sum())


@triton.jit
def last_one_sums(x, parts, count, total):
    tl.store(parts + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * 32 + tl.arange(0, 32))))
    if tl.atomic_add(count, 1) == 3:
        tl.store(total, tl.sum(tl.load(parts + tl.arange(0, 4))))


def test_a_counter_orders_programs():
    x, total = torch.randn(128), torch.zeros(1)
    last_one_sums[(4,)](x, torch.zeros(4), torch.zeros(1, dtype=torch.int32), total)
    torch.testing.assert_close(total[0], x.sum())


@triton.jit
def barrier(count):
    tl.atomic_add(count, 1)
    while tl.atomic_add(count, 0) < tl.num_programs(0):  # wait
        pass


def test_program_that_waits_for_a_later_one_is_refused():
    with pytest.raises(ascend_sim.UnsupportedError, match=r"(?s)program 0 waits here for count\[0\].*# wait"):
        barrier[(2,)](torch.zeros(1, dtype=torch.int32))


@triton.jit
def use_tail(x, y, n, USE: tl.constexpr):
    at = tl.arange(0, 64)
    values = tl.load(x + at, mask=at < n)  # masked
    if USE == "store":
        tl.store(y + at, values + 1)  # use
    elif USE == "sum":
        tl.store(y, tl.sum(values))  # use
    elif USE == "branch":
        if tl.max(values) > 0:  # use
            tl.store(y, 1.0)
    elif USE == "address":
        tl.store(y + at, tl.load(x + values.to(tl.int32)), mask=at < n)  # use
    else:
        tl.store(y, tl.sum(tl.where(at < n, values, 0.0)))


@pytest.mark.parametrize("use", ["store", "sum", "branch", "address"])
def test_undefined_lane_is_a_fault_even_after_a_launch_with_no_tail(use):
    x, y = torch.ones(64), torch.zeros(64)
    use_tail[(1,)](x, y, 64, use)
    assert fault_of(lambda: use_tail[(1,)](x, y, 48, use))[:2] == ("uninitialized", ["masked", "use"])


def test_undefined_lane_that_is_replaced_is_fine():
    y = torch.zeros(1)
    use_tail[(1,)](torch.ones(48), y, 48, "where")
    assert y == 48


def test_memory_of_torch_empty_may_be_copied_but_not_computed_on():
    blank = torch.empty(128)
    blanks.tag(blank.untyped_storage())  # As `torch.empty` does on the "npu".
    blanks.fill(blank.numpy().view("u1"))
    copy_rows[(2,)](blank, torch.zeros(128), 64, 64)
    add_up[(1,)](torch.ones(32), torch.zeros(1), "first")  # So the launches below are not the first.
    assert fault_of(lambda: add_up[(1,)](blank, torch.zeros(1), "first"))[0] == "uninitialized"
    assert fault_of(lambda: use_tail[(1,)](blank, torch.zeros(64), 64, "store"))[0] == "uninitialized"
    assert fault_of(lambda: add_up[(1,)](torch.ones(32), blank, "first"))[1] == ["atomic", "atomic"]


@triton.jit
def follow(addresses, y, TEST: tl.constexpr):
    address, at = tl.load(addresses + tl.program_id(0)), tl.arange(0, 32)
    if not TEST or address != 0:
        row = tl.load(address.to(tl.pointer_type(tl.float32)) + at)  # load
        tl.store(y + tl.program_id(0) * 32 + at, row)


def test_pointers_in_a_tensor_are_followed_and_checked():
    rows, short, y = torch.randn(3, 32), torch.randn(64)[:20], torch.zeros(2, 32)
    for view in (rows[1], short):
        host_tensors.note_address(view)  # As `data_ptr` does on the "npu".
    follow[(2,)](torch.tensor([0, rows[1].data_ptr()]), y, True)
    assert torch.equal(y[1], rows[1]) and not y[0].any()
    for address, words in [(0, "is null"), (short.data_ptr(), "outside that tensor"), (1 << 40, "no live")]:
        kind, lines, message = fault_of(lambda: follow[(1,)](torch.tensor([address]), y, False))  # noqa: B023
        assert (kind, lines) == ("out-of-bounds", ["load"]) and words in message


@triton.heuristics({"HAS_BIAS": lambda args: args["bias"] is not None})
@triton.jit
def scale(x, y, bias, n, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(x + at, mask=at < n)  # a
    b = tl.load(y + at, mask=at < n)  # b
    tl.store(y + at, a * b + (tl.load(bias) if HAS_BIAS else 0), mask=at < n)


def test_overflow_names_the_values_that_take_the_room():
    with pytest.raises(triton.compiler.errors.MLIRCompilationError) as caught:
        scale[(1,)](torch.ones(8), torch.ones(8), None, 8, 32768)
    (finding,) = pickle.loads(pickle.dumps(caught.value)).findings
    assert isinstance(caught.value, KernelFault) and "UB overflow" in finding.message
    assert "196,608" in finding.message and {"a", "b"} <= set(marks(finding.sites))
    assert all(site.op == "131,072 bytes" for site in finding.sites)


@triton.jit
def three_results(x):
    at = tl.arange(0, 16384)
    values = tl.load(x + at)  # values
    powers = tl.exp(values)  # powers
    roots = tl.sqrt(values)  # roots
    squares = powers * roots  # squares
    tl.store(x + at, (squares + powers) * roots + values)


def test_overflow_gives_each_intermediate_value_the_line_that_computes_it():
    with pytest.raises(KernelFault) as caught:
        three_results[(1,)](torch.ones(16384))
    assert {"values", "powers", "roots", "squares"} <= set(marks(caught.value.findings[0].sites))


def test_autotuner_takes_the_least_predicted_time_and_skips_what_does_not_fit():
    configs = [triton.Config({"BLOCK": block}) for block in (32, 1024, 32768)]
    tuned = triton.autotune(configs, key=["n"], restore_value=["y"])(scale)
    x, y = torch.randn(16384), torch.full((16384,), 2.0)

    def launch():
        tuned[lambda meta: (triton.cdiv(16384, meta["BLOCK"]),)](x, y, None, 16384)

    launch()
    assert torch.equal(y, 2 * x) and tuned.best_config is configs[1]
    assert tuned.configs_timings[configs[2]][0] == float("inf")
    with ascend_sim.record() as launches:
        assert triton.testing.do_bench(launch) == launches.time_us / 1000 > 0


@pytest.mark.parametrize("chip", ["Ascend910B4", "Ascend950PR_9589"])
def test_every_op_of_a_profile_has_the_users_line_on_the_chosen_chip(chip, monkeypatch):
    x = torch.randn(3, 100)
    softmax(x)
    monkeypatch.setenv("TILELANG_ASCEND_CHIP", chip)
    with ascend_sim.record() as launches:
        torch.testing.assert_close(softmax(x), x.softmax(1))
    (launch,) = [profile._timeline.launch for profile in launches]
    assert launch.chip.name == chip
    assert {Path(site.filename).name for site in launch.sites} == {"triton_kernels.py"}


@triton.jit
def product_of_chosen_rows(a, ids, b, c, n, K):
    at = tl.arange(0, 32)
    chosen = tl.load(ids + at)
    total = tl.zeros((32, 32), tl.float32)
    pointers = a + chosen[:, None] * K + at[None, :]
    is_chosen = chosen < n
    for start in range(0, K, 32):
        left = tl.load(pointers, mask=is_chosen[:, None], other=0.0)
        total += tl.dot(left, tl.load(b + (start + at)[:, None] * 32 + at[None, :]))
        pointers += 32
    total += tl.where(is_chosen, 0.0, 1.0)[:, None]
    tl.store(c + at[:, None] * 32 + at[None, :], total)


def test_masked_operands_of_products_are_right_on_the_950(monkeypatch):
    monkeypatch.setenv("TILELANG_ASCEND_CHIP", "Ascend950PR_9589")
    a, b, ids, c = (
        torch.randn(32, 64).half(),
        torch.randn(64, 32).half(),
        torch.randperm(32).int(),
        torch.zeros(32, 32),
    )
    kernel = product_of_chosen_rows[(1,)](a, ids, b, c, 20, 64)
    assert "1xi1 processed" in kernel.asm["hivm"]  # How the vendor spreads a mask along rows.
    torch.testing.assert_close(
        c, torch.where((ids < 20)[:, None], a[ids].float() @ b.float(), 1), atol=1e-4, rtol=1e-4
    )
    left, right = a[:, :40].contiguous(), b[:40]
    torch.testing.assert_close(matmul(left, right, 32, 32), (left.double() @ right.double()).half())


@triton.jit
def place_of_largest(x, place):
    tl.store(place, tl.argmax(tl.load(x + tl.arange(0, 64)), 0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.uint8])
def test_argmax_compiles_for_the_950(dtype, monkeypatch):
    monkeypatch.setenv("TILELANG_ASCEND_CHIP", "Ascend950PR_9589")
    x, place = (torch.randperm(64) * 4).to(dtype), torch.zeros(1, dtype=torch.int32)
    place_of_largest[(1,)](x, place)
    assert place == x.argmax()


@triton.jit
def report(x):
    values = tl.load(x + tl.arange(0, 4))
    tl.device_print("values", values)
    tl.device_assert(values < 3, "too large")  # assert


def test_device_print_prints_once_and_device_assert_needs_debug(capsys):
    report[(1,)](torch.arange(4.0))
    assert capsys.readouterr().out.count("[0.0, 1.0, 2.0, 3.0]") == 1
    kind, lines, message = fault_of(lambda: report[(1,)](torch.arange(4.0), debug=True))
    assert (kind, lines) == ("assertion", ["assert"]) and "[3]: too large" in message
    assert "[0.0, 1.0, 2.0, 3.0]" in capsys.readouterr().out


@triton.jit
def medley(x, sums, peaks, where, turned, ROWS: tl.constexpr):
    block = tl.make_block_ptr(x, (ROWS, 20), (20, 1), (0, 0), (8, 32), (1, 0))
    values = tl.load(block, boundary_check=(0, 1), padding_option="zero")
    rows, columns = tl.arange(0, 8), tl.arange(0, 32)
    tl.store(sums + rows[:, None] * 32 + columns[None, :], tl.cumsum(values, 1))
    peak, at = tl.max(values, 1, return_indices=True)
    tl.store(peaks + rows, peak)
    tl.store(where + rows, at)
    tl.store(turned + columns[:, None] * 8 + rows[None, :], tl.trans(tl.sort(values)))


def test_block_pointers_scans_and_sorts_agree_in_both_forms():
    x, sums, peaks, turned = torch.randn(6, 20), torch.zeros(8, 32), torch.zeros(8), torch.zeros(32, 8)
    where, padded = torch.zeros(8, dtype=torch.int32), F.pad(x, (0, 12, 0, 2))
    medley[(1,)](x, sums, peaks, where, turned, 6)
    wanted = [padded.cumsum(1), padded.amax(1), padded.argmax(1).int(), padded.sort().values.T]
    torch.testing.assert_close([sums, peaks, where, turned], wanted)


def test_a_copy_of_a_kernel_is_reported_in_its_own_file(tmp_path):
    text = "import triton\nimport triton.language as tl\n@triton.jit\ndef k(x):\n    tl.store(x + 1, 0.0)\n"
    for path in (tmp_path / "first.py", tmp_path / "第二.py"):
        path.write_text(text)
        with pytest.raises(KernelFault, match=f"{path.name}:5"):
            runpy.run_path(str(path))["k"][(1,)](torch.ones(1))


def test_profiler_hands_over_the_launches_of_its_active_steps():
    from tilelang_ascend.compat import npu_profiler

    traces, schedule = [], npu_profiler.schedule(wait=1, warmup=1, active=2, repeat=1)
    with npu_profiler.NpuProfiler(
        schedule=schedule, on_trace_ready=lambda p: traces.append(p.launches)
    ) as profiler:
        for rows in range(1, 6):
            softmax(torch.ones(rows, 100))
            profiler.step()
    assert [[launch.block_dim for launch in trace] for trace in traces] == [[3, 4]]


# Runs after the manual's snippets, since it needs the "npu" too.
EPILOGUE = """
import sys, pytest
from tbe.common.platform import get_soc_spec

@triton.jit
def clear(address):
    tl.store(tl.load(address).to(tl.pointer_type(tl.float32)), 0.0)

clear[(1,)](torch.tensor([out[7:].data_ptr()]).npu())
assert out[7] == 0 and out[6] != 0
with pytest.raises(ValueError, match="argument y cannot be accessed"):
    add[(1,)](x, y.cpu(), out, n, BLOCK=1024)
with torch.npu.graph(graph := torch.npu.NPUGraph()):
    add[(1,)](x, y, out, 1000, BLOCK=1024)
assert out[7] == 0
x.fill_(2)
graph.replay()
assert torch.equal(out[:1000], 2 + y[:1000])
assert torch.rand(3, dtype=torch.int32, device="npu").tolist() == [0, 0, 0]
assert torch.randint(-9, 9, (3,), dtype=torch.bool, device="npu").dtype == torch.bool
assert torch.distributed.tensor.DTensor
assert get_soc_spec("UB_SIZE") == 192 * 1024 and "tvm" not in sys.modules
"""


def test_manuals_page_runs_without_tvm_and_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs" / "triton.md").read_text(encoding="utf-8")
    code, shown = (re.findall(rf"```{kind}\n(.*?)```", page, re.S) for kind in ("python", "text"))
    (tmp_path / "demo.py").write_text("\n".join([*code, EPILOGUE]))
    done = subprocess.run([sys.executable, "demo.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    printed = re.sub(r"(?m)^\[WARNING\].*", "", done.stdout.replace(f"{tmp_path}/", ""))  # Triton's own.
    printed, wanted = (re.sub(r"[\d.]+ (.s predicted)", r"\1", text) for text in (printed, "".join(shown)))
    assert printed.split() == wanted.split()


@pytest.mark.parametrize(
    "package",
    [
        "__version__ = '3.5.0'\nfrom types import SimpleNamespace as S\nbackends = S(backends={})\n"
        "runtime = S(driver=S(set_active=lambda new: setattr(runtime.driver, 'active', new)))",
        "raise ImportError('one Triton over the other')",
    ],
)
def test_stock_triton_gets_advice(package, tmp_path):
    (tmp_path / "triton.py").write_text(package)
    (tmp_path / "triton-3.5.0.dist-info").mkdir()
    (tmp_path / "triton-3.5.0.dist-info" / "METADATA").write_text("Name: triton\nVersion: 3.5.0\n")
    script = "import tilelang_ascend as t; t.activate(); import triton; triton.runtime.driver.active.utils"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "stock Triton" in done.stderr and "pip uninstall -y triton triton-ascend" in done.stderr
