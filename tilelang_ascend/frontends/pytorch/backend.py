"""The `torch.compile` backend. PyTorch finds it through an entry point."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx.experimental.proxy_tensor import make_fx

from tilelang_ascend.errors import ArgumentError, CompileError, Location, held_warnings, warn
from tilelang_ascend.frontends.pytorch.aten import UnsupportedOpError
from tilelang_ascend.frontends.pytorch.decompositions import decompositions
from tilelang_ascend.frontends.pytorch.segment import Segment, obstacle
from tilelang_ascend.options import Options, make_options
from tilelang_ascend.runtime.kernel import Kernel


def backend(
    graph: fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Any:
    """`options` may have `chip` and `pass_configs`, as for `compile`."""
    settings = dict(options or {})
    chosen = make_options(settings.pop("chip", None), settings.pop("pass_configs", None))
    if settings:
        raise ArgumentError(
            f'the "ascend" backend has no option {min(settings)!r}', hint="use chip or pass_configs"
        )

    def forward(aten_graph: fx.GraphModule, _: Any) -> Any:
        return make_boxed_func(_Specialised(aten_graph, chosen))

    def backward(aten_graph: fx.GraphModule, _: Any) -> Any:
        warn('the backward pass runs eagerly: the "ascend" backend compiles only inference')
        return make_boxed_func(aten_graph.forward)

    return aot_autograd(fw_compiler=forward, bw_compiler=backward, decompositions=decompositions())(
        graph, example_inputs
    )


class _Specialised:
    """A graph, compiled once for each set of shapes that it is called with."""

    def __init__(self, graph: fx.GraphModule, options: Options) -> None:
        self._graph = graph
        self._options = options
        self._versions: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        key = tuple((x.shape, x.stride(), x.dtype) if torch.is_tensor(x) else x for x in args)
        tensors = [x.detach() for x in args if torch.is_tensor(x)]
        if key not in self._versions:

            def with_constant_sizes(*fakes: torch.Tensor) -> Any:
                unused = iter(fakes)
                return self._graph(*(next(unused) if torch.is_tensor(x) else x for x in args))

            trace = make_fx(with_constant_sizes, decompositions(), "fake", _allow_non_fake_inputs=True)
            self._versions[key] = _with_kernels(trace(*tensors), self._options)
        return self._versions[key](*tensors)


def _with_kernels(graph: fx.GraphModule, options: Options) -> fx.GraphModule:
    """Replace each run of ops that compile with one call of their kernels."""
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
            _warn_eager(node, reason)
        runs.append([])
    while runs:
        if not (run := runs.pop()):
            continue
        try:
            with held_warnings():  # they would name lines of code that the user never wrote
                segment = Segment(run, options, kernels)
        except (CompileError, UnsupportedOpError) as error:
            if len(run) == 1:
                _warn_eager(run[0], getattr(error, "message", str(error)).partition("\n")[0])
            else:  # halve the run until the op at fault stands alone
                runs += [run[: len(run) // 2], run[len(run) // 2 :]]
        else:
            _replace(graph.graph, run, segment)
    graph.recompile()
    return graph


def _drop_unused_indices(graph: fx.Graph) -> None:
    """PyTorch's pooling always gives the indices too, for the backward pass."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.max_pool2d_with_indices.default):
        if all(user.target is operator.getitem and user.args[1] == 0 for user in node.users):
            node.target, node.meta["val"] = torch.ops.aten.max_pool2d.default, node.meta["val"][0]
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.erase_node(user)


def _warn_eager(node: fx.Node, reason: str) -> None:
    """At the user's call, since PyTorch's own frames lie between that and ours."""
    places = (
        Location(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(None)
        if frame.f_globals.get("__name__", "torch").partition(".")[0] not in ("torch", "tilelang_ascend")
    )
    warn(f"{node.target} runs eagerly, and is in no profile: {reason}", next(places, None))


def _replace(graph: fx.Graph, run: list[fx.Node], segment: Segment) -> None:
    wanted = [node.meta["val"] for node in segment.outputs]

    def launch(*tensors: torch.Tensor) -> list[torch.Tensor]:
        return [
            _with_strides_of(result, like) for result, like in zip(segment(*tensors), wanted, strict=True)
        ]

    with graph.inserting_before(run[-1].next):
        call = graph.call_function(launch, tuple(segment.inputs))
        for i, node in enumerate(segment.outputs):
            result = graph.call_function(operator.getitem, (call, i))
            result.meta = node.meta
            node.replace_all_uses_with(result, lambda user: user not in run)
    for node in reversed(run):
        graph.erase_node(node)


def _with_strides_of(result: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """A copy laid out as PyTorch expects: a later eager view may rely on it, and a result may be an input."""
    laid_out = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)
    # An expanded axis has one element in memory, and PyTorch refuses to write it many times.
    once = tuple(slice(1 if stride == 0 else None) for stride in like.stride())
    laid_out[once] = result[once]
    return laid_out
