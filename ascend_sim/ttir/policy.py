"""Decides which launches of a specialisation run as written too. That takes several times as long."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ascend_sim.events import LaunchRecord, Stall
from ascend_sim.ttir.source import SourceKernel
from ascend_sim.ttir.state import SourceRun
from ascend_sim.ttir.tensors import HostTensor


class Coverage:
    """A consumer of a lowered run's events. It notes the parts of the code that the run reaches."""

    def __init__(self) -> None:
        self._launches: list[LaunchRecord] = []

    def begin(self, launch: LaunchRecord) -> None:
        self._launches.append(launch)

    def feed(self, rows: Any) -> None: ...

    def stalled(self, stalls: Sequence[Stall], unstarted_blocks: int) -> None: ...

    def finish(self) -> None: ...

    def parts(self) -> Iterator[tuple[int, str, int]]:
        """Ops by their lines. At a tail a product leaves out whole fractals, so each count is a part."""
        for launch in self._launches:
            for form in launch.forms:
                line = launch.sites[form.site].mlir_line
                yield from ((line, axis, -(-form.params.get(axis, 0) // 16)) for axis in "mn")


class ComparisonPolicy:
    def __init__(self, source: SourceKernel) -> None:
        self._source = source
        # These depend on the data, and the lowered form alone shows neither.
        self.is_always = source.flow.may_use_undefined_lanes() or source.flow.has_fragile_ops()
        self._compared: set[tuple[int, str, int]] = set()

    def wants(self, args: Sequence[Any]) -> bool:
        """Before a launch."""
        pairs = zip(args, self._source.computed_on, strict=True)
        tensors = ((arg, is_used) for arg, is_used in pairs if isinstance(arg, HostTensor))
        return (
            self.is_always
            or not self._compared
            or any(tensor.has_gaps or (is_used and tensor.holds_blanks()) for tensor, is_used in tensors)
        )

    def has_compared(self, coverage: Coverage) -> bool:
        """After a launch that ran only as lowered. It may have been the first to take a branch or a tail."""
        return self._compared.issuperset(coverage.parts())

    def note(self, run: SourceRun, coverage: Coverage) -> None:
        """The two forms agreed. Zeros, as from a call that only warms up, show too little to count."""
        if run.written and (run.has_read_data or not self._source.flow.loads):
            self._compared.update(coverage.parts())
