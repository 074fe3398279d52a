"""The user's lines, for warnings and faults."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import fx

from tilelang_ascend.errors import Location, warn


def line_of(node: fx.Node) -> Location | None:
    """The innermost line outside PyTorch that led to an op. Dynamo keeps the stack only as text."""
    frames = re.findall(r'File "(.+)", line (\d+)', node.stack_trace or "")
    own = [x for x in frames if not Path(x[0]).is_relative_to(Path(torch.__file__).parent)]
    return Location(own[-1][0], int(own[-1][1])) if own else None


def warn_eager(what: object, reason: str) -> None:
    """At the user's call, since PyTorch's own frames lie between that and ours."""
    places = (
        Location(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(None)
        if frame.f_globals.get("__name__", "torch").partition(".")[0] not in ("torch", "tilelang_ascend")
    )
    warn(f"{what} runs eagerly, and is in no profile: {reason}", next(places, None))


def eagerly(graph: fx.GraphModule, reason: str) -> Callable[..., Any]:
    """Runs a graph as the user wrote it."""

    def run(*args: Any) -> Any:
        warn_eager("this graph", reason)
        return graph(*args)

    return run
