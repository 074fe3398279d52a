"""Operators that a program registers with `torch.library`, as op libraries do around their kernels.

torch's dispatcher sees only CPU tensors, so an implementation for the NPU is registered for the CPU.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tilelang_ascend.compat.npu_device import NpuMode, is_on_npu, tensors_in

_CPU_KEYS = {
    "PrivateUse1": "CPU",
    "NPU": "CPU",
    "AutogradPrivateUse1": "AutogradCPU",
    "AutogradNPU": "AutogradCPU",
}
_GENERAL_KEYS = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "Autograd")

# For each library, operator and CPU key: the NPU's implementation under True, and the CPU's under False.
_registered: weakref.WeakKeyDictionary[Any, dict[Any, dict[bool, Any]]] = weakref.WeakKeyDictionary()


def register(
    original: Any, library: Any, op_name: Any, fn: Callable[..., Any], dispatch_key: str = "", **options: Any
) -> None:
    """Stands in for `Library.impl`."""
    key = dispatch_key or library.dispatch_key
    is_torchs = library.ns in ("aten", "prims") or fn is torch.library.fallthrough_kernel
    if is_torchs or key not in (*_CPU_KEYS, *_CPU_KEYS.values(), *_GENERAL_KEYS):
        original(library, op_name, fn, dispatch_key, **options)
        return
    is_for_npu, key = key in _CPU_KEYS, _CPU_KEYS.get(key, key)
    choices = _registered.setdefault(library, {}).setdefault((str(op_name), key), {})
    choices[is_for_npu] = fn

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        chosen = choices.get(any(map(is_on_npu, tensors_in([args, kwargs]))), fn)
        with NpuMode():  # torch has switched it off for the length of the operator
            return chosen(*args, **kwargs)

    if len(choices) == 1:
        original(library, op_name, call, key, **options)
