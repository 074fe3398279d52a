"""Saves a profile of each launch, when `tilelang-ascend run --profile` has named a folder."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import ascend_sim


@contextlib.contextmanager
def logged_launch(kernel: str) -> Iterator[None]:
    root = os.environ.get("TILELANG_ASCEND_PROFILE_DIR")
    if not root:
        yield
        return
    with ascend_sim.record() as launches:
        yield
    for profile in launches:
        folder = _new_folder(Path(root), re.sub(r"\W", "_", kernel))
        profile.save(folder)
        print(f"{kernel}: {profile.time_us:.1f} us predicted; profile in {folder}", file=sys.stderr)


def _new_folder(root: Path, name: str) -> Path:
    """Numbered in launch order. Making it claims it, since other processes may log here too."""
    root.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(len(os.listdir(root)) + 1):
        with contextlib.suppress(FileExistsError):
            (folder := root / f"{number:04}-{name}").mkdir()
            break
    return folder
