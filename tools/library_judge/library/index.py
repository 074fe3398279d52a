"""A bitcode file as LLVM text, one row for each function, type and global, in a cache on disk.

Reading a file takes seconds and a kernel needs a few of its thousands of functions, so it is read once.
"""

from __future__ import annotations

import hashlib
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tools.library_judge.verdict import NotJudged

_FORMAT = 1  # Raise it when the rows change.

_NAME = r'(?:[\w.$]+|"[^"]*")'
_REFERENCE = re.compile(rf'@{_NAME}|%(?:"[^"]*"|(?:struct|class|union)\.[\w.]+|\d+\b)')
_DEFINITION = re.compile(
    rf"^(?:(%{_NAME}) = type .*|(@{_NAME}) = .*|declare [^@\n]*(@{_NAME})\(.*"
    rf"|define [^@\n]*(@{_NAME})\((?s:.*?)\n}})$",
    re.MULTILINE,
)
# Metadata, attribute groups and lifetimes mean nothing to an unoptimised run.
_NOISE = re.compile(
    r"\n +(?:#dbg_|call void @llvm\.lifetime\.).*"
    r"|,? !\w[\w.]* !\d+| #\d+|,? comdat(?:\(\S+\))?| +; preds = .*"
)


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(base).expanduser() / "tilelang-ascend-library-judge"


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


class Index:
    def __init__(self, bitcode: Path) -> None:
        self.folder = cache_folder() / f"{bitcode.stem}-{digest(bitcode.read_bytes())}-{_FORMAT}"
        self._path = self.folder / "index.sqlite"
        if not self._path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            # In a process of its own: LLVM aborts on some input, and its options are global.
            command = [sys.executable, "-m", __name__, str(bitcode), str(self._path)]
            root = Path(__file__).parents[3]
            done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
            if done.returncode:
                raise NotJudged(f"LLVM cannot read {bitcode.name}: {done.stderr.strip()[-300:]}")

    def closure(self, name: str) -> dict[str, str]:
        """The text of `name` and of all that it refers to. Empty if the file has no such name."""
        found: dict[str, str] = {}
        pending, seen = [name], {name}
        with closing(sqlite3.connect(self._path)) as rows:
            while pending:
                name = pending.pop()
                for (packed,) in rows.execute("SELECT text FROM item WHERE name = ?", (name,)):
                    found[name] = zlib.decompress(packed).decode()
                    pending += sorted(set(_REFERENCE.findall(found[name])) - seen)
                    seen.update(pending)
        return found


def _items(bitcode: Path) -> Iterator[tuple[str, bytes]]:
    import llvmlite.binding as llvm

    from tools.library_judge.library.private_types import with_stock_types

    # That upgrade runs the verifier, which knows none of the 950's SIMT calling conventions.
    llvm.set_option("", "-disable-auto-upgrade-debug-info")
    text = str(llvm.parse_bitcode(with_stock_types(bitcode.read_bytes())))
    for match in _DEFINITION.finditer(text):
        yield next(filter(None, match.groups())), zlib.compress(_NOISE.sub("", match[0]).encode(), 1)


def _write(bitcode: Path, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        with closing(sqlite3.connect(draft)) as rows, rows:
            rows.execute("CREATE TABLE item (name TEXT PRIMARY KEY, text BLOB)")
            rows.executemany("INSERT INTO item VALUES (?, ?)", _items(bitcode))
        draft.replace(path)


if __name__ == "__main__":
    _write(*map(Path, sys.argv[1:]))
