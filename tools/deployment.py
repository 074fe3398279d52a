"""Run every example through the stand-in for CANN, and compare its bits with the simulator's.

    python -m tools.deployment [--chip CHIP] [NAME ...]

Each runs in three ways: with device="npu", from an exported wheel in a Python that lacks this project, and
from a C program. Nothing runs on a device.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tilelang_ascend as tla
from ascend_sim.chips import DEFAULT_CHIP
from tilelang_ascend.export.operators import make_op
from tilelang_ascend.export.package import ExportedPackage
from tilelang_ascend.probes import examples
from tilelang_ascend.runtime.arrays import as_list

ROOT = Path(__file__).parents[1]

_NOT_ON_A_SERVER = re.compile(r"tilelang|tvm|ascend|numba|llvmlite|ml_dtypes|webencodings|hatch|\.pth$")
_PYTHON = """
import importlib.util, json, pathlib, sys, torch, torch_npu
assert not any(map(importlib.util.find_spec, ["tilelang_ascend", "ascend_sim", "tvm"]))
package = importlib.import_module(sys.argv[1])

def on_card(file, dtype, shape):
    data = bytearray(pathlib.Path(file).read_bytes())
    return torch.frombuffer(data, dtype=getattr(torch, dtype)).reshape(shape).npu()

for number, (op, inputs) in enumerate(json.loads(pathlib.Path("calls.json").read_text())):
    results = getattr(package, op)(*(on_card(*x) if isinstance(x, list) else x for x in inputs))
    with open(f"{number}.out", "wb") as file:
        for result in results if isinstance(results, tuple) else [results]:
            file.write(bytes(result.cpu().reshape(-1).view(torch.uint8).numpy()))
"""
C_PRELUDE = """
#include <acl/acl.h>
#include <stdio.h>
#include <stdlib.h>
#include <PACKAGE/ops.h>

#define CHECK(call) if (call) fprintf(stderr, "%s: %s\\n", #call, PACKAGE_last_error()), exit(1)

