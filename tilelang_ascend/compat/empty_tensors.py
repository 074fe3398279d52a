"""Follows the memory of `torch.empty` through torch's own ops, and warns when one computes on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilelang_ascend.errors import warn
from tilelang_ascend.runtime import blanks
from tilelang_ascend.runtime.arrays import borrowed_view

_MAKERS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# These carry elements along as they are, and may well leave the blank ones behind.
_MOVES = {
    *("cpu", "clone", "contiguous", "reshape", "flatten", "__deepcopy__", "copy_"),
    *("__getitem__", "__setitem__", "index_select", "gather", "where", "masked_fill", "tril", "triu"),
    *("cat", "concat", "stack", "repeat", "flip", "roll", "pad"),
}
_CONVERSIONS = {"to", "type", "type_as", "half", "bfloat16", "float", "double", "int", "long", "bool"}
# These read their operands, and return no new tensor that shows it.
READS = {
    *("item", "tolist", "numpy", "equal", "allclose", "__bool__", "__int__", "__float__"),
    *("add_", "sub_", "mul_", "div_", "addmm_", "__iadd__", "__isub__", "__imul__", "__itruediv__"),
}


Held = tuple[Any, Any]
"""A tensor and its storage."""


def follow(name: str, sources: Sequence[Held], results: Sequence[Held]) -> bool:
    """After the op `name`, pass the tags on. Returns whether it computed on blank elements, if any."""
    is_tagged = any(blanks.tag_of(storage) for _, storage in sources)
    if not is_tagged and name not in _MAKERS:
        return False
    fresh = [(out, storage) for out, storage in results if all(storage is not own for _, own in sources)]
    if name not in _MAKERS | _MOVES | _CONVERSIONS:
        return bool(fresh) and not name.endswith("_like") and not name.startswith("new_")
    for out, storage in fresh or sources[:1]:
        if not _is_plain(out) or blanks.tag_of(storage):
            continue
        blanks.tag(storage)
        if name in _MAKERS:
            blanks.fill(_view(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)))
        elif name in _CONVERSIONS and out.dtype != sources[0][0].dtype and _is_plain(sources[0][0]):
            blanks.fill_lanes(_view(out), blanks.lanes(_view(sources[0][0])))
    return False


def warn_of_reads(name: str, sources: Sequence[Held]) -> None:
    for tensor, storage in sources:
        if not blanks.tag_of(storage) or not _is_plain(tensor):
            continue
        if (lanes := blanks.lanes(_view(tensor))).any():
            problem = f"{name} reads memory of torch.empty that nothing has written"
            warn(f"uninitialized: {problem}: {blanks.describe(lanes)}")
        elif tensor.nbytes == storage.nbytes() and tensor.is_contiguous():
            blanks.untag(storage)


def _is_plain(tensor: Any) -> bool:
    """Whether it has elements that NumPy can see, as meta, fake and sparse tensors do not."""
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return is_dense and tensor.is_cpu and not tensor.is_quantized and not tensor.is_complex()


def _view(tensor: Any) -> np.ndarray:
    """`Tensor.numpy` would forbid resizing the storage ever after."""
    return borrowed_view(tensor, tensor.stride())
