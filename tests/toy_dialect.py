"""A whole dialect, outside the package. CONTRIBUTING.md walks through it.

Unlike `T`, it puts the destination first, pads at a tensor's edge, unrolls `range`, and leaves the
barriers to its author. Everything is float32.
"""

import functools

from tilelang_ascend.statements import copies, debug, elementwise, reductions, sync
from tilelang_ascend.tile_ir import Overhang, Semantics, Space
from tilelang_ascend.tracing import buffers, control
from tilelang_ascend.tracing.dialect import Dialect
from tilelang_ascend.tracing.function import trace

# What Python's own syntax means in a kernel, and what the passes may take the statements to mean.
TOY = Dialect(
    semantics=lambda: Semantics(overhang=Overhang.PADDED, checks_axes=True, auto_sync=False),
    parameter=lambda name, shape: buffers.tensor_parameter(name, shape, "float32"),  # x: (8, 100)
    annotated=lambda annotation, value: value,
    range=range,
    assert_=debug.assert_,
    assign_tile=lambda tile, value: copies.copy(value, tile),
    launch_example="with toy.blocks(count) as block:",
    op_example="toy.add(out, a, b)",
)
kernel = functools.partial(trace, TOY)

# The names that kernels call. Each hands its operands to a shared builder, which checks them.
blocks = control.launch


def tile(*shape):
    return buffers.new_tile(shape, "float32", Space.UB)


def move(dst, src):
    copies.copy(src, dst)


def add(dst, a, b):
    elementwise.apply("add", [a, b], dst)


def row_max(dst, src):
    reductions.reduce(src, dst, -1, "max")


def barrier():
    sync.pipe_barrier("PIPE_ALL")
