"""`tilelang-ascend export`, and what it writes: a source package, a wheel and a C library."""

import json
import os
import re
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from device_kernels import copy_twice

import tilelang_ascend as tla
from tilelang_ascend.cli import main
from tools.deployment import ROOT, OpCall, from_c, from_wheel, run

KERNELS = r"""
import device_kernels as kernels
import tilelang_ascend as tla
import tvm

n = tvm.tirx.Var('n */ "\\ ??/\n#error', "int32")
tile = tla.get_chip().vector_cores * 8
add = [
    tla.compile(kernels.add(size, tile, dtype), out_idx=-1)
    for size, dtype in [(n, "float32"), (256, "float32"), (2 * n + 1, "float16")]
]
mixed = kernels.mixed().with_attr("global_symbol", '"); exit(1); //\\')
int = tla.compile(mixed, out_idx=-1, workspace_idx=1)
scalars = tla.compile(kernels.scalars(), out_idx=[0, 1])
in_place = tla.compile(kernels.copy_twice(), chip="910B4")
strided = tla.compile(kernels.strided(), out_idx=-1)
tickets = tla.compile(kernels.tickets(), out_idx=-1)
_hidden = add[0]
"""
SCALARS = [True, -3, 200, -30000, 2**32 - 2, -(2**40), 1 + 2**-11 + 2**-30, 1.01171875, 1e40]


def calls():
    x, half, a = np.arange(777, dtype="f4"), np.arange(101, dtype="f2"), np.eye(32, k=1, dtype="f2")
    return [
        *(OpCall("add", [each, each], [2 * each]) for each in (x, x[:256], half)),
        OpCall("int", [a], [4 * np.eye(32, k=2, dtype="f4")]),
        OpCall("scalars", SCALARS, [np.array(SCALARS[:6]), np.array([1 + 2**-10, 1.015625, np.inf], "f4")]),
        OpCall("tickets", [np.array([5], "i4")], [np.arange(5, 9, dtype="i4").repeat(16)]),
    ]


def export(folder, source, *options):
    (folder / "ops.py").write_text(source)
    return main(["export", str(folder / "ops.py"), "--name", "my_ops", "-o", str(folder / "dist"), *options])


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    """The output of a machine with no CANN."""
    folder = tmp_path_factory.mktemp("export")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.defpath)
        patch.setenv("TILELANG_DISABLE_CACHE", "1")
        assert export(folder, KERNELS, "--chip", "910B4", "--version", "1.2") == 0
    assert sorted(os.listdir(folder / "dist")) == ["my_ops-1.2", "my_ops-1.2.tar.gz"]
    return folder / "dist"


MORE_PYTHON = """
import my_ops, unittest
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
assert sorted(my_ops.__all__) == ["add", "in_place", "int", "scalars", "strided", "tickets"]
x, out = torch.arange(8.0).npu(), torch.zeros(2, 8).npu()
torch.ops.my_ops.in_place(x, out[0], out[1])
assert out.cpu().tolist() == [list(range(8))] * 2
with unittest.TestCase().assertRaisesRegex(ValueError, "(?s)no variant of my_ops::add.*256.*float16"):
    my_ops.add(x.half(), x.half())
assert my_ops.int(torch.empty(32, 32, dtype=torch.half, device="meta")).dtype == torch.float32
with FakeTensorMode(shape_env=ShapeEnv()) as mode:
    pass
for example in (torch.ones(300), torch.ones(7).half()):
    fake = mode.from_tensor(example, static_shapes=False)
    result = my_ops.add(fake, fake)
    assert isinstance(result.shape[0], torch.SymInt) or example.dtype == torch.half
    assert (result.shape, result.dtype) == (example.shape, example.dtype)
"""


def test_the_source_package_becomes_a_wheel_that_needs_nothing_of_ours(unfinished, standin, tmp_path):
    standin.chips = ["Ascend910B4"]
    options = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
    run([sys.executable, "-m", "pip", "wheel", *options, unfinished / "my_ops-1.2.tar.gz"], tmp_path)
    results = from_wheel(standin, tmp_path / "my_ops-1.2-py3-none-any.whl", calls(), tmp_path, MORE_PYTHON)
    assert results == [call.bits for call in calls()] and not standin.complaints
    # A static variant has no argument for its size, so the shorter block shows that it was chosen.
    assert [len(launch.arguments) for launch in standin.launches[:3]] == [10, 9, 10]


