"""What the translated code of one launch shares among its cores."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ascend_sim.engine.stream import Stream
from ascend_sim.events import LaunchRecord

if TYPE_CHECKING:
    from ascend_sim.engine.cores import CoreState
    from ascend_sim.engine.session import Session

_MAX_CACHED = 1 << 12


@dataclass
class Context:
    session: Session
    launch: LaunchRecord
    stream: Stream
    has_data: bool  # False in `estimate`.
    one_core_does_all: bool  # A function not yet split into its cube and vector halves.
    lines: dict[CoreState, str] = field(
        default_factory=dict
    )  # The start of a message that is printed in parts.


class Memo(dict[Hashable, Any]):
    """A bounded cache that generated code indexes: a hit costs no Python call."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make

    def __missing__(self, key: Hashable) -> Any:
        if len(self) > _MAX_CACHED:
            self.clear()
        found = self[key] = self.make(key)
        return found
