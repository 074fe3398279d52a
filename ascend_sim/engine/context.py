"""What the translated code of one launch shares among its cores."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ascend_sim.engine.shared import SharedState
from ascend_sim.engine.stream import EventStream
from ascend_sim.events import LaunchRecord
from ascend_sim.mlir import Op

_MAX_CACHED = 1 << 12

#: Runs a kernel on its arguments.
Launch = Callable[[Op, Sequence[Any]], tuple[Any, ...]]


@dataclass
class Context:
    shared: SharedState
    launch: LaunchRecord
    stream: EventStream
    has_data: bool  # False in `estimate`.
    one_core_does_all: bool  # A function not yet split into its cube and vector halves.
    launch_from_host: Launch
    lines: dict[int, str] = field(default_factory=dict)  # By core: a message that is printed in parts.


class Memo(dict[Hashable, Any]):
    """A bounded cache that generated code indexes: a hit costs no Python call."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make

    def __missing__(self, key: Hashable) -> Any:
        if len(self) > _MAX_CACHED:
            self.clear()
        found = self[key] = self.make(key)
        return found
