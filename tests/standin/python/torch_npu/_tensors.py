"""Tensors in the stand-in's memory. An op waits for the device, and then the CPU computes it in place."""

import ctypes
import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_npu import npu
from torch_npu._C import call, create, runtime

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# The CPU's kernels for these touch no data.
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "set_.source_Storage_storage_offset")
_HOST_TO_DEVICE, _DEVICE_TO_HOST = 1, 2
_DLPACK_EXTENSION_DEVICE = 12
_libraries = []


def register():
    aten, rest = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([aten, rest])
    for name in _VIEWS:
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        aten.impl(name, lambda *args, op=op, **kwargs: op.redispatch(_CPU, *args, **kwargs), "PrivateUse1")
    aten.impl("empty.memory_format", _empty, "PrivateUse1")
    aten.impl("empty_strided", _empty_strided, "PrivateUse1")
    aten.impl("_copy_from", _copy_from, "PrivateUse1")
    aten.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
    rest.fallback(_on_cpu, "PrivateUse1")


def _empty(size, dtype=None, layout=None, device=None, pin_memory=None, memory_format=None):
    strides = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return _empty_strided(size, strides, dtype, layout, device)


def _empty_strided(size, stride, dtype=None, layout=None, device=None, pin_memory=None):
    like = torch.empty_strided(size, stride, dtype=dtype, device="meta")
    nbytes = like.untyped_storage().nbytes()
    with npu.device(device):
        index, address = npu.current_device(), create("rtMalloc", nbytes, 2, 0) if nbytes else 0
    storage = torch._C._construct_storage_from_data_pointer(address, torch.device("npu", index), nbytes)
    if address:
        weakref.finalize(storage, npu.freed.append, (index, address))
    return _blank(like.dtype, index).set_(storage, 0, size, stride)


def _blank(dtype, index):
    """A tensor of no elements. DLPack is the one way in which Python can make one on any device."""
    capsule = torch.utils.dlpack.to_dlpack(torch.empty(0, dtype=dtype))
    contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(address + 8)[:] = _DLPACK_EXTENSION_DEVICE, index
    return torch._C._from_dlpack(capsule)


def _host_view(tensor):
    if tensor.device.type != "npu":
        return tensor
    storage = tensor.untyped_storage()
    address = runtime.standin_host_address(ctypes.c_uint64(storage.data_ptr()))
    mapped = torch._C._construct_storage_from_data_pointer(address, torch.device("cpu"), storage.nbytes())
    return torch.empty(0, dtype=tensor.dtype).set_(
        mapped, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _copy_from(source, target, non_blocking=False):
    """A copy to or from the host calls `rtMemcpy`, so that the log shows it."""
    on_device = [tensor for tensor in (source, target) if tensor.device.type == "npu"]
    for tensor in on_device:
        npu.synchronize(tensor.device)
    if len(on_device) == 1 and target.numel():
        byte = ctypes.c_uint8()
        if on_device[0] is target:
            call("rtMemcpy", target.data_ptr(), 1, ctypes.byref(byte), 1, _HOST_TO_DEVICE)
        else:
            call("rtMemcpy", ctypes.byref(byte), 1, source.data_ptr(), 1, _DEVICE_TO_HOST)
    _host_view(target).copy_(_host_view(source))
    return target


def _on_cpu(op, *args, **kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    device = kwargs.get("device") or next(each.device for each in tensors if each.device.type == "npu")
    if op.namespace != "aten":
        raise NotImplementedError(f"{op} has no kernel for the NPU")
    npu.synchronize(device)
    views = {id(tensor): _host_view(tensor) for tensor in tensors}
    originals = {id(views[id(tensor)]): tensor for tensor in tensors}
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: views[id(tensor)], (args, kwargs))

    def back(result):
        if id(result) in originals:
            return originals[id(result)]
        tensor = _empty_strided(result.shape, result.stride(), result.dtype, device=device)
        _host_view(tensor).copy_(result)
        return tensor

    return tree_map_only(
        torch.Tensor, back, op(*args, **kwargs | {"device": "cpu"} if "device" in kwargs else kwargs)
    )
