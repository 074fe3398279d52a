"""Predict the rows at given constants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

from ascend_sim.report import Profile
from tilelang_ascend.calibration.fit import Fitter, Recording

from .rows import Row, StandIn

# Where each fit starts, and what holds a constant that its rows say nothing about. These are the
# published figures (docs/timing.md), never the result of an earlier fit.
PUBLISHED = {
    "A2 and A3": {
        "launch_ns": 600,  # [ADD], [OPEX]
        "dispatch_ns": 37,  # a Triton softmax of 8192 small blocks takes 305 us [VT]
        "block_start_ns": 750,  # [MISH]
        "hbm_read_efficiency": 0.81,  # [COPY]
        "hbm_write_efficiency": 0.6,  # [MSM]
        "gm_to_l1_bpc": 153,  # 264 GiB/s [BWMAX]
        "hbm_to_core_bpc": 64,  # guessed: between the 32 of [INI] and the 128 of [KPP]
        "row_cycles": 3,  # guessed: a missing 128-byte row takes 5.4 in all [COPY]
    },
    "950PR": {
        "hbm_read_efficiency": 1.0,  # [COPY]
        "hbm_write_efficiency": 0.8,  # [BW950]
        "hbm_latency_ns": 245,  # the A2's
        "gm_to_l1_bpc": 106,  # 163 GiB/s [BWMAX]
        "row_cycles": 1,  # guessed
    },
}


class Prediction(NamedTuple):
    time_us: float
    utilization: dict[str, float]


class Model:
    """Runs each row's kernel once. Changing the constants then costs only a replay of its events."""

    def __init__(
        self, rows: Sequence[Row], stand_in: Callable[[Row], StandIn], progress: Callable[[str], None]
    ) -> None:
        self.rows, self.progress = rows, progress
        self.kernels = []
        self.events = {}
        for row in rows:
            progress(f"building {row.id}")
            kernel = stand_in(row)
            if (key := (kernel.text, row.chip)) not in self.events:
                self.events[key] = Recording.of(kernel.profile(row.chip))
            self.kernels.append((key, kernel.scale))

    def predict(self, constants: dict[str, float], use: Sequence[bool] | None = None) -> list[Prediction]:
        """For the rows that `use` marks, or for all."""
        self.progress("timing " + " ".join(f"{value:.3g}" for value in constants.values()))
        kernels = self.kernels if use is None else list(compress(self.kernels, use))
        results = {}
        for key in dict(kernels):
            profile = Profile(self.events[key].timeline(constants))
            results[key] = Prediction(profile.time_us, profile.utilization)
        return [results[key]._replace(time_us=results[key].time_us * scale) for key, scale in kernels]

    def fitter(self, published: dict[str, float]) -> Fitter:
        def times(constants: dict[str, float], use: Sequence[bool]) -> list[float]:
            return [prediction.time_us for prediction in self.predict(constants, use)]

        return Fitter(times, [row.time_us for row in self.rows], published)
