"""`tilelang-ascend run`. Importing torch is slow, so one run of pytest holds most of the cases."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("drop_in_cases.py")
MORE_CASES = sorted(CASES.parent.glob("drop_in_*_cases.py"))


def run(*args, cwd):
    command = [sys.executable, "-m", "tilelang_ascend.cli", "run", *map(str, args)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)


def test_program_for_a_device_passes_on_an_xdist_worker(tmp_path):
    # A checkout of the real package in the working directory must not be picked up.
    (tmp_path / "tilelang.py").write_text("raise SystemExit('the real tilelang')")
    # Our conftest.py would clear the settings that the command passes on.
    options = ["-n", "1", "--noconftest", "-p", "no:cacheprovider", "--basetemp", tmp_path / "temp"]
    result = run("--chip", "910b4", "-m", "pytest", *MORE_CASES, CASES, *options, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    heading, row = result.stderr.splitlines()[-2:]
    assert heading == "Outputs that were left partly unwritten:"
    assert "drop_in_cases.py" in row and row.endswith("Y of ones: 3 of 64 elements, the first at [61]")


def test_script_gets_its_arguments_and_gives_its_status(tmp_path):
    (tmp_path / "script.py").write_text("import sys\nprint(__name__, sys.argv[1:])\nsys.exit(3)")
    result = run("script.py", "--chip", "-m", "a b", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (3, "__main__ ['--chip', '-m', 'a b']\n")


def test_users_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.customised = True")
    (tmp_path / "script.py").write_text("import sys\nprint(sys.customised)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert run("script.py", cwd=tmp_path).stdout == "True\n"


def test_profile_is_saved_for_each_launch(tmp_path):
    (tmp_path / "script.py").write_text("""
import numpy as np, tilelang, tilelang.language as T
@T.prim_func
def move(A: T.Tensor((64,)), B: T.Tensor((64,))):
    with T.Kernel(1, is_npu=True):
        a = T.alloc_ub((64,), "float32")
        T.copy(A, a)
        T.copy(a, B)
kernel = tilelang.compile(move, out_idx=[1])
kernel(kernel(np.ones(64, np.float32)))
""")
    result = run("--profile", "out", "script.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert sorted(p.parent.name for p in tmp_path.glob("out/*/roofline.png")) == ["0001-move", "0002-move"]


@pytest.mark.parametrize(
    ("args", "message"),
    [([], "name a script"), (["absent.py"], "no file absent.py"), (["--chip", "910Z", CASES], "910Z")],
)
def test_bad_command_line_gets_a_message(args, message, tmp_path):
    result = run(*args, cwd=tmp_path)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


def test_installing_shadows_neither_real_package():
    importlib.import_module("tilelang_ascend.compat")
    for name in ("tilelang", "torch_npu"):
        spec = importlib.util.find_spec(name)
        assert spec is None or "tilelang_ascend" not in f"{spec.origin} {spec.loader}"
