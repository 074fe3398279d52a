"""What the self-test learns. Only a `detail` may hold text that came from the user's machine."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

# Beyond both of these, a time counts as far off. Events cannot time a small kernel better than the second.
TIME_SHARE, TIME_SLACK_US = 0.25, 2.0


class ProbeStatus(enum.StrEnum):
    SAME = "same bits"
    CLOSE = "within rounding"
    DIFFERENT = "DIFFERENT"
    FAILED = "FAILED"
    REFUSED = "not on this chip"
    SIMULATED = "only simulated"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class ProbeResult:
    name: str
    status: ProbeStatus
    note: str = ""
    claim: str = ""
    """What the probe of an assumption tests."""
    predicted_us: float | None = None
    measured_us: float | None = None
    detail: str = ""
    """An error's whole message. It may have paths in it, so it is shown but never put in the report."""

    @property
    def is_wrong(self) -> bool:
        return self.status in (ProbeStatus.DIFFERENT, ProbeStatus.FAILED)

    @property
    def time_error(self) -> float | None:
        return self.predicted_us / self.measured_us - 1 if self.predicted_us and self.measured_us else None

    @property
    def is_time_far_off(self) -> bool:
        if not (self.predicted_us and self.measured_us):
            return False
        return abs(self.predicted_us - self.measured_us) > max(TIME_SHARE * self.measured_us, TIME_SLACK_US)


@dataclass(frozen=True)
class SelftestSettings:
    on_device: bool
    chip: str | None
    only: tuple[str, ...]
    runs: int
    timeout: float


@dataclass
class SelftestRun:
    on_device: bool
    setup: dict[str, str] = field(default_factory=dict)
    """The chip and the versions."""
    names: list[str] = field(default_factory=list)
    results: dict[str, ProbeResult] = field(default_factory=dict)

    def every_result(self) -> list[ProbeResult]:
        return [self.results.get(name) or ProbeResult(name, ProbeStatus.NOT_RUN) for name in self.names]
