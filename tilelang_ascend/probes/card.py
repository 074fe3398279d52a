"""Moves arrays to and from the card, and times launches on it."""

from __future__ import annotations

import functools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ascend_sim.chips import Chip
from tilelang_ascend.errors import DeviceError
from tilelang_ascend.options import get_chip
from tilelang_ascend.runtime.npu import toolkit

_MOST_SWEEPS = 32
_EVENT_RESOLUTION_US = 0.02


class Card:
    """The current device of torch_npu. `chip` may name a chip file whose base is the card's chip."""

    def __init__(self, chip: str | None = None) -> None:
        present = toolkit.card_chip()
        self.chip: Chip = get_chip(chip or present)
        if not self.chip.is_a(present.target):
            raise DeviceError(
                f"this machine has {present.target}, not {self.chip.target}", hint="omit --chip"
            )
        import torch

        self._torch = torch

    def upload(self, value: Any) -> Any:
        """As bytes, since torch_npu cannot copy every dtype."""
        if not isinstance(value, np.ndarray):
            return value
        data = self._torch.from_numpy(np.array(value, order="C").reshape(-1).view(np.uint8))
        return data.npu().view(getattr(self._torch, value.dtype.name)).view(value.shape)

    def download(self, tensor: Any, like: np.ndarray) -> np.ndarray:
        data = tensor.view(-1).view(self._torch.uint8).cpu().numpy()
        return data.view(like.dtype).reshape(like.shape)

    def synchronize(self) -> None:
        self._torch.npu.synchronize()

    def time_us(self, launch: Callable[[], Any], runs: int) -> float:
        """The median time on the card of a launch that has run before, each time with L2 cold.

        The host takes longer to issue a launch than the card takes to run a small one. So the card is
        kept busy with sweeps until the launch is in its queue.
        """
        began = time.perf_counter()
        launch()
        issue_us = (time.perf_counter() - began) * 1e6
        sweeps = min(1 + math.ceil(2 * issue_us / self._sweep_us), _MOST_SWEEPS) if self._sweep_us else 1
        interval = statistics.median(self._interval(launch, sweeps) for _ in range(runs))
        return max(interval - self._idle_us, _EVENT_RESOLUTION_US)

    @functools.cached_property
    def _ballast(self) -> Any:
        ballast = self._torch.zeros(self.chip.l2_bytes // 2, dtype=self._torch.float32, device="npu")
        ballast.sum()  # PyTorch loads an op's kernel at its first use.
        return ballast

    @functools.cached_property
    def _sweep_us(self) -> float:
        return self._interval(self._sweep, sweeps=2)

    @functools.cached_property
    def _idle_us(self) -> float:
        """What the events themselves take."""
        return statistics.median(self._interval(lambda: None, sweeps=2) for _ in range(3))

    def _sweep(self) -> None:
        """Fill L2 with other data. It is read, since written lines would go to HBM during the launch."""
        self._ballast.sum()

    def _interval(self, work: Callable[[], Any], sweeps: int) -> float:
        start, end = (self._torch.npu.Event(enable_timing=True) for _ in range(2))
        for _ in range(sweeps):
            self._sweep()
        start.record()
        work()
        end.record()
        self.synchronize()
        return float(start.elapsed_time(end)) * 1000
