"""What a finding of the lowered kernel means, once the kernel has passed as written on the same data."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ascend_sim.findings import Finding, Site
from ascend_sim.mlir import Op
from ascend_sim.ttir.flow import ATOMICS, STORES
from ascend_sim.ttir.state import python_site

_SIMPLE_MASKS = "use a mask that the compiler can follow, such as offsets < n on evenly spaced offsets"


class LoweringVerdicts:
    def __init__(self, ops: Sequence[Op]) -> None:
        def lines(names: Sequence[str]) -> set[tuple[str | None, int | None]]:
            sites = (python_site(op) for op in ops if op.name in names)
            return {(site.filename, site.line) for site in sites}

        self._atomics, self._stores = lines(ATOMICS), lines(STORES)

    def review(self, finding: Finding) -> Finding | None:
        """The finding as it should be reported, or None if it does no harm."""
        if not finding.is_fault:
            return finding
        is_shared = finding.buffer.startswith("GM") and finding.buffer != "GM workspace"
        if finding.kind == "race" and is_shared and finding.fix.startswith("blocks run"):
            return self._race_between_programs(finding)
        return _blamed(finding)

    def _race_between_programs(self, finding: Finding) -> Finding | None:
        def has(role: str, lines: set[tuple[str | None, int | None]]) -> bool:
            return any(_does(site, role) and (site.filename, site.line) in lines for site in finding.sites)

        if has("writes", self._atomics):
            return _blamed(finding)
        if has("reads", self._atomics):
            message = (
                "Huawei's compiler fetches the old value of this atomic with a load of its own. The update "
                "is atomic, but on a card two programs can get the same old value"
            )
            fix = "do not rely on the value that this atomic returns"
            return dataclasses.replace(finding, message=message, fix=fix, is_fault=False)
        if any(_does(site, "reads") and site.op == "hivm.hir.load" for site in finding.sites) and has(
            "reads", self._stores
        ):
            message = (
                "Huawei's compiler turns this masked store into a load, a select and a store of the whole "
                "block. That writes old values over what another program stores in the masked-off lanes"
            )
            fix = f"keep the programs' blocks apart, or {_SIMPLE_MASKS}"
            return dataclasses.replace(finding, message=message, fix=fix)
        # What is left is a read of lanes that are then dropped, or is ordered by the kernel's own atomics.
        return (
            None if self._atomics or any(_does(site, "reads") for site in finding.sites) else _blamed(finding)
        )


def _does(site: Site, role: str) -> bool:
    return site.role.startswith(role)


def _blamed(finding: Finding) -> Finding:
    return dataclasses.replace(
        finding,
        message=f"after Huawei's compiler has lowered the kernel, {finding.message}",
        fix="the kernel is right as written, so this is that compiler's doing. Try other block sizes, "
        "multibuffer=False, or another way to write these lines",
    )


def stray_access(finding: Finding, is_near: bool) -> Finding:
    """For an access past a tensor, by lanes that are masked off. It is a warning if they point near it."""
    outcome = "does no harm unless" if is_near else "is so far off that it is likely that"
    message = (
        f"Huawei's compiler also accesses the lanes that this mask turns off: {finding.message}. "
        f"On a card that {outcome} the address is unmapped"
    )
    fix = f"keep those lanes inside the tensor, as in tl.where(mask, offsets, 0), or {_SIMPLE_MASKS}"
    return dataclasses.replace(finding, message=message, fix=fix, is_fault=not is_near)
