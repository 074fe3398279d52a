"""Ops on narrow, unaligned, sliced, overlapping and run-time-sized operands.

Each case checks the whole buffer around its result, so writing too much fails as writing wrongly does.
"""

import numpy as np
import pytest
from op_bench import Bench, exact, values

from tilelang_ascend.tile_ir.numbers import numpy_type

DTYPES = ["float32", "float32", "float16", "bfloat16", "int32", "int16", "int8", "int64"]


class Cases:
    """Random cases on small whole numbers, which every dtype holds exactly."""

    def __init__(self, seed, chip="Ascend910B1"):
        self.rng = np.random.default_rng(seed)
        self.bench = Bench(chip)
        self.notes = []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, rank=None):
        rank = rank or self.pick(1, 2, 2, 2, 3, 4)
        return [
            *(self.pick(1, 2, 3, 8 if rank < 3 else 2) for _ in range(rank - 1)),
            self.pick(1, 5, 16, 32, 70),
        ]

    def late(self, rank):
        """The axes whose extents are known only at run time."""
        return [dim for dim in range(rank) if self.rng.random() < 0.25]

    def operand(self, shape, dtype, late=(), make=None, high=3):
        """A region of this shape somewhere in a new buffer, and the buffer."""
        sizes, index, run_time = [], [], []
        is_plain = self.rng.random() < 0.3
        extra = None if is_plain or self.rng.random() < 0.7 else self.rng.integers(len(shape) + 1)
        for dim, extent in [*enumerate(shape), (len(shape), None)]:
            if dim == extra:
                sizes.append(self.pick(1, 2))
                index.append(sizes[-1] - 1)
            if extent is not None:
                margins = (0, 0, 3, 16, 32) if dim == len(shape) - 1 else (0, 0, 1)
                before, after = (0 if is_plain else self.pick(*margins) for _ in range(2))
                run_time += [len(sizes)] * (dim in late)
                sizes.append(before + extent + after)
                index.append(slice(before, before + extent))
        numbers = values(self.rng, sizes, "int32", 0, high)
        whole = (make or self.bench.tile)(
            numbers % 2 == 0 if dtype == "bool" else numbers.astype(numpy_type(dtype))
        )
        self.notes.append(f"{dtype}{sizes}{index} {run_time}".replace("slice", "").replace(", None", ""))
        return self.bench.part(whole, *index, run_time=run_time), whole

    def finish(self, name, ins, out, wanted, **attrs):
        part, whole = out
        part.array[...] = np.array(wanted).astype(part.array.dtype)
        self.bench.op(name, *ins, out=part, **attrs)
        self.bench.expect(f"{name} {attrs} {'; '.join(self.notes)}", whole)
        self.notes = []

    def inputs(self, shape, late, *dtypes):
        """Operands that may broadcast along any axes."""
        shapes = [[1 if self.rng.random() < 0.2 else n for n in shape] for _ in dtypes]
        return [self.operand(own, dtype, late)[0] for own, dtype in zip(shapes, dtypes, strict=True)]

    def elementwise(self, dtype):
        shape = self.shape()
        late = self.late(len(shape))
        name = self.pick("sub", "max", "abs", "brc", "fill", "cast", "cmp", "select", "and")
        dtype = "bool" if name == "and" or (name in ("brc", "fill") and self.pick(0, 0, 1)) else dtype
        x, y = self.inputs(shape, late, dtype, dtype)
        out = self.operand(shape, {"cmp": "bool", "cast": self.pick("int16", "bool")}.get(name, dtype), late)
        if name in ("sub", "max", "and"):
            function = {"sub": np.subtract, "max": np.maximum, "and": np.logical_and}[name]
            self.finish(name, [x, y], out, function(x.array, y.array))
        elif name == "fill":
            self.finish("brc", [x.array.flat[0]], out, x.array.flat[0])
        elif name == "cmp":
            self.finish(name, [x, y], out, x.array < y.array, mode="lt")
        elif name == "select":
            (mask,) = self.inputs(shape, late, "bool")
            self.finish(name, [mask, x, y], out, np.where(mask.array, x.array, y.array))
        else:
            self.finish(name, [x], out, x.array)

    def copy(self, dtype):
        shape = self.shape()
        late = self.late(len(shape))
        route = self.pick("load", "load", "store", "within", "atomic")
        dtype = "float32" if route == "atomic" and dtype == "int64" else dtype
        kinds = [dtype, dtype] if self.pick(0, 1, 1) else self.pick([dtype, "float32"], ["bool", dtype])
        kinds = ["bool", "bool"] if route != "atomic" and self.rng.random() < 0.1 else kinds
        source, _ = self.operand(shape, kinds[0], late, self.bench.tensor if route == "load" else None)
        out = self.operand(shape, kinds[1], late, self.bench.tensor if route in ("store", "atomic") else None)
        self.notes.append(route)
        if route == "atomic":
            self.finish("atomic", [source], out, exact(out[0].array) + exact(source.array), kind="add")
        else:
            self.finish("copy", [source], out, source.array)

    def reduce(self, dtype):
        shape = self.shape(self.pick(1, 2, 2, 3))
        shape[-1] = self.pick(shape[-1], 2, 150)
        late, mode = self.late(len(shape)), self.pick("sum", "max")
        dims = tuple(dim for dim in range(len(shape)) if self.pick(0, 1)) or (len(shape) - 1,)
        source, _ = self.operand(shape, dtype, late, high=1)
        wanted = getattr(np, mode)(exact(source.array), dims, keepdims=True)
        out, accumulate = (
            self.operand(wanted.shape, dtype, late),
            bool(self.pick(0, 1) and wanted.max() < 200),
        )
        if accumulate:
            wanted = (np.add if mode == "sum" else np.maximum)(wanted, exact(out[0].array))
        self.finish("reduce", [source], out, wanted, dims=dims, mode=mode, accumulate=accumulate)

    def rearrange(self, dtype):
        name = self.pick("transpose", "flip", "cumsum", "gather", "interleave", "deinterleave", "arange")
        shape = self.shape(self.pick(1, 2, 2, 3))
        shape[-1] *= 1 + (name == "deinterleave")
        late, axis = self.late(len(shape)), int(self.rng.integers(len(shape)))
        source, _ = self.operand(shape, dtype, late)
        ins, x, attrs = [source], source.array, {}
        if name == "transpose":
            order = tuple(map(int, self.rng.permutation(len(shape))))
            wanted, attrs, late = x.transpose(order), {"permutation": order}, [order.index(d) for d in late]
        elif name == "flip":
            wanted, attrs = np.flip(x, axis), {"dim": axis}
        elif name == "cumsum":
            wanted, attrs = np.cumsum(exact(x), axis), {"dim": axis}
        elif name == "gather":
            ins.append(self.operand([*shape[:-1], self.pick(1, 9)], "int32", late, high=shape[-1] - 1)[0])
            wanted = np.take_along_axis(x, ins[1].array, -1)
        elif name == "interleave":
            ins.append(self.operand(shape, dtype, late)[0])
            wanted = np.stack([x, ins[1].array], -1).reshape(*shape[:-1], -1)
        elif name == "deinterleave":
            wanted, attrs = x[..., 1::2], {"channels": 2, "index_mode": "CHANNEL_1"}
        else:
            ins, attrs, wanted = [], {"params": (2, *[1] * len(shape))}, 2 + np.indices(shape).sum(0)
        self.finish(name, ins, self.operand(wanted.shape, dtype, late), wanted, **attrs)

    def overlap(self, dtype):
        """A window of a buffer, computed from other windows of it."""
        whole = self.bench.tile(values(self.rng, (4, 48), "int32", 0, 9).astype(numpy_type(dtype)))
        corners = [(self.pick(0, 1), self.pick(0, 0, 1, 16)) for _ in range(3)]
        heights = 3, self.pick(1, 3), 3
        x, y, out = (
            self.bench.part(whole, slice(i, i + height), slice(j, j + 32))
            for (i, j), height in zip(corners, heights, strict=True)
        )
        self.notes.append(f"{dtype} {corners} {heights}")
        if self.pick(0, 1):
            self.finish("sub", [x, y], (out, whole), x.array - y.array)
        else:
            self.finish("copy", [x], (out, whole), x.array)


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9589"])
@pytest.mark.parametrize("family", ["elementwise", "copy", "reduce", "rearrange", "overlap"])
def test_ops_on_random_slices_change_exactly_their_result(family, chip):
    cases, is_950 = Cases(0, chip), "950" in chip
    for _ in range(6 if is_950 or family == "overlap" else 12):
        getattr(cases, family)(cases.pick(*DTYPES))
    cases.bench.check(thorough=not is_950)
