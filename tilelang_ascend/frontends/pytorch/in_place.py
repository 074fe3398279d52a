"""Graphs that update tensors in place.

PyTorch rewrites an update as a new tensor, and makes the views of the old one again from that. This is
wrong wherever memory is shared in a way that is no chain of views: between two arguments, or through
`as_strided`. Such calls run the graph as it was written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from tilelang_ascend.frontends.pytorch.messages import eagerly

_OVERLAP = "it updates an argument that shares memory with another"
_STRIDED = "it has both an update in place and as_strided"


def with_safe_updates(
    graph: fx.GraphModule, example_inputs: Sequence[Any], compiler: Callable[..., Any]
) -> Callable[..., Any]:
    """`compiler(graph, example_inputs)`, for the calls that it gets right."""
    nodes = [x for part in graph.modules() if isinstance(part, fx.GraphModule) for x in part.graph.nodes]
    if any(map(_is_updated, nodes)) and any("as_strided" in str(x.target) for x in nodes if x.args):
        return eagerly(graph, _STRIDED)
    updated = [i for i, x in enumerate(graph.graph.find_nodes(op="placeholder")) if _is_updated(x)]
    if _overlap(example_inputs, updated):  # PyTorch would build these arguments' offsets into the graph
        return eagerly(graph, _OVERLAP)
    compiled = compiler(graph, example_inputs)
    return lambda *args: (eagerly(graph, _OVERLAP) if _overlap(args, updated) else compiled)(*args)


def _is_updated(node: fx.Node) -> bool:
    """Dynamo has run the graph on stand-ins, and a tensor counts the updates of its memory."""
    value = node.meta.get("example_value")
    return torch.is_tensor(value) and not value.is_inference() and value._version > 0


def _overlap(args: Sequence[Any], updated: Sequence[int]) -> bool:
    """Whether the span of memory of an updated argument meets that of another."""
    spans = {i: _span(x) for i, x in enumerate(args) if torch.is_tensor(x)} if updated else {}
    return any(
        i != j and max(spans[i].start, other.start) < min(spans[i].stop, other.stop)
        for i in updated
        for j, other in spans.items()
    )


def _span(x: torch.Tensor) -> range:
    if x.layout != torch.strided or not x.numel():
        return range(0)
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return range(x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size())
