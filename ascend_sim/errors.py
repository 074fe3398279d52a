"""The exception that a faulty kernel raises. It pickles, so that it crosses from a worker process intact."""

from __future__ import annotations

from collections.abc import Iterable

from ascend_sim.findings import Finding

_FINDINGS_SHOWN = 10


class KernelFault(Exception):
    """The kernel did something that would hang a device or give wrong values. See `findings`."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        parts = [str(finding) for finding in self.findings[:_FINDINGS_SHOWN]]
        if len(self.findings) > _FINDINGS_SHOWN:
            parts.append(f"... and {len(self.findings) - _FINDINGS_SHOWN} more findings")
        return "\n\n".join(parts)
