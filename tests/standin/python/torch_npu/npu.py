"""`torch.npu`: devices, streams and events."""

import contextlib
import ctypes
import functools
import threading

import torch

from torch_npu._C import call, create, runtime

_thread = threading.local()
freed = []
"""The addresses of dead tensors. As with a caching allocator, queued work may still use them."""


def device_count():
    count = ctypes.c_int32()
    return 0 if runtime.rtGetDeviceCount(ctypes.byref(count)) else count.value


def is_available():
    return device_count() > 0


def is_initialized():
    return True


def _is_in_bad_fork():
    return False


def manual_seed_all(seed):
    pass


def _index(device):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return current_device() if index is None else index


def current_device():
    if not hasattr(_thread, "device"):
        set_device(0)
    return _thread.device


def set_device(device):
    index = _index(device)
    if index != getattr(_thread, "device", None):
        call("rtSetDevice", index)
        _thread.device = index


@contextlib.contextmanager
def device(device):
    before = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(before)


_on_device = device


def get_device_name(device=None):
    name = ctypes.create_string_buffer(64)
    with _on_device(device):
        call("rtGetSocVersion", name, len(name))
    return name.value.decode()


def synchronize(device=None):
    with _on_device(device):
        call("rtDeviceSynchronize")
        for address in [address for index, address in freed if index == current_device()]:
            freed.remove((current_device(), address))
            call("rtFree", address)


def empty_cache():
    for index in range(device_count()):
        synchronize(index)


class Stream:
    def __init__(self, device=None):
        self.device = torch.device("npu", _index(device))
        with _on_device(device):
            self.npu_stream = create("rtStreamCreate", 0)

    def synchronize(self):
        with _on_device(self.device):
            call("rtStreamSynchronize", self.npu_stream)


_default_stream = functools.cache(Stream)


def current_stream(device=None):
    index = _index(device)
    return vars(_thread).get(f"stream {index}") or _default_stream(index)


@contextlib.contextmanager
def stream(chosen):
    key, before = f"stream {chosen.device.index}", current_stream(chosen.device)
    vars(_thread)[key] = chosen
    try:
        with _on_device(chosen.device):
            yield
    finally:
        vars(_thread)[key] = before


class Event:
    def __init__(self, enable_timing=False):
        self._handle = create("rtEventCreate")

    def __del__(self, destroy=runtime.rtEventDestroy, wide=ctypes.c_uint64):
        destroy(wide(self._handle))

    def record(self, stream=None):
        call("rtEventRecord", self._handle, (stream or current_stream()).npu_stream)

    def synchronize(self):
        call("rtEventSynchronize", self._handle)

    def elapsed_time(self, end):
        milliseconds = ctypes.c_float()
        call("rtEventElapsedTime", ctypes.byref(milliseconds), self._handle, end._handle)
        return milliseconds.value
