"""Launches binaries with the C++ of the installed triton-ascend, which it builds against the stand-in.

It is a program, since that C++ keeps the GIL while it calls the runtime. Its argument is a folder. It reads
`launches.pickle` there, and writes the tensors' addresses and final bytes to `results.pickle`.
"""

import ctypes
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

from triton.backends.ascend import driver

FOLDER, TOOLKIT = Path(sys.argv[1]), Path(os.environ["ASCEND_HOME_PATH"])


def extension(name, source, folder):
    folder.mkdir()
    (folder / "source.cpp").write_text(source)
    shutil.copy(Path(__file__).with_suffix(".h"), folder / "precompiled.h")
    includes = [f"-I{path}" for path in (TOOLKIT / "pkg_inc", sysconfig.get_paths()["include"])]
    command = ["c++", "-std=c++17", "-w", "-shared", "-fPIC", *includes, "source.cpp", "-o", "built.so"]
    subprocess.run([*command, f"-L{TOOLKIT / 'lib64'}", "-lruntime"], cwd=folder, check=True)
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, folder / "built.so"))


utils = extension("npu_utils", Path(driver.__file__).with_name("npu_utils.cpp").read_text(), FOLDER / "utils")
# Its constructor would build the same file, but against a real torch_npu.
driver.NPUUtils.__init__ = lambda self: setattr(self, "npu_utils_mod", utils)
results = []
for number, launch in enumerate(pickle.loads((FOLDER / "launches.pickle").read_bytes())):
    metadata = SimpleNamespace(
        mix_mode=launch["mode"],
        workspace_size=launch["workspace_per_block"],
        compile_on_910_95=False,
        parallel_mode="simd",
        force_simt_only=False,
    )
    source = driver.generate_npu_wrapper_src({}, dict(enumerate(launch["types"])), metadata)
    launcher = extension("__triton_launcher", source, FOLDER / f"launcher{number}")
    _, function, *_ = driver.NPUUtils().load_binary(
        f"{launch['name']} {launch['mode']}", launch["binary"], 1, 0
    )
    tensors = [each for each in launch["arguments"] if isinstance(each, bytes)]
    addresses = [utils.allocate_device_memory(len(each)) for each in tensors]
    buffers = [ctypes.create_string_buffer(each, len(each)) for each in tensors]
    for address, buffer in zip(addresses, buffers, strict=True):
        utils.copy_memory(address, ctypes.addressof(buffer), len(buffer), "H2D")
    stream, pointers = utils.create_stream(), iter(addresses)
    values = [next(pointers) if isinstance(each, bytes) else each for each in launch["arguments"]]
    launcher.launch(
        launch["blocks"], 1, 1, stream, function, {"kernel_name": launch["name"]}, None, None, None, *values
    )
    ctypes.CDLL("libruntime.so").rtStreamSynchronize(ctypes.c_uint64(stream))
    for address, buffer in zip(addresses, buffers, strict=True):
        utils.copy_memory(ctypes.addressof(buffer), address, len(buffer), "D2H")
    results.append((addresses, stream, [buffer.raw for buffer in buffers]))
(FOLDER / "results.pickle").write_bytes(pickle.dumps(results))
