"""The disk cache of compiled kernels and tuning results.

An entry is JSON with its own checksum, under a key that includes this project's own code. The cache
only saves time: an entry that cannot be read is a miss, and one that cannot be written is dropped.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import ascend_sim
import tilelang_ascend
from ascend_sim.files import write_whole

_MOST_ENTRIES = 4000
_ENTRY = "[0-9a-f]" * 64 + ".json"


def folder() -> Path:
    """A subfolder, because TILELANG_CACHE_DIR may also hold another TileLang's files."""
    base = os.environ.get("TILELANG_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(base)) / "tilelang-ascend-sim"


def is_enabled() -> bool:
    return os.environ.get("TILELANG_DISABLE_CACHE", "").lower() not in ("1", "true", "yes", "on")


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value's canonical text. It shows when a file is damaged."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def key(*parts: str) -> str:
    return digest([_own_code(), *parts])


def get(key: str) -> Any:
    """The value stored under `key`, or None."""
    if not is_enabled():
        return None
    try:
        entry = json.loads((folder() / f"{key}.json").read_bytes())
        return entry["value"] if entry["sha256"] == digest([key, entry["value"]]) else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def put(key: str, value: Any) -> None:
    if not is_enabled():
        return
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        entry = {"sha256": digest([key, value]), "value": value}
        write_whole(folder() / f"{key}.json", json.dumps(entry).encode())
        if key.endswith("00"):  # one write in 256 pays for the listing
            for path in sorted(folder().glob(_ENTRY), key=os.path.getmtime)[:-_MOST_ENTRIES]:
                path.unlink(missing_ok=True)


def clear() -> None:
    for path in folder().glob(_ENTRY):
        path.unlink(missing_ok=True)


@functools.cache
def _own_code() -> str:
    checksum = hashlib.sha256()
    for package in (tilelang_ascend, ascend_sim):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            checksum.update(path.read_bytes())
    return checksum.hexdigest()
