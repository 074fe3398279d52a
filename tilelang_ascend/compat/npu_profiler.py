"""`torch_npu.profiler`. It saves this project's own profiles, of the launches in its active steps."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch.profiler import ProfilerAction, schedule

import ascend_sim
from tilelang_ascend.runtime.launch_log import save_profile


class _Settings:
    """Any member will do: these choose hardware counters, and a prediction has them all."""

    def __getattr__(self, name: str) -> str:
        if name.startswith("__"):
            raise AttributeError(name)
        return name


class ProfilerActivity(enum.Enum):
    CPU = 0
    NPU = 1


class NpuProfiler:
    def __init__(
        self,
        *,
        schedule: Callable[[int], Any] | None = None,
        on_trace_ready: Callable[[NpuProfiler], None] | None = None,
        **_: Any,
    ) -> None:
        self._schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self._on_trace_ready = on_trace_ready
        self._recording = contextlib.ExitStack()
        self._current: list[ascend_sim.Profile] = []
        self.launches: list[ascend_sim.Profile] = []
        self.step_num = 0

    def start(self) -> None:
        if self._schedule(self.step_num) in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE):
            self._current = self._recording.enter_context(ascend_sim.record())

    def step(self) -> None:
        self._end_step(is_last=self._schedule(self.step_num) is ProfilerAction.RECORD_AND_SAVE)
        self.step_num += 1
        self.start()

    def stop(self) -> None:
        self._end_step(is_last=True)

    def _end_step(self, is_last: bool) -> None:
        self._recording.close()
        self.launches += self._current
        self._current = []
        if is_last and self.launches and self._on_trace_ready is not None:
            self._on_trace_ready(self)
            self.launches = []

    def __enter__(self) -> NpuProfiler:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def tensorboard_trace_handler(
    dir_name: str | None = None, *_: Any, **__: Any
) -> Callable[[NpuProfiler], None]:
    def save(profiler: NpuProfiler) -> None:
        # The steps repeat each other, and a prediction does not vary.
        for profile in {(each.name, each.time_us): each for each in profiler.launches}.values():
            save_profile(Path(dir_name or os.getcwd()), profile.name, profile)

    return save


CONTENTS = {
    "profile": NpuProfiler,
    "schedule": schedule,
    "tensorboard_trace_handler": tensorboard_trace_handler,
    "_ExperimentalConfig": SimpleNamespace,
    "ProfilerAction": ProfilerAction,
    "ProfilerActivity": ProfilerActivity,
    **dict.fromkeys(("AiCMetrics", "ExportType", "ProfilerLevel"), _Settings()),
}
