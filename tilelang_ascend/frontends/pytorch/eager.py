"""Telling the user what runs eagerly."""

from __future__ import annotations

import traceback

from tilelang_ascend.errors import Location, warn


def users_call() -> Location | None:
    """PyTorch's own frames lie between that and ours."""
    places = (
        Location(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(None)
        if frame.f_globals.get("__name__", "torch").partition(".")[0] not in ("torch", "tilelang_ascend")
    )
    return next(places, None)


def warn_eager(what: object, reason: str) -> None:
    warn(f"{what} runs eagerly, and is in no profile: {reason}", users_call())
