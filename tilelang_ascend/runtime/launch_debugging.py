"""What `tilelang-ascend run --trace` and `--compare` do at each launch of the program."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ascend_sim.debugging.request import MAX_BYTES, BadRequest, TraceRequest
from tilelang_ascend.errors import caller
from tilelang_ascend.runtime.debugging import PendingComparison

_VARIABLE = "TILELANG_ASCEND_DEBUG"


@dataclass(frozen=True)
class DebugSettings:
    """They travel in the environment, so that the program's own workers have them too."""

    watch: Sequence[str | int]
    blocks: Sequence[int] | None
    max_bytes: int | None
    kernel: str | None
    reference: str | None
    rtol: float | None
    atol: float | None
    folder: str | None

    def environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @staticmethod
    def of(kernel: str) -> DebugSettings | None:
        """None unless the launches of this kernel are to be observed."""
        if not (text := os.environ.get(_VARIABLE)):
            return None
        settings = DebugSettings(**json.loads(text))
        return settings if settings.kernel in (None, kernel) else None

    def request(self) -> TraceRequest:
        wanted = self.watch, self.blocks, self.max_bytes or MAX_BYTES
        return TraceRequest(*wanted, is_for_one_kernel=False, follows_writes=self.reference is not None)


@contextlib.contextmanager
def reported(
    settings: DebugSettings, new_folder: Callable[[Path], Path], pending: PendingComparison | None = None
) -> Iterator[TraceRequest]:
    """Gives a request for one launch. Afterwards, even after a fault, it prints what that saw."""
    request = settings.request()
    try:
        yield request
    finally:
        for trace in request.traces:
            comparison = None if pending is None else _comparison(pending, trace, settings)
            reports: list[Any] = [trace] if comparison is None or settings.watch else []
            reports += [] if comparison is None else [comparison]
            lines = [f"Launched at {caller()}", *map(str, reports)]
            if settings.folder:
                folder = new_folder(Path(settings.folder))
                for report in reports:
                    report.save(folder)
                lines.append(f"Saved in {folder}")
            print("\n".join(lines), end="\n\n", file=sys.stderr)


def _comparison(pending: PendingComparison, trace: Any, settings: DebugSettings) -> Any:
    """The program goes on if the reference fails, since it may be meant for another of its kernels."""
    assert settings.reference is not None
    try:
        return pending.finish(trace, _reference(settings.reference))
    except Exception as error:
        reason = (
            str(error)
            if isinstance(error, BadRequest)
            else traceback.format_exception_only(error)[-1].strip()
        )
        trace.notes.append(f"it was not compared with {settings.reference}: {reason}")
        return None


def _reference(spec: str) -> Callable[..., Any]:
    """NAME in the program, FILE.py:NAME or MODULE:NAME."""
    place, _, name = spec.rpartition(":")
    names = _names_in(place) if place.endswith(".py") else vars(importlib.import_module(place or "__main__"))
    if not callable(names.get(name)):
        raise BadRequest(f"{place or 'the program'} has no function {name} at the time of the launch")
    return names[name]


@functools.cache
def _names_in(path: str) -> dict[str, Any]:
    """A file that Python has loaded is not run again. It may be the program itself."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and os.path.realpath(file) == os.path.realpath(path):
            return vars(module)
    return runpy.run_path(path, run_name=Path(path).stem)
