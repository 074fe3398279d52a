"""Run every example through the stand-in for CANN in three ways, and compare with the simulator."""

from __future__ import annotations

import ctypes
import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ascend_sim.chips import DEFAULT_CHIP

ROOT = Path(__file__).parents[1]


def example_call(name: str) -> tuple[Any, list[Any], str]:
    """An example's function, its inputs and its chip, at sizes that its tiles do not divide."""
    example = importlib.import_module(f"examples.{name}")
    return *example.problem(**example.RAGGED), getattr(example, "CHIP", DEFAULT_CHIP)


def import_torch_npu(standin: Any) -> None:
    """Give this process the stand-in's "npu" for good."""
    ctypes.CDLL(str(standin.home / "lib64/libruntime.so"))  # It is too late for LD_LIBRARY_PATH.
    if "torch_npu" not in sys.modules:
        sys.path.append(str(ROOT / "tests/standin/python"))
        importlib.import_module("torch_npu")


def to_npu(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    torch = sys.modules["torch"]
    data = torch.frombuffer(bytearray(value.tobytes()), dtype=getattr(torch, value.dtype.name))
    return data.reshape(value.shape).npu()


def to_host(tensor: Any) -> bytes:
    return bytes(tensor.cpu().reshape(-1).view(sys.modules["torch"].uint8).numpy())
