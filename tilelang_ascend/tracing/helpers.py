"""Plain Python functions that a kernel calls. Python runs them, so the tracer does not see them assign."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType

from tilelang_ascend.errors import CompileError
from tilelang_ascend.tracing.imported import definition

_INTERPRETER = f"{__package__}.interpreter"


def running() -> Iterator[FrameType]:
    """The helpers between the kernel's statement and this call, innermost first."""
    frame = inspect.currentframe()
    while frame is not None and (module := frame.f_globals.get("__name__", "")) != _INTERPRETER:
        # The kernel's own expressions run as "<module>", "<lambda>" and the like.
        if not module.startswith("tilelang_ascend.") and not frame.f_code.co_name.startswith("<"):
            yield frame
        frame = frame.f_back


def assigned_name() -> str | None:
    """The name to which a helper assigns the call that is running."""
    for frame in running():
        _, line, _, column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        if name := _assigned_calls(frame.f_code, frame.f_code.co_filename).get((line, column)):
            return name
    return None


@functools.lru_cache(maxsize=256)
def _assigned_calls(code: CodeType, file: str) -> dict[tuple[int | None, int | None], str]:
    """For the line and column at which each call ends, the name that it is assigned to."""
    try:
        pairs = [(x.targets[0], x.value) for x in ast.walk(definition(code)) if isinstance(x, ast.Assign)]
    except CompileError:
        return {}
    for target, value in pairs:  # which grows
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs += zip(target.elts, value.elts, strict=False)
    return {(x.end_lineno, x.end_col_offset): name.id for name, x in pairs if isinstance(name, ast.Name)}
