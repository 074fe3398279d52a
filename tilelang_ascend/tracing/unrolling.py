"""The limits on what runs while compiling: unrolled loops, `while` loops and macros."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tilelang_ascend.errors import CompileError

MAX_STATEMENTS = 50_000
#: Iterations and macro calls, which cost time even if they build nothing.
MAX_STEPS = 1_000_000
#: The same two for a `while` loop, an iterator or a recursion, which may never end.
MAX_OPEN_ENDED_STATEMENTS = 10_000
MAX_OPEN_ENDED_STEPS = 100_000
MAX_MACRO_DEPTH = 64

_SAMPLE = 500  # A loop is judged by its pace once it has built so many statements.
_SLACK = 2  # Later iterations may be lighter, as they are in a triangle.
_USE_SERIAL = "loop with T.serial, which is not unrolled"


@dataclass
class _OpenEnded:
    what: str
    where: Any
    hint: str
    statements: int
    steps: int


class Unrolling:
    """Counts for one kernel. Each `where` is a span."""

    def __init__(self) -> None:
        self._statements = self._steps = 0
        self._open_ended: _OpenEnded | None = None  # The outermost, which has counted the most.
        self._loops: list[tuple[ast.For, int]] = []  # With how many times each body is still to start.
        self._functions: list[object] = []

    def count_statement(self, where: Any) -> None:
        self._statements += 1
        if self._statements > MAX_STATEMENTS:
            message = f"unrolled, the kernel has more statements than the limit of {MAX_STATEMENTS:,}"
            raise CompileError(message, where, _USE_SERIAL)

    def count_step(self, where: Any) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            message = f"compiling takes more iterations and macro calls than the limit of {MAX_STEPS:,}"
            raise CompileError(message, where, _USE_SERIAL)
        if (run := self._open_ended) is not None:
            for count, limit, unit in (
                (self._steps - run.steps, MAX_OPEN_ENDED_STEPS, "iterations and macro calls"),
                (self._statements - run.statements, MAX_OPEN_ENDED_STATEMENTS, "statements"),
            ):
                if count > limit:
                    message = f"{run.what} must end while compiling, within the limit of {limit:,} {unit}"
                    raise CompileError(message, run.where, run.hint)

    @contextlib.contextmanager
    def open_ended(self, what: str, where: Any, hint: str) -> Iterator[None]:
        outer = self._open_ended
        self._open_ended = outer or _OpenEnded(what, where, hint, self._statements, self._steps)
        try:
            yield
        finally:
            self._open_ended = outer

    @contextlib.contextmanager
    def calling(self, function: object, where: Any) -> Iterator[None]:
        hint = "end the recursion under an `if` on Python values: both arms of a run-time `if` are built"
        if len(self._functions) > MAX_MACRO_DEPTH:
            raise CompileError(f"macros are nested deeper than the limit of {MAX_MACRO_DEPTH}", where, hint)
        self.count_step(where)
        with contextlib.ExitStack() as stack:
            if function in self._functions:
                stack.enter_context(self.open_ended("a recursion", where, hint))
            self._functions.append(function)
            stack.callback(self._functions.pop)
            yield

    def items(self, node: ast.For, items: Iterable[Any], where: Any) -> Generator[Any, None, None]:
        """The items of an unrolled loop, refused as soon as it is on course to pass a limit. Close it."""
        trips = _length(items)
        if trips is None:
            with self.open_ended("a loop over an iterator", where, _USE_SERIAL):
                for item in items:
                    self.count_step(where)
                    yield item
            return
        outer, repeats = self._loops[-1] if self._loops else (None, 1)
        runs = repeats if outer is not None and node in outer.body else 1
        is_counted = not any(isinstance(inner, ast.Break | ast.Return) for inner in ast.walk(node))
        if is_counted and runs * trips > MAX_STEPS:
            message = f"this loop unrolls to {runs * trips:,} iterations, and the limit is {MAX_STEPS:,}"
            raise CompileError(message, where, _USE_SERIAL)
        first = self._statements
        for done, item in enumerate(items):
            left, built = runs * trips - done, self._statements - first
            if is_counted and built > _SAMPLE and done > 1 and built * left > _SLACK * MAX_STATEMENTS * done:
                about = f"about {built * (left + done) // done:,} statements"
                message = f"this loop unrolls to {about}, and the limit is {MAX_STATEMENTS:,}"
                raise CompileError(message, where, _USE_SERIAL)
            self.count_step(where)
            self._loops.append((node, left if is_counted else 1))
            try:
                yield item
            finally:
                self._loops.pop()


def _length(items: Any) -> int | None:
    if isinstance(items, range):  # `len` stops at 2**63
        return items.index(items[-1]) + 1 if items else 0
    return len(items) if hasattr(items, "__len__") else None
