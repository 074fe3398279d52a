"""The memory behind a pointer: that of a torch tensor, or of an address that a program took from one."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ascend_sim.engine.arguments import Pointer
from ascend_sim.ttir.tensors import HostTensor
from tilelang_ascend.runtime import blanks
from tilelang_ascend.runtime.arrays import is_torch

_PIECE = 1 << 20  # Bytes.

#: A view's first byte in its storage, the size of an element, its shape and its strides.
_View = tuple[int, int, tuple[int, ...], tuple[int, ...]]

# For each live storage, the views whose addresses the program has asked for.
_handed_out: weakref.WeakKeyDictionary[Any, set[_View]] = weakref.WeakKeyDictionary()


def note_address(tensor: Any) -> None:
    """The program has called `tensor.data_ptr()`, and may put the result where a kernel finds it."""
    storage, view = _parts(tensor)
    _handed_out.setdefault(storage, set()).add(view)


def at_address(address: int) -> HostTensor | None:
    """The largest of those views that holds `address`."""
    for storage, views in list(_handed_out.items()):
        if 0 <= address - storage.data_ptr() < storage.nbytes():
            tensors = (
                _host_tensor(f"the tensor at {storage.data_ptr() + v[0]:#x}", storage, v) for v in views
            )
            holders = [tensor for tensor in tensors if 0 <= address - tensor.address < tensor.nbytes]
            if holders:
                return max(holders, key=lambda tensor: tensor.nbytes)
    return None


def pointed_to(arguments: Sequence[Any]) -> list[Pointer]:
    """The memory of those views whose addresses stand in these arrays or integers."""
    tables = (np.unique(table) for x in arguments if (table := np.asarray(x)).dtype == np.int64)
    starts = {storage.data_ptr(): storage.nbytes() for storage in list(_handed_out)}
    addresses = {
        address
        for table in tables
        for start, nbytes in starts.items()
        for address in table[slice(*np.searchsorted(table, [start, start + nbytes]))].tolist()
    }
    found = {tensor.address: tensor for tensor in map(at_address, sorted(addresses)) if tensor}
    return [Pointer(x.name, x.storage[x.start : x.start + x.nbytes], 0, x.address) for x in found.values()]


def of(name: str, argument: Any) -> HostTensor:
    """For a tensor, a wrapper such as `triton.reinterpret` gives, an address, or None."""
    tensor = getattr(argument, "base", argument) if hasattr(argument, "data_ptr") else argument
    if is_torch(tensor):
        return _host_tensor(name, *_parts(tensor))
    address = argument.data_ptr() if hasattr(argument, "data_ptr") else argument
    if not isinstance(address, int | None):
        raise TypeError(f"the pointer {name} needs a torch tensor, not {type(argument).__name__}")
    if not address:
        return HostTensor(name, np.zeros(0, np.uint8), 0, 1, (0,), (1,))
    if (holder := at_address(address)) is None:
        raise ValueError(f"the pointer {name} holds {address:#x}, which is in no live tensor")
    start = address - holder.storage_address
    return HostTensor(name, holder.storage, start, 1, (holder.start + holder.nbytes - start,), (1,))


def _parts(tensor: Any) -> tuple[Any, _View]:
    with sys.modules["torch"]._C.DisableTorchFunction():
        size = tensor.element_size()
        return tensor.untyped_storage(), (
            tensor.storage_offset() * size,
            size,
            tuple(tensor.shape),
            tensor.stride(),
        )


def _host_tensor(name: str, storage: Any, view: _View) -> HostTensor:
    if storage.device.type != "cpu":
        raise ValueError(f"{name} is on the device {storage.device}, whose memory the simulator cannot read")
    memory = np.frombuffer((ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr()), np.uint8)
    tensor = HostTensor(name, memory, *view)
    if not blanks.tag_of(storage):
        return tensor
    holds_blanks = functools.partial(_holds_blanks, storage, tensor)
    return dataclasses.replace(tensor, find_blanks=_blank_values, holds_blanks=holds_blanks)


def _holds_blanks(storage: Any, tensor: HostTensor) -> bool:
    """If a whole storage has none, it is not searched again."""
    if tensor.itemsize == 1:
        return False
    span = tensor.storage[tensor.start : tensor.start + tensor.nbytes]
    pieces = (span[start : start + _PIECE] for start in range(0, len(span), _PIECE))
    if any(blanks.lanes(piece.view(f"f{min(tensor.itemsize, 4)}")).any() for piece in pieces):
        return True
    if len(span) == len(tensor.storage):
        blanks.untag(storage)
    return False


def _blank_values(values: np.ndarray) -> np.ndarray:
    """A short integer may equal its part of the pattern by chance."""
    is_telling = values.itemsize >= 4 or (values.itemsize == 2 and values.dtype.kind != "i")
    return blanks.lanes(values) if is_telling else np.zeros(values.shape, bool)
