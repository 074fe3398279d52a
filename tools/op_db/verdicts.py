"""Run a sample through the backend, and compare it with eager PyTorch."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ascend_sim
from tilelang_ascend.errors import KernelWarning
from tilelang_ascend.frontends.pytorch.backend import backend
from tools.op_db.comparison import Leeway, compared
from tools.op_db.samples import Sample, variants

OUTCOMES = {
    "compiled": "right, and wholly in kernels",
    "view": "right, and needs no kernel",
    "partly eager": "right, with kernels and the warning",
    "eager": "right, with no kernel and the warning",
    "untraceable": "PyTorch cannot make one graph of it, or has no fixed result",
    "wrong": "a difference from eager PyTorch",
    "crash": "an exception from the backend",
}
_TO_INTEGERS = ("byte", "char", "short", "int", "long")


def judge(sample: Sample) -> tuple[str, str]:
    """An outcome, and the reason for it."""
    if any(x.layout != torch.strided for x in sample.tensors):
        return "untraceable", "a sparse tensor"
    cases = list(variants(sample))
    with contextlib.suppress(Exception), _Dispatched() as seen:
        sample(*(x.clone() for x in sample.tensors))
    # Attention is marked as random whether or not it has dropout.
    is_random = any(
        torch.Tag.nondeterministic_seeded in op.tags and "attention" not in str(op) for op in seen.ops
    )
    if is_random or sample.op.has_nondeterministic_output or "empty" in sample.op.name:
        return "untraceable", "its result is random or undefined"
    if sample.op.name in _TO_INTEGERS:  # C++ leaves the result for NaN and infinity undefined
        cases = cases[:2]
    leeway = Leeway.of({op.overloadpacket.__name__ for op in seen.ops})
    with warnings.catch_warnings(record=True) as caught, ascend_sim.record() as launches:
        warnings.simplefilter("always")
        try:
            compiled = backend(sample.graph(), cases[0][1])
        except Exception as error:  # Kernels are compiled at the first call, so this is PyTorch's tracing.
            return "untraceable", _headline(error)
        for name, tensors in cases:
            try:
                difference = _difference(sample, compiled, tensors, leeway)
            except Exception as error:
                return "crash", f"{name}: {_headline(error)}"
            if difference:
                return "wrong", f"{name}: {difference}"
            if any("linalg_" in str(x.message) for x in caught):  # LAPACK refuses a NaN, or aborts on it
                break
    eager = sorted({str(x.message) for x in caught if x.category is KernelWarning})
    if eager:
        return "partly eager" if len(launches) else "eager", "; ".join(eager)
    return "compiled" if len(launches) else "view", ""


def _headline(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


class _Dispatched(TorchDispatchMode):
    """Collects the ATen ops that run."""

    def __init__(self) -> None:
        super().__init__()
        self.ops: set[Any] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ops.add(op)
        return op(*args, **kwargs or {})


def _difference(sample: Sample, compiled: Any, tensors: list[torch.Tensor], leeway: Leeway) -> str:
    own = [
        x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
        for x in tensors
    ]
    doubles = [x.double() if x.is_floating_point() else x.clone() for x in tensors]
    try:
        expected = [*sample(*own), *own]
    except Exception:  # Eager PyTorch refuses these values.
        return ""
    actual = [*compiled(*tensors), *tensors]
    try:
        precise = [*sample(*doubles), *doubles]
    except Exception:
        precise = expected
    if _sharing(actual) != _sharing(expected):
        return f"memory is shared as {_sharing(actual)}, not {_sharing(expected)}"
    for got, want, exact in zip(actual, expected, precise, strict=True):
        if difference := compared(got, want, exact, leeway):
            return difference
    if _strides(actual) != _strides(expected):
        return f"the strides are {_strides(actual)}, not {_strides(expected)}"
    return ""


def _strides(values: Sequence[Any]) -> list[list[int]]:
    """Those that matter: an axis of one element may have any."""
    return [[step for n, step in zip(x.shape, x.stride(), strict=True) if n > 1] for x in _dense(values)]


def _dense(values: Sequence[Any]) -> list[torch.Tensor]:
    return [x for x in values if torch.is_tensor(x) and x.layout == torch.strided and x.numel()]


def _sharing(values: Sequence[Any]) -> list[int]:
    """For each tensor, the first that has the same storage."""
    addresses = [x.untyped_storage().data_ptr() for x in _dense(values)]
    return [addresses.index(address) for address in addresses]
