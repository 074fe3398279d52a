"""Whether `tilelang-ascend run` leaves a real torch_npu alone, and launches kernels on its card."""

from __future__ import annotations

import importlib.util
import os

from tilelang_ascend.errors import DeviceError

DEVICE_VARIABLE = "TILELANG_ASCEND_RUN_DEVICE"


def device() -> str | None:
    """Inside the program: the `device` to compile for."""
    return "npu" if os.environ.get(DEVICE_VARIABLE) == "npu" else None


def chosen_chip(asked: str | None) -> str | None:
    """Inside the command: the card's chip, or None to simulate. `asked` is the value of `--device`."""
    if asked == "sim" or (asked is None and importlib.util.find_spec("torch_npu") is None):
        return None
    from tilelang_ascend.runtime.npu import tensors, toolkit

    try:
        tensors.open_torch_npu()
    except DeviceError:
        if asked is None:
            return None
    return toolkit.card_chip().name
