import io
import json
import os
import pty
import select
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from sim.foreign_kernels import KERNELS
from sim.sync_kernels import END, SIZE, barrier, kernel, load, repeat, store, sync, ub, vabs, x, y

from ascend_sim.cli import main

ALL = (0, SIZE)
STEPS = [
    load(x(*ALL), ub(*ALL)),
    sync("MTE2", "V"),
    vabs(ub(*ALL), ub(*ALL)),
    sync("V", "MTE3"),
    store(ub(*ALL), y(*ALL)),
]
ABS = kernel(STEPS)
VALUES = np.linspace(-1, 1, SIZE, dtype=np.float32)

# As upstream TileLang prints it: flat pointers, hidden arguments and no flags.
SCALE = """
!flat = memref<?xbf16, #hivm.address_space<gm>>
!tile = memref<4x16xbf16, strided<[16, 1]>, #hivm.address_space<gm>>
!ub = memref<4x16xbf16, #hivm.address_space<ub>>
func.func @copy(%ffts: i64 {hacc.arg_type = #hacc.arg_type<ffts_base_address>}, %lock: memref<?xi8>,
    %space: memref<?xi8>, %a: !flat, %n: i32, %b: !flat loc("../b"), %g0: i32, %g1: i32, %g2: i32, %g3: i32,
    %g4: i32, %g5: i32) attributes {SyncBlockLockArgIdx = 0 : i64, WorkspaceArgIdx = 1 : i64, hacc.entry,
    hacc.function_kind = #hacc.function_kind<DEVICE>, hivm.func_core_type = #hivm.func_core_type<AIV>} {
  %from = memref.reinterpret_cast %a to offset: [0], sizes: [4, 16], strides: [16, 1] : !flat to !tile
  %to = memref.reinterpret_cast %b to offset: [0], sizes: [4, 16], strides: [16, 1] : !flat to !tile
  %u = memref.alloc() : !ub
  hivm.hir.load ins(%from : !tile) outs(%u : !ub)
  hivm.hir.store ins(%u : !ub) outs(%to : !tile)
  hivm.hir.debug {debugtype = "print", hex = false, prefix = "n is",
    tcoretype = #hivm.tcore_type<VECTOR>} %n : i32
  return
}"""


