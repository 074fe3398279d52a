"""Many tile ops in one kernel, each on tiles of its own, with NumPy's result beside it."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx

import ascend_sim
from ascend_sim import vendor
from tilelang_ascend import tile_ir
from tilelang_ascend.codegen_hivm import emit
from tilelang_ascend.errors import KernelWarning
from tilelang_ascend.fitting import fit
from tilelang_ascend.options import make_options
from tilelang_ascend.tile_ir import Region, Space, instructions, named_op
from tilelang_ascend.tile_ir.numbers import constant, numpy_type
from tools.vendor_checks import missing_library_calls

SPAN = ir.Span(ir.SourceName("<bench>"), 1, 1, 1, 1)
# A result rounded once to its dtype is within half of these.
EPSILON = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23}


def values(rng, shape, dtype, low=None, high=None):
    """Random values; by default, integers cover their whole range."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if "float" in dtype:
        return rng.uniform(-4 if low is None else low, high or 4, shape).astype(numpy_type(dtype))
    limits = np.iinfo(dtype)
    low = limits.min if low is None else max(low, limits.min)
    return rng.integers(low, limits.max if high is None else high, shape, dtype, endpoint=True)


def exact(array):
    """The array in a dtype in which NumPy's arithmetic is the reference."""
    return array.astype(np.float64) if "float" in array.dtype.name else array.copy()


@dataclass
class Tile:
    """A region, and a view of what its buffer should hold."""

    region: Region
    array: np.ndarray


class Bench:
    def __init__(self, chip="Ascend910B1"):
        self.chip = chip
        self.zero = tirx.Var("zero", "int32")
        """A parameter, by which a size or a start is known only at run time."""
        self._params, self._arrays, self._body, self._checks = [], [], [], []

    def tensor(self, array):
        buffer = tile_ir.new_buffer(f"t{len(self._params)}", array.shape, array.dtype.name, Space.GM)
        self._params.append(buffer)
        self._arrays.append(array.copy())
        return Tile(Region.of(buffer), array.copy())

    def tile(self, array, space=Space.UB):
        buffer = tile_ir.new_buffer(f"u{len(self._body)}", array.shape, array.dtype.name, space)
        self._body.append(tirx.AllocBuffer(buffer))
        tile = Tile(Region.of(buffer), array.copy())
        if space is not Space.L0C:
            self.op("copy", self.tensor(array), out=tile)
        return tile

    def part(self, tile, *index, run_time=()):
        """Slice a whole tile. An integer drops its axis. Axes in `run_time` get run-time bounds."""
        mins, extents, axes = [], [], []
        for axis, (item, size) in enumerate(zip(index, tile.array.shape, strict=True)):
            start, stop = item.indices(size)[:2] if isinstance(item, slice) else (item, item + 1)
            is_late = axis in run_time
            mins.append(start + self.zero if is_late and start else start)
            extents.append(stop - start + self.zero if is_late and stop - start > 1 else stop - start)
            axes += [axis] * isinstance(item, slice)
        return Tile(Region.of(tile.region.buffer, mins, extents, axes), tile.array[index])

    def op(self, name, *ins, out, params=(), **attrs):
        """A NumPy scalar among `ins` is a constant of its dtype."""
        operands = [x.region if isinstance(x, Tile) else constant(x.item(), x.dtype.name) for x in ins]
        outs = [tile.region for tile in (out if isinstance(out, list) else [out])]
        self._body.append(named_op(name, operands, outs, params, SPAN, **attrs))

    def expect(self, label, tile, wanted=None, ulps=0, atol=0.0):
        """All of `tile` must now be `wanted`, by default its own array."""
        wanted = tile.array.copy() if wanted is None else wanted
        stored = tile
        if tile.region.space is not Space.GM:
            stored = self.tensor(np.zeros_like(tile.array))
            self.op("copy", tile, out=stored)
        self._checks.append((label, self._params.index(stored.region.buffer), wanted, ulps, atol))

    def function(self):
        block, core = tirx.Var("block", "int32"), tirx.Var("core", "int32")
        body = tile_ir.Launch(block, tile_ir.as_expr(1), core, tile_ir.seq(self._body)).to_stmt()
        attrs = {"global_symbol": "bench", "s_tir": True, "ascend.tile_level": True}
        return tirx.PrimFunc([*self._params, self.zero], body).with_attr(attrs)

    def check(self, thorough=True):
        """Our planned text gives the right values, and the vendor takes it.

        If `thorough`, what the vendor makes of both forms of the text gives the right values too.
        """
        arities = {}
        for planned in (True, False) if thorough else (True,):
            options = make_options(self.chip, planned=planned)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", KernelWarning)
                func = fit(self.function(), options).func
            text = emit(func, options)
            lowered = vendor.lower_hivm(text, planned=planned, chip=self.chip)
            assert missing_library_calls(lowered) == []
            for name, types in re.findall(r"func.func private @(\w+)\((.*)\)", lowered.std):
                assert arities.setdefault(name, types.count("memref")) == types.count("memref"), name
            if planned:
                self._check_values(text, "ours")
                _check_scratch(func, lowered.hivm)
            if thorough:
                self._check_values(lowered.hivm, f"the vendor's, {planned=}")

    def _check_values(self, text, whose):
        arrays = [array.copy() for array in self._arrays]
        ascend_sim.run(text, *arrays, 0, chip=self.chip)
        wrong = []
        for label, position, wanted, ulps, atol in self._checks:
            got, dtype = arrays[position], arrays[position].dtype.name
            with np.errstate(all="ignore"):
                rounded = exact(np.asarray(wanted).astype(got.dtype))
                is_right = exact(got) == rounded
                if dtype in EPSILON:
                    smallest = 2**-24 if dtype == "float16" else 2**-126
                    slack = atol + ulps * np.maximum(EPSILON[dtype] * np.abs(rounded), smallest)
                    is_right |= np.isfinite(rounded) & (np.abs(exact(got) - rounded) <= slack)
                    is_right |= np.isnan(exact(got)) & np.isnan(rounded)
            if not is_right.all():
                at = tuple(map(int, np.argwhere(~is_right)[0]))
                wrong.append(f"{label}: {got[at]} at {at}, not {rounded[at]} ({(~is_right).sum()} wrong)")
        assert not wrong, f"{whose}:\n" + "\n".join(wrong)


def _check_scratch(func, lowered):
    """The vendor adds no more UB after our arena than the planner left for it."""
    left = max(map(instructions.scratch_bytes, tile_ir.tile_ops(func.body)))
    found = re.findall(r"pointer_cast\(.*memref<([\dx]+)x(?:bf|f|i)(\d+), #hivm.address_space<ub>", lowered)
    sizes = [np.prod([int(n) for n in shape.split("x")]) * int(width) // 8 for shape, width in found]
    assert max(sizes[1:], default=0) <= left
