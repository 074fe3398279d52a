"""What a finding of the lowered kernel means, once the kernel has passed as written on the same data."""

from __future__ import annotations

import dataclasses
import os
import re

from ascend_sim.errors import KernelFault, UnsupportedError
from ascend_sim.findings import Finding, Site
from ascend_sim.mlir import Position
from ascend_sim.ttir.flow import ATOMICS, STORES, ValueFlow

_SIMPLE_MASKS = "use a mask that the compiler can follow, such as offsets < n on evenly spaced offsets"
_TRY_AGAIN = "Try other block sizes, multibuffer=False, or another way to write these lines"
_PARTIAL_PRODUCTS = (
    "Huawei's tl.dot leaves out the rows and columns whose loads were masked off, whatever their `other`, so "
    "replace those with tl.where. It also leaves a sum of products unset if its loop never runs"
)


def position_in(hivm_line: str) -> Position | None:
    """Where in Python a line of HIVM comes from. Its column tells a load from a store on the same line."""
    found = re.search(r' loc\(.*?"([^"]+)":(\d+):(\d+)', hivm_line)
    if found is None:
        return None
    filename = re.sub(rb"\\([0-9A-F]{2})", lambda byte: bytes.fromhex(byte[1].decode()), found[1].encode())
    return Position(os.fsdecode(filename), int(found[2]), int(found[3]))


class LoweringVerdicts:
    def __init__(self, flow: ValueFlow | None, hivm: str) -> None:
        ops = flow.ops if flow else []
        self._atomics = {op.loc.position for op in ops if op.name in ATOMICS}
        self._stores = {op.loc.position for op in ops if op.name in STORES}
        self._has_products = any(op.name == "tt.dot" for op in ops)
        self._hivm = hivm

    def is_harmless(self, finding: Finding) -> bool:
        """Whatever the data, and so in a launch that does not run as written too."""
        if finding.kind == "overlap":
            return self._is_on_columns(finding.sites[0])
        if not _is_race_in_gm(finding) or len(_programs(finding)) > 1:
            return False
        # If the compiler cannot share out the work, both vector cores compute, and only the first stores.
        # Both may also store a number for the cube, and then they store the same.
        is_spare = any(re.fullmatch("reads .* AIV1", site.role) for site in finding.sites)
        return not finding.is_fault or (is_spare and "limit_sub_block_id0" in self._hivm)

    def review(self, finding: Finding) -> Finding | None:
        """The finding as it should be reported, or None if it did no harm in this launch."""
        if not finding.is_fault:
            return finding
        if _is_race_in_gm(finding) and finding.buffer != "GM workspace" and len(_programs(finding)) > 1:
            return self._race_between_programs(finding)
        if finding.kind == "uninitialized" and self._has_products:
            return _blamed(finding, _PARTIAL_PRODUCTS)
        return _blamed(finding)

    def with_advice(self, mismatch: Finding) -> Finding:
        advice = f". {_PARTIAL_PRODUCTS}" * self._has_products
        return dataclasses.replace(mismatch, fix=mismatch.fix + advice)

    def _is_on_columns(self, site: Site) -> bool:
        """Operands with one element in a row, and equal pitches, may share their bytes."""
        line = self._hivm.splitlines()[site.mlir_line - 1]
        columns = re.findall(r"memref<(?:\d+x)+1x[a-z]+(\d+), strided<\[(?:\d+, )*(\d+), 1\]", line)
        return len(columns) == line.count("memref<") and len({int(a) * int(b) for a, b in columns}) == 1

    def _race_between_programs(self, finding: Finding) -> Finding | None:
        lines = self._hivm.splitlines()
        reads, writes = (
            {position_in(lines[site.mlir_line - 1]) for site in finding.sites if site.role.startswith(verb)}
            for verb in ("reads", "writes")
        )
        if reads & self._atomics:
            message = (
                "Huawei's compiler fetches the old value of this atomic with a load of its own. The update "
                "is atomic, but on a card two programs can get the same old value"
            )
            fix = "do not rely on the value that this atomic returns"
            return dataclasses.replace(finding, message=message, fix=fix, is_fault=False)
        if reads & self._stores or not (reads or self._atomics):
            message = (
                "Huawei's compiler turns this masked store into a load, a select and a store of the whole "
                "block. That writes old values over what another program stores in the masked-off lanes"
            )
            fix = f"keep the programs' blocks apart, or {_SIMPLE_MASKS}"
            return dataclasses.replace(finding, message=message, fix=fix)
        # What is left is a read of lanes that are then dropped, or is ordered by the kernel's own atomics.
        return _blamed(finding) if writes & self._atomics else None


def _is_race_in_gm(finding: Finding) -> bool:
    return finding.kind == "race" and finding.buffer.startswith("GM")


def _programs(finding: Finding) -> set[tuple[str, ...]]:
    return {tuple(re.findall(r"of block (\d+)", site.role)) for site in finding.sites}


def _blamed(finding: Finding, advice: str = _TRY_AGAIN) -> Finding:
    return dataclasses.replace(
        finding,
        message=f"after Huawei's compiler has lowered the kernel, {finding.message}",
        fix=f"the kernel is right as written, so this is that compiler's doing. {advice}",
    )


def as_hang(error: UnsupportedError) -> KernelFault | None:
    """A loop that ends as written, and not once lowered."""
    if not error.message.startswith("this loop does not seem to end"):
        return None
    hang = Finding("deadlock", "this loop never ends", (Site("while", 0, error.filename, error.line),))
    return KernelFault([_blamed(hang)])


def stray_access(finding: Finding, is_near: bool) -> Finding:
    """For an access past a tensor, by lanes that are masked off. It is a warning if they point near it."""
    access = finding.message.partition(": on axis")[0]
    outcome = "does no harm unless" if is_near else "is so far off that it is likely that"
    message = (
        f"Huawei's compiler also accesses the lanes that this mask turns off: {access}. "
        f"On a card that {outcome} the address is unmapped"
    )
    fix = f"keep those lanes inside the tensor, as in tl.where(mask, offsets, 0), or {_SIMPLE_MASKS}"
    return dataclasses.replace(finding, message=message, fix=fix, is_fault=not is_near)