MORE_C = r"""
tla_tensor x = {allocate(32), TLA_FLOAT32, 1, {8}, false, {0}}, y = x, wrong = x;
y.data = allocate(32);
if (words[1][0] == 'b') {
    tla_tensor a = {allocate(2048), TLA_FLOAT16, 2, {32, 32}, false, {0}};
    tla_tensor c = {allocate(4096), TLA_FLOAT32, 2, {32, 32}, false, {0}};
    #define SHOW(call) printf("%d ", call), puts(my_ops_last_error())
    wrong.shape[0] = 9;
    SHOW(my_ops_add(&x, &wrong, &y, NULL, 0, stream));
    SHOW(my_ops_add(&x, &x, &wrong, NULL, 0, stream));
    wrong = x, wrong.has_strides = true, wrong.strides[0] = 2;
    SHOW(my_ops_add(&wrong, &x, &y, NULL, 0, stream));
    SHOW(my_ops_add(&x, &x, &x, NULL, 0, stream));
    SHOW(my_ops_add(NULL, &x, &y, NULL, 0, stream));
    SHOW(my_ops_int(&a, &c, NULL, 0, stream));
    SHOW(my_ops_scalars_prepare(0, 128, 0, 0, 0, 0, 0, 0, 0, &x, &y, NULL));
    float host[3][24];
    for (int i = 0; i < 72; i++) host[i / 24][i % 24] = i;
    float *rows = allocate(sizeof host);
    CHECK(aclrtMemcpy(rows, sizeof host, host, sizeof host, ACL_MEMCPY_HOST_TO_DEVICE));
    tla_tensor left = {rows + 1, TLA_FLOAT32, 2, {3, 8}, true, {24, 1}}, right = left;
    tla_tensor out = {.data = allocate(96)};
    right.data = rows + 8;
    CHECK(my_ops_strided_prepare(&left, &right, &out, NULL) || out.strides[0] != 8);
    SHOW(my_ops_strided(&left, &right, &out, NULL, 0, stream));
    right.data = rows + 9;
    CHECK(my_ops_strided(&left, &right, &out, NULL, 0, stream) || aclrtSynchronizeStream(stream));
    CHECK(aclrtMemcpy(host, sizeof host, rows, sizeof host, ACL_MEMCPY_DEVICE_TO_HOST));
    CHECK(host[2][8] != 56 || host[2][16] != 112 || host[2][17] != 65);
    right.strides[0] = 4;
    SHOW(my_ops_strided(&left, &right, &out, NULL, 0, stream));
} else if (words[1][0] == 'l') {
    tla_tensor next = {x.data, TLA_INT32, 1, {1}, false, {0}};
    tla_tensor drawn = {allocate(256), TLA_INT32, 2, {4, 16}, false, {0}};
    SHOW(my_ops_tickets(&next, &drawn, allocate(64), 64, stream));
} else {
    SHOW(my_ops_add(&x, &x, &y, NULL, 0, stream));
    SHOW(my_ops_add(&x, &x, &y, NULL, 0, stream));
}
"""


