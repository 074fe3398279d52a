"""One specialisation of a Triton kernel, in two forms: as written, and as Huawei's compiler lowered it."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ascend_sim import api, comparison
from ascend_sim.chips import Chip
from ascend_sim.errors import KernelFault, ParseError, UnsupportedError
from ascend_sim.findings import Finding
from ascend_sim.ttir.mismatch import find_mismatch
from ascend_sim.ttir.policy import ComparisonPolicy, Coverage
from ascend_sim.ttir.source import SourceKernel
from ascend_sim.ttir.staging import Staging, undone_on_error
from ascend_sim.ttir.state import Resolver, SourceRun
from ascend_sim.ttir.tensors import HostTensor
from ascend_sim.ttir.verdicts import LoweringVerdicts, as_hang, position_in, stray_access

#: Masked-off lanes that point further than this from their tensor are taken to reach unmapped memory.
MAX_STRAY_BYTES = 1 << 28

Review = Callable[[Finding], Finding | None]


class _NotYetCompared(Exception):
    """A run of the lowered form alone has reached code that no comparison has covered."""


class TritonKernel:
    def __init__(self, ttir: str, hivm: str, chip: Chip) -> None:
        self._hivm, self._chip = hivm, chip
        self._tolerance = comparison.tolerance_of(re.sub(r'"[^"]*"|0x\w+', "", ttir))
        self._prints = '"tt.print"' in ttir
        self._source: SourceKernel | None = None
        try:
            self._source = SourceKernel(ttir, chip)
            self._policy = ComparisonPolicy(self._source)
            self._notes = self._source.warnings()
        except (ParseError, UnsupportedError) as error:
            message = (
                f"this kernel cannot run as written, so nothing checks how it was lowered: {error.message}"
            )
            self._notes = [Finding("miscompile", message, is_fault=False)]
        self._verdicts = LoweringVerdicts(self._source.flow if self._source else None, hivm)

    def launch(
        self, args: Sequence[Any], grid: Sequence[int], resolve: Resolver, compare: bool | None = None
    ) -> list[Finding]:
        """Run on `HostTensor`s and numbers, and return the warnings. A fault leaves the tensors as they were.

        If `compare` is True, both forms run. If it is False, the one as written runs only if it must.
        """
        source = self._source
        if source is None:
            with undone_on_error([arg for arg in args if isinstance(arg, HostTensor)]):
                return self._notes + self._run_lowered(args, grid, Coverage())
        # Only the run as written finds what stored pointers point into, and whose fault a fault is.
        if not source.makes_pointers and not (self._policy.wants(args) if compare is None else compare):
            with contextlib.suppress(KernelFault, _NotYetCompared):
                return self._launch_lowered(source, args, grid, must_be_covered=compare is None)
        return self._notes + self._launch_both(source, args, grid, resolve)

    def _launch_lowered(
        self, source: SourceKernel, args: Sequence[Any], grid: Sequence[int], must_be_covered: bool
    ) -> list[Finding]:
        pairs = zip(args, source.written, strict=True)
        written = [arg for arg, is_written in pairs if is_written and isinstance(arg, HostTensor)]
        with undone_on_error(written), self._prints_unless_faulty(), api.held_profiles() as publish:
            warnings = self._run_lowered(args, grid, coverage := Coverage())
            if must_be_covered and not self._policy.has_compared(coverage):
                raise _NotYetCompared
        publish()
        return warnings

    def _launch_both(
        self, source: SourceKernel, args: Sequence[Any], grid: Sequence[int], resolve: Resolver
    ) -> list[Finding]:
        coverage = Coverage()
        try:
            run = source.run(args, grid, resolve)
        except KernelFault:
            if self._prints:  # What it prints may explain the fault.
                tensors = [arg for arg in args if isinstance(arg, HostTensor)]
                with contextlib.suppress(KernelFault, UnsupportedError), api.held_profiles():
                    self._run_lowered(args, grid, coverage, Staging(tensors, {}))
            raise
        try:
            with api.held_profiles() as publish:
                staging, warnings = self._run_reviewed(run, args, grid, coverage)
        except UnsupportedError as error:
            raise as_hang(error) or error from None
        rerun = partial(source.run, args, grid, resolve)
        if mismatch := find_mismatch(run, staging.results(), self._tolerance, rerun):
            raise KernelFault([self._verdicts.with_advice(mismatch)])
        self._policy.note(run, coverage)
        staging.write_back(run.written)
        publish()
        return warnings

    def _run_reviewed(
        self, run: SourceRun, args: Sequence[Any], grid: Sequence[int], coverage: Coverage
    ) -> tuple[Staging, list[Finding]]:
        """Run the lowered form on copies. If it strays from its tensors, it runs again with room to."""
        strays = []
        names = {f"GM {tensor.name}" for tensor in run.reach}
        is_near = all(max(-low, end - t.nbytes) <= MAX_STRAY_BYTES for t, (low, end) in run.reach.items())

        def review(finding: Finding) -> Finding | None:
            verdict = self._verdicts.review(finding)
            self._policy.is_always |= finding.is_fault and not (verdict and verdict.is_fault)
            return verdict

        def review_first(finding: Finding) -> Finding | None:
            if finding.kind != "out-of-bounds" or finding.buffer not in names:
                return review(finding)
            strays.append(stray_access(finding, is_near))
            return dataclasses.replace(strays[-1], is_fault=True)

        written = [t for t in run.tensors if run.storages[t.storage_address].may_be_written]
        run_lowered = partial(self._run_lowered, args, grid, coverage, tensors=run.tensors)
        try:
            with self._prints_unless_faulty():
                staging = Staging(written, {})
                return staging, run_lowered(staging, review=review_first)
        except KernelFault:
            if not strays or not is_near:
                raise
        staging = Staging([*written, *run.reach], run.reach)
        return staging, strays[:1] + run_lowered(staging, review=review)

    def _run_lowered(
        self,
        args: Sequence[Any],
        grid: Sequence[int],
        coverage: Coverage,
        staging: Staging | None = None,
        tensors: Sequence[HostTensor] = (),
        review: Review = lambda finding: finding,
    ) -> list[Finding]:
        def screen(finding: Finding) -> Finding | None:
            return None if self._verdicts.is_harmless(finding) else review(finding)

        pointer = (staging or Staging([], {})).pointer
        values = [pointer(arg) if isinstance(arg, HostTensor) else arg for arg in args]
        others = [pointer(tensor) for tensor in tensors if not any(tensor is arg for arg in args)]
        try:
            return api.run_on_pointers(
                self._hivm, values, others, self._chip, grid, screen, coverage
            ).warnings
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
