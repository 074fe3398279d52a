"""Finds the kernel that each timing is of. A profiler gives only a name and a number of blocks."""

from __future__ import annotations

import functools
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ascend_sim
import tilelang_ascend as tla
from ascend_sim.chips import Chip
from ascend_sim.files import read_text
from tilelang_ascend.calibration.fit import Recording
from tilelang_ascend.calibration.msprof import ProfileError, Timing
from tilelang_ascend.errors import held_warnings
from tilelang_ascend.probes import benchmarks
from tilelang_ascend.runtime.npu.entry import symbol_for

# Huawei's ops that do so little to each element that memory bounds them.
_STREAMING = {"Add", "Sub", "Mul", "Adds", "Muls", "Neg", "Abs", "Relu", "Cast", "TensorMove"}
_FILLING = {"ZerosLike", "OnesLike"}
_BYTES = {"FLOAT": 4, "FLOAT16": 2, "BF16": 2, "INT32": 4}
_MOST_BYTES = 4 << 30  # Larger ops would take long to replay, and tell nothing more.


@dataclass(frozen=True)
class Measurement:
    """A kernel, and the median of its measured times."""

    name: str
    replay: Recording
    time_us: float
    timings: Sequence[Timing] = ()


def replay(kernel: tla.Kernel, func: Any) -> Recording:
    """Of a benchmark. One of them follows the links in its tensor, which on the card holds zeros too."""
    tensors = zip(kernel.inputs, benchmarks.zeros(func), strict=True)
    links = {parameter.name: tensor for parameter, tensor in tensors if parameter.dtype == "int32"}
    return Recording.of(kernel.estimate(**links))


def read_kernel(path: Path, chip: Chip, named: Mapping[str, Any]) -> Recording:
    """A saved kernel or HIVM text. `named` has its dynamic sizes, its scalars and what steers it."""
    if path.suffix != ".mlir":
        kernel = tla.load(path, chip)
        try:
            return Recording.of(kernel.estimate(**named))
        except tla.ArgumentError as error:
            raise ProfileError(f"{error.message}. Give each as in --kernel {path},NAME=VALUE") from None
    if named:
        raise ProfileError(f"{path} is HIVM text, which takes no sizes. Give a file from kernel.save()")
    try:
        return Recording.of(ascend_sim.estimate(read_text(path), chip=chip, filename=str(path)))
    except (TypeError, ValueError) as error:
        hint = "If it has dynamic sizes or scalars, give a file from kernel.save() with --kernel"
        raise ProfileError(f"{path} cannot be timed: {error}\n{hint}") from None


def match(
    timings: Sequence[Timing], kernels: Sequence[Recording], chip: Chip, progress: Callable[[str], None]
) -> tuple[list[Measurement], Counter[str]]:
    """The measurements, and how many rows of each name have no kernel."""
    built_in = benchmarks.benchmarks(chip)
    in_folder, from_file = functools.cache(_kernels_in), functools.cache(lambda x: read_kernel(x, chip, {}))
    benchmark = functools.cache(lambda name: _compiled(built_in[name], chip))
    stream = functools.cache(lambda *sizes: _compiled(lambda: benchmarks.stream(*sizes), chip))
    groups: dict[int, tuple[str, Recording, list[Timing]]] = {}
    unknown: Counter[str] = Counter()
    for timing in timings:
        name, symbol = timing.name, symbol_for(timing.name)
        progress(f"reading {name}")
        if given := [kernel for kernel in kernels if symbol_for(kernel.launch.name) == symbol]:
            found = _only(timing, given)
        elif files := in_folder(timing.file.parent).get(symbol):
            found, name = _only(timing, list(map(from_file, files))), f"{name} in {timing.file.parent}"
        elif name in built_in:
            found = _only(timing, [benchmark(name)])
        elif sizes := _streamed(timing, chip):
            found, name = stream(*sizes), f"{timing.cells['type']} of {sum(sizes[1:]) / 1e6:,.0f} MB"
        else:
            unknown[name] += 1
            continue
        groups.setdefault(id(found), (name, found, []))[2].append(timing)
    measurements = [
        Measurement(name, found, statistics.median(timing.time_us for timing in rows), rows)
        for name, found, rows in groups.values()
    ]
    return measurements, unknown


def _compiled(make: Callable[[], Any], chip: Chip) -> Recording:
    with held_warnings():
        func = make()
        return replay(tla.compile(func, chip=chip), func)


def _kernels_in(folder: Path) -> dict[str, list[Path]]:
    """The files of HIVM text in a folder, by the names of their functions."""
    files = defaultdict(list)
    for file in sorted(folder.glob("*.mlir")):
        for name in set(re.findall(r'func\.func @"?([^("]+?)(?:_mix_ai[cv])?"?\(', read_text(file))):
            files[symbol_for(name)].append(file)
    return files


def _only(timing: Timing, named: Sequence[Recording]) -> Recording:
    fitting = [each for each in named if timing.blocks in (None, each.launch.block_dim)]
    if not fitting:
        counts = " or ".join(str(each.launch.block_dim) for each in named)
        raise ProfileError(
            f"{timing.place}: {timing.name} ran {timing.blocks} blocks, but our kernel of that name has "
            f"{counts}. Was it built for another chip, or run with other sizes?"
        )
    if len(fitting) > 1:
        raise ProfileError(
            f"{timing.place}: {len(fitting)} kernels are named {timing.name} and have as many blocks. Put "
            "each profile in a folder of its own, with its kernel's .mlir file, or rename the kernels"
        )
    return fitting[0]


def _streamed(timing: Timing, chip: Chip) -> tuple[int, int, int] | None:
    """The blocks and the bytes read and written, for an op of Huawei's whose time only HBM decides.

    In a whole model's profile L2 is warm, so the op must be too large for that to matter much.
    """
    cells = timing.cells
    if cells.get("type") not in _STREAMING | _FILLING or timing.blocks not in (None, chip.vector_cores):
        return None
    inputs, outputs = (
        _sizes(cells.get(f"{k}_shapes"), cells.get(f"{k}_dtypes")) for k in ("input", "output")
    )
    if not inputs or len(outputs) != 1 or any(count not in (1, outputs[0][0]) for count, _ in inputs):
        return None
    read = 0 if cells["type"] in _FILLING else sum(map(math.prod, inputs))
    written = math.prod(outputs[0])
    return (chip.vector_cores, read, written) if 2 * chip.l2_bytes <= read + written <= _MOST_BYTES else None


def _sizes(shapes: str | None, dtypes: str | None) -> list[tuple[int, int]]:
    """Each operand's count of elements and their size, from "8,128;128" and "DT_BF16;FLOAT"."""
    each_shape = (shapes or "").strip('"').split(";")
    sizes = [_BYTES.get(dtype.strip().removeprefix("DT_"), 0) for dtype in (dtypes or "").split(";")]
    if not all(sizes) or len(sizes) != len(each_shape) or re.search(r"[^\d,; \"]", shapes or ""):
        return []
    counts = (math.prod(map(int, re.findall(r"\d+", shape))) for shape in each_shape)
    return list(zip(counts, sizes, strict=True))
