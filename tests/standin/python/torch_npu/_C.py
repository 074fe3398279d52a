"""The runtime, and the one function of torch_npu's extension that launchers call."""

import ctypes

runtime = ctypes.CDLL("libruntime.so")
runtime.standin_host_address.restype = ctypes.c_void_p


def call(name, *arguments):
    wide = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    if code := getattr(runtime, name)(*wide):
        raise RuntimeError(f"NPU function error: {name}, error code is {code}")


def create(name, *arguments):
    """Call a function whose first argument points to its result."""
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def _npu_getCurrentRawStream(device):
    from torch_npu import npu

    return npu.current_stream(device).npu_stream
