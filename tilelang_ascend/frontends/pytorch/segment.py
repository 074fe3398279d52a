"""A run of ATen ops, compiled through Relax into a sequence of kernels."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import tvm
import tvm_ffi
from torch import fx
from tvm import relax

from tilelang_ascend.build import build
from tilelang_ascend.frontends.pytorch.aten.site import (
    DTYPES,
    RULES,
    RuleContext,
    UnsupportedOpError,
    dtype_name,
)
from tilelang_ascend.frontends.pytorch.known_indices import stays_inside
from tilelang_ascend.frontends.pytorch.messages import line_of
from tilelang_ascend.frontends.relax.fuse import fuse_ops, is_call_to
from tilelang_ascend.options import Options
from tilelang_ascend.runtime.arrays import as_list
from tilelang_ascend.runtime.kernel import Kernel

# A Relax tensor has no device and no strides, and a rule gets the result's dtype from its site.
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def _keywords(node: fx.Node) -> dict[str, Any]:
    return {name: value for name, value in node.kwargs.items() if name not in _PLACEMENT}


def obstacle(node: fx.Node) -> str:
    """What keeps an op from being compiled, as far as shows without trying."""
    if node.target not in RULES:
        return "it has no kernel here"
    for value in (each.meta.get("val") for each in (node, *node.all_input_nodes)):
        if not isinstance(value, torch.Tensor) or not all(isinstance(size, int) for size in value.shape):
            return "it depends on a value that is known only at run time"
        if dtype_name(value.dtype) not in DTYPES:
            return f"an NPU does not compute on {dtype_name(value.dtype)}"
        if not value.numel():
            return "it has an empty tensor"
    try:
        inspect.signature(RULES[node.target]).bind(None, *node.args, **_keywords(node))
    except TypeError as error:
        return str(error)
    return ""


class Segment:
    """Takes the values of `inputs`, and gives those of `outputs`."""

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        options: Options,
        kernels: dict[int, Kernel],
    ) -> None:
        inside = set(nodes)
        self.inputs = list(
            dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
        )
        self.outputs = outputs
        mod = fuse_ops(self._imported(nodes), options.chip)
        self._function = mod["main"]
        self._bindings = [binding for block in self._function.body.blocks for binding in block.bindings]
        self._kernels: dict[relax.Var, Kernel] = {}
        for binding in self._bindings:
            if is_call_to(call := binding.value, "relax.call_tir"):
                func = mod[call.args[0]]
                if (key := tvm_ffi.structural_hash(func)) not in kernels:  # a model repeats its layers
                    program = build(func.with_attr("global_symbol", call.args[0].name_hint), options)
                    kernels[key] = Kernel(program, options.chip)
                self._kernels[binding.var] = kernels[key]

    def _imported(self, nodes: Sequence[fx.Node]) -> tvm.IRModule:
        builder = relax.BlockBuilder()
        values: dict[fx.Node, Any] = {
            x: relax.Var(
                x.name, relax.TensorType(tuple(x.meta["val"].shape), dtype_name(x.meta["val"].dtype))
            )
            for x in self.inputs
        }
        refusal = None
        with builder.function("main", list(values.values())):
            with builder.dataflow():
                try:
                    for node in nodes:
                        values[node] = _imported_op(builder, node, values)
                except UnsupportedOpError as error:  # TVM would complain of a function left unfinished.
                    refusal = error
                result = builder.emit_output(
                    relax.Tuple([] if refusal else [values[x] for x in self.outputs])
                )
            builder.emit_func_output(result)
        if refusal:
            raise refusal
        return builder.get()

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Relax's VM would do this too, but a fault would lose its class and its findings on the way out."""
        values: dict[relax.Var, Any] = dict(zip(self._function.params, tensors, strict=True))

        def value_of(expr: relax.Expr) -> Any:
            if isinstance(expr, relax.Tuple):
                return [value_of(field) for field in expr.fields]
            if isinstance(expr, relax.TupleGetItem):
                return value_of(expr.tuple_value)[expr.index]
            if is_call_to(expr, "relax.reshape"):
                return value_of(expr.args[0]).reshape(tuple(map(int, expr.ty.shape)))
            return values[expr]

        for binding in self._bindings:
            if (kernel := self._kernels.get(binding.var)) is None:
                values[binding.var] = value_of(binding.value)
            else:
                values[binding.var] = results = _allocated(binding.var.ty)
                kernel(*value_of(binding.value.args[1]), *as_list(results))
        return value_of(self._function.body.body)


def _allocated(type: Any) -> Any:
    if isinstance(type, relax.TupleType):
        return [_allocated(field) for field in type.fields]
    return torch.empty(tuple(map(int, type.shape)), dtype=getattr(torch, str(type.dtype)))


def _imported_op(builder: relax.BlockBuilder, node: fx.Node, values: dict[fx.Node, Any]) -> relax.Var:
    args, kwargs = fx.map_arg((node.args, _keywords(node)), values.__getitem__)
    site = _site(builder, node)
    value = builder.emit(RULES[node.target](site, *args, **kwargs))
    if (tuple(map(int, value.ty.shape)), str(value.ty.dtype)) != (site.shape, site.dtype):
        raise UnsupportedOpError("these arguments")
    return value


def _site(builder: relax.BlockBuilder, node: fx.Node) -> RuleContext:
    result = node.meta["val"]
    operands = [x.meta["val"] if isinstance(x, fx.Node) else x for x in node.args[:2] if x is not None]
    is_comparison = (
        result.dtype is torch.bool and len(operands) == 2 and torch.Tag.pointwise in node.target.tags
    )
    promoted = torch.result_type(*operands) if is_comparison else result.dtype
    name = node.target.overloadpacket.__name__.strip("_")
    return RuleContext(
        builder,
        name,
        tuple(result.shape),
        dtype_name(result.dtype),
        dtype_name(promoted),
        line_of(node),
        stays_inside(node),
    )
