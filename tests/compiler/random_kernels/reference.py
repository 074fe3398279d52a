"""A generated kernel, and what NumPy makes of its text."""

import contextlib
import itertools
from dataclasses import dataclass

import numpy as np
from kernel_text import execute


class OutOfRange(Exception):
    """A value grew too large to be exact."""


@dataclass
class Case:
    source: str
    arguments: list
    blocks: int
    exact_up_to: int

    def __repr__(self):
        return f"{self.source}\n# n = {self.arguments[0]}"

    def kernel(self, language):
        return execute(self.source, T=language)["kernel"]

    def expected(self):
        """The last argument after the kernel has run."""
        n, *arrays = self.arguments
        arrays = [array.astype(np.float64) for array in arrays]
        language = NumpyLanguage(self.exact_up_to)
        kernel = self.kernel(language)
        for language.block in range(self.blocks):
            kernel(n, *arrays)
        if np.abs(arrays[-1]).max() > self.exact_up_to:  # stores of elements do not pass through `language`
            raise OutOfRange
        return arrays[-1]


class NumpyLanguage:
    int32, serial, min = int, range, min

    def __init__(self, exact_up_to):
        self.limit, self.block = exact_up_to, 0
        for name, function in {
            "add": np.add,
            "sub": np.subtract,
            "mul": np.multiply,
            "max": np.maximum,
            "min": np.minimum,
        }.items():
            setattr(self, f"v{name}", lambda a, b, out, f=function: self._put(out, f(a, b)))
        for name in ("sum", "max"):
            reduce = getattr(np, name)
            setattr(
                self, f"reduce_{name}", lambda a, out, dim, f=reduce: self._put(out, f(a, dim, keepdims=True))
            )
        for space in ("ub", "L1", "L0C", "shared", "fragment"):
            setattr(self, f"alloc_{space}", lambda shape, dtype: np.full(shape, np.nan))
        self.Tensor = lambda shape, dtype: None
        self.prim_func = lambda function: function
        self.Pipelined = lambda count, num_stages: range(count)
        self.Parallel = lambda *extents: itertools.product(*map(range, extents))
        self.vabs = lambda a, out: self._put(out, np.abs(a))
        self.vclamp = lambda a, out, low, high: self._put(out, a.clip(low, high))
        self.fill = self._put
        self.vcast = lambda a, out: self._put(out, a)
        self.atomic_add = lambda out, a: self._put(out, out + a)

    def Kernel(self, blocks, is_npu):
        return contextlib.nullcontext((self.block, 0))

    def _put(self, out, values):
        if np.any(np.abs(values) > self.limit):
            raise OutOfRange
        out[...] = values

    def copy(self, source, out):
        """A slice past a tensor's edge is shorter in NumPy, and the rest of the tile is zero."""
        if source.size == out.size:
            self._put(out, source.reshape(out.shape))
        else:
            self._put(out, np.pad(source, [(0, a - b) for a, b in zip(out.shape, source.shape, strict=True)]))

    def gemm(self, a, b, c, initC, b_transpose=False):
        self._put(c, a @ (b.T if b_transpose else b) + (0 if initC else c))
