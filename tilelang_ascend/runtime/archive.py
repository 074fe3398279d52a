"""The file that `Kernel.save` writes. docs/api.md describes it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from ascend_sim.files import write_whole
from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.runtime.checksum import digest
from tilelang_ascend.runtime.program import Program

FORMAT = "tilelang-ascend-kernel"
VERSION = 1


@dataclass(frozen=True)
class Archive:
    program: Program
    chip: str
    out_idx: tuple[int, ...]


def write(path: str | os.PathLike[str], archive: Archive) -> None:
    kernel = {"chip": archive.chip, "out_idx": archive.out_idx, **archive.program.to_json()}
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
    if version != VERSION or not isinstance(kernel, dict) or document.get("sha256") != digest(kernel):
        raise refusal("is damaged: its contents do not match its checksum")
    try:
        return Archive(Program.from_json(kernel), str(kernel["chip"]), tuple(kernel["out_idx"]))
    except (KeyError, TypeError, ValueError) as error:
        raise refusal(f"is damaged: {error!r}") from None
