"""torch_npu's tensors, made into what a kernel takes. Every copy stays on the card."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ascend_sim import arrays
from tilelang_ascend.errors import ArgumentError, DeviceError
from tilelang_ascend.runtime.arrays import is_torch
from tilelang_ascend.runtime.program import LaunchSignature, Parameter

_PLAIN_FORMATS = (0, 1, 2, 30)  # NCHW, NHWC, ND and NCDHW. The others store a tensor in blocks.


def open_torch_npu() -> ModuleType:
    """The real torch_npu, if it has a card."""
    try:
        torch_npu = importlib.import_module("torch_npu")
    except (ImportError, OSError, RuntimeError) as error:  # The last is torch's, when it loads its plug-ins.
        hint = "pip install torch and torch-npu, in the versions that suit your CANN"
        raise DeviceError(f"torch_npu cannot be imported: {error}", hint=hint) from None
    if getattr(torch_npu, "__file__", None) is None:
        problem = "torch_npu is only the stand-in of `tilelang-ascend run`, which has no device"
        raise DeviceError(problem, hint="use `tilelang-ascend run --device npu` on a machine with a card")
    if not torch_npu.npu.is_available():
        hint = "check that `npu-smi info` lists a card, and that ASCEND_RT_VISIBLE_DEVICES does not hide it"
        raise DeviceError("there is no device: torch_npu finds no NPU", hint=hint)
    return torch_npu


def check_tensor(parameter: Parameter, value: Any, torch_npu: ModuleType) -> None:
    if not is_torch(value) or value.device.type != "npu":
        got = f"one on {value.device}" if is_torch(value) else type(value).__name__
        hint = "a kernel for a device never simulates, and never copies from the host: use tensor.npu()"
        raise ArgumentError(f"{parameter.name} needs a torch tensor on an NPU, but got {got}", hint=hint)
    if (format := torch_npu.get_npu_format(value)) not in _PLAIN_FORMATS:
        raise ArgumentError(
            f"{parameter.name} got a tensor that is stored in blocks (torch_npu's format {format})",
            hint="convert it with torch_npu.npu_format_cast(tensor, 2)",
        )


def staged(signature: LaunchSignature, given: Mapping[int, Any]) -> dict[int, Any]:
    """By position, each tensor itself, or a copy. The caller copies back those that the kernel writes.

    A kernel is compiled for tensors that lie apart. So an input that a written tensor overlaps is copied,
    which gives the result of every such call that the simulator accepts.
    """
    parameters = signature.parameters
    copied = {i for i, tensor in given.items() if not tensor.is_contiguous() or tensor.is_neg()}
    for i in copied:
        if parameters[i].written and arrays.overlaps_itself(_outline(given[i])):
            problem = f"the kernel writes {parameters[i]}, but elements of its tensor share memory"
            raise ArgumentError(problem, hint="pass a tensor of its own, not an expanded one")
    copied = {i for i in copied if not parameters[i].strides or given[i].is_neg()}
    spans = {i: _span(tensor) for i, tensor in given.items() if tensor.numel()}
    for i, j in itertools.permutations(spans, 2):
        if not parameters[i].written or spans[i].start >= spans[j].stop or spans[j].start >= spans[i].stop:
            continue
        if arrays.overlap(_outline(given[i]), _outline(given[j])):
            if parameters[j].written:
                problem = f"{parameters[i].name} and {parameters[j].name} overlap, and the kernel writes both"
                raise ArgumentError(problem, hint="pass tensors that lie apart")
            copied.add(j)
    return {i: _copy(parameters[i], tensor) if i in copied else tensor for i, tensor in given.items()}


def _copy(parameter: Parameter, tensor: Any) -> Any:
    if parameter.strides:  # which the copy must have too
        memory = tensor.detach().as_strided((len(_span(tensor)) // tensor.element_size(),), (1,))
        return memory.new_empty(memory.shape).copy_(memory).as_strided(tensor.shape, tensor.stride())
    return tensor.new_empty(tensor.shape).copy_(tensor.detach())


def _span(tensor: Any) -> range:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.element_size())


def _outline(tensor: Any) -> np.ndarray:
    """An array at the tensor's addresses, for NumPy's tests of overlap. Its elements must never be read."""
    size = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{size}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
