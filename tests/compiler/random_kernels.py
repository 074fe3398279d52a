"""Random kernels as source text, and their meaning in NumPy.

The reference runs the very same text as plain Python, with `NumpyLanguage` in the place of `T`. Values
are small integers, so every dtype computes them exactly.
"""

import contextlib
import itertools
import linecache
from dataclasses import dataclass

import ml_dtypes
import numpy as np

SLOTS = 4  # each block has this many tiles of each tensor
_FILES = itertools.count()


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
        name = f"<random kernel {next(_FILES)}>"
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(keepends=True), name)
        scope = {"T": language}
        exec(compile(self.source, name, "exec"), scope)
        return scope["kernel"]

    def expected(self):
        """The last argument after the kernel has run."""
        n, *arrays = self.arguments
        arrays = [array.astype(np.float64) for array in arrays]
        language = NumpyLanguage(self.exact_up_to)
        kernel = self.kernel(language)
        for language.block in range(self.blocks):
            kernel(n, *arrays)
        return arrays[-1]


class NumpyLanguage:
    int32, serial, min = int, range, min

    def __init__(self, exact_up_to):
        self.limit, self.block = exact_up_to, 0
        for name, function in {
            "add": np.add,
            "sub": np.subtract,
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


class _Writer:
    """Loops and branches around the statements that a subclass chooses."""

    def __init__(self, rng):
        self.rng, self.lines, self.depth, self.counters = rng, [], 2, []
        self.names = itertools.count()
        self.blocks = rng.choice([1, 1, 2, 50])

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    @contextlib.contextmanager
    def under(self, header):
        self.line(header)
        self.depth += 1
        yield
        self.depth -= 1

    def index(self, count):
        """An expression from 0 to count - 1."""
        if not self.counters or self.rng.random() < 0.2:
            return str(self.rng.randrange(count))
        i, j = self.rng.choice(self.counters), self.rng.choice([*self.counters, "n"])
        return self.rng.choice([f"{i} % {count}", f"({i} + 1) % {count}", f"({i} * 2 + {j}) % {count}"])

    def condition(self):
        i = self.rng.choice([*self.counters, *self.counters, "n", "cid"])
        return self.rng.choice([f"{i} == 0", f"{i} > 0", f"{i} % 2 == 1", f"{i} + 1 < n", f"{i} != 1"])

    @contextlib.contextmanager
    def loop(self):
        i = f"i{next(self.names)}"
        count = self.rng.choice(["1", "2", "3", "4", "5", "n", "n", *(f"{j} + 1" for j in self.counters)])
        stages = self.rng.randrange(5)
        over = f"T.Pipelined({count}, num_stages={stages})" if stages else f"T.serial({count})"
        with self.under(f"for {i} in {over}:"):
            self.counters.append(i)
            yield i
            self.counters.pop()

    def body(self, nesting):
        for _ in range(self.rng.randint(1, 4)):
            kind = self.rng.random() if nesting else 1
            if kind < 0.3 and len(self.counters) < (2 if self.blocks > 2 else 3):
                with self.loop():
                    self.body(nesting - 1)
            elif kind < 0.45:
                with self.under(f"if {self.condition()}:"):
                    self.body(nesting - 1)
                if self.rng.random() < 0.4:
                    with self.under("else:"):
                        self.body(nesting - 1)
            else:
                self.rng.choice(self.choices)()

    def case(self, tensors, exact_up_to):
        parameters = ", ".join(f"{name}: T.Tensor({shape}, {dtype!r})" for name, shape, dtype in tensors)
        head = f"@T.prim_func\ndef kernel(n: T.int32, {parameters}):\n"
        head += f"    with T.Kernel({self.blocks}, is_npu=True) as (cid, vid):\n"
        data = np.random.default_rng(0)
        arrays = [
            data.integers(-3, 4, shape).astype(getattr(ml_dtypes, dtype, dtype))
            for _, shape, dtype in tensors
        ]
        arguments = [self.rng.choice([0, 1, 2, 3, 5]), *arrays]
        return Case(head + "\n".join(self.lines) + "\n", arguments, self.blocks, exact_up_to)


class _VectorWriter(_Writer):
    def __init__(self, rng):
        super().__init__(rng)
        self.dtype = rng.choice(["float32", "float32", "float16", "int32", "int16", "bfloat16"])
        # The largest tiles leave no room for a second slot of everything.
        shapes = [(4, 16), (8, 64), (5, 24), (3, 13), (16, 100)] + [(16, 256), (16, 320)] * (self.blocks <= 2)
        self.rows, self.columns = rng.choice(shapes)
        self.tiles = [f"t{i}" for i in range(rng.randint(2, 5))]
        self.choices = [self.stream] * 3 + [self.load, self.store, self.compute] * 2
        self.choices += [self.tail, self.by_rows, self.part, self.scalar, self.ring, self.reduce, self.local]
        self.choices += [self.copy, self.convert, self.clipped, self.atomic, self.parallel]

    def write(self):
        shape = (self.rows, self.columns)
        for tile in self.tiles:
            self.line(f"{tile} = T.alloc_ub({shape}, {self.dtype!r})")
            self.line(f"T.fill({tile}, {self.rng.randint(-3, 3)})")
        self.line(f"ring = T.alloc_ub({(2, *shape)}, {self.dtype!r})")
        self.line("T.fill(ring, 1)")
        self.body(3)
        self.store()
        slabs = (self.blocks, SLOTS, *shape)
        edge = (2 * self.rows + 1, 2 * self.columns - 3)
        tensors = [("X", slabs, self.dtype), ("Edge", edge, self.dtype), ("Out", slabs, self.dtype)]
        return self.case(tensors, 256 if self.dtype == "bfloat16" else 2048)

    def tile(self):
        return self.rng.choice(self.tiles)

    def source(self, rows=":"):
        return f"{self.rng.choice(['X', 'X', 'Out'])}[cid, {self.index(SLOTS)}, {rows}, :]"

    def target(self, rows=":"):
        return f"Out[cid, {self.index(SLOTS)}, {rows}, :]"

    def binary(self, a, b, out):
        self.line(f"T.{self.rng.choice(['vadd', 'vsub', 'vmax', 'vmin'])}({a}, {b}, {out})")

    def load(self):
        self.line(f"T.copy({self.source()}, {self.tile()})")

    def store(self):
        self.line(f"T.copy({self.tile()}, {self.target()})")

    def compute(self):
        self.binary(self.tile(), self.rng.choice([self.tile(), self.tile(), "1"]), self.tile())

    def copy(self):
        self.line("T.copy({}, {})".format(*self.rng.sample(self.tiles, 2)))

    def atomic(self):
        self.line(f"T.atomic_add({self.target()}, {self.tile()})")

    def stream(self, rows=":"):
        x, y = self.tile(), self.tile()
        self.line(f"T.copy({self.source(rows)}, {x}[{rows}, :])")
        self.binary(x, self.rng.choice([x, "2", self.tile()]), y)
        if self.rng.random() < 0.3:
            self.line(f"T.copy({y}, {(y := self.rng.choice([t for t in self.tiles if t != y]))})")
        self.line(f"T.copy({y}[{rows}, :], {self.target(rows)})")

    def tail(self):
        self.stream(f"0 : {self.index(self.rows)} + 1")

    def part(self):
        count = self.rng.randint(1, self.rows - 1)
        a, b = (self.index(self.rows - count + 1) for _ in range(2))
        x, y = self.rng.sample(self.tiles, 2)
        x, y = f"{x}[{a} : {a} + {count}, :]", f"{y}[{b} : {b} + {count}, :]"
        load, store = f"T.copy({self.source(f'0:{count}')}, {x})", f"T.copy({x}, {self.target(f'0:{count}')})"
        self.line(self.rng.choice([load, store, f"T.vadd({x}, {y}, {y})", f"T.copy({x}, {y})"]))

    def by_rows(self):
        r, x = f"r{next(self.names)}", self.tile()
        with self.under(f"for {r} in T.serial({self.rows - self.rng.randrange(2)}):"):
            self.line(f"T.copy({self.source(f'{r} : {r} + 1')}, {x}[{r} : {r} + 1, :])")
        self.line(f"T.copy({x}, {self.target()})")

    def scalar(self):
        def element():
            place = f"{self.index(self.rows)}, {self.index(self.columns)}"
            return self.rng.choice(
                [f"{self.tile()}[{place}]"] * 3 + [f"Out[cid, {self.index(SLOTS)}, {place}]"]
            )

        kind = self.rng.randrange(3)
        if kind == 0:
            self.line(f"{element()} = {element()}")
        elif kind == 1:
            self.binary(self.tile(), element(), self.tile())
        else:
            with self.under(f"if {element()} > 0:"):
                self.rng.choice([self.load, self.store, self.compute])()

    def ring(self):
        self.line(f"T.copy({self.source()}, ring[{self.index(2)}, :, :])")
        self.line(f"T.copy(ring[{self.index(2)}, :, :], {self.rng.choice([self.tile(), self.target()])})")

    def fresh(self, shape, dtype):
        name = f"u{next(self.names)}"
        self.line(f"{name} = T.alloc_ub({shape}, {dtype!r})")
        return name

    def local(self):
        tile = self.fresh((self.rows, self.columns), self.dtype)
        self.line(f"T.copy({self.rng.choice([self.source(), 'X[0, 0, :, :]'])}, {tile})")
        self.line(f"T.vabs({tile}, {self.tile()})")

    def convert(self):
        wide = self.fresh((self.rows, self.columns), "float16" if self.dtype == "float32" else "float32")
        self.line(f"T.vcast({self.tile()}, {wide})")
        self.line(f"T.vcast({wide}, {self.tile()})")

    def reduce(self):
        dim = self.rng.randrange(2)
        result = self.fresh((self.rows, 1) if dim else (1, self.columns), self.dtype)
        self.line(f"T.reduce_max({self.tile()}, {result}, dim={dim})")
        self.binary(self.tile(), result, self.tile())

    def clipped(self):
        row, column = f"{self.index(3)} * {self.rows}", f"{self.index(2)} * {self.columns}"
        self.line(
            f"T.copy(Edge[{row} : {row} + {self.rows}, {column} : {column} + {self.columns}], {self.tile()})"
        )

    def parallel(self):
        with self.under(f"for p, q in T.Parallel({self.rows}, {self.columns}):"):
            self.line(f"{self.tile()}[p, q] = {self.tile()}[p, q] - {self.tile()}[p, q] + 1")


class _CubeWriter(_Writer):
    operand_space, sum_space = "L1", "L0C"

    def __init__(self, rng):
        super().__init__(rng)
        self.dtype = rng.choice(["float16", "float16", "bfloat16", "float32", "int8"])
        self.sum_dtype = "int32" if self.dtype == "int8" else "float32"
        self.size = rng.choice([16, 32, 32, 40, 64] + [128] * (self.blocks <= 2))
        self.operands = [f"a{i}" for i in range(rng.randint(2, 6))]
        self.sums = [f"c{i}" for i in range(rng.randint(1, 2))]
        self.choices = [self.product] * 3 + [self.load, self.load, self.gemm, self.store, self.clipped]

    def write(self):
        shape = (self.size, self.size)
        for tile in self.operands:
            self.line(f"{tile} = T.alloc_{self.operand_space}({shape}, {self.dtype!r})")
            self.load(tile)
        for tile in self.sums:
            self.line(f"{tile} = T.alloc_{self.sum_space}({shape}, {self.sum_dtype!r})")
            self.gemm(tile, "True")
        self.body(3)
        self.store()
        slabs, edge = (self.blocks, SLOTS, *shape), (2 * self.size + 5, 2 * self.size - 7)
        return self.case(
            [("X", slabs, self.dtype), ("Edge", edge, self.dtype), ("Out", slabs, self.sum_dtype)], 2**24
        )

    def load(self, tile=None):
        self.line(f"T.copy(X[cid, {self.index(SLOTS)}, :, :], {tile or self.rng.choice(self.operands)})")

    def clipped(self, tile=None):
        row, column = f"{self.index(3)} * {self.size}", f"{self.index(2)} * {self.size}"
        edge = f"Edge[{row} : {row} + {self.size}, {column} : {column} + {self.size}]"
        self.line(f"T.copy({edge}, {tile or self.rng.choice(self.operands)})")

    def gemm(self, tile=None, init=None, operands=None):
        a, b = operands or self.rng.choices(self.operands, k=2)
        init = init or self.rng.choice(["True", "False", self.condition()])
        transposed = self.rng.choice(["", ", b_transpose=True"])
        self.line(f"T.gemm({a}, {b}, {tile or self.rng.choice(self.sums)}, initC={init}{transposed})")

    def store(self, tile=None):
        self.line(f"T.copy({tile or self.rng.choice(self.sums)}, Out[cid, {self.index(SLOTS)}, :, :])")

    def product(self):
        tile = self.rng.choice(self.sums)
        with self.loop() as k:
            for step in range(self.rng.randint(1, 3)):
                operands = self.rng.sample(self.operands, 2)
                for operand in operands[: self.rng.randint(1, 2)]:
                    self.rng.choice([self.load, self.load, self.clipped])(operand)
                self.gemm(tile, "False" if step else f"{k} == 0", operands)
        self.store(tile)


class _MixedWriter(_CubeWriter):
    """Gemms and vector ops on the same tiles, which the compiler places and splits between the cores."""

    operand_space, sum_space = "shared", "fragment"

    def __init__(self, rng):
        super().__init__(rng)
        self.dtype, self.sum_dtype, self.size = "float16", "float32", min(self.size, 40)
        self.operands, self.blocks = self.operands[:3], min(self.blocks, 26)
        self.choices += [self.update, self.feed_back, self.center, self.round_trip]
        self.choices += [self.fill, self.through_gm, self.rows, self.element]

    def update(self):
        a, b, out = self.rng.choices(self.sums, k=3)
        self.line(
            self.rng.choice([f"T.vabs({a}, {out})", f"T.vsub({a}, 3, {out})", f"T.vmax({a}, {b}, {out})"])
        )

    def feed_back(self):
        tile = self.rng.choice(self.sums)
        self.line(f"T.vmin({tile}, 3, {tile})")
        self.line(f"T.vmax({tile}, -3, {tile})")
        self.line(f"T.vcast({tile}, {self.rng.choice(self.operands)})")

    def center(self):
        tile, peak, dim = self.rng.choice(self.sums), f"u{next(self.names)}", self.rng.choice([0, 1, 1, 1])
        self.line(f"{peak} = T.alloc_fragment({(self.size, 1) if dim else (1, self.size)}, 'float32')")
        self.line(f"T.reduce_max({tile}, {peak}, dim={dim})")
        self.line(f"T.vsub({tile}, {peak}, {tile})")

    def fill(self):
        self.line(f"T.fill({self.rng.choice(self.sums)}, {self.rng.choice([0, 0, 2])})")

    def through_gm(self):
        call = self.rng.choice(["copy", "atomic_add"])
        self.line(f"T.{call}(Out[cid, {self.index(SLOTS)}, :, :], {self.rng.choice(self.sums)})")

    def rows(self):
        count = self.rng.choice([1, 3, self.size // 2 + 1, "n + 1"])
        there, here = (f"{i} : {i} + {count}, :" for i in self.rng.choices([0, 0, self.index(5)], k=2))
        slab = f"[cid, {self.index(SLOTS)}, {there}]"
        total, operand = (f"{self.rng.choice(tiles)}[{here}]" for tiles in (self.sums, self.operands))
        copies = [(total, f"Out{slab}"), (f"Out{slab}", total), (f"X{slab}", operand)]
        self.line("T.copy({}, {})".format(*self.rng.choice(copies)))

    def element(self):
        a, b = (
            f"{tile}[{self.index(self.size)}, {self.index(3)}]" for tile in self.rng.choices(self.sums, k=2)
        )
        if self.rng.random() < 0.3:
            with self.under(f"if {a} > 0:"):
                self.gemm()
        else:
            self.line(f"{self.rng.choice([b, f'Out[cid, 0, {self.index(self.size)}, 1]'])} = {a} + 1")

    def round_trip(self):
        """A loop shaped like attention's, whose cube and vector work the optimiser overlaps."""
        scores, weights, sums = (f"{letter}{next(self.names)}" for letter in "spm")
        total = self.rng.choice(self.sums)
        self.line(f"{scores} = T.alloc_fragment({(self.size, self.size)}, 'float32')")
        self.line(f"{weights} = T.alloc_shared({(self.size, self.size)}, 'float16')")
        self.line(f"{sums} = T.alloc_fragment({(self.size, 1)}, 'float32')")
        with self.loop():
            self.load()
            self.gemm(scores, "True")
            self.line(f"T.vmin({scores}, 3, {scores})")
            self.line(f"T.vmax({scores}, -3, {scores})")
            self.line(f"T.reduce_sum({scores}, {sums}, dim=1)")
            self.line(f"T.vcast({scores}, {weights})")
            if self.rng.random() < 0.5:
                self.rng.choice([self.load, self.update, self.store, self.fill, self.feed_back])()
            self.line(f"T.vsub({total}, {sums}, {total})")
            self.gemm(total, "False", [weights, self.rng.choice(self.operands)])


def vector_kernel(rng):
    return _VectorWriter(rng).write()


def cube_kernel(rng):
    return _CubeWriter(rng).write()


def mixed_kernel(rng):
    return _MixedWriter(rng).write()
