"""The exported package: its source tree, and the wheel or the source archive made of that."""

from __future__ import annotations

import json
import string
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from packaging.version import InvalidVersion, Version

from ascend_sim.files import write_whole
from tilelang_ascend.export.bundle import bundled
from tilelang_ascend.export.c_source import c_files
from tilelang_ascend.export.operators import ExportedOp, ExportError, check_name
from tilelang_ascend.runtime.npu import toolkit

_TEMPLATES = Path(__file__).parent / "templates"
# Modules that the wheel imports, namespaces of `torch.ops`, and the prefix of the C launcher's own names.
_TAKEN = {"torch", "torch_npu", "numpy", "tilelang_ascend", "aten", "prim", "prims", "npu", "tla"}
_TO_BUILD = ["ascendnpu-ir==1.2.0", "webencodings"]
_MARKER = "build_binaries.py"


class ExportedPackage:
    def __init__(self, name: str, version: str, out: Path) -> None:
        """Checks what it can before any kernel is compiled."""
        check_name(name, "a package")
        if name.lower() in _TAKEN | sys.stdlib_module_names or name.lower().startswith("tla_"):
            raise ExportError(f"the name {name} is taken", hint="choose one of your own, such as my_ops")
        if name.endswith("_"):
            raise ExportError(f"a package's name cannot end with _, as {name} does")
        try:
            self.name, self.version, self.out = name, str(Version(version)), out
        except InvalidVersion:
            raise ExportError(f"{version!r} is not a version such as 1.2.0") from None
        self.folder = out / f"{name}-{self.version}"
        if self.folder.exists() and any(self.folder.iterdir()) and not (self.folder / _MARKER).exists():
            raise ExportError(f"{self.folder} exists, and is no earlier export", hint="choose another --out")

    def write(self, ops: Sequence[ExportedOp]) -> tuple[Path, list[str]]:
        """Returns the wheel and nothing, or the source archive and what this machine lacks for a wheel."""
        kernels = {kernel.file_stem: kernel for op in ops for kernel in op.kernels}
        missing = {
            chip: toolkit.missing_to_build(chip) for chip in {x.variant.chip for x in kernels.values()}
        }
        lacks = sorted({problem for problems in missing.values() for problem in problems})
        files = self._sources(ops, sorted(kernels), is_finished=not lacks)
        for stem, kernel in kernels.items():
            files[f"hivm/{stem}.mlir"] = kernel.text.encode()
            if not missing[chip := kernel.variant.chip]:
                files[f"binaries/{stem}.o"] = toolkit.binary(kernel.variant.signature.name, kernel.text, chip)
        with tempfile.TemporaryDirectory() as temporary:
            _write_tree(Path(temporary), files)
            builder = (SdistBuilder if lacks else WheelBuilder)(temporary)
            (built,) = map(Path, builder.build(directory=f"{temporary}/dist", versions=["standard"]))
            # An earlier export's kernels and binaries must not pass for this one's.
            for stale in (*self.folder.glob("hivm/*.mlir"), *self.folder.glob("binaries/*.o")):
                stale.unlink()
            _write_tree(self.folder, files)
            write_whole(self.out / built.name, built.read_bytes())
        return self.out / built.name, lacks

    def _sources(self, ops: Sequence[ExportedOp], stems: list[str], is_finished: bool) -> dict[str, bytes]:
        def filled(template: str) -> bytes:
            text = (_TEMPLATES / template).read_text("utf-8")
            return _Template(text).substitute(fields).encode()

        fields = {
            "name": self.name,
            "version": self.version,
            "requires": json.dumps(["hatchling>=1.25", *([] if is_finished else _TO_BUILD)]),
            "binaries": " ".join(stems),
        }
        manifest = {op.name: [[asdict(x.variant), x.file_stem] for x in op.kernels] for op in ops}
        python = {
            f"{self.name}/__init__.py": filled("__init__.py.in"),
            f"{self.name}/ops.json": json.dumps(manifest, indent=1).encode(),
            **bundled("tilelang_ascend.runtime.npu.exported", f"{self.name}._runtime"),
        }
        at_top = (_MARKER, "hatch_build.py", "pyproject.toml", "CMakeLists.txt", "README.md")
        return {
            **{name: filled(f"{name}.in") for name in at_top},
            **{f"python/{path}": content for path, content in python.items()},
            **bundled("ascend_sim.vendor", "build_tools"),
            **{f"c/{path}": text.encode() for path, text in c_files(self.name, ops, stems).items()},
            **{f"c/launcher/{path.name}": path.read_bytes() for path in _TEMPLATES.glob("launcher/*.h")},
            f"c/include/{self.name}/tensor.h": (_TEMPLATES / "tensor.h").read_bytes(),
        }


class _Template(string.Template):
    delimiter = "@"  # CMake has `$` for itself.


def _write_tree(folder: Path, files: Mapping[str, bytes]) -> None:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        write_whole(folder / path, content)
