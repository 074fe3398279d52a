"""Whether a lowered kernel's results differ from those of the kernel as written by more than rounding.

A tolerance settles most elements. It cannot settle those that rounding tips over an edge, such as a quantised
value or an argmax, nor those that cancel. For these the kernel runs again with noise of the size of rounding,
and an element passes if the noise moves it about as far.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascend_sim import comparison
from ascend_sim.dtypes import Array
from ascend_sim.errors import KernelFault, UnsupportedError
from ascend_sim.findings import Finding
from ascend_sim.mlir import Op
from ascend_sim.tensor.values import element_type
from ascend_sim.ttir.flow import ATOMICS, STORES
from ascend_sim.ttir.sites import python_site
from ascend_sim.ttir.state import SourceRun

_NOISY_RUNS = 12
_MARGIN = 2  # Over the furthest that the noise moves an element.
_PIECE = 1 << 18  # Bytes.
_SAMPLE = 1024  # About so many elements of each piece say what a typical one is.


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
    places: dict[tuple[Op | None, np.dtype[Any]], list[Array]] = defaultdict(list)
    samples: dict[Op | None, list[Array]] = defaultdict(list)
    for writer, first, wanted, found, differs in _changed_pieces(run, address, data):
        step = 1 + np.count_nonzero(differs) // _SAMPLE
        samples[writer].append(wanted[::step][differs[::step]])
        at = np.flatnonzero(differs & ~comparison.are_close(wanted, found, tolerance))
        places[writer, wanted.dtype].append(first + at)
    for (writer, dtype), parts in places.items():
        at, sample = np.concatenate(parts), np.concatenate(samples[writer])
        wanted, found = (_typed(each, dtype)[at] for each in (run.storages[address].data, data))
        group = _Suspects(address, writer, dtype, at, wanted, found)
        group.keep(comparison.differences(wanted, found, tolerance, sample)[0])
        yield group


def _changed_pieces(
    run: SourceRun, address: int, data: Array
) -> Iterator[tuple[Op | None, int, Array, Array, Array]]:
    """Goes through a storage in pieces, since most elements of a large tensor may differ in their last bit.

    For each op that last wrote some of a piece, it gives the op, the index of the piece's first element, the
    piece's two versions in that op's type, and which of that op's elements differ.
    """
    storage = run.storages[address]
    writers = list(dict.fromkeys(run.order.ops))
    writer_of = np.array(list(map(writers.index, run.order.ops)))  # By access.
    size = min(tensor.itemsize for tensor in run.tensors if tensor.storage_address == address)
    for start in range(0, len(data), _PIECE):
        versions = [each[start : start + _PIECE] for each in (storage.data, data)]
        if np.array_equal(versions[0], versions[1]):
            continue
        numbers = writer_of[storage.last_writes(start, start + _PIECE)]
        for number in np.flatnonzero(np.bincount(numbers)):
            writer = writers[number]
            dtype = element_type(writer.operands[1].type).storage if writer else np.dtype(f"i{size}")
            wanted, found = (_typed(each, dtype) for each in versions)
            differs = wanted.view(f"u{dtype.itemsize}") != found.view(f"u{dtype.itemsize}")
            if not (is_own := numbers == number).all():
                differs &= is_own.repeat(storage.unit)[: wanted.nbytes].view(f"u{dtype.itemsize}") != 0
            yield writer, start // dtype.itemsize, wanted, found, differs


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
