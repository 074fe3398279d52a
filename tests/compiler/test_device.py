"""Launching on a card: what needs no torch_npu, and a process for the cases that do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from device_kernels import add, mixed

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import vendor
from ascend_sim.mlir import MemRefType, parse
from tilelang_ascend.runtime.npu import entry
from tools.vendor_checks import missing_library_calls

HERE = Path(__file__).parent


def test_launches_through_the_stand_in():
    cases = [HERE / f"{name}_cases.py" for name in ("device", "vendor_launcher", "calibration")]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *cases]
    done = subprocess.run(command, capture_output=True, text=True, cwd=HERE.parents[1], check=False)
    assert done.returncode == 0, done.stdout + done.stderr


UPSTREAM_PROGRAM = """
import torch, torch_npu, tilelang
from device_kernels import add
assert torch_npu.__file__ and tilelang.utils.NPUUtils().get_arch() == "Ascend910B4"
kernel = tilelang.compile(add(8), out_idx=-1, target="npuir")
x = torch.ones(8).npu()
assert kernel(x, x).cpu().tolist() == [2] * 8 and kernel.get_profiler().do_bench() > 0
"""


def test_the_drop_in_leaves_a_real_torch_npu_and_its_card_alone(standin, tmp_path):
    (script := tmp_path / "script.py").write_text(
        f"import sys; sys.path.append({str(HERE)!r}){UPSTREAM_PROGRAM}"
    )
    (other := tmp_path / "other.py").write_text(
        "import os; assert os.environ['TORCH_DEVICE_BACKEND_AUTOLOAD'] == '0'"
    )
    standin.chips, command = ["Ascend910B4"], [sys.executable, "-m", "tilelang_ascend.cli", "run"]
    done = subprocess.run([*command, script], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "this machine's Ascend910B4" in done.stderr, done.stderr
    assert len(standin.launches) > 1 and not standin.complaints
    subprocess.run([*command, "--device", "sim", other], check=True)


def test_with_no_toolkit_the_error_names_all_that_is_missing(monkeypatch, tmp_path):
    from tilelang_ascend.runtime.npu.driver import open_driver

    open_driver.cache_clear()
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setattr("ctypes.CDLL", lambda name: open(tmp_path / name))  # noqa: SIM115
    monkeypatch.setitem(sys.modules, "torch_npu", None)
    for attempt in (lambda: tla.compile(add(8), device="npu"), lambda: tla.jit(add, device="npu")(8)):
        with pytest.raises(tla.DeviceError) as refusal:
            attempt()
        for words in ("hivmc, which", "set_env.sh", "libruntime.so", "torch-npu", "no device", __file__):
            assert words in str(refusal.value)
    for device in ("cuda", "npu:0", ""):
        with pytest.raises(tla.CompileError, match="there is no device"):
            tla.compile(add(8), device=device)


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9589"])
@pytest.mark.parametrize("func", [add(T.dynamic("n")), mixed()], ids=["vector", "mixed"])
def test_hivmc_gets_entries_that_it_can_reduce_to_pointers(func, chip):
    """It keeps a memref's offset, size and stride as arguments, or zeroes them, if anything reads them."""
    kernel = tla.compile(func.with_attr("global_symbol", 'é "x"_mix_aic' * 9), chip=chip)
    variant, text = entry.for_device(kernel.program, (), kernel.chip)
    assert variant.symbol.isascii() and variant.symbol.isidentifier() and len(variant.symbol) < 50
    assert str(HERE) not in text
    lowered = vendor.lower_hivm(text, planned=True, chip=chip)
    assert missing_library_calls(lowered) == []
    module = parse(lowered.hivm)
    assert "memref.memref_as_ptr" in module.attrs
    functions = [op for op in module.body.ops if "hacc.entry" in op.attrs]
    assert {op.attrs["sym_name"].split("_mix_ai")[0] for op in functions} == {variant.symbol}
    for function in functions:
        pointers = {arg for arg in function.body.args if isinstance(arg.type, MemRefType)}
        assert "func_dyn_memref_args" in function.attrs and {x.type.shape for x in pointers} == {(None,)}
        users = {op.name for op in function.walk() if pointers & set(op.operands)}
        assert users <= {"memref.reinterpret_cast", "memref.view"}


def test_a_kernel_that_a_card_could_not_run_is_refused():
    old = tla.load(HERE / "saved/add_one_v1.json")
    with pytest.raises(tla.CompileError, match="can be wrong on a card"):
        entry.for_device(old.program, (), old.chip)
    kernel = tla.compile(add(65536 * 8, tile=8), pass_configs={"ascend.enable_optimizer": False})
    with pytest.raises(tla.CompileError, match="65536 blocks"):
        entry.for_device(kernel.program, (), kernel.chip)
