"""Writes kernels of single ops on awkward operands: odd lengths, slices, long pitches and many rows.

Each op gets tiles of its own, loaded whole with random data and stored whole. So a byte that it should
not have changed shows, and no op sees the last bits of another's result.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

import numpy as np

from tilelang_ascend.probes.case import Case, numpy_dtype

FLOATS = ("float16", "float32", "bfloat16")
SMALL_INTEGERS = ("int8", "uint8", "int16", "int32")
NUMBERS = (*FLOATS, *SMALL_INTEGERS)
EVERY_DTYPE = (*NUMBERS, "uint16", "uint32", "int64", "bool")
CUBE = (*FLOATS, "int8")

Shape = tuple[int, ...]
Statement = Callable[["KernelWriter", str], None]
StatementTable = dict[str, tuple[Statement, Sequence[str]]]
STATEMENTS: StatementTable = {}
"""By name: what writes the op for a dtype, and the dtypes that it takes."""

_SHAPES = [
    (1, 21),
    (1, 200),
    (5, 64),
    (3, 13),
    (7, 96),
    (17, 33),
    (32, 32),
    (9, 1),
    (2, 300),
    (260, 8),
    (2, 3, 40),
    (6, 4, 8),
    (3, 8, 16),
    (2, 9, 72),
]


class KernelWriter:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self._data = rng, np.random.default_rng(rng.getrandbits(32))
        self._arrays: list[np.ndarray] = []
        self._lines: list[str] = []
        self._stores: list[str] = []

    def add(self, name: str, dtype: str, table: StatementTable = STATEMENTS) -> None:
        table[name][0](self, dtype)
        self.store_results()

    def store_results(self) -> None:
        self._lines += self._stores
        self._stores = []

    def case(self) -> Case:
        parameters = ", ".join(
            f"G{i}: T.Tensor({a.shape}, {a.dtype.name!r})" for i, a in enumerate(self._arrays)
        )
        head = f"@T.prim_func\ndef kernel({parameters}):\n    with T.Kernel(1, is_npu=True) as (cid, vid):\n"
        return Case(head + "".join(f"        {line}\n" for line in self._lines), self._arrays)

    def line(self, text: str) -> None:
        self._lines.append(text)

    def tensor(self, shape: Shape, dtype: str, low: int = -20, high: int = 20, nonzero: bool = False) -> str:
        """Floats are quarters, so that casts meet ties and short sums are exact."""
        low = max(low, 0) if dtype.startswith(("uint", "bool")) else low
        steps = 4 if "float" in dtype else 1
        values = self._data.integers(low * steps, (1 if dtype == "bool" else high) * steps + 1, shape)
        values = np.where(values == 0, steps, values) if nonzero else values
        self._arrays.append((values / steps if steps > 1 else values).astype(numpy_dtype(dtype)))
        return f"G{len(self._arrays) - 1}"

    def tile(self, shape: Shape, dtype: str, stored: bool = False, space: str = "ub", **values: int) -> str:
        tensor = self.tensor(shape, dtype, **values)  # type: ignore[arg-type]
        name = tensor.replace("G", "t")
        self.line(f"{name} = T.alloc_{space}({shape}, {dtype!r})")
        self.line(f"T.copy({tensor}, {name})")
        self._stores += [f"T.copy({name}, {tensor})"] * stored
        return name

    def shape(self, rank: int | None = None) -> Shape:
        shape = self.rng.choice([shape for shape in _SHAPES if rank in (None, len(shape))])
        return shape if self.rng.random() < 0.5 else tuple(self.rng.randint(1, size) for size in shape)

    def around(self, shape: Shape, make: Callable[[Shape], str]) -> str:
        """A buffer of this shape, or such a slice of a larger one."""
        if self.rng.random() < 0.3:
            return make(shape)
        starts = [self.rng.choice([0, 0, 0, 1]) for _ in shape[:-1]] + [self.rng.choice([0, 0, 0, 3, 32])]
        ends = [start + size for start, size in zip(starts, shape, strict=True)]
        outer = [end + self.rng.choice([0, 0, 1]) for end in ends[:-1]]
        last = ends[-1] + self.rng.choice([0, 1, -ends[-1] % 32, -ends[-1] % 32])
        return f"{make((*outer, last))}[{', '.join(f'{a}:{b}' for a, b in zip(starts, ends, strict=True))}]"

    def source(self, shape: Shape, dtype: str, **values: int) -> str:
        return self.around(shape, lambda whole: self.tile(whole, dtype, **values))  # type: ignore[arg-type]

    def result(self, shape: Shape, dtype: str) -> str:
        return self.around(shape, lambda whole: self.tile(whole, dtype, stored=True))

    def in_gm(self, shape: Shape, dtype: str) -> str:
        return self.around(shape, lambda whole: self.tensor(whole, dtype))


def statement(dtypes: Sequence[str], table: StatementTable = STATEMENTS) -> Callable[[Statement], Statement]:
    def register(write: Statement) -> Statement:
        table[write.__name__.strip("_")] = write, dtypes
        return write

    return register


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _narrowed(w: KernelWriter, shape: Shape) -> Shape:
    """The shape, or one that broadcasts to it. The library has the most paths for a column."""
    axis = w.rng.choice([*range(len(shape)), len(shape) - 1])
    return shape if w.rng.random() < 0.4 else _with(shape, axis, 1)


@statement(EVERY_DTYPE)
def _copy(w: KernelWriter, dtype: str) -> None:
    shape = w.shape()
    w.line(f"T.copy({w.source(shape, dtype)}, {w.result(shape, dtype)})")


@statement(EVERY_DTYPE)
def _load(w: KernelWriter, dtype: str) -> None:
    shape = w.shape()
    w.line(f"T.copy({w.in_gm(shape, dtype)}, {w.result(shape, dtype)})")


@statement(EVERY_DTYPE)
def _store(w: KernelWriter, dtype: str) -> None:
    shape = w.shape()
    w.line(f"T.copy({w.source(shape, dtype)}, {w.in_gm(shape, dtype)})")


@statement((*FLOATS, "int8", "int16", "int32"))
def _atomic(w: KernelWriter, dtype: str) -> None:
    shape = w.shape()
    w.line(
        f"T.atomic_{w.rng.choice(['add', 'max', 'min'])}({w.in_gm(shape, dtype)}, {w.source(shape, dtype)})"
    )


@statement(EVERY_DTYPE)
def _fill(w: KernelWriter, dtype: str) -> None:
    w.line(f"T.fill({w.result(w.shape(), dtype)}, {dtype == 'bool' or 3})")


@statement(EVERY_DTYPE)
def _broadcast(w: KernelWriter, dtype: str) -> None:
    shape = w.shape()
    small = _with(_narrowed(w, shape), w.rng.randrange(len(shape)), 1)
    w.line(f"T.vbrc({w.source(small, dtype)}, {w.result(shape, dtype)})")


@statement(NUMBERS)
def _arithmetic(w: KernelWriter, dtype: str) -> None:
    shape, name = w.shape(), w.rng.choice(["add", "sub", "mul", "max", "min"])
    out = w.result(shape, dtype)
    operands = [out if w.rng.random() < 0.3 else w.source(shape, dtype)]
    operands.append("3" if w.rng.random() < 0.3 else w.source(_narrowed(w, shape), dtype))
    w.line("T.v{}({}, {}, {})".format(name, *w.rng.sample(operands, 2), out))


@statement(NUMBERS)
def _divide(w: KernelWriter, dtype: str) -> None:
    shape, name = w.shape(2), w.rng.choice(["div", "div", "mod", "floordiv"])
    a, b = w.source(shape, dtype), w.source(shape, dtype, nonzero=True)
    w.line(f"T.v{name}({a}, {b}, {w.result(shape, dtype)})")


@statement(NUMBERS)
def _unary(w: KernelWriter, dtype: str) -> None:
    names = ["abs", "neg", "relu"] + ["exp", "ln", "sqrt", "rec", "floor", "tanh", "sigmoid"] * (
        dtype in FLOATS
    )
    shape = w.shape()
    w.line(f"T.v{w.rng.choice(names)}({w.source(shape, dtype, low=-4, high=4)}, {w.result(shape, dtype)})")


@statement(FLOATS)
def _erfinv(w: KernelWriter, dtype: str) -> None:
    """Of numbers that reach a little past its domain."""
    shape = w.shape()
    out = w.result(shape, dtype)
    w.line(f"T.vmul({w.source(shape, dtype, low=-21, high=21)}, 0.0499, {out})")
    w.line(f"T.verfinv({out}, {out})")


@statement((*SMALL_INTEGERS, "uint16", "uint32", "int64", "bool"))
def _bits(w: KernelWriter, dtype: str) -> None:
    shape, name = (
        w.shape(),
        w.rng.choice(["and", "or", "xor", "not"] + ["shl", "shr"] * (dtype in SMALL_INTEGERS)),
    )
    second = "" if name == "not" else ", 3" if name.startswith("sh") else f", {w.source(shape, dtype)}"
    w.line(f"T.v{name}({w.source(shape, dtype)}{second}, {w.result(shape, dtype)})")


@statement((*NUMBERS, "int64", "bool"))
def _cast(w: KernelWriter, dtype: str) -> None:
    shape, target = (
        w.shape(),
        w.rng.choice([other for other in (*NUMBERS, "int64", "bool") if other != dtype]),
    )
    rounds = dtype in FLOATS and "int" in target
    mode = w.rng.choice(["rint", "round", "floor", "ceil", "trunc"]) if rounds else "rint"
    most = 127 if "8" in dtype else w.rng.choice([20, 300, 30000] + [10**6] * dtype.endswith(("32", "64")))
    w.line(f"T.vcast({w.source(shape, dtype, low=-most, high=most)}, {w.result(shape, target)}, {mode!r})")


@statement(NUMBERS)
def _select(w: KernelWriter, dtype: str) -> None:
    shape, mode = w.shape(), w.rng.choice(["eq", "ne", "lt", "le", "gt", "ge"])
    mask = w.tile(shape, "bool", stored=w.rng.random() < 0.5)
    a, b, yes, no = (
        w.source(shape, dtype, low=-2, high=2) if not i or w.rng.random() < 0.7 else "1" for i in range(4)
    )
    w.line(f"T.vcmp({a}, {b}, {mask}, {mode!r})")
    w.line(f"T.vselect({mask}, {yes}, {no}, {w.result(shape, dtype)})")


@statement(NUMBERS)
def _reduce(w: KernelWriter, dtype: str) -> None:
    shape, name = w.shape(), w.rng.choice(["sum", "max", "min"])
    axis = w.rng.randrange(len(shape))
    source, out = w.source(shape, dtype, low=-3, high=3), w.result(_with(shape, axis, 1), dtype)
    w.line(f"T.reduce_{name}({source}, {out}, dim={axis}, clear={w.rng.random() < 0.7})")


@statement((*FLOATS, "int32"))
def _reduce_with_index(w: KernelWriter, dtype: str) -> None:
    shape, axis = w.shape(2), w.rng.randrange(2)
    mode = f"{w.rng.choice(['max', 'min'])}_with_index_{w.rng.choice(['left', 'right'])}"
    out, indices = (w.result(_with(shape, axis, 1), kind) for kind in (dtype, "int32"))
    w.line(f"T.reduce({w.source(shape, dtype, low=-3, high=3)}, {out}, {axis}, {mode!r}, indices={indices})")


@statement(NUMBERS)
def _cumsum(w: KernelWriter, dtype: str) -> None:
    shape = w.shape(2)
    source, out = w.source(shape, dtype, low=-3, high=3), w.result(shape, dtype)
    w.line(f"T.cumsum({source}, {out}, dim={w.rng.randrange(2)}, reverse={w.rng.random() < 0.3})")


@statement((*FLOATS, "int8", "int16"))
def _sort(w: KernelWriter, dtype: str) -> None:
    shape = (w.rng.choice([1, 1, 3]), w.rng.choice([1, 7, 32, 50, 64, 100, 128, 150, 200, 300, 700]))
    indices = w.result(shape, "int32") if w.rng.random() < 0.6 else None
    source, out = w.source(shape, dtype), w.result(shape, dtype)
    w.line(f"T.sort({source}, {out}, indices={indices}, descending={w.rng.random() < 0.5})")


@statement(EVERY_DTYPE)
def _transpose(w: KernelWriter, dtype: str) -> None:
    shape = w.shape()
    order = [1, 0] if len(shape) == 2 else w.rng.choice([[1, 0, 2], [0, 2, 1], [2, 1, 0]])
    w.line(
        f"T.transpose({w.source(shape, dtype)}, {w.result(tuple(shape[a] for a in order), dtype)}, {order})"
    )


@statement(NUMBERS)
def _rearrange(w: KernelWriter, dtype: str) -> None:
    rows, columns = shape = w.shape(2)
    kind, a = w.rng.choice(["flip", "gather", "interleave", "deinterleave", "concat"]), w.source(shape, dtype)
    if kind == "flip":
        w.line(f"T.flip({a}, {w.result(shape, dtype)}, {w.rng.randrange(2)})")
    elif kind == "gather":
        w.line(
            f"T.gather({a}, {w.result(shape, dtype)}, {w.source(shape, 'int32', low=0, high=columns - 1)})"
        )
    elif kind == "deinterleave":
        even, odd = w.result(shape, dtype), w.result(shape, dtype)
        w.line(f"T.deinterleave({w.source((rows, 2 * columns), dtype)}, {even}, {odd})")
    else:
        axis = ", 1" * (kind == "concat")
        w.line(f"T.{kind}({a}, {w.source(shape, dtype)}, {w.result((rows, 2 * columns), dtype)}{axis})")


@statement(("float16", "float32", "int16", "int32", "int64"))
def _arange(w: KernelWriter, dtype: str) -> None:
    w.line(f"T.arange({w.result(w.shape(2), dtype)}, [{w.rng.randint(0, 5)}, {w.rng.randint(0, 2)}], 3)")


@statement(CUBE)
def _gemm(w: KernelWriter, dtype: str) -> None:
    """Of part of each buffer, which holds other numbers beyond it."""
    sizes = [16, 20, 40, 48, 64, 96, 128] + [200, 256] * (dtype != "float32")
    rows, depth, columns = (w.rng.choice(sizes) for _ in range(3))
    rows = min(rows, 128) if columns > 96 else rows
    m, k, n = (w.rng.choice([size, w.rng.randint(1, size)]) for size in (rows, depth, columns))
    turns_a, turns_b, sums = (
        w.rng.random() < 0.3,
        w.rng.random() < 0.5,
        "int32" if dtype == "int8" else "float32",
    )
    a = w.tile((depth, rows) if turns_a else (rows, depth), dtype, space="L1", low=-3, high=3)
    b = w.tile((columns, depth) if turns_b else (depth, columns), dtype, space="L1", low=-3, high=3)
    out = w.in_gm((m, n), w.rng.choice([sums, sums, dtype]))
    w.line(f"c{a} = T.alloc_L0C({(rows, columns)}, {sums!r})")
    for starts in [True, False][: w.rng.randint(1, 2)]:
        turns = f"a_transpose={turns_a}, b_transpose={turns_b}"
        w.line(f"T.gemm({a}, {b}, c{a}, size={[m, k, n]}, initC={starts}, {turns})")
    w.line(
        w.rng.choice(
            [f"T.copy(c{a}[0:{m}, 0:{n}], {out})"] * 3 + [f"T.atomic_add({out}, c{a}[0:{m}, 0:{n}])"]
        )
    )


@statement(CUBE)
def _sliced_gemm(w: KernelWriter, dtype: str) -> None:
    """Of slices of buffers whose sizes have nothing to do with each other. Some are deep and narrow."""
    m, n = (w.rng.choice([7, 16, 21, 40, 64]) for _ in range(2))
    k = w.rng.choice([20, 32, 64, 100, 400 if m * n < 1000 else 48])
    turns_a, turns_b = w.rng.random() < 0.4, w.rng.random() < 0.4

    def operand(shape: Shape) -> str:
        starts = [w.rng.choice([0, 0, 32, 64]) for _ in shape]
        ends = [start + size for start, size in zip(starts, shape, strict=True)]
        name = w.tile(
            tuple(end + w.rng.choice([0, 5, 32]) for end in ends), dtype, space="L1", low=-3, high=3
        )
        return f"{name}[{starts[0]}:{ends[0]}, {starts[1]}:{ends[1]}]"

    a, b = operand((k, m) if turns_a else (m, k)), operand((n, k) if turns_b else (k, n))
    sums = "int32" if dtype == "int8" else "float32"
    out = w.tensor((m, n), sums)
    w.line(f"c{out} = T.alloc_L0C({(m, n)}, {sums!r})")
    w.line(f"T.gemm({a}, {b}, c{out}, initC=True, a_transpose={turns_a}, b_transpose={turns_b})")
    w.line(f"T.copy(c{out}, {out})")
