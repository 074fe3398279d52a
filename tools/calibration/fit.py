"""Predict the rows at given constants, and fit those constants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ascend_sim.report import Profile
from ascend_sim.timing import predict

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
_ROUNDS = 6
_STEP = 0.1  # in the logarithm of a constant, for its derivative
_NOISE = 0.04  # between runs on a device; errors beyond it count linearly
_PULL = 0.1  # towards the published figure, against rows' errors of weight 1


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
                timeline = kernel.profile(row.chip)._timeline
                self.events[key] = timeline.launch, timeline.rows
            self.kernels.append((key, kernel.scale))

    def predict(self, constants: dict[str, float], use: Sequence[bool] | None = None) -> list[Prediction]:
        """For the rows that `use` marks, or for all."""
        self.progress("timing " + " ".join(f"{value:.3g}" for value in constants.values()))
        kernels = self.kernels if use is None else list(compress(self.kernels, use))
        results = {}
        for key in dict(kernels):
            launch, rows = self.events[key]
            chip = replace(launch.chip, rates=launch.chip.rates._replace(**constants))
            profile = Profile(predict(launch, rows, chip))
            results[key] = Prediction(profile.time_us, profile.utilization)
        return [results[key]._replace(time_us=results[key].time_us * scale) for key, scale in kernels]


class Fitter:
    """Gauss-Newton on the logarithms of the times and of the constants.

    The derivatives are taken once, at the published figures, and serve every subset of the rows.
    Each step then corrects them along its own direction (Broyden's update).
    """

    def __init__(self, model: Model, published: dict[str, float]) -> None:
        self.model, self.names = model, list(published)
        self.start = np.log(list(published.values()))
        self.measured = np.log([row.time_us for row in model.rows])
        every = [True] * len(model.rows)
        self.at_start = self._errors(self.start, every)
        nudged = [self._errors(self.start + _STEP * unit, every) for unit in np.eye(len(self.names))]
        self.slopes = (np.array(nudged) - self.at_start).T / _STEP

    def fit(self, use: list[bool]) -> dict[str, float]:
        slopes, point, errors = self.slopes[use], self.start, self.at_start[use]
        for _ in range(_ROUNDS):
            step = self._step(slopes, point, errors)
            if abs(step).max() < 0.005:
                break
            tried = self._errors(point + step, use)
            slopes = slopes + np.outer(tried - errors - slopes @ step, step) / (step @ step)
            if self._loss(point + step, tried) < self._loss(point, errors):
                point, errors = point + step, tried
        return {name: float(f"{value:.3g}") for name, value in zip(self.names, np.exp(point), strict=True)}

    def _step(self, slopes: np.ndarray, point: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Minimise the loss of the linearised errors, by reweighted least squares."""
        step = np.zeros(len(point))
        for _ in range(30):
            weights = 1 / np.hypot(errors + slopes @ step, _NOISE)
            normal = slopes.T @ (weights[:, None] * slopes) + 2 * _PULL * np.eye(len(point))
            step = -np.linalg.solve(normal, slopes.T @ (weights * errors) + 2 * _PULL * (point - self.start))
        return np.clip(step, -0.5, 0.5)

    def _loss(self, point: np.ndarray, errors: np.ndarray) -> float:
        return float(np.hypot(errors, _NOISE).sum() + _PULL * ((point - self.start) ** 2).sum())

    def _errors(self, point: np.ndarray, use: list[bool]) -> np.ndarray:
        predictions = self.model.predict(dict(zip(self.names, np.exp(point).tolist(), strict=True)), use)
        return np.log([prediction.time_us for prediction in predictions]) - self.measured[use]
