"""Asks `run` to observe its launches, and collects a trace of each."""

from __future__ import annotations

import contextlib
import contextvars
import numbers
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ascend_sim.debugging.trace import KernelTrace

MAX_BYTES = 256 << 20

_active: contextvars.ContextVar[TraceRequest | None] = contextvars.ContextVar("trace", default=None)


class BadRequest(ValueError):
    """It names a tile or a block that the kernel does not have."""


class TraceRequest:
    def __init__(
        self,
        watch: Iterable[str | int] | str | int = (),
        blocks: Iterable[int] | int | None = None,
        max_bytes: int = MAX_BYTES,
        *,
        is_for_one_kernel: bool = True,
        follows_writes: bool = False,
    ) -> None:
        """A request for any kernel that runs may name tiles and blocks that only some of them have."""
        keys = _listed("watch", watch, "names of tiles, or numbers of lines", str)
        self.watch = list(dict.fromkeys(key.lstrip("%") if isinstance(key, str) else key for key in keys))
        self.blocks = None if blocks is None else frozenset(_listed("blocks", blocks, "numbers of blocks"))
        if not isinstance(max_bytes, numbers.Real) or not max_bytes > 0:
            raise BadRequest(f"max_bytes must be a positive number, not {max_bytes!r}")
        self.max_bytes: int = max_bytes
        self.is_for_one_kernel: bool = is_for_one_kernel
        self.follows_writes: bool = follows_writes
        self.traces: list[KernelTrace] = []

    @contextlib.contextmanager
    def applied(self) -> Iterator[list[KernelTrace]]:
        """Inside, it takes the place of any request from outside."""
        token = _active.set(self)
        try:
            yield self.traces
        finally:
            _active.reset(token)

    @contextlib.contextmanager
    def as_one_launch(self) -> Iterator[None]:
        """`applied`, around a launcher that may run its kernel more than once. The last run counts."""
        first = len(self.traces)
        try:
            with self.applied():
                yield
        finally:
            del self.traces[first:-1]


def active_request() -> TraceRequest | None:
    return _active.get()


def _listed(what: str, given: Any, wanted: str, *other_types: type) -> list[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for item in items:
        if not isinstance(item, (numbers.Integral, *other_types)) or isinstance(item, bool):
            raise BadRequest(f"{what} takes {wanted}, not {item!r}")
    return [int(item) if isinstance(item, numbers.Integral) else item for item in items]
