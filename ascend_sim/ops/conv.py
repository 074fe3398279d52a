"""Convolutions from L1 into L0C, with stride and dilation 1.

They come in two layouts. As first written, operands are laid out as in PyTorch. The vendor then packs
them for the library's `conv2d_group`: the input as `[B, C1, H, W, C0]`, the weight as
`[C1/G, kH, kW, oC, C0]`, and the result as a matrix with a row for each output pixel and, for each
batch and group, whole fractals of columns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.instruction import Call, Plan, Use
from ascend_sim.engine.layout import round_up
from ascend_sim.engine.memory import MemrefView, any_of
from ascend_sim.engine.translate import Translator, instruction
from ascend_sim.events import L0C, L1, READ, READ_WRITE, WRITE
from ascend_sim.mlir import Op
from ascend_sim.ops import fractal
from ascend_sim.ops.cube import cube_events


def _sync_state(t: Translator, op: Op) -> list[str]:
    """As for mmadL1, but with no ping-pong counter."""
    args = [t.defined(value, "an event id") for value in op.group("sync_related_args")] or ["-1"] * 6
    if len(args) != 6:
        raise op.invalid(f"it takes 6 sync_related_args, not {len(args)}")
    return [*args[:4], "-1", *args[4:]]


@instruction(
    "hivm.hir.Conv1dL1",
    "hivm.hir.Conv2dL1",
    "hivm.hir.Conv3dL1",
    keys=("init_condition",),
    ignored=("sync_related_args",),
    state=_sync_state,
)
def _conv(call: Call) -> Plan:
    init = bool(call.number("init_condition"))
    image, weight = call.read("input", L1, role="a"), call.read("weight", L1, role="b")
    bias = [call.use(value, "bias", READ, [L1]) for value in call.op.group("bias")]
    result = call.use(call.op.group("init")[0], "c", WRITE if init else READ_WRITE, [L0C])
    call.same_type(image, weight)
    conv = _Convolution(call, image, weight, result)
    for use in bias:
        call.require(use.layout.shape == (conv.channels,), f"its bias needs {conv.channels} elements")

    def compute(
        image: MemrefView, weight: MemrefView, result: MemrefView, bias: MemrefView | None = None
    ) -> None:
        values = conv.apply(image.read(), weight.read(), None if bias is None else bias.read())
        inputs = [tile for tile in (image, weight, bias) if tile is not None]
        source = next((tile for tile in inputs if tile.undefined() is not None), result)
        undefined = np.zeros(values.shape, bool)
        if source is not result:
            # NaN marks the undefined lanes, and spreads to every sum that has one of them.
            marks = (
                np.where(any_of(tile.undefined(), False), np.nan, np.zeros(tile.layout.shape))
                for tile in inputs
            )
            undefined = np.isnan(conv.apply(*marks))
        values, undefined = conv.laid_out(values, 0), conv.laid_out(undefined, True)
        if not init:
            values, undefined = values + result.read(), any_of(undefined, result.undefined())
        result.put(values)
        result.mark(undefined, source)

    uses = [image, weight, conv.result, *bias]
    if not all(use.layout.count for use in uses):
        return Plan(cube_events(call, []))
    work = [([image, weight, *bias], conv.result)]
    sizes = {"m": math.prod(conv.pixels), "k": weight.layout.count // conv.channels}
    steps = cube_events(call, work, **sizes, n=conv.batch * conv.channels, batch=1, init=int(init))
    return Plan(steps, uses, compute)


class _Convolution:
    """The sizes of one convolution, and the way between its operands' layout and PyTorch's."""

    def __init__(self, call: Call, image: Use, weight: Use, result: Use) -> None:
        rank = int(call.op.name.removeprefix("hivm.hir.Conv")[0])
        given, kernel = image.layout.shape, weight.layout.shape
        self.is_packed = rank < 3 and len(given) == len(kernel) == 5
        if not self.is_packed and (len(kernel) != rank + 2 or len(given) not in (rank + 1, rank + 2)):
            raise call.refuse(f"an input of {image.layout} with a weight of {weight.layout}")
        padding = call.attrs.get("padding", 0)
        self.padding: Sequence[int] = [padding] * rank if isinstance(padding, int) else padding
        self.groups = int(call.attrs.get("groups", 1))
        call.require(len(self.padding) == rank and min(self.padding) >= 0, f"`padding` needs {rank} sizes")
        if self.is_packed:
            self.padding = [0, *self.padding][-2:]
            given = (given[0], given[1] * given[4], *given[2:4])
            kernel = (kernel[3], kernel[0] * kernel[4], *kernel[1:3])
        self.shape = (1, *given)[-len(kernel) :]
        self.batch, self.channels = self.shape[0], kernel[0]
        call.require(
            self.groups > 0 and self.channels % self.groups == 0 and self.shape[1] == kernel[1] * self.groups,
            f"the channels of {image.layout} and {weight.layout} do not make {self.groups} groups",
        )
        sizes = zip(self.shape[2:], self.padding, kernel[2:], strict=True)
        self.pixels = tuple(size + 2 * pad - width + 1 for size, pad, width in sizes)
        call.require(min(self.pixels) > 0, "its kernel is larger than its padded input")
        if self.is_packed:
            self.columns = round_up(self.channels // self.groups, 16)
            rows = max(fractal.extent(call, result)[0], math.prod(self.pixels))
            self.result = fractal.blocks(call, result, rows, self.batch * self.groups * self.columns)
        else:
            self.result = call.fit(result, (self.batch, self.channels, *self.pixels)[-len(given) :])

    def apply(self, image: Array, weight: Array, bias: Array | None = None) -> Array:
        """The result as `[batch, group, channel of the group, pixel]`."""
        if self.is_packed:
            image = np.moveaxis(image, 4, 2)
            weight = weight.transpose(3, 0, 4, 1, 2).reshape(self.channels, -1, *weight.shape[1:3])
        wide = np.float64 if image.dtype.kind != "f" else image.dtype  # Exact for integers.
        image = np.pad(
            image.reshape(self.shape).astype(wide), [(0, 0), (0, 0), *((p, p) for p in self.padding)]
        )
        pixels = math.prod(self.pixels)
        total = np.zeros((self.batch, self.groups, self.channels // self.groups, pixels), wide)
        for tap in np.ndindex(*weight.shape[2:]):
            window: list[Any] = [
                slice(start, start + size) for start, size in zip(tap, self.pixels, strict=True)
            ]
            taps = weight[..., *tap].reshape(self.groups, -1, weight.shape[1])
            total += taps @ image[..., *window].reshape(self.batch, self.groups, -1, pixels)
        return total if bias is None else total + bias.reshape(self.groups, -1, 1)

    def laid_out(self, values: Array, padding: int) -> Array:
        """What `apply` gave, in the shape of `result`. Rows and columns beyond it get `padding`."""
        shape = self.result.layout.shape
        if not self.is_packed:
            return values.reshape(shape)
        extra = [(0, 0), (0, 0), (0, self.columns - values.shape[2]), (0, shape[1] - values.shape[3])]
        matrix = np.pad(values, extra, constant_values=padding).reshape(-1, shape[1]).T
        return fractal.to_blocks(matrix, shape)