static void *allocate(size_t bytes) {
    void *device = NULL;
    CHECK(bytes && aclrtMalloc(&device, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    return device;
}

static void *upload(const char *path, size_t bytes) {
    void *host = malloc(bytes), *device = allocate(bytes);
    CHECK(fread(host, 1, bytes, fopen(path, "rb")) != bytes);
    CHECK(aclrtMemcpy(device, bytes, host, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    return device;
}

static void download(const char *path, void *device, size_t bytes) {
    void *host = malloc(bytes);
    FILE *file = fopen(path, "ab");
    CHECK(aclrtMemcpy(host, bytes, device, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    CHECK(fwrite(host, 1, bytes, file) != bytes || fclose(file));
}
"""
_CMAKE = """
cmake_minimum_required(VERSION 3.16)
project(server C)
add_compile_options(-Wall -Wextra -Werror -Wno-unused-function -fsanitize=undefined -fno-sanitize-recover)
add_link_options(-fsanitize=undefined)
add_subdirectory("${TREE}" exported)
add_executable(server main.c)
target_include_directories(server PRIVATE "$ENV{ASCEND_HOME_PATH}/include")
target_link_libraries(server PACKAGE::ops "$ENV{ASCEND_HOME_PATH}/lib64/libascendcl.so")
"""


@dataclass(frozen=True)
class OpCall:
    op: str
    inputs: Sequence[Any]
    expected: Sequence[np.ndarray]

    @property
    def bits(self) -> bytes:
        return b"".join(each.tobytes() for each in self.expected)


def import_torch_npu(standin: Any) -> None:
    """Give this process the stand-in's "npu" for good."""
    ctypes.CDLL(str(standin.home / "lib64/libruntime.so"))  # It is too late for LD_LIBRARY_PATH.
    if "torch_npu" not in sys.modules:
        sys.path.append(str(ROOT / "tests/standin/python"))
        importlib.import_module("torch_npu")


def to_npu(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    torch = sys.modules["torch"]
    data = torch.frombuffer(bytearray(value.tobytes()), dtype=getattr(torch, value.dtype.name))
    return data.reshape(value.shape).npu()


def to_host(tensor: Any) -> bytes:
    return bytes(tensor.cpu().reshape(-1).view(sys.modules["torch"].uint8).numpy())


def run(command: Sequence[Any], folder: Path, environment: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_wheel(
    standin: Any, wheel: Path, calls: Sequence[OpCall], folder: Path, more: str = ""
) -> list[bytes]:
    """What each call gives, in a Python that has torch and the wheel. That runs the code `more` too."""
    site = folder / "site"
    run([sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel], ROOT)
    for installed in Path(sysconfig.get_path("purelib")).iterdir():
        if not _NOT_ON_A_SERVER.search(installed.name):
            (site / installed.name).symlink_to(installed)
    described = [[call.op, _saved(call, number, folder)] for number, call in enumerate(calls)]
    (folder / "calls.json").write_text(json.dumps(described))
    environment = standin.environment({"PATH": os.defpath})
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests/standin/python"), str(site)])
    run([sys.executable, "-S", "-c", _PYTHON + more, wheel.name.partition("-")[0]], folder, environment)
    return [(folder / f"{number}.out").read_bytes() for number in range(len(calls))]


def _saved(call: OpCall, number: int, folder: Path) -> list[Any]:
    """Each input: a scalar, or the file, the dtype and the shape of an array."""
    inputs = []
    for position, value in enumerate(call.inputs):
        if isinstance(value, np.ndarray):
            (folder / (file := f"{number}.{position}.in")).write_bytes(value.tobytes())
            value = [file, value.dtype.name, value.shape]
        inputs.append(value.item() if isinstance(value, np.generic) else value)
    return inputs


def from_c(tree: Path, package: str, calls: Sequence[OpCall], folder: Path, more: str = "") -> list[bytes]:
    """What each call gives, from a C program that CMake builds. With an argument, that runs only `more`."""
    lines = [
        "int main(int count, char **words) {",
        "aclrtStream stream;",
        "CHECK(aclInit(NULL) || aclrtSetDevice(0) || aclrtCreateStream(&stream));",
        f"if (count > 1 && words[1]) {{ {more} return 0; }}",
        *(f"{{\n{_c_call(call, number, folder)}\n}}" for number, call in enumerate(calls)),
        "}\n",
    ]
    (folder / "main.c").write_text((C_PRELUDE + "\n".join(lines)).replace("PACKAGE", package))
    (folder / "CMakeLists.txt").write_text(_CMAKE.replace("PACKAGE", package))
    run(["cmake", "-B", "build", f"-DTREE={tree}", f"-DPython3_EXECUTABLE={sys.executable}"], folder)
    run(["cmake", "--build", "build"], folder)
    run(["build/server"], folder)
    return [(folder / f"{number}.out").read_bytes() for number in range(len(calls))]


def _c_call(call: OpCall, number: int, folder: Path) -> str:
    lines, arguments = [], []
    for position, (value, saved) in enumerate(zip(call.inputs, _saved(call, number, folder), strict=True)):
        if isinstance(value, np.ndarray):
            file, dtype, shape = saved
            fields = (
                f"TLA_{dtype.upper()}, {len(shape)}, {{{', '.join(map(str, shape or [0]))}}}, false, {{0}}"
            )
            lines.append(f'tla_tensor in{position} = {{upload("{file}", {value.nbytes}), {fields}}};')
        arguments.append(f"&in{position}" if isinstance(value, np.ndarray) else json.dumps(saved))
    outputs = {f"out{i}": each.nbytes for i, each in enumerate(call.expected)}
    passed = ", ".join([*arguments, *(f"&{name}" for name in outputs)])
    return "\n".join(
        [
            *lines,
            *(f"tla_tensor {name} = {{.data = allocate({size})}};" for name, size in outputs.items()),
            "uint64_t bytes;",
            f"CHECK(PACKAGE_{call.op}_prepare({passed}, &bytes));",
            f"CHECK(PACKAGE_{call.op}({passed}, allocate(bytes), bytes, stream));",
            "CHECK(aclrtSynchronizeStream(stream));",
            *(f'download("{number}.out", {name}.data, {size});' for name, size in outputs.items()),
        ]
    )


def compare(standin: Any, chip: str, names: Sequence[str], folder: Path) -> bool:
    calls, ops, direct = [], [], []
    for name in names:
        case = examples.case(name, chip)
        simulated = tla.compile(case.kernel, out_idx=case.out_idx, chip=chip)
        launched = tla.compile(case.kernel, out_idx=case.out_idx, device="npu")
        ops.append(make_op(name.replace(".", "_"), [simulated]))
        calls.append(OpCall(ops[-1].name, case.arguments, as_list(simulated(*case.arguments))))
        direct.append(b"".join(map(to_host, as_list(launched(*map(to_npu, case.arguments))))))
    package = ExportedPackage("examples_ops", "1.0", folder)
    wheel, _ = package.write(ops)
    for way in ("python", "c"):
        (folder / way).mkdir()
    ways = {
        'device="npu"': direct,
        "wheel": from_wheel(standin, wheel, calls, folder / "python"),
        "C": from_c(package.folder, package.name, calls, folder / "c"),
    }
    for number, call in enumerate(calls):
        verdicts = (
            f"{way}: {'same' if got[number] == call.bits else 'DIFFERS'}" for way, got in ways.items()
        )
        print(f"{call.op:<36}{'   '.join(verdicts)}")
    return all(got == [call.bits for call in calls] for got in ways.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="default: every example that the chip can run"
    )
    parser.add_argument("--chip", default=DEFAULT_CHIP)
    options = parser.parse_args()
    warnings.simplefilter("ignore", tla.KernelWarning)
    chip = tla.get_chip(options.chip).target
    sys.path.append(str(ROOT / "tests"))
    standin = importlib.import_module("standin").StandIn()
    try:
        with tempfile.TemporaryDirectory() as folder:
            standin.chips = [chip]
            os.environ.update(standin.environment(), TILELANG_CACHE_DIR=folder)
            sys.path.insert(0, str(standin.home / "python"))
            import_torch_npu(standin)
            return int(not compare(standin, chip, options.names or examples.names(chip), Path(folder)))
    finally:
        print(*standin.complaints, sep="\n", end="")
        standin.close()


if __name__ == "__main__":
    sys.exit(main())
