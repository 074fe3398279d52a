"""One specialisation of a Triton kernel, in two forms: as written, and as Huawei's compiler lowered it."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import linecache
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ascend_sim import api, comparison
from ascend_sim.chips import Chip
from ascend_sim.dtypes import Array
from ascend_sim.engine.arguments import Pointer
from ascend_sim.errors import KernelFault, ParseError, UnsupportedError
from ascend_sim.findings import Finding
from ascend_sim.ttir.flow import LOADS
from ascend_sim.ttir.mismatch import find_mismatch
from ascend_sim.ttir.source import SourceKernel
from ascend_sim.ttir.state import Resolver, SourceRun
from ascend_sim.ttir.tensors import HostTensor
from ascend_sim.ttir.verdicts import LoweringVerdicts, as_hang, position_in, stray_access

#: Masked-off lanes that point further than this from their tensor are taken to reach unmapped memory.
MAX_STRAY_BYTES = 1 << 28

Review = Callable[[Finding], Finding | None]


class TritonKernel:
    def __init__(self, ttir: str, hivm: str, chip: Chip) -> None:
        self._hivm, self._chip = hivm, chip
        self._tolerance = comparison.tolerance_of(re.sub(r'"[^"]*"|0x\w+', "", ttir))
        self._prints = '"tt.print"' in ttir
        self._is_compared = False
        self._source: SourceKernel | None = None
        self._notes: list[Finding] = []
        try:
            self._source = SourceKernel(ttir, chip)
            self._notes = self._source.warnings()
        except (ParseError, UnsupportedError) as error:
            message = (
                f"this kernel cannot run as written, so nothing checks how it was lowered: {error.message}"
            )
            self._notes.append(Finding("miscompile", message, is_fault=False))
        # These depend on the data, and the lowered form alone shows neither.
        flow = self._source.flow if self._source else None
        self._always_as_written = bool(flow and (flow.may_use_undefined_lanes() or flow.has_fragile_ops()))

    def launch(
        self, args: Sequence[Any], grid: Sequence[int], resolve: Resolver, compare: bool | None = None
    ) -> list[Finding]:
        """Run on `HostTensor`s and numbers, and return the warnings. A fault leaves the tensors as they were.

        If `compare` is True, both forms run. If it is False, the one as written runs only if it must.
        """
        tensors = [arg for arg in args if isinstance(arg, HostTensor)]
        source = self._source
        if source is None:
            with _undone_on_error(tensors):
                return self._notes + self._run_lowered(args, grid)
        if compare is None:
            compare = not self._is_compared or self._always_as_written or any(t.has_gaps for t in tensors)
        if not compare and not source.makes_pointers:  # Only the other run finds what those point into.
            pairs = zip(args, source.written, strict=True)
            written = [arg for arg, is_written in pairs if is_written and isinstance(arg, HostTensor)]
            # Only the other form can say whose fault it is.
            with contextlib.suppress(KernelFault), _undone_on_error(written), self._prints_unless_faulty():
                return self._run_lowered(args, grid)
        return self._notes + self._launch_both(source, args, grid, resolve)

    def _launch_both(
        self, source: SourceKernel, args: Sequence[Any], grid: Sequence[int], resolve: Resolver
    ) -> list[Finding]:
        try:
            run = source.run(args, grid, resolve)
        except KernelFault:
            if self._prints:  # What it prints may explain the fault.
                tensors = [arg for arg in args if isinstance(arg, HostTensor)]
                with contextlib.suppress(KernelFault, UnsupportedError), api.held_profiles():
                    self._run_lowered(args, grid, _Staging(tensors, {}))
            raise
        try:
            with api.held_profiles() as publish:
                staging, warnings = self._run_reviewed(source, run, args, grid)
        except UnsupportedError as error:
            raise as_hang(error) or error from None
        results = staging.results()
        rerun = partial(source.run, args, grid, resolve)
        if mismatch := find_mismatch(run, results, self._tolerance, rerun):
            raise KernelFault([mismatch])
        # Zeros, as from a call that only warms up, show too little.
        has_data = run.has_read_data or not any(op.name in LOADS for op in source.flow.ops)
        written = [address for address, storage in run.storages.items() if storage.is_copy]
        self._is_compared |= has_data and bool(written)
        staging.write_back(written)
        publish()
        return warnings

    def _run_reviewed(
        self, source: SourceKernel, run: SourceRun, args: Sequence[Any], grid: Sequence[int]
    ) -> tuple[_Staging, list[Finding]]:
        """Run the lowered form on copies. If it strays from its tensors, it runs again with room to."""
        verdicts, strays = LoweringVerdicts(source.flow.ops, self._hivm), []
        names = {f"GM {tensor.name}" for tensor in run.reach}
        is_near = all(max(-low, end - t.nbytes) <= MAX_STRAY_BYTES for t, (low, end) in run.reach.items())

        def review(finding: Finding) -> Finding | None:
            verdict = verdicts.review(finding)
            self._always_as_written |= finding.is_fault and not (verdict and verdict.is_fault)
            return verdict

        def review_first(finding: Finding) -> Finding | None:
            if finding.kind != "out-of-bounds" or finding.buffer not in names:
                return review(finding)
            strays.append(stray_access(finding, is_near))
            return dataclasses.replace(strays[-1], is_fault=True)

        written = [t for t in run.tensors if run.storages[t.storage_address].may_be_written]
        try:
            with self._prints_unless_faulty():
                staging = _Staging(written, {})
                return staging, self._run_lowered(args, grid, staging, run.tensors, review_first)
        except KernelFault:
            if not strays or not is_near:
                raise
        staging = _Staging([*written, *run.reach], run.reach)
        return staging, strays[:1] + self._run_lowered(args, grid, staging, run.tensors, review)

    def _run_lowered(
        self,
        args: Sequence[Any],
        grid: Sequence[int],
        staging: _Staging | None = None,
        tensors: Sequence[HostTensor] = (),
        review: Review | None = None,
    ) -> list[Finding]:
        pointer = (staging or _Staging([], {})).pointer
        values = [pointer(arg) if isinstance(arg, HostTensor) else arg for arg in args]
        others = [pointer(tensor) for tensor in tensors if not any(tensor is arg for arg in args)]
        try:
            return api.run_on_pointers(self._hivm, values, others, self._chip, grid, review).warnings
        except UnsupportedError as error:
            if not (at := position_in(error.source_line)):
                raise
            text = linecache.getline(at.filename, at.line)
            raise UnsupportedError(error.message, at.filename, at.line, source_line=text) from None

    @contextlib.contextmanager
    def _prints_unless_faulty(self) -> Iterator[None]:
        """A run that faults may be repeated, and would then print everything twice."""
        held = io.StringIO()
        with contextlib.redirect_stdout(held) if self._prints else contextlib.nullcontext():
            yield
        sys.stdout.write(held.getvalue())


class _Staging:
    """Copies of the storages of some tensors, with room around them for the offsets in `reach`."""

    def __init__(self, tensors: Sequence[HostTensor], reach: Mapping[HostTensor, tuple[int, int]]) -> None:
        self._reach = reach
        self._copies: dict[int, tuple[Array, Array, int]] = {}  # The storage, the copy, and the room before.
        for address, storage in {tensor.storage_address: tensor.storage for tensor in tensors}.items():
            spans = [
                (t.start + low, t.start + end)
                for t, (low, end) in reach.items()
                if t.storage_address == address
            ]
            before = -(min([0, *(low for low, _ in spans)]) // 64 * 64)
            copy = np.zeros(before + max([len(storage), *(end for _, end in spans)]), np.uint8)
            copy[before : before + len(storage)] = storage
            self._copies[address] = storage, copy, before

    def pointer(self, tensor: HostTensor) -> Pointer:
        _, data, before = self._copies.get(tensor.storage_address, (None, tensor.storage, 0))
        low, end = self._reach.get(tensor, (0, tensor.nbytes))
        start = before + tensor.start
        return Pointer(tensor.name, data[start + low : start + end], -low, tensor.address)

    def results(self) -> dict[int, Array]:
        return {key: copy[before : before + len(own)] for key, (own, copy, before) in self._copies.items()}

    def write_back(self, written: Collection[int]) -> None:
        """Storages that are not known to be `written` may be read-only."""
        for address, data in self.results().items():
            storage = self._copies[address][0]
            if address in written or not np.array_equal(storage, data):
                storage[...] = data


@contextlib.contextmanager
def _undone_on_error(tensors: Sequence[HostTensor]) -> Iterator[None]:
    spans = [tensor.storage[tensor.start : tensor.start + tensor.nbytes] for tensor in tensors]
    saved = [span.copy() for span in spans]
    try:
        yield
    except Exception:
        for span, copy in zip(spans, saved, strict=True):
            span[...] = copy
        raise
