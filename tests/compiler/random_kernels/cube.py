"""Kernels for the cube, alone and beside vector work."""

from random_kernels.writer import SLOTS, Writer


class CubeWriter(Writer):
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


class MixedWriter(CubeWriter):
    """Gemms and vector ops on the same tiles, which the compiler places and splits between the cores."""

    operand_space, sum_space = "shared", "fragment"

    def __init__(self, rng):
        super().__init__(rng)
        self.dtype = rng.choice(["float16", "float16", "bfloat16", "float32"])
        self.sum_dtype, self.size = "float32", min(self.size, 40)
        self.operands, self.blocks = self.operands[:3], min(self.blocks, 26)
        self.choices += [self.update, self.feed_back, self.center, self.round_trip]
        self.choices += [self.fill, self.through_gm, self.rows, self.element, self.oblong]

    def clipped(self, tile=None):
        """Zeros past the edge would reach the maxima here, which is a fault."""
        self.load(tile)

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

    def oblong(self):
        """A product of three unrelated sizes, with vector work before and after it."""
        m, k, n = (self.rng.choice([1, 7, 16, self.size - 7, self.size]) for _ in range(3))
        a, b, c = (f"{letter}{next(self.names)}" for letter in "fgh")
        self.line(f"{a} = T.alloc_shared({(m, k)}, {self.dtype!r})")
        self.line(f"{b} = T.alloc_shared({(k, n)}, {self.dtype!r})")
        self.line(f"{c} = T.alloc_fragment({(m, n)}, 'float32')")
        self.line(f"T.fill({c}, 2)")
        with self.loop() as step:
            for tile, rows, columns in ((a, m, k), (b, k, n)):
                i, j = self.index(self.size - rows + 1), self.index(self.size - columns + 1)
                self.line(f"T.copy(X[cid, 0, {i} : {i} + {rows}, {j} : {j} + {columns}], {tile})")
            self.line(self.rng.choice(["pass", f"T.vabs({a}, {a})", f"T.vadd({b}, {step}, {b})"]))
            self.line(f"T.gemm({a}, {b}, {c}, initC={self.rng.choice(['False', 'True', f'{step} == 0'])})")
            self.line(self.rng.choice(["pass", f"T.vmax({c}, -3, {c})"]))
        self.line(f"T.copy({c}, Out[cid, {self.index(SLOTS)}, 0:{m}, 0:{n}])")

    def round_trip(self):
        """A loop shaped like attention's, whose cube and vector work the optimiser overlaps."""
        scores, weights, sums = (f"{letter}{next(self.names)}" for letter in "spm")
        total = self.rng.choice(self.sums)
        self.line(f"{scores} = T.alloc_fragment({(self.size, self.size)}, 'float32')")
        self.line(f"{weights} = T.alloc_shared({(self.size, self.size)}, {self.dtype!r})")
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
