"""Calls in which a written array shares memory with another argument.

The compiler takes tensors to be apart. It may move a load of one past a store to another, and then no
race shows. So such a call is accepted only if the overlap changes nothing: it must give what separate
arrays give, and what the statements give in their author's order.
"""

from __future__ import annotations

import contextlib
import contextvars
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ascend_sim import arrays
from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.runtime.program import Parameter

Run = Callable[[Sequence[Any]], object]

_HINT = "pass a copy, or declare one tensor that the kernel updates in place"


def dense_arrays(given: Sequence[tuple[Parameter, np.ndarray]]) -> list[np.ndarray]:
    """Each array, or a contiguous copy if its parameter needs one.

    Copies share memory as their originals do, or a race would hide.
    """
    dense = [array if p.strides else np.require(array, requirements=["C", "A"]) for p, array in given]
    for i, (parameter, array) in enumerate(given):
        if parameter.written and arrays.overlaps_itself(array):
            problem = f"the kernel writes {parameter}, but elements of its array share memory"
            raise ArgumentError(problem, hint="pass an array of its own, not an expanded or broadcast one")
        for j, (other, earlier) in enumerate(given[:i]):
            if dense[i] is array and dense[j] is earlier:
                continue
            if arrays.is_same_view(array, earlier) and not (parameter.strides or other.strides):
                dense[i] = dense[j].view(array.dtype)
            elif (parameter.written or other.written) and arrays.overlap(array, earlier):
                problem = f"{other.name} and {parameter.name} overlap, and the kernel writes there"
                raise ArgumentError(f"{problem}, so they must be contiguous or the same view", hint=_HINT)
    return dense


class Overlap:
    """Where the contiguous `arguments` of a call share memory that is written. False if nowhere."""

    def __init__(
        self, parameters: Sequence[Parameter], arguments: Sequence[Any], views: Mapping[int, np.ndarray]
    ) -> None:
        """The `views` of strided parameters may lie between each other's elements, and share none."""
        self._arguments = arguments
        self._written = [i for i, parameter in enumerate(parameters) if parameter.written]
        tensors = [i for i, parameter in enumerate(parameters) if parameter.shape is not None]
        pairs = [(i, j) for i in self._written for j in tensors if i != j]
        own = [views.get(i, each) for i, each in enumerate(arguments)]
        shared = {i for a, b in pairs if arrays.overlap(own[a], own[b]) for i in (a, b)}
        self._names = [parameters[i].name for i in sorted(shared)]

    def __bool__(self) -> bool:
        return bool(self._names)

    def refusal(self, reason: str, hint: str = _HINT) -> ArgumentError:
        names = " and ".join(self._names)
        return ArgumentError(f"{names} overlap, and the kernel writes there: {reason}", hint=hint)

    @contextlib.contextmanager
    def harmless(self, run: Run, run_as_written: Run) -> Iterator[None]:
        """Check the launch inside this block. If it is refused or faults, the arrays stay as they were."""
        before = self._contents()
        try:
            expected = [
                self._outcome(each, before) for each in (lambda _: self._run_apart(run), run_as_written)
            ]
            yield
            if not all(all(map(np.array_equal, each, self._contents())) for each in expected):
                raise self.refusal("it is compiled for separate tensors, and the overlap changes its result")
        except BaseException:
            self._restore(before)
            raise

    def _outcome(self, run: Run, before: list[np.ndarray]) -> list[np.ndarray]:
        # Only the user's own launch prints, and is recorded.
        with contextlib.redirect_stdout(io.StringIO()):
            contextvars.Context().run(run, self._arguments)
        after = self._contents()
        self._restore(before)
        return after

    def _run_apart(self, run: Run) -> None:
        apart = [each.copy() if i in self._written else each for i, each in enumerate(self._arguments)]
        run(apart)
        for i, old in zip(self._written, self._contents(), strict=True):
            new = _bytes(apart[i])
            np.copyto(_bytes(self._arguments[i]), new, where=new != old)

    def _contents(self) -> list[np.ndarray]:
        return [_bytes(self._arguments[i]).copy() for i in self._written]

    def _restore(self, contents: list[np.ndarray]) -> None:
        for i, old in zip(self._written, contents, strict=True):
            _bytes(self._arguments[i])[...] = old


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).reshape(-1).view(np.uint8)