@pytest.fixture
def sim(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with k.mlir and x.npy. Gives the exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", VALUES)

    def run(line, text=ABS):
        (tmp_path / "k.mlir").write_bytes(text if isinstance(text, bytes) else text.encode())
        return main(line.split()), *capsys.readouterr()

    return run


def test_run_saves_what_the_kernel_writes(sim):
    code, out, _ = sim("run k.mlir --out out x.npy")
    assert code == 0 and "no fault" in out
    assert os.listdir("out") == ["y.npy"]
    np.testing.assert_array_equal(np.load("out/y.npy"), abs(VALUES))


def test_inputs_are_never_overwritten(sim):
    np.save("y.npy", np.ones(SIZE, np.float32))
    os.link("x.npy", "y.out.npy")
    code, out, _ = sim("run k.mlir x.npy y.npy --out . --json")
    assert code == 0
    np.testing.assert_array_equal(np.load(json.loads(out)["outputs"][0]["file"]), abs(VALUES))
    np.testing.assert_array_equal(np.load("y.npy"), 1)
    np.testing.assert_array_equal(np.load("y.out.npy"), VALUES)


def test_random_inputs_follow_the_seed(sim):
    for folder, seed in {"a": 1, "b": 1, "c": 2}.items():
        assert sim(f"run k.mlir --random --seed {seed} -o {folder}")[0] == 0
    a, b, c = (np.load(f"{folder}/y.npy") for folder in "abc")
    assert (a == b).all() and (a != c).any()


def test_a_forgotten_input_is_not_taken_for_zeros(sim):
    code, _, err = sim("run k.mlir")
    assert code == 2 and "does not write %x" in err
    assert sim("run k.mlir _")[0] == 0


def test_flat_pointers_bf16_scalars_and_prints(sim):
    values = np.arange(64).reshape(4, 16).astype(ml_dtypes.bfloat16)
    np.save("a.npy", values)
    code, out, err = sim("run k.mlir a.npy -7 --out out --json", SCALE)
    assert code == 0 and "n is" in err and "-7" in err
    assert json.loads(out)["files"] == ["out/b.npy"]
    np.testing.assert_array_equal(np.load("out/b.npy").view(ml_dtypes.bfloat16), values)
    assert "n is" in sim("run k.mlir --random 3", SCALE)[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_text_from_stdin_in_any_encoding(sim, monkeypatch, encoding):
    text = f"// -----// IR Dump Before X //----- //\n//\t绝对值\n{ABS}".replace("\n", "\r\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode(encoding))))
    assert sim("run - x.npy")[0] == 0


def test_a_fault_exits_with_1_and_saves_nothing(sim):
    racy = kernel([*STEPS[:3], STEPS[4]])
    code, out, _ = sim("run k.mlir x.npy --json --out out", racy)
    (finding,) = json.loads(out)["findings"]
    assert (code, finding["kind"], [site["line"] for site in finding["sites"]]) == (1, "race", [3, 4])
    assert os.listdir("out") == []
    assert "k.py:3" in sim("run k.mlir x.npy", racy)[2]


@pytest.mark.parametrize(
    ("line", "text", "code", "words"),
    [
        ("run none.mlir", ABS, 2, "none.mlir: No such file"),
        ("run k.mlir none.npy", ABS, 2, "none.npy: No such file"),
        ("run x.npy", ABS, 2, "comes first"),
        ("run k.mlir k.mlir", ABS, 2, "not a .npy file"),
        ("run k.mlir x.npy x.npy x.npy", ABS, 2, "%x: 4096xf32"),
        ("run k.mlir 5x5", ABS, 2, "shape (5, 5)"),
        ("run k.mlir x.npy --out x.npy", ABS, 2, "needs a folder"),
        ("run k.mlir x.npy --chip 910Z", ABS, 2, "910Z"),
        ("run k.mlir x.npy 3", SCALE, 2, "bfloat16"),
        ("run k.mlir --random", SCALE, 2, "needs a number"),
        ("run k.mlir", ABS[:700], 2, "^"),
        ("run k.mlir 99999x99999x9 3", SCALE, 3, "more than"),
        ("run k.mlir x.npy --max-instructions 9", kernel([repeat(10**9), barrier(), END]), 3, "--max-instr"),
        ("run k.mlir x.npy --lower", ABS.replace("16384xi8", "999424xi8"), 4, "overflow"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("run") else "",
)
def test_mistakes_get_a_message_and_an_exit_code(sim, line, text, code, words):
    actual, out, err = sim(line, text)
    assert actual == code and words in err and not out


def test_pickles_are_not_loaded(sim):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.save("p.npy", np.array([Payload()]), allow_pickle=True)
    assert sim("run k.mlir p.npy")[0] == 2
    assert not os.path.exists("unpickled")


def test_profile_needs_no_data(sim):
    estimated, measured = (json.loads(sim(f"profile k.mlir --json {data}")[1]) for data in ("", "x.npy"))
    assert (estimated["checked"], measured["checked"]) == (False, True)
    assert estimated["profiles"] == measured["profiles"]
    assert estimated["profiles"][0]["gm_bytes"] == 2 * VALUES.nbytes


def test_timing_unplanned_text_says_so_unless_it_is_lowered(sim):
    text = SCALE[: SCALE.index("hivm.hir.debug")] + "return }"
    assert "no flags yet" in " ".join(sim("profile k.mlir 3", text)[1].split())
    code, out, _ = sim("profile k.mlir 3 --lower --random --out out", text)
    assert code == 0 and "no flags yet" not in " ".join(out.split())
    assert {"roofline.png", "occupancy.png", "lowered.mlir"} <= set(os.listdir("out"))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("hfusion: tanh by series", "a.npy"),
        ("torch: sum of squares", "a.npy"),
        ("triton: masked tail", "a.npy 5000 5000 --block-dim 5"),
    ],
)
def test_lower_takes_each_input_dialect(sim, name, arguments):
    subject = KERNELS[name]
    a = np.random.default_rng(0).random([int(n) for n in subject.inputs[0].split("x")[:-1]], np.float32)
    np.save("a.npy", a)
    code, out, _ = sim(f"run k.mlir {arguments} --lower --out out --json", subject.text)
    assert code == 0, out
    np.testing.assert_allclose(
        np.load(json.loads(out)["outputs"][0]["file"]), subject.reference(a), atol=1e-6, rtol=1e-5
    )


def test_a_long_run_shows_progress_and_stops_on_ctrl_c(tmp_path):
    (tmp_path / "k.mlir").write_text(kernel([repeat(10**12), barrier(), END]))
    screen, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "ascend_sim",
        "run",
        "k.mlir",
        "--random",
        f"--max-instructions={10**13}",
    ]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        try:
            shown = b""
            while b"blocks" not in shown:
                assert select.select([screen], [], [], 120)[0]
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)


def test_a_result_that_the_vendors_compiler_changes_is_an_error(sim):
    """Release 1.2 drops the step of a slice."""
    text = """func.func @every_other(%a: tensor<8x64xf32>) -> tensor<4x32xf32>
        attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {
      %s = tensor.extract_slice %a[0, 0] [4, 32] [STEP, STEP] : tensor<8x64xf32> to tensor<4x32xf32>
      %e = tensor.empty() : tensor<4x32xf32>
      %r = linalg.elemwise_unary {fun = #linalg.unary_fn<exp>} ins(%s : tensor<4x32xf32>)
        outs(%e : tensor<4x32xf32>) -> tensor<4x32xf32>
      return %r : tensor<4x32xf32>
    }"""
    assert sim("run k.mlir --random --lower", text.replace("STEP", "1"))[0] == 0
    code, _, message = sim("run k.mlir --random --lower --out out", text.replace("STEP", "2"))
    assert code == 4 and "changed the result" in message and os.listdir("out") == ["lowered.mlir"]
