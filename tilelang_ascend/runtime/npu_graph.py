"""`torch.npu.NPUGraph`: work that is captured once, and happens at each replay."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_capturing: contextvars.ContextVar[NPUGraph | None] = contextvars.ContextVar("graph", default=None)


class NPUGraph:
    """Capturing runs each step to learn its outputs, and then puts back what the inputs held."""

    def __init__(self) -> None:
        self._steps: list[tuple[Callable[[], Any], Any]] = []
        self._before: dict[int, tuple[Any, Any]] = {}

    def capture_begin(self, *_: Any, **__: Any) -> None:
        self.reset()
        _capturing.set(self)

    def capture_end(self) -> None:
        _capturing.set(None)
        for storage, contents in self._before.values():
            storage.copy_(contents)
        self._before.clear()

    def replay(self) -> None:
        for run, kept in self._steps:
            for old, new in zip(_tensors(kept), _tensors(run()), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.detach().copy_(new)

    def reset(self) -> None:
        self._steps.clear()


@contextlib.contextmanager
def graph(npu_graph: NPUGraph, *_: Any, **__: Any) -> Iterator[None]:
    npu_graph.capture_begin()
    try:
        yield
    finally:
        npu_graph.capture_end()


def step(run: Callable[[], Any], inputs: Sequence[Any]) -> Any:
    """`run()`, which a graph that is capturing keeps."""
    if (capturing := _capturing.get()) is None:
        return run()
    _capturing.set(None)  # What `run` calls is part of this step.
    try:
        for storage in (tensor.untyped_storage() for tensor in _tensors(inputs)):
            if storage.data_ptr() not in capturing._before:
                capturing._before[storage.data_ptr()] = storage, storage.clone()
        result = run()
    finally:
        _capturing.set(capturing)
    capturing._steps.append((run, result))
    return result


def is_capturing() -> bool:
    return _capturing.get() is not None


def _tensors(value: Any) -> list[Any]:
    return [
        x for x in (value if isinstance(value, list | tuple) else [value]) if hasattr(x, "untyped_storage")
    ]
