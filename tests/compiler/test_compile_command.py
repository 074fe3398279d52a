"""`tilelang-ascend compile`."""

import dataclasses
import importlib.util

import numpy as np
import pytest

import ascend_sim
from tilelang_ascend.cli import main, routes
from tools.hfusion_graphs import problem

HFUSION = "-enable-hfusion-compile=true"
CASE = problem("softmax", 24, 64)
TORCH = """!t = !torch.vtensor<[8,64],f32>
func.func @f(%a: !t, %b: !t) -> !t attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {
  %0 = torch.aten.mul.Tensor %a, %b : !t, !t -> !t
  %1 = torch.aten.sigmoid %0 : !t -> !t
  return %1 : !t
}"""
TRITON = """!v = memref<64xf32, strided<[1]>>
func.func @k(%lock: memref<?xi8>, %ws: memref<?xi8>, %x: memref<?xf32>, %y: memref<?xf32>,
             %gx: i32, %gy: i32, %gz: i32, %px: i32, %py: i32, %pz: i32) attributes {
    SyncBlockLockArgIdx = 0 : i64, WorkspaceArgIdx = 1 : i64, global_kernel = "local", mix_mode = "aiv"} {
  %in = memref.reinterpret_cast %x to offset: [0], sizes: [64], strides: [1] : memref<?xf32> to !v
  %m = memref.alloc() : memref<64xf32>
  memref.copy %in, %m : !v to memref<64xf32>
  %t = bufferization.to_tensor %m restrict writable : memref<64xf32>
  %e = math.exp %t : tensor<64xf32>
  %out = memref.reinterpret_cast %y to offset: [0], sizes: [64], strides: [1] : memref<?xf32> to !v
  bufferization.materialize_in_destination %e in writable %out : (tensor<64xf32>, !v) -> ()
  return
}"""
PYTHON = """import tilelang_ascend.language as T
print("not HIVM")

def double(n=256):
    @T.prim_func
    def kernel(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1, is_npu=True) as (cid, _):
            x = T.alloc_ub((n,), "float32")
            T.copy(X, x)
            T.vadd(x, x, x)
            T.copy(x, Y)
    return kernel

def broken():
    return 1 / 0
"""


@pytest.fixture
def compile_(tmp_path, monkeypatch, capsys):
    """Compiles a text, and returns the exit code, the output file's text and the messages."""
    monkeypatch.chdir(tmp_path)

    def run(text, *flags, file="k.mlir"):
        (tmp_path / file.partition(":")[0]).write_text(text)
        code = main(["compile", *flags, file, "-o", "out"])
        output = tmp_path / "out"
        return code, output.read_text(errors="replace") if output.exists() else None, capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("flags", "marks"),
    [
        (["-enable-hfusion-compile"], ["hacc.block_dim = 1 :", "Ascend910B1", "set_flag"]),
        ([f"-{HFUSION}", "--block-dim", "8", "--target=910b4"], ["hacc.block_dim = 8 :", "Ascend910B4"]),
        (
            [HFUSION, "-block-dim=3", "-target", "Ascend910_9391", "-enable-torch-compile=false"],
            ["= 3 :", "9391"],
        ),
    ],
)
def test_flags_take_one_dash_or_two(compile_, flags, marks):
    code, hivm, _ = compile_(CASE.text, *flags)
    assert code == 0 and all(mark in hivm for mark in marks)
    outputs = CASE.outputs()
    ascend_sim.run(hivm, *CASE.inputs, *outputs)
    CASE.check(outputs)


def test_unplanned_hivm_can_be_written_and_compiled_on(compile_):
    _, unplanned, _ = compile_(CASE.text, HFUSION, "-enable-hivm-compile=false")
    assert "set_flag" not in unplanned
    code, planned, messages = compile_(unplanned, "--verify")
    assert code == 0 and "set_flag" in planned and "verified" in messages


def test_each_stage_is_dumped(compile_, tmp_path):
    _, hivm, _ = compile_(CASE.text, HFUSION, "--dump-ir", "stages")
    files = sorted((tmp_path / "stages").iterdir())
    names = ["input.mlir", "softmax.tensorir.py", "softmax.tiles.py", "unplanned.mlir", "planned.mlir"]
    assert [path.name[3:] for path in files] == names
    assert files[-1].read_text() == hivm


def test_verify_catches_a_wrong_kernel_and_keeps_the_old_file(compile_, monkeypatch):
    code, good, messages = compile_(problem("dynamic_softmax", 5, 64).text, HFUSION, "--verify")
    assert code == 0 and "verified @dynamic_softmax" in messages
    lower = routes.lower

    def wrongly(*args):
        program = lower(*args)
        return dataclasses.replace(program, hivm=program.hivm.replace("vexp", "vabs"))

    monkeypatch.setattr(routes, "lower", wrongly)
    code, kept, messages = compile_(CASE.text, HFUSION, "--verify")
    assert (code, kept) == (1, good) and "elements differ" in messages


def test_the_cpu_target_writes_llvm_ir_or_an_object(compile_):
    code, text, messages = compile_(CASE.text, "-target=llvm", "--verify")
    assert code == 0 and "define " in text and "verified" in messages
    assert compile_(CASE.text, "-target=llvm", "--emit=object")[1][1:4] == "ELF"


