"""Statements that the compiler makes of many ops: long sorts, packed weights, wide integers and Philox."""

from __future__ import annotations

import functools

from tilelang_ascend.probes.statements import KernelWriter, StatementTable, statement

RECIPES: StatementTable = {}
_recipe = functools.partial(statement, table=RECIPES)
_HUGE = 2**62


@_recipe(("float16", "float32", "bfloat16", "uint8", "int32", "uint32"))
def _topk(w: KernelWriter, dtype: str) -> None:
    """Of rows that are sorted whole, that are cut into groups, and that are too long for either."""
    length, k = w.rng.choice([(50, 1), (200, 8), (2500, 20), (4099, 64), (9000, 1000)])
    rows = w.rng.choice([1, 3]) if length < 3000 else 1
    out, indices = w.result((rows, k), dtype), w.result((rows, k), "int32")
    w.line(f"T.topk({w.source((rows, length), dtype)}, {out}, {indices}, largest={w.rng.random() < 0.6})")


@_recipe(("float16", "float32"))
def _long_sort(w: KernelWriter, dtype: str) -> None:
    shape = (w.rng.choice([6500, 8192, 9001]),)
    values, indices = w.tile(shape, dtype, stored=True), w.tile(shape, "int32", stored=True)
    w.line(f"T.sort({values}, {values}, {indices}, descending={w.rng.random() < 0.5})")


def _in_lanes(w: KernelWriter, rows: int, columns: int, dtype: str, value: str) -> None:
    out = w.tile((rows + 1, columns + w.rng.choice([0, 5, 32])), dtype, stored=True)
    w.line(f"for i, j in T.Parallel({rows}, {columns}):")
    w.line(f"    {out}[i, j] = {value}")


@_recipe(("uint8", "float16", "float32"))
def _repeat(w: KernelWriter, dtype: str) -> None:
    for index in ("i, {} + j // {}", "{} + i // {}, j", "i, {} + j % ({} * 32)"):
        rows, columns = w.rng.choice([(1, 700), (5, 131), (18, 256)])
        start, times = w.rng.choice([0, 0, 3]), w.rng.choice([2, 3, 4, 8, 16, 32, 64, 100])
        source = w.tile((rows + 3, columns + 3), dtype)
        _in_lanes(w, rows, columns, dtype, f"{source}[{index.format(start, times)}]")


@_recipe(("float16", "int32"))
def _column(w: KernelWriter, dtype: str) -> None:
    rows, columns = w.rng.choice([32, 45, 256]), w.rng.choice([2, 19, 64])
    source, out = w.tile((rows, columns), dtype), w.result((rows,), dtype)
    w.line(f"T.copy({source}[:, {w.rng.randrange(columns)}], {out})")


@_recipe(("uint8", "int8", "int32"))
def _unpack(w: KernelWriter, dtype: str) -> None:
    rows, columns = w.rng.choice([(1, 700), (5, 131), (18, 256)])
    size, bits = w.rng.choice([2, 4, 4]), 32 if dtype == "int32" else 8
    packed = w.tile((rows, columns), dtype, low=-(2 ** (bits - 1)), high=2 ** (bits - 1) - 1)
    field = f"({packed}[i, j // {bits // size}] >> ({size} * (j % {bits // size}))) & {2**size - 1}"
    scale = w.tile((rows, 7), "float16")
    _in_lanes(w, rows, columns, "float16", f"(({field}) - 2) * {scale}[i, j // 128]")


@_recipe(("int16", "uint16", "int32", "uint32", "int64", "uint64"))
def _integers(w: KernelWriter, dtype: str) -> None:
    most = min(2 ** (int(dtype[-2:]) - dtype.startswith("int")) - 1, 2 * _HUGE - 2)
    for name in w.rng.sample(["add", "sub", "mul", "mulhi", "max", "min", "shl", "shr"], 2):
        shape = w.rng.choice([(1, 200), (3, 13), (17, 33), (2, 3, 40), (40, 1)])
        limits = {"low": -2, "high": 66} if name.startswith("sh") else {"low": -most, "high": most}
        second = w.source(shape, dtype, **limits) if w.rng.random() < 0.7 else "13"
        w.line(
            f"T.v{name}({w.source(shape, dtype, low=-most, high=most)}, {second}, {w.result(shape, dtype)})"
        )


@_recipe(("uint16", "uint32", "uint64"))
def _unsigned_cast(w: KernelWriter, dtype: str) -> None:
    shape, most = w.shape(2), min(2 ** int(dtype[-2:]) - 1, 2 * _HUGE - 2)
    w.line(f"T.vcast({w.source(shape, dtype, high=most)}, {w.result(shape, 'float32')})")
    reals = w.source(shape, "float32", low=-9, high=min(most, _HUGE // 8) + 99)
    w.line(f"T.vcast({reals}, {w.result(shape, dtype)})")


@_recipe(("float32",))
def _rand(w: KernelWriter, dtype: str) -> None:
    rows, columns = w.shape(2)
    _in_lanes(w, rows, columns, dtype, f"T.rand({w.rng.getrandbits(64)}, i * 1000 + j)")
