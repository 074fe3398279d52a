"""Linear interpolation with eager PyTorch's formula.

PyTorch's decomposition computes a + (b - a) * w, which is NaN beside an infinity. It is applied before any
table of decompositions is asked, so the call is replaced in Dynamo's graph.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import fx


def replace_interpolations(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.find_nodes(op="call_function", target=F.interpolate)):
        with graph.graph.inserting_before(node):
            own = graph.graph.call_function(_interpolate, node.args, node.kwargs)
        node.replace_all_uses_with(own, propagate_meta=True)
        graph.graph.erase_node(node)
        graph.recompile()


def _interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor:
    model = F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    if not mode.endswith("linear") or antialias or not input.is_floating_point() or not input.numel():
        return model
    factors = None if recompute_scale_factor else scale_factor
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    for dim in reversed(range(2, x.ndim)):
        factor = factors[dim - 2] if isinstance(factors, list | tuple) else factors
        x = _along(x, dim, model.shape[dim], factor, bool(align_corners))
    return x.to(input.dtype).contiguous(memory_format=torch._prims_common.suggest_memory_format(model))


def _along(x: torch.Tensor, dim: int, new: int, factor: float | None, align_corners: bool) -> torch.Tensor:
    old = x.shape[dim]
    if new == old:
        return x + x * 0  # both neighbours are the element itself
    places = torch.arange(new, dtype=x.dtype)
    if align_corners:
        places = places * ((old - 1) / (new - 1) if new > 1 else 0)
    else:
        places = ((places + 0.5) * (1 / factor if factor else old / new) - 0.5).maximum(x.new_zeros(()))
    before = places.int().clamp(max=old - 1)
    weight = (places - before).clamp(max=1).view(-1, *[1] * (x.ndim - dim - 1))
    after = (before + 1).clamp(max=old - 1)
    return x.index_select(dim, before) * (1 - weight) + x.index_select(dim, after) * weight
