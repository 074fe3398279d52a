"""The `torch.compile` backend. PyTorch finds it through an entry point."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import preserve_node_meta

from tilelang_ascend.errors import ArgumentError, warn
from tilelang_ascend.frontends.pytorch.decompositions import decompositions
from tilelang_ascend.frontends.pytorch.in_place import with_safe_updates
from tilelang_ascend.frontends.pytorch.messages import eagerly
from tilelang_ascend.frontends.pytorch.partition import with_kernels
from tilelang_ascend.frontends.pytorch.replacements import replace_functions, unfaithful_function
from tilelang_ascend.options import Options, make_options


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

    if name := unfaithful_function(graph):
        return eagerly(graph, f"PyTorch's decomposition of {name} gives other values")
    replace_functions(graph)
    compiler = aot_autograd(fw_compiler=forward, bw_compiler=backward, decompositions=decompositions())
    return with_safe_updates(graph, example_inputs, compiler)


class _Specialised:
    """A graph, compiled once for each set of shapes that it is called with."""

    def __init__(self, graph: fx.GraphModule, options: Options) -> None:
        self._graph = graph
        self._options = options
        self._versions: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        key = tuple((x.shape, x.stride(), x.dtype) if torch.is_tensor(x) else repr(x) for x in args)
        args = tuple(x.detach() if torch.is_tensor(x) else x for x in args)
        if key not in self._versions:
            self._versions[key] = with_kernels(self._with_constant_sizes(args), self._options)
        return self._versions[key](*args)

    def _with_constant_sizes(self, args: Sequence[Any]) -> fx.GraphModule:
        """A copy of the graph."""
        if all(_is_static(x.meta.get("val")) for x in self._graph.graph.find_nodes(op="placeholder")):
            graph = fx.Graph()
            graph.output(graph.graph_copy(self._graph.graph, {}))
            return fx.GraphModule(self._graph, graph)

        def run(*fakes: Any) -> Any:
            return fx.Interpreter(self._graph).run(*fakes)

        with preserve_node_meta():  # for the user's lines
            return make_fx(run, decompositions(), "fake", _allow_non_fake_inputs=True)(*args)


def _is_static(value: Any) -> bool:
    return torch.is_tensor(value) and all(isinstance(n, int) for n in (*value.shape, *value.stride()))
