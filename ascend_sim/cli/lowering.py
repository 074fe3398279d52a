"""`--lower`: picks the vendor's pipeline that suits the text, and checks its work."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ascend_sim import api, vendor
from ascend_sim.chips import Chip, get_chip
from ascend_sim.engine import convention
from ascend_sim.loading import load
from ascend_sim.mlir import TensorType


def lower(
    text: str, filename: str, entry: str | None, chip_name: str | None, grid: tuple[int, ...] | None
) -> tuple[str, Chip, tuple[int, ...] | None]:
    """The lowered text, the chip that it is for, and the grid to run it on if the text does not say."""
    is_torch = "!torch." in text  # Our parser does not read that dialect.
    if is_torch:
        chip = get_chip(chip_name)
    else:
        program = load(text, filename)
        function = program.entries(entry)[0]
        chip = program.chip(function) if chip_name is None else get_chip(chip_name)
        ops = list(program.module.walk())
        if any(op.name == "hivm.hir.pointer_cast" for op in ops):
            return text, chip, grid  # The vendor has lowered it already.
        has_tensors = any(isinstance(value.type, TensorType) for op in ops for value in op.results)
        if not has_tensors and any(op.name.startswith("hivm.") for op in ops):
            planned = program.kernel(function, chip).synced
            lowered = vendor.lower_hivm(
                text, planned=planned, chip=chip.target, locations=True, filename=filename
            )
            return lowered.hivm, chip, grid
        if convention.follows_triton(function):
            lowered = vendor.lower_tensor(
                text, chip=chip.target, triton=True, locations=True, filename=filename
            )
            return lowered.hivm, chip, grid
    # HFusion tiles for at most this many blocks, and says in the text how many it used.
    blocks = math.prod(grid) if grid else chip.vector_cores
    lowered = vendor.lower_tensor(
        text, chip=chip.target, block_dim=blocks, torch=is_torch, locations=True, filename=filename
    )
    return lowered.hivm, chip, None


def run_as_written(text: str, values: Sequence[Any], settings: dict[str, Any]) -> list[Any]:
    """What the lowered kernel should leave in `values`. It takes the text's results as last arguments."""
    if "!torch." in text:
        text = vendor.convert_torch(text)
    own = copy.deepcopy(values[: len(api.signature(text, settings["entry"]))])
    # A new context, so that no recording sees this run. Its prints would only repeat the kernel's.
    with contextlib.redirect_stdout(io.StringIO()):
        results = contextvars.Context().run(api.run, text, *own, **settings).outputs
    return [*own, *(np.reshape(x, np.shape(y)) for x, y in zip(results, values[len(own) :], strict=False))]
