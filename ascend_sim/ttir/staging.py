"""Keeps a launch that fails from changing the caller's tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.arguments import Pointer
from ascend_sim.ttir.tensors import HostTensor


class Staging:
    """Copies of the storages of some tensors, with room around them for the offsets in `reach`."""

    def __init__(self, tensors: Sequence[HostTensor], reach: Mapping[HostTensor, tuple[int, int]]) -> None:
        self._reach = reach
        self._copies: dict[int, tuple[Array, Array, int]] = {}  # The storage, the copy, and the room before.
        for address, storage in {tensor.storage_address: tensor.storage for tensor in tensors}.items():
            spans = [
                (t.start + low, t.start + end)
                for t, (low, end) in reach.items()
                if t.storage_address == address
            ]
            before = -(min([0, *(low for low, _ in spans)]) // 64 * 64)
            copy = np.zeros(before + max([len(storage), *(end for _, end in spans)]), np.uint8)
            copy[before : before + len(storage)] = storage
            self._copies[address] = storage, copy, before

    def pointer(self, tensor: HostTensor) -> Pointer:
        _, data, before = self._copies.get(tensor.storage_address, (None, tensor.storage, 0))
        low, end = self._reach.get(tensor, (0, tensor.nbytes))
        start = before + tensor.start
        return Pointer(tensor.name, data[start + low : start + end], -low, tensor.address)

    def results(self) -> dict[int, Array]:
        return {key: copy[before : before + len(own)] for key, (own, copy, before) in self._copies.items()}

    def write_back(self, written: Collection[int]) -> None:
        """Storages that are not known to be `written` may be read-only."""
        for address, data in self.results().items():
            storage = self._copies[address][0]
            if address in written or not np.array_equal(storage, data):
                storage[...] = data


@contextlib.contextmanager
def undone_on_error(tensors: Sequence[HostTensor]) -> Iterator[None]:
    spans = [tensor.storage[tensor.start : tensor.start + tensor.nbytes] for tensor in tensors]
    saved = [span.copy() for span in spans]
    try:
        yield
    except Exception:
        for span, copy in zip(spans, saved, strict=True):
            span[...] = copy
        raise