def test_torch_goes_through_the_converter_and_our_compiler(compile_):
    code, hivm, _ = compile_(TORCH, "-enable-torch-compile=true", HFUSION, "--verify")
    assert code == 0 and "tile.chip" in hivm
    a, b, y = *np.random.default_rng(0).standard_normal((2, 8, 64), np.float32), np.zeros((8, 64), np.float32)
    assert ascend_sim.profile(hivm, a, b, y).time_us > 0
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-a.astype(float) * b)), 1e-5)


def test_triton_goes_through_the_vendors_compiler(compile_):
    code, hivm, _ = compile_(TRITON, "-enable-triton-kernel-compile=true", HFUSION, "--verify")
    x, y = np.linspace(-1, 1, 64, dtype=np.float32), np.zeros(64, np.float32)
    assert code == 0 and ascend_sim.profile(hivm, x, y).time_us > 0
    np.testing.assert_allclose(y, np.exp(x), 1e-6)


def test_the_vendors_work_is_verified_by_default(compile_):
    """Release 1.2 drops a cast to integers and back."""
    there_and_back = """%h = arith.truncf %t : tensor<64xf32> to tensor<64xf16>
      %i = arith.fptosi %h : tensor<64xf16> to tensor<64xi32>
      %b = arith.sitofp %i : tensor<64xi32> to tensor<64xf16>
      %e = arith.extf %b : tensor<64xf16> to tensor<64xf32>"""
    text = TRITON.replace("%e = math.exp %t : tensor<64xf32>", there_and_back)
    code, hivm, messages = compile_(text, "-enable-triton-kernel-compile=true")
    assert (code, hivm) == (1, None) and "elements differ" in messages
    assert compile_(text, "-enable-triton-kernel-compile=true", "--verify=false")[0] == 0


def test_a_python_kernel_is_compiled_by_name(compile_):
    code, hivm, messages = compile_(PYTHON, "--verify", file="k.py:double")
    x, y = np.arange(256, dtype=np.float32), np.zeros(256, np.float32)
    ascend_sim.run(hivm, x, y)
    assert code == 0 and "verified" in messages
    np.testing.assert_array_equal(y, 2 * x)


def test_an_object_keeps_the_checks_of_a_host_function(compile_, tmp_path):
    compile_(problem("dynamic_chain", 8, 64, kind="HOST").text, HFUSION, "--emit=object", "--dump-ir=stages")
    lowered = next((tmp_path / "stages").glob("*vendor-hivm.mlir")).read_text()
    assert "must be as long as" in lowered and "<HOST>" not in lowered


def test_an_object_goes_as_far_as_hivmc(compile_, tmp_path):
    code, output, messages = compile_(CASE.text, HFUSION, "--emit=object", "--dump-ir=stages")
    assert (code, output) == (1, None) and "CANN" in messages
    assert "call @vexp" in next((tmp_path / "stages").glob("*library-calls.mlir")).read_text()


@pytest.mark.parametrize(
    ("text", "flags", "file", "words"),
    [
        (CASE.text, [], "k.mlir", "add -enable-hfusion-compile=true"),
        (TORCH, [HFUSION], "k.mlir", "add -enable-torch-compile=true"),
        (TRITON, [], "k.mlir", "add -enable-triton-kernel-compile=true"),
        (CASE.text.replace("<exp>", "<exq>"), [HFUSION], "k.mlir", "k.mlir:11:37"),
        (CASE.text.replace("linalg.broadcast", "linalg.spread"), [HFUSION], "k.mlir", "not supported"),
        (CASE.text, [HFUSION, "-target=Ascend1"], "k.mlir", "Ascend910B1"),
        ("", [HFUSION], "k.mlir", "no function"),
        (PYTHON, [], "k.py:triple", "It defines: double, broken"),
        (PYTHON, [], "k.py:broken", "k.py:15: ZeroDivisionError"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_failed_compile_says_why_and_leaves_the_output(compile_, tmp_path, text, flags, file, words):
    (tmp_path / "out").write_text("earlier")
    code, output, messages = compile_(text, *flags, file=file)
    assert (code, output) == (1, "earlier") and words in messages


def test_the_input_is_never_overwritten(compile_, tmp_path):
    (tmp_path / "out").symlink_to("k.mlir")
    assert compile_(CASE.text, HFUSION)[:2] == (1, CASE.text)


def test_without_the_vendor_extra_the_message_says_how_to_get_it(compile_, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "ascendnpuir" else find_spec(name, *rest),
    )
    code, _, messages = compile_(TORCH, "-enable-torch-compile")
    assert code == 1 and "pip install" in messages
    assert compile_(CASE.text, HFUSION, "--verify")[0] == 0


def test_hfusion_is_cached_by_its_text_and_flags(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILELANG_DISABLE_CACHE")
    programs, lower = [], routes.lower
    monkeypatch.setattr(routes, "lower", lambda *args: programs.append(lower(*args)) or programs[-1])
    text, source, outputs = problem("add", 24, 64).text, tmp_path / "k.mlir", []
    for each, flags in [(text, []), (text, []), (text, ["-block-dim=2"]), (text.replace("24x", "8x"), [])]:
        source.write_text(each)
        assert main(["compile", str(source), HFUSION, *flags]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs == [programs[number].hivm for number in (0, 0, 1, 2)]
    assert len(set(outputs)) == 3
