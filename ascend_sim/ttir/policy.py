"""Decides which launches of a specialisation run as written too. That takes several times as long."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ascend_sim.ttir.source import SourceKernel
from ascend_sim.ttir.state import SourceRun
from ascend_sim.ttir.tensors import HostTensor

#: A kernel may have a branch or a tail that no launch ever takes, so only so many sizes are tried for one.
MAX_SIZES = 8


class ComparisonPolicy:
    def __init__(self, source: SourceKernel) -> None:
        self._source = source
        # These depend on the data, and the lowered form alone shows neither.
        self.is_always = source.flow.may_use_undefined_lanes() or source.flow.has_fragile_ops()
        self._sizes: set[tuple[int, ...]] = set()  # Of the launches that counted.
        self._unseen = source.flow.access_paths()

    def wants(self, args: Sequence[Any], grid: Sequence[int]) -> bool:
        if self.is_always or not self._sizes:
            return True
        if self._unseen and len(self._sizes) < MAX_SIZES and _sizes_of(args, grid) not in self._sizes:
            return True
        return any(
            isinstance(arg, HostTensor) and (arg.has_gaps or (is_used and arg.holds_blanks()))
            for arg, is_used in zip(args, self._source.computed_on, strict=True)
        )

    def note(self, run: SourceRun, args: Sequence[Any], grid: Sequence[int]) -> None:
        """The two forms agreed. Zeros, as from a call that only warms up, show too little to count."""
        has_data = run.has_read_data or not self._source.flow.loads
        if has_data and run.written and len(self._sizes) < MAX_SIZES:
            self._sizes.add(_sizes_of(args, grid))
            self._unseen -= run.paths


def _sizes_of(args: Sequence[Any], grid: Sequence[int]) -> tuple[int, ...]:
    return (*grid, *(arg for arg in args if isinstance(arg, int)))
