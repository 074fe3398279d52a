"""How the simulator's hot loops are compiled, and cached on disk.

Those of the checks and of the timing model never allocate, so their reference counting is off: on the
state's arrays it would take most of the time.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


@functools.cache
def _last_edit(folder: Path) -> float:
    """Of the code that a loop in `folder` may have compiled into it."""
    return max(path.stat().st_mtime for path in (*folder.glob("*.py"), Path(__file__).with_name("events.py")))


def cached(**options: Any) -> Callable[[Function], Function]:
    """`njit` with a disk cache. numba alone would notice edits only to the function's own file."""

    def decorate(function: Function) -> Function:
        dispatcher = njit(cache=True, **options)(function)
        source = Path(function.__code__.co_filename)
        with contextlib.suppress(AttributeError, OSError):  # The JIT is off, or another process was first.
            for index in Path(dispatcher.stats.cache_path).glob(f"{source.stem}.{function.__name__}-*.nbi"):
                if index.stat().st_mtime < _last_edit(source.parent):
                    index.unlink()
        return cast(Function, dispatcher)

    return decorate


native_entry = cached(_nrt=False, no_cfunc_wrapper=True)
"""For a function that Python calls."""

inlined_entry = cached(_nrt=False, no_cfunc_wrapper=True, forceinline=True)
"""For one that Python calls, and a hot loop too."""

compiled = register_jitable(_nrt=False, no_cfunc_wrapper=True, forceinline=True)
"""For one that only compiled code calls, and that is inlined and cached with it."""

rarely_called = register_jitable(_nrt=False, no_cfunc_wrapper=True)
"""For one that is not worth the time to compile a copy at each call."""
