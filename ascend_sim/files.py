"""Reads the files that users type, and replaces the files that they keep."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
import uuid
from pathlib import Path

import webencodings

from ascend_sim.errors import UnsupportedError

MAX_TEXT_SIZE = 64 * 2**20
STDIN = "-"


def display_name(path: str | os.PathLike[str]) -> str:
    return "<stdin>" if path == STDIN else os.fspath(path)


def read_text(path: str | os.PathLike[str]) -> str:
    """A file, or standard input, as UTF-8 or as its byte order mark says.

    Bytes of other encodings become U+FFFD. They can only stand in comments and strings.
    """
    with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as file:
        data = file.read(MAX_TEXT_SIZE + 1)
    if len(data) > MAX_TEXT_SIZE:
        raise UnsupportedError(f"{display_name(path)} is larger than the limit of {MAX_TEXT_SIZE >> 20} MiB")
    return webencodings.decode(data, "utf-8")[0]


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """Readers see the old file or the new one, never a part. A symbolic link and permissions stay."""
    if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe must not be replaced.
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(data)
        if os.path.lexists(target):
            shutil.copymode(target, temporary)
            if not os.access(target, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
