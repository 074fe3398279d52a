"""What `tilelang-ascend run` keeps of each launch: a profile or a trace, and what it left unwritten."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import ascend_sim
from ascend_sim.debugging.request import TraceRequest, active_request
from tilelang_ascend.errors import caller, warn
from tilelang_ascend.runtime.launch_debugging import DebugSettings, reported

UNWRITTEN_FILE = "TILELANG_ASCEND_UNWRITTEN_FILE"


@contextlib.contextmanager
def logged_launch(kernel: str, request: TraceRequest | None = None) -> Iterator[None]:
    """Goes around one launch. The caller's own `request` takes the place of the command's."""
    with contextlib.ExitStack() as stack:
        if request is None and active_request() is None and (settings := DebugSettings.of(kernel)):
            request = stack.enter_context(reported(settings, functools.partial(new_folder, kernel=kernel)))
        if (request := request or active_request()) is not None:
            stack.enter_context(request.as_one_launch())
        with _profiled(kernel):
            yield


@contextlib.contextmanager
def _profiled(kernel: str) -> Iterator[None]:
    root = os.environ.get("TILELANG_ASCEND_PROFILE_DIR")
    if not root:
        yield
        return
    with ascend_sim.record() as launches:
        yield
    for profile in launches:
        save_profile(Path(root), kernel, profile)


def save_profile(root: Path, kernel: str, profile: ascend_sim.Profile) -> None:
    folder = new_folder(root, kernel)
    profile.save(folder)
    print(f"{kernel}: {profile.time_us:.1f} us predicted; profile in {folder}", file=sys.stderr)


def predicted_ms(function: Callable[[], object]) -> float:
    """Of the kernels that `function` launches. NaN if it launches none."""
    with ascend_sim.record() as launches:
        function()
    if not launches:
        warn("this launches no kernel, so there is no time to predict: torch's own ops are not modelled")
    return launches.time_us / 1000 if launches else math.nan


def new_folder(root: Path, kernel: str) -> Path:
    """Numbered in launch order. Making it claims it, since other processes may log here too."""
    name = re.sub(r"\W", "_", kernel)
    root.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(len(os.listdir(root)) + 1):
        with contextlib.suppress(FileExistsError):
            (folder := root / f"{number:04}-{name}").mkdir()
            break
    return folder


def note_unwritten(output: object, problem: str) -> None:
    """For the summary. A later note on the same `output` replaces this, and an empty `problem` clears it."""
    if path := os.environ.get(UNWRITTEN_FILE):
        # A process may outlive the command, and so the file.
        with contextlib.suppress(FileNotFoundError), open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps([f"{os.getpid()} {output}", problem and f"{caller()}: {problem}"]) + "\n")


def unwritten_summary(path: Path) -> str:
    latest = dict(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    counts = collections.Counter(filter(None, latest.values()))
    rows = [f"  {text}{f' ({count} times)' * (count > 1)}\n" for text, count in counts.items()]
    return "".join(["Outputs that were left partly unwritten:\n", *rows]) if rows else ""
