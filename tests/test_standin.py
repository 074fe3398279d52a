"""The stand-in for CANN holds a caller to the protocol. The callers here are written by hand."""

import ctypes
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from ascend_sim import vendor

VECTOR_MAGIC, CUBE_MAGIC = 0x41415246, 0x43554245
GM, UB = "#hivm.address_space<gm>", "#hivm.address_space<ub>"
SCALE = f"""
module {{
  func.func @scale(%x: memref<?xf32, {GM}>, %by: f32, %y: memref<16xf32, {GM}>)
      attributes {{hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>,
                  hivm.func_core_type = #hivm.func_core_type<AIV>}} {{
    %part = memref.subview %x[0] [16] [1] : memref<?xf32, {GM}> to memref<16xf32, strided<[1]>, {GM}>
    %tile = memref.alloc() : memref<16xf32, {UB}>
    hivm.hir.load ins(%part : memref<16xf32, strided<[1]>, {GM}>) outs(%tile : memref<16xf32, {UB}>)
    hivm.hir.vmul ins(%tile, %by : memref<16xf32, {UB}>, f32) outs(%tile : memref<16xf32, {UB}>)
    hivm.hir.store ins(%tile : memref<16xf32, {UB}>) outs(%y : memref<16xf32, {GM}>)
    return
  }}
}}
"""


def build():
    return vendor.to_object(vendor.lower_hivm(SCALE, planned=False))


class Caller:
    def __init__(self, standin):
        self.library = ctypes.CDLL(str(standin.home / "lib64/libruntime.so"))
        self.binary = build()
        assert self("rtSetDevice", 0) == 0

    def __call__(self, name, *arguments):
        wide = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
        return getattr(self.library, name)(*wide)

    def launch(self, magic=VECTOR_MAGIC, name=b"scale", blocks=1, size=None, frees=False, on_host=False):
        """The first code that is not 0, or else the result."""
        handle, x, y = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_uint64()
        data = np.arange(16, dtype=np.float32)
        content = ctypes.create_string_buffer(self.binary)
        description = struct.pack("IIQQ", magic, 0, ctypes.addressof(content), len(self.binary))
        self("rtMalloc", ctypes.byref(x), 64, 2, 0), self("rtMalloc", ctypes.byref(y), 64, 2, 0)
        self("rtMemcpy", x, 64, data.ctypes.data, 64, 1)
        source = data.ctypes.data if on_host else x.value
        block = struct.pack("QQqqq f QQqqq", source, source, 0, 16, 1, 2.5, y.value, y.value, 0, 16, 1)
        code = (
            self("rtDevBinaryRegister", description, ctypes.byref(handle))
            or self("rtFunctionRegister", handle, ctypes.byref(handle), b"stub", name, 0)
            or self("rtKernelLaunch", ctypes.byref(handle), blocks, block, size or len(block), 0, 0)
            or (frees and self("rtFree", x))
            or self("rtStreamSynchronize", 0)
            or self("rtMemcpy", data.ctypes.data, 64, y, 64, 2)
        )
        self("rtFree", y), frees or self("rtFree", x), handle and self("rtDevBinaryUnRegister", handle)
        return code or data.tolist()


def test_a_launch_runs_in_the_simulator_and_a_mistake_is_refused(standin):
    caller, before = Caller(standin), standin.live()
    assert caller.launch() == [2.5 * n for n in range(16)], standin.complaints
    assert [each.offset for each in standin.launches[0].arguments] == [0, 40, 48]
    for mistake, code, complaint in [
        ({"magic": CUBE_MAGIC}, 107000, "wrong for a AIV kernel"),
        ({"name": b"other"}, 507000, "no kernel other"),
        ({"blocks": 65536}, 107000, "1 to 65535 blocks"),
        ({"size": 48}, 107000, "ends before"),
        ({"frees": True}, 507015, "no live allocation"),
        ({"on_host": True}, 507015, "no live allocation"),
    ]:
        assert caller.launch(**mistake) == code
        assert complaint in standin.complaints.pop()
    standin.fail("rtKernelLaunch", 507002, after=1)
    standin.plant = lambda launch: launch.written[0].fill(7)
    assert [caller.launch() for _ in range(3)] == [[7] * 16, 507002, [7] * 16]
    assert standin.live() == before and not standin.complaints


def test_hivmc_fails_on_demand(standin):
    standin.set_hivmc("error")
    with pytest.raises(vendor.VendorError):
        build()
    assert len(standin.hivmc_runs) == 1


PROGRAM = """
import torch, torch_npu
x = torch.arange(12.0).reshape(3, 4).npu()
assert x.device == torch.device("npu:0") and x[1].data_ptr() == x.data_ptr() + 16
assert torch.equal((x.t().contiguous() * 2).half().cpu(), (torch.arange(12.0).reshape(3, 4).t() * 2).half())
assert torch.zeros(5, device="npu:1").device.index == 1 and x.sum().item() == 66
library = torch.library.Library("mine", "DEF")
library.define("where(Tensor x) -> int")
library.impl("where", lambda x: x.data_ptr(), "PrivateUse1")
assert torch.ops.mine.where(x) == x.data_ptr()
with torch.npu.stream(side := torch.npu.Stream()):
    assert torch_npu._C._npu_getCurrentRawStream(0) == side.npu_stream
assert x.bfloat16().clone()[1:].copy_(x[:2]).to(torch.float8_e4m3fn).cpu().float()[1, 0] == 4
kept = torch.empty(3, device="npu")
del x
torch.npu.empty_cache()
"""


def test_torch_npu_keeps_its_tensors_in_the_runtime(standin):
    standin.chips, before = ["Ascend910B1"] * 2, standin.live()
    subprocess.run([sys.executable, "-c", PROGRAM], env=standin.environment({"PATH": os.defpath}), check=True)
    assert (standin.live() - before)["allocations"] == 1 and not standin.complaints
