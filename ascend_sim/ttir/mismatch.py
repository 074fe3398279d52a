"""Whether a lowered kernel's results differ from those of the kernel as written by more than rounding.

A tolerance settles most elements. It cannot settle those that rounding tips over an edge, such as a quantised
value or an argmax, nor those that cancel. For these the kernel runs again with noise of the size of rounding,
and an element passes if the noise moves it about as far.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascend_sim import comparison
from ascend_sim.dtypes import Array
from ascend_sim.errors import KernelFault, UnsupportedError
from ascend_sim.events import ATOMIC, WRITE
from ascend_sim.findings import Finding
from ascend_sim.mlir import Op
from ascend_sim.tensor.values import element_type
from ascend_sim.ttir.flow import ATOMICS, STORES
from ascend_sim.ttir.state import SourceRun, python_site

_NOISY_RUNS = 12
_MARGIN = 2  # Over the furthest that the noise moves an element.


@dataclass
class _Suspects:
    """Elements of one storage that differ, and that one op wrote last."""

    address: int
    writer: Op | None
    dtype: np.dtype[Any]
    at: Array
    wanted: Array
    found: Array

    def keep(self, which: Array) -> None:
        self.at, self.wanted, self.found = self.at[which], self.wanted[which], self.found[which]


def find_mismatch(
    run: SourceRun, results: Mapping[int, Array], tolerance: float, rerun: Callable[[int], SourceRun]
) -> Finding | None:
    """`results` has the bytes that the lowered kernel left in each storage. `rerun` takes a seed of noise."""
    groups = [
        group for address, data in results.items() for group in _suspects(run, address, data, tolerance)
    ]
    for seed in range(_NOISY_RUNS):
        if not (groups := [group for group in groups if group.at.size]):
            return None
        # Noise can tip an index over an edge too. Such a run says nothing.
        with contextlib.suppress(KernelFault, UnsupportedError):
            storages = rerun(seed).storages
            for group in (group for group in groups if group.address in storages):
                noisy = _typed(storages[group.address].data, group.dtype)[group.at]
                wanted, found, noisy = (each.astype(np.longdouble) for each in _wide(group, noisy))
                with np.errstate(invalid="ignore"):
                    is_near = np.abs(found - wanted) <= _MARGIN * np.abs(noisy - wanted)
                is_unstable = np.isfinite(noisy) != np.isfinite(wanted)
                group.keep(~(is_near & np.isfinite(wanted) | is_unstable))
    groups = [group for group in groups if group.at.size]
    return _finding(run, groups) if groups else None


def _wide(group: _Suspects, noisy: Array) -> list[Array]:
    arrays = [group.wanted, group.found, noisy]
    return arrays if group.dtype.kind == "i" else [each.astype(np.float64) for each in arrays]


def _typed(data: Array, dtype: np.dtype[Any]) -> Array:
    return data[: len(data) // dtype.itemsize * dtype.itemsize].view(dtype)


def _suspects(run: SourceRun, address: int, data: Array, tolerance: float) -> Iterator[_Suspects]:
    storage = run.storages[address]
    units = np.flatnonzero(storage.units != _typed(data, storage.units.dtype))
    if not units.size:
        return
    accesses = np.zeros(units.size, np.int32)
    for mode in storage.marks.keys() & {WRITE, ATOMIC}:
        accesses = np.maximum(accesses, storage.marks[mode][units])
    writers = list(dict.fromkeys(run.order.ops))
    numbers = np.array(list(map(writers.index, run.order.ops)))[accesses]
    for number in np.flatnonzero(np.bincount(numbers)):
        writer = writers[number]
        dtype = element_type(writer.operands[1].type).storage if writer else np.dtype(f"i{storage.unit}")
        at = units[numbers == number] * storage.unit // dtype.itemsize
        at = at[np.diff(at, prepend=-1) != 0]
        group = _Suspects(
            address, writer, dtype, at, _typed(storage.data, dtype)[at], _typed(data, dtype)[at]
        )
        group.keep(comparison.differences(group.wanted, group.found, tolerance)[0])
        yield group


def _finding(run: SourceRun, groups: list[_Suspects]) -> Finding:
    address = groups[0].address
    first = min((g for g in groups if g.address == address), key=lambda g: g.at[0] * g.dtype.itemsize)
    byte = int(first.at[0]) * first.dtype.itemsize
    views = [tensor for tensor in run.tensors if tensor.storage_address == address]
    tensor = next((each for each in views if 0 <= byte - each.start < each.nbytes), views[0])
    offset = byte - tensor.start
    message = f"Huawei's compiler changes this kernel's results: {tensor.element(offset)} "
    if first.writer:
        message += f"is {first.found[0]} once lowered, and {first.wanted[0]} as written"
        sites = [python_site(first.writer, "writes it")]
    else:
        message += "is written once lowered, and not as written"
        sites = [python_site(op, "may write it") for op in run.flow.ops if op.name in (*STORES, *ATOMICS)]
    message += f". In all, {sum(group.at.size for group in groups)} elements differ by more than rounding"
    fix = "a card would give the wrong values too. Write what leads to this store in another way"
    span = (offset, offset + first.dtype.itemsize)
    return Finding("miscompile", message, tuple(sites), buffer=f"GM {tensor.name}", byte_range=span, fix=fix)
