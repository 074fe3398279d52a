"""The file that `Kernel.save` writes. docs/api.md describes it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascend_sim.chips import Chip, from_table, to_table
from ascend_sim.errors import ParseError
from ascend_sim.files import write_whole
from ascend_sim.mlir import parse
from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.runtime.cache import digest
from tilelang_ascend.runtime.program import Program

FORMAT = "tilelang-ascend-kernel"
VERSION = 2


@dataclass(frozen=True)
class Archive:
    program: Program
    chip: Chip | str
    """Version 1 has only its name."""
    out_idx: tuple[int, ...]
    as_written: Program | None = None
    """The kernel before it was optimised, which calls with overlapping arguments are compared with."""


def write(path: str | os.PathLike[str], archive: Archive) -> None:
    assert isinstance(archive.chip, Chip)
    kernel = {"chip": to_table(archive.chip), "out_idx": archive.out_idx, **archive.program.to_json()}
    kernel["as_written"] = archive.as_written and archive.as_written.to_json()
    document = {"format": FORMAT, "version": VERSION, "sha256": digest(kernel), "kernel": kernel}
    write_whole(path, f"{json.dumps(document, indent=1)}\n".encode())


def read(path: str | os.PathLike[str]) -> Archive:
    def refusal(problem: str, hint: str = "compile the kernel and save it again") -> ArgumentError:
        return ArgumentError(f"{os.fspath(path)} {problem}", hint=hint)

    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError):
        raise refusal("is damaged, or is not a saved kernel") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise refusal("is not a saved kernel", "write one with kernel.save(path)")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        problem = f"has format version {version}, and this release reads up to {VERSION}"
        raise refusal(problem, "upgrade tilelang-ascend-sim")
    kernel = document.get("kernel")
    if (
        version not in (1, VERSION)
        or not isinstance(kernel, dict)
        or document.get("sha256") != digest(kernel)
    ):
        raise refusal("is damaged: its contents do not match its checksum")
    try:
        return _version_1(kernel) if version == 1 else _version_2(kernel)
    except (LookupError, TypeError, ValueError, ParseError) as error:
        raise refusal(f"is damaged: {error!r}") from None


def to_text(program: Program, chip: Chip) -> str:
    """A kernel with the chip that it was compiled for, to travel inside a TVM module."""
    return json.dumps([program.to_json(), to_table(chip)])


def from_text(text: str) -> tuple[Program, Chip]:
    program, chip = json.loads(text)
    return Program.from_json(program), from_table(chip)


def _version_1(kernel: dict[str, Any]) -> Archive:
    signature = kernel | _launch_from_text(kernel["hivm"]) | {"shaped": False}
    signature["parameters"] = [parameter | {"read": True} for parameter in kernel["parameters"]]
    program = Program.from_json({"hivm": kernel["hivm"], "functions": [signature], "given_up": None})
    return Archive(program, str(kernel["chip"]), tuple(kernel["out_idx"]))


def _launch_from_text(hivm: str) -> dict[str, Any]:
    """What version 1 wrote only into its HIVM. That has one kernel, and a workspace of constant size."""
    module = parse(hivm)
    entry, *_ = (op for op in module.body.ops if "hacc.entry" in op.attrs)
    sizers = [op for op in module.body.ops if "hacc.host_func_type" in op.attrs]
    return {
        "core_type": module.attrs["hivm.module_core_type"],
        "hidden": [x["hacc.arg_type"] for x in entry.attrs.get("arg_attrs") or () if "hacc.arg_type" in x],
        "workspace_bytes": sizers[0].body.ops[0].attrs["value"] if sizers else 0,
    }


def _version_2(kernel: dict[str, Any]) -> Archive:
    as_written = kernel["as_written"] and Program.from_json(kernel["as_written"])
    return Archive(
        Program.from_json(kernel), from_table(kernel["chip"]), tuple(kernel["out_idx"]), as_written
    )
