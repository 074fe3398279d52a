"""Kernels for the vector cores."""

from random_kernels.writer import SLOTS, Writer


class VectorWriter(Writer):
    def __init__(self, rng):
        super().__init__(rng)
        self.dtype = rng.choice(["float32", "float32", "float16", "int32", "int16", "bfloat16"])
        # The largest tiles leave no room for a second slot of everything.
        shapes = [(4, 16), (8, 64), (5, 24), (3, 13), (16, 100), (9, 1), (1, 70), (7, 3)]
        shapes += [(16, 256), (16, 320)] * (self.blocks <= 2)
        self.rows, self.columns = rng.choice(shapes)
        self.edge = (2 * self.rows + 1, max(2 * self.columns - 3, self.columns + 1))
        self.tiles = [f"t{i}" for i in range(rng.randint(2, 5))]
        self.choices = [self.stream] * 3 + [self.load, self.store, self.compute] * 2
        self.choices += [self.tail, self.by_rows, self.part, self.scalar, self.ring, self.reduce, self.local]
        self.choices += [self.copy, self.convert, self.clipped, self.atomic, self.parallel]
        self.choices += [self.window, self.windows, self.windows, self.short_rows, self.guarded]

    def write(self):
        shape = (self.rows, self.columns)
        for tile in self.tiles:
            self.line(f"{tile} = T.alloc_{self.rng.choice(['ub', 'shared'])}({shape}, {self.dtype!r})")
            self.line(f"T.fill({tile}, {self.rng.randint(-3, 3)})")
        self.line(f"ring = T.alloc_ub({(2, *shape)}, {self.dtype!r})")
        self.line("T.fill(ring, 1)")
        self.body(3)
        for slot, tile in enumerate(self.tiles[: self.rng.randint(1, SLOTS - 1)]):
            self.line(f"T.copy({tile}, Out[cid, {slot}, :, :])")
        slabs = (self.blocks, SLOTS, *shape)
        tensors = [("X", slabs, self.dtype), ("Edge", self.edge, self.dtype), ("Out", slabs, self.dtype)]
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
        self.binary(self.tile(), self.rng.choice([self.tile(), self.tile(), "1", self.index(4)]), self.tile())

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
        count = self.rng.randint(1, max(self.rows - 1, 1))
        a, b = (self.index(self.rows - count + 1) for _ in range(2))
        x, y = self.rng.sample(self.tiles, 2)
        x, y = f"{x}[{a} : {a} + {count}, :]", f"{y}[{b} : {b} + {count}, :]"
        load, store = f"T.copy({self.source(f'0:{count}')}, {x})", f"T.copy({x}, {self.target(f'0:{count}')})"
        self.line(self.rng.choice([load, store, f"T.vadd({x}, {y}, {y})", f"T.copy({x}, {y})"]))

    def span(self, rows, columns):
        """A slice of this shape, anywhere in a tile."""
        i, j = self.index(self.rows - rows + 1), self.index(self.columns - columns + 1)
        return f"{i} : {i} + {rows}, {j} : {j} + {columns}"

    def any_shape(self):
        return self.rng.randint(1, self.rows), self.rng.randint(1, self.columns)

    def window(self):
        shape = self.any_shape()
        tile, there = (
            f"{self.tile()}[{self.span(*shape)}]",
            f"[cid, {self.index(SLOTS)}, {self.span(*shape)}]",
        )
        self.line(self.rng.choice([f"T.copy(X{there}, {tile})", f"T.copy({tile}, Out{there})"]))

    def windows(self):
        """An op on slices that are not aligned, and may overlap."""
        m, n = self.any_shape()
        dim = self.rng.randrange(2)
        a, b, out = (f"{self.tile()}[{self.span(m, n)}]" for _ in range(3))
        line = f"{self.tile()}[{self.span(m, 1) if dim else self.span(1, n)}]"
        kind = self.rng.randrange(5)
        if kind < 2:
            self.binary(a, line if kind else b, out)
        elif kind == 2:
            self.line(f"T.vmul({a}, {b}, {out})")
            self.line(f"T.vclamp({out}, {out}, -9, 9)")
        else:
            self.line(f"T.copy({a}, {out})" if kind == 3 else f"T.reduce_max({a}, {line}, dim={dim})")

    def short_rows(self):
        part = f"0 : {self.rng.randint(1, self.rows)}, 0 : {self.index(self.columns)} + 1"
        self.line(f"T.copy(X[cid, {self.index(SLOTS)}, {part}], {self.tile()}[{part}])")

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
        """The zeros past the edge are masked, since it is a fault if they change a result."""
        row, column = f"{self.index(3)} * {self.rows}", f"{self.index(2)} * {self.columns}"
        part = self.fresh((self.rows, self.columns), self.dtype)
        self.line(f"T.copy(Edge[{row} : {row} + {self.rows}, {column} : {column} + {self.columns}], {part})")
        inside = f"{row} + p < {self.edge[0]} and {column} + q < {self.edge[1]}"
        with self.under(f"for p, q in T.Parallel({self.rows}, {self.columns}):"):
            self.line(f"{self.tile()}[p, q] = {part}[p, q] if {inside} else 1")

    def parallel(self):
        with self.under(f"for p, q in T.Parallel({self.rows}, {self.columns}):"):
            self.line(f"{self.tile()}[p, q] = {self.tile()}[p, q] - {self.tile()}[p, q] + 1")

    def guarded(self):
        """Indices that only their guards keep inside a tile, which must not be reported."""
        (a, out), shift = self.rng.sample(self.tiles, 2), self.rng.choice(["n", "1", self.index(9)])
        load, guard = self.rng.choice(
            [
                (f"{a}[p, q]", f"q <= p + {shift}"),
                (f"{a}[p, q + {shift}]", f"q + {shift} < {self.columns}"),
                (f"{a}[p - {shift}, q]", f"p >= {shift}"),
                (f"{a}[p, q * 2 - {shift}]", f"0 <= q * 2 - {shift} < {self.columns}"),
                (f"{a}[p, q ^ 1]", f"q | 1 < {self.columns}"),
                (f"{a}[p, q + n]", f"(q + n) * (q + n) < {self.columns**2}"),
                (f"X[cid, 0, p, q - {shift}]", f"q >= {shift}"),
            ]
        )
        with self.under("for p, q in T.Parallel({}, {}):".format(*self.any_shape())):
            if self.rng.random() < 0.5:
                self.line(f"{out}[p, q] = {load} if {guard} else -{out}[p, q]")
            else:
                self.line(f"if {guard}: {out}[p, q] = {load}")
