"""PyTorch's operator samples as graphs, and their variants with special values."""

from __future__ import annotations

import inspect
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

# The values that a variant puts in, and the share of the elements that it replaces.
# Few are infinite, or else every reduction would be NaN.
VARIANTS = {
    "zeros": ((0.0, -0.0), 0.7),
    "infinities": ((math.inf, -math.inf), 0.1),
    "all": ((math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0), 0.7),
}


@dataclass(frozen=True)
class Sample:
    op: Any
    dtype: torch.dtype
    number: int
    leaves: list[Any]
    structure: Any

    @property
    def name(self) -> str:
        return f"{self.op.full_name} {str(self.dtype).removeprefix('torch.')} {self.number}"

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [x for x in self.leaves if torch.is_tensor(x)]

    @property
    def function(self) -> Callable[..., Any]:
        """As a user calls it. Dropout comes wrapped in a function that sets the seed."""
        return F.dropout if self.op.name == "nn.functional.dropout" else self.op.op

    def __call__(self, *tensors: torch.Tensor) -> list[Any]:
        unused = iter(tensors)
        leaves = [next(unused) if torch.is_tensor(x) else x for x in self.leaves]
        first, args, kwargs = tree_unflatten(leaves, self.structure)
        return tree_leaves(self.function(first, *args, **kwargs))

    def __str__(self) -> str:
        leaves = [f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else x for x in self.leaves]
        return str(tree_unflatten(leaves, self.structure)).replace("torch.", "")

    def graph(self) -> fx.GraphModule:
        """What Dynamo would hand to the backend, at a fraction of its cost."""

        graph = fx.Graph()
        placeholders = [graph.placeholder(f"x{i}") for i in range(len(self.tensors))]
        for node, x in zip(placeholders, self.tensors, strict=True):
            node.meta["example_value"] = torch.empty(x.shape, dtype=x.dtype, device="meta")
        unused = iter(placeholders)

        def argument(leaf: Any) -> Any:
            if torch.is_tensor(leaf):
                return next(unused)
            return leaf if isinstance(leaf, str) else graph.call_function(_giving(leaf))

        leaves = [argument(leaf) for leaf in self.leaves]
        first, args, kwargs = tree_unflatten(leaves, self.structure)
        function = (
            self.function if inspect.isfunction(self.function) else lambda *a, **k: self.function(*a, **k)
        )
        graph.output(
            graph.call_function(tree_leaves, (graph.call_function(function, (first, *args), kwargs),))
        )
        return fx.GraphModule(torch.nn.Module(), graph)


def _giving(value: Any) -> Callable[[], Any]:
    """A graph's code cannot spell every kind of constant."""
    return lambda: value


def ops(words: Sequence[str]) -> list[Any]:
    """Those whose names have one of the words. A word that ends in $ is a whole name."""
    return [op for op in op_db if any(op.full_name + "$" == w or w in op.full_name for w in words)]


def in_rounds(chosen: Sequence[Any], dtypes: Sequence[torch.dtype], most: int | None) -> list[Sample]:
    """One sample of each op and dtype, then another, and so on: a run that stops early has seen them all."""
    lists = [_shuffled(op, dtype) for dtype in dtypes for op in chosen if op.supports_dtype(dtype, "cpu")]
    rounds = itertools.islice(itertools.zip_longest(*lists), most)
    return [sample for each in rounds for sample in each if sample is not None]


def _shuffled(op: Any, dtype: torch.dtype) -> list[Sample]:
    torch.default_generator.manual_seed(0)
    given = op.sample_inputs_func(op, "cpu", dtype, False)  # sample_inputs takes milliseconds to seed each
    found = [
        Sample(op, dtype, number, *tree_flatten((x.input, x.args, dict(x.kwargs))))
        for number, x in enumerate(given)
    ]
    random.Random(f"{op.full_name} {dtype}").shuffle(found)
    return found


def variants(sample: Sample) -> Iterator[tuple[str, list[torch.Tensor]]]:
    """The sample's tensors, and then others of the same strides, at another offset in their storage."""
    yield "plain", [_copy(x, 0) for x in sample.tensors]
    if not any(x.is_floating_point() and x.numel() for x in sample.tensors):
        return
    generator = torch.Generator().manual_seed(sample.number)
    for name, (values, share) in VARIANTS.items():
        tensors = [_copy(x, 3) for x in sample.tensors]
        for x in filter(torch.is_floating_point, tensors):
            memory = x.new_empty(0).set_(x.untyped_storage())
            picks = torch.randint(len(values), memory.shape, generator=generator)
            chosen = torch.rand(memory.shape, generator=generator) < share
            memory[chosen] = torch.tensor(values, dtype=x.dtype)[picks][chosen]
        yield name, tensors


def _copy(x: torch.Tensor, shift: int) -> torch.Tensor:
    memory = x.new_empty(0).set_(x.untyped_storage())
    moved = torch.cat([memory.new_zeros(shift), memory])
    return moved.as_strided(x.shape, x.stride(), x.storage_offset() + shift).detach()
