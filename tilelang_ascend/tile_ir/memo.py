"""Remembering facts about statements, which never change.

Every pass reads every statement, and each field costs a call into TVM. Passes read in order, so a cache
smaller than the kernel would never hit. These hold the largest kernel, and are emptied after each.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

R = TypeVar("R")

_MOST_STATEMENTS = 1 << 19
_clears: list[Callable[[], None]] = []


def remembered(function: Callable[[Any], R]) -> Callable[[Any], R]:
    cached = functools.lru_cache(maxsize=_MOST_STATEMENTS)(function)
    _clears.append(cached.cache_clear)
    return cached


@contextlib.contextmanager
def memo_scope() -> Iterator[None]:
    """Around the compiling of one kernel."""
    try:
        yield
    finally:
        for clear in _clears:
            clear()
