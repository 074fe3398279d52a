"""Writes a command's files, and never over one that it read."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from ascend_sim.files import write_whole


class OutputFolder:
    def __init__(self, path: str, inputs: Sequence[os.stat_result]) -> None:
        self._path = Path(path)
        self._inputs = inputs
        self._saved: set[str] = set()
        # Now, so that a bad path does not waste a long run.
        if self._path.exists() and not self._path.is_dir():
            raise ValueError(f"--out needs a folder, and {path} is a file")
        self._path.mkdir(parents=True, exist_ok=True)

    def save(self, write: Callable[[Path], object]) -> list[str]:
        """Have `write` fill a scratch folder, copy its files here whole, and return their paths."""
        with tempfile.TemporaryDirectory(dir=self._path, prefix=".ascend-sim-") as scratch:
            write(Path(scratch))
            paths = {file: self._free_path(file.name) for file in sorted(Path(scratch).iterdir())}
            for file, path in paths.items():
                write_whole(path, file.read_bytes())
        return list(map(str, paths.values()))

    def _free_path(self, name: str) -> Path:
        path = self._path / name
        while path.name.casefold() in self._saved or self._is_input(path):
            path = path.with_suffix(f".out{path.suffix}")
        self._saved.add(path.name.casefold())
        return path

    def _is_input(self, path: Path) -> bool:
        return path.exists() and any(os.path.samestat(path.stat(), given) for given in self._inputs)


def file_stem(name: str) -> str:
    """A name from the kernel's text, made safe for a file."""
    return re.sub(r"\W+", "_", name).strip("_")[:60] or "arg"