def test_a_c_program_builds_from_the_source_tree_and_reports_each_failure(unfinished, standin, tmp_path):
    standin.chips = ["Ascend910B4"]
    results = from_c(unfinished / "my_ops-1.2", "my_ops", calls(), tmp_path, MORE_C)
    assert results == [call.bits for call in calls()] and not standin.complaints
    # Byte for byte what Huawei's own launcher would pass: each field is aligned to its size.
    fields = struct.unpack("QQQ QQ iiiiIq fff III", standin.launches[4].block)
    assert fields[5:] == (*SCALARS[:6], 1 + 2**-10, 1.015625, np.inf, 1, 1, 1)
    refusals = run(["build/server", "bad"], tmp_path)
    assert refusals.count("-1 ") == 9
    for words in [
        "but needs (8)",
        "contiguous",
        "overlaps",
        "is NULL",
        "share memory",
        "needs a workspace",
        "cannot hold 128",
    ]:
        assert words in refusals
    for name in [
        "GetSocVersion",
        "GetDevice",
        "DevBinaryRegister",
        "FunctionRegister",
        "GetC2cCtrlAddr",
        "KernelLaunch",
    ]:
        standin.fail(f"rt{name}", 507899)
        standin.calls.clear()
        assert (
            run(["build/server", "fail"], tmp_path) == f"507899 CANN's rt{name} failed with code 507899\n0 \n"
        )
        passed = [call.name for call in standin.calls if not call.code]
        assert passed.count("rtDevBinaryRegister") - passed.count("rtDevBinaryUnRegister") == 1
    standin.fail("rtMemsetAsync")
    assert "rtMemsetAsync failed" in run(["build/server", "lock"], tmp_path)
    standin.chips = ["Ascend910B1"]
    assert "-2 my_ops_add has no variant for this machine's Ascend910B1" in run(
        ["build/server", "x"], tmp_path
    )
    header = unfinished / "my_ops-1.2/c/include/my_ops/ops.h"
    subprocess.run(["c++", "-fsyntax-only", "-Wall", "-Werror", "-x", "c++", header], check=True)


ONE = "import device_kernels as k, tilelang_ascend as tla\nadd = tla.compile(k.add(8), out_idx=-1)\n"


def test_with_a_toolkit_it_writes_a_wheel_for_each_chip_or_nothing(standin, tmp_path, capsys):
    chips = ["--chip", "910B2", "--chip", "950PR"]
    standin.set_hivmc("truncated")
    assert export(tmp_path, ONE, *chips) == 1
    assert "hivmc failed" in capsys.readouterr().err and not (tmp_path / "dist").exists()
    standin.set_hivmc()
    (tmp_path / "beside.py").write_text(ONE)
    assert export(tmp_path, "from beside import add", *chips) == 0
    files = zipfile.ZipFile(tmp_path / "dist/my_ops-0.1.0-py3-none-any.whl").namelist()
    built = sorted(name.split("/")[-1].split(".")[0] for name in files if name.endswith(".o"))
    assert built == ["Ascend910B2", "Ascend950PR_9589"]


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (ONE, ["--name", "my-ops"], "cannot be the name of a package"),
        (ONE, ["--name", "torch"], "is taken"),
        (ONE, ["--version", '1"\n'], "is not a version"),
        (ONE, ["--chip", "911"], "unknown chip"),
        ("x = 1", [], "has no compiled kernel"),
        (ONE + "größe = add", [], "cannot be the name of an op"),
        (ONE + "add_prepare = add", [], "two C functions"),
        (ONE + "add = [add, tla.compile(k.add(16))]", [], "not called alike"),
        (ONE + "add = [add, tla.compile(k.add(8, 64), out_idx=-1)]", [], "no call could choose"),
        (ONE + "1 / 0", [], "ops.py:3: ZeroDivisionError"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, capsys, source, options, words):
    assert export(tmp_path, source, *options) == 1
    assert words in capsys.readouterr().err and not (tmp_path / "dist").exists()


def test_the_manuals_file_exports_by_name_beside_a_saved_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.defpath)
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    (tmp_path / "kernels.py").write_text(re.search(r"(# kernels.py.*?)```", page, re.S)[1])
    tla.compile(copy_twice()).save("saved.json")
    assert main(["export", "kernels.py:add", "saved.json", "--name", "my_ops"]) == 0
    ops = json.loads((tmp_path / "dist/my_ops-0.1.0/python/my_ops/ops.json").read_text())
    assert {name: len(variants) for name, variants in ops.items()} == {"add": 3, "twice": 1}


def test_a_folder_of_the_users_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "dist/my_ops-0.1.0").mkdir(parents=True)
    (readme := tmp_path / "dist/my_ops-0.1.0/README.md").write_text("mine")
    assert export(tmp_path, ONE) == 1
    assert "no earlier export" in capsys.readouterr().err and readme.read_text() == "mine"
