"""Replace each run of ATen ops that compile with one call of their kernels.

A view is never a kernel's result. Kernels read through it, from its base. For anything else PyTorch makes
it from the base, which is laid out as in eager mode, so it has the same strides and shares the same memory.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import torch
from torch import fx

from tilelang_ascend.errors import CompileError, held_warnings
from tilelang_ascend.frontends.pytorch.aten.site import UnsupportedOpError
from tilelang_ascend.frontends.pytorch.messages import warn_eager
from tilelang_ascend.frontends.pytorch.segment import Segment, obstacle
from tilelang_ascend.options import Options
from tilelang_ascend.runtime.kernel import Kernel


def with_kernels(graph: fx.GraphModule, options: Options) -> fx.GraphModule:
    graph.graph.eliminate_dead_code()
    _drop_unused_indices(graph.graph)
    kernels: dict[int, Kernel] = {}
    runs: list[list[fx.Node]] = [[]]
    for node in graph.graph.nodes:
        if node.op != "call_function":
            continue
        if not (reason := obstacle(node)):
            runs[-1].append(node)
            continue
        if node.target is not operator.getitem:
            warn_eager(node.target, reason)
        runs.append([])
    while runs:
        run = [node for node in runs.pop() if node.users]
        if not (ops := [node for node in run if not _is_view(node)]):
            continue
        nodes = _with_views(ops)
        inside = set(nodes)
        try:
            with held_warnings():  # they would name lines of code that the user never wrote
                segment = Segment(nodes, [x for x in ops if _is_needed(x, inside)], options, kernels)
        except (CompileError, UnsupportedOpError) as error:
            if len(ops) == 1:
                warn_eager(ops[0].target, getattr(error, "message", str(error)).partition("\n")[0])
            else:  # halve the run until the op at fault stands alone
                middle = run.index(ops[len(ops) // 2])
                runs += [run[:middle], run[middle:]]
        else:
            _replace(graph.graph, run, nodes, segment)
    graph.recompile()
    return graph


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False)


def _with_views(ops: Sequence[fx.Node]) -> list[fx.Node]:
    """The ops and the views that they read through, in the graph's order."""
    found, pending = set(ops), list(ops)
    while pending:
        for operand in pending.pop().all_input_nodes:
            if operand not in found and _is_view(operand) and not obstacle(operand):
                found.add(operand)
                pending.append(operand)
    return sorted(found)


def _is_needed(node: fx.Node, inside: set[fx.Node]) -> bool:
    """Whether anything outside a segment uses `node` or a view of it."""
    return any(user not in inside or (_is_view(user) and _is_needed(user, inside)) for user in node.users)


def _drop_unused_indices(graph: fx.Graph) -> None:
    """PyTorch's pooling always gives the indices too, for the backward pass."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.max_pool2d_with_indices.default):
        if all(user.target is operator.getitem and user.args[1] == 0 for user in node.users):
            node.target, node.meta["val"] = torch.ops.aten.max_pool2d.default, node.meta["val"][0]
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.erase_node(user)


def _replace(graph: fx.Graph, run: list[fx.Node], nodes: list[fx.Node], segment: Segment) -> None:
    wanted = [node.meta["val"] for node in segment.outputs]
    # An op that runs eagerly may not give the dtype that it was traced with, as in a float16 batch norm.
    dtypes = [node.meta["val"].dtype for node in segment.inputs]

    def launch(*tensors: torch.Tensor) -> list[torch.Tensor]:
        results = segment(*(x.resolve_neg().to(dtype) for x, dtype in zip(tensors, dtypes, strict=True)))
        return [_with_strides_of(result, like) for result, like in zip(results, wanted, strict=True)]

    after = run[-1].next
    with graph.inserting_before(after):
        call = graph.call_function(launch, tuple(segment.inputs))
        for i, node in enumerate(segment.outputs):
            result = graph.call_function(operator.getitem, (call, i))
            result.meta = node.meta
            node.replace_all_uses_with(result)
    for view in filter(_is_view, run):
        after.prepend(view)
    for node in reversed(nodes):
        if not node.users:
            graph.erase_node(node)


def _with_strides_of(result: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """A copy laid out as PyTorch expects: a later view relies on it, and a result may be an input."""
    laid_out = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)
    # An expanded axis has one element in memory, and PyTorch refuses to write it many times.
    once = tuple(slice(1 if stride == 0 else None) for stride in like.stride())
    laid_out[once] = result[once]
    return laid_out
