"""Our launcher against the one that triton-ascend generates. test_device.py runs this in a child process."""

import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

import tilelang_ascend as tla
import tilelang_ascend.language as T
from tools.deployment import import_torch_npu, to_host, to_npu

N = T.dynamic("N")
# Calls that ask about the machine, or that PyTorch and the test make for their tensors.
NOT_THE_LAUNCHERS = {
    *("rtGetDeviceCount", "rtGetSocVersion", "rtGetAiCoreCount", "rtStreamCreate"),
    *("rtMalloc", "rtFree", "rtMemcpy", "rtStreamSynchronize", "rtDeviceSynchronize"),
}


@T.prim_func
def vector(
    scale: T.float32, X: T.Tensor((N,), "float32"), odd: T.int32, shift: T.int64, Y: T.Tensor((N,), "float32")
):
    with T.Kernel(T.ceildiv(N, 64), is_npu=True) as (cid, _):
        x = T.alloc_ub((64,), "float32")
        T.copy(X[cid * 64], x)
        T.vmul(x, scale, x)
        T.vadd(x, T.cast(odd + (shift >> 32), "float32"), x)
        T.copy(x, Y[cid * 64])


def product(is_mixed):
    @T.prim_func
    def product(
        A: T.Tensor((96, 32), "float16"), B: T.Tensor((32, 32), "float16"), C: T.Tensor((96, 32), "float32")
    ):
        with T.Kernel(3, is_npu=True) as (cid, _):
            a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A[cid * 32, 0], a)
            T.copy(B, b)
            T.gemm(a, b, c, initC=True)
            if is_mixed:
                T.vabs(c, c)
            T.copy(c, C[cid * 32, 0])

    return product


def problems():
    """Each kernel's mode and types in Triton's terms, with its arguments, dynamic sizes and result."""
    x = np.arange(192, dtype=np.float32)
    a, b = (np.random.default_rng(n).integers(-3, 4, (n, 32)).astype(np.float16) for n in (96, 32))
    c, matrices = a.astype(np.float32) @ b.astype(np.float32), ["*fp16", "*fp16", "*fp32"]
    types = ["fp32", "*fp32", "i32", "i64", "*fp32", "i32"]
    yield "aiv", vector, types, [2.5, x, -7, 3 << 32, 0 * x], [192], 2.5 * x - 4
    yield "aic", product(False), matrices, [a, b, 0 * c], [], c
    yield "mix", product(True), matrices, [a, b, 0 * c], [], abs(c)


def transcript(calls, launch, tensors, stream):
    """The calls and the argument block, with names for the addresses and handles that differ by process."""
    names = {address: f"tensor {i}" for i, address in enumerate(tensors)} | {stream: "stream"}
    lines = []
    for call in (call for call in calls if call.name not in NOT_THE_LAUNCHERS):
        numbers, payload = list(call.numbers), call.payload
        if call.name == "rtFunctionRegister":
            names[numbers[1]], numbers[0] = "stub", "binary"
        if call.name == "rtKernelLaunch":  # The bytes between Huawei's fields are never set.
            names |= {x.value: "workspace" for x in launch.arguments if x.role == "workspace" and x.value}
            payload = (
                len(payload),
                [(x.role, x.offset, names.get(x.value, x.value)) for x in launch.arguments],
            )
        lines.append((call.name, [names.get(number, number) for number in numbers], payload, call.code))
    return lines


@pytest.mark.skipif(not find_spec("triton"), reason="triton-ascend is not installed")
def test_the_calls_and_the_argument_block_are_those_of_huaweis_launcher(standin, tmp_path):
    import_torch_npu(standin)
    ours, requests, results = [], [], []
    for mode, func, types, arguments, sizes, expected in problems():
        kernel, tensors = tla.compile(func, device="npu"), [to_npu(each) for each in arguments]
        stream = torch.npu.current_stream().npu_stream
        standin.calls.clear()
        kernel(*tensors)
        calls, launch = list(standin.calls), standin.launches[-1]
        assert to_host(tensors[-1]) == expected.tobytes()
        addresses = [each.data_ptr() for each in tensors if isinstance(each, torch.Tensor)]
        ours.append(transcript(calls, launch, addresses, stream))
        workspace = sum(call.numbers[0] for call in calls if call.name == "rtMalloc")
        assert bool(workspace) == (mode == "mix")
        requests.append(
            {
                "name": func.attrs["global_symbol"] + "",
                "mode": mode,
                "binary": next(call.payload for call in calls if call.name == "rtDevBinaryRegister"),
                "types": types,
                "arguments": [x.tobytes() if isinstance(x, np.ndarray) else x for x in [*arguments, *sizes]],
                "blocks": 3,
                "workspace_per_block": -(-workspace // 3),
            }
        )
        results.append(expected.tobytes())

    (tmp_path / "launches.pickle").write_bytes(pickle.dumps(requests))
    standin.calls.clear(), standin.launches.clear()
    program = Path(__file__).parents[1] / "standin/triton_launcher.py"
    subprocess.run([sys.executable, "-P", program, tmp_path], check=True)
    assert not standin.complaints
    ends = [i + 1 for i, call in enumerate(standin.calls) if call.name == "rtKernelLaunch"]
    theirs = pickle.loads((tmp_path / "results.pickle").read_bytes())
    for i, (addresses, stream, contents) in enumerate(theirs):
        calls = standin.calls[ends[i - 1] if i else 0 : ends[i]]
        assert ours[i] == transcript(calls, standin.launches[i], addresses, stream)
        assert contents[-1] == results[i]
    assert len(theirs) == 3 and [line[0] for line in ours[0]] == [
        *("rtSetDevice", "rtDevBinaryRegister", "rtFunctionRegister", "rtGetC2cCtrlAddr", "rtKernelLaunch")
    ]
