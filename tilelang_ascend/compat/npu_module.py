"""`torch.npu`: one simulated device, on which every launch has ended when its call returns."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from types import SimpleNamespace
from typing import Any

import torch

import ascend_sim
from tilelang_ascend.options import get_chip
from tilelang_ascend.runtime import npu_graph


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def get_device_name(device: Any = None) -> str:
    return get_chip(None).target


def get_device_properties(device: Any = None) -> SimpleNamespace:
    chip = get_chip(None)
    return SimpleNamespace(
        name=chip.target,
        cube_core_num=chip.cube_cores,
        vector_core_num=chip.vector_cores,
        multi_processor_count=chip.vector_cores,
        L2_cache_size=chip.l2_bytes,
        total_memory=mem_get_info()[1],
    )


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free and the total bytes. Both are the size of the host's memory, which holds the tensors."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return total - memory_allocated(), total


def memory_allocated(device: Any = None) -> int:
    """The device itself holds nothing."""
    return 0


memory_reserved = max_memory_allocated = max_memory_reserved = memory_allocated


def _nothing_to_do(*args: Any, **kwargs: Any) -> None:
    pass


def _no_change(*args: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


is_initialized = is_bf16_supported = is_available
init = set_device = set_stream = synchronize = empty_cache = set_compile_mode = set_option = _nothing_to_do
reset_peak_memory_stats = reset_max_memory_allocated = set_op_timeout_ms = _nothing_to_do
device = stream = _no_change
NPUGraph, graph, is_current_stream_capturing = npu_graph.NPUGraph, npu_graph.graph, npu_graph.is_capturing
utils = sys.modules[__name__]  # where torch_npu defines most of these
__path__: list[str] = []
config = SimpleNamespace(allow_internal_format=False)


def manual_seed(seed: int) -> None:
    """Random "npu" tensors come from the CPU's generator."""
    torch.default_generator.manual_seed(int(seed))


manual_seed_all = manual_seed


def get_rng_state(device: Any = None) -> Any:
    return torch.get_rng_state()


def set_rng_state(state: Any, device: Any = None) -> None:
    torch.set_rng_state(state)


def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:  # torch asks before it seeds a device
    return False


class Stream:
    npu_stream = 0
    __init__ = synchronize = wait_stream = wait_event = _nothing_to_do


def current_stream(device: Any = None) -> Stream:
    return Stream()


default_stream = current_stream


class _Clock:
    """The predicted time of all launches since the first timing event. Timing costs, so it starts late."""

    def __init__(self) -> None:
        self._recording = contextlib.ExitStack()
        atexit.register(self._recording.close)
        self._launches: list[Any] | None = None
        self._elapsed_us = 0.0

    def now_ms(self) -> float:
        if self._launches is None:
            self._launches = self._recording.enter_context(ascend_sim.record())
        self._elapsed_us += sum(profile.time_us for profile in self._launches)
        self._launches.clear()
        return self._elapsed_us / 1000


_clock = _Clock()


class Event:
    synchronize = wait = _nothing_to_do

    def __init__(self, enable_timing: bool = False, **_: Any) -> None:
        self._is_timed = enable_timing
        self._time_ms: float | None = None

    def record(self, stream: Any = None) -> None:
        self._time_ms = _clock.now_ms() if self._is_timed else None

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: Event) -> float:
        """The predicted milliseconds of the kernels launched in between, without torch's own ops."""
        if self._time_ms is None or end._time_ms is None:
            raise RuntimeError("both events must be made with enable_timing=True, and recorded")
        return end._time_ms - self._time_ms
