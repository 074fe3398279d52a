"""Matrix products with no schedule, of awkward sizes, dtypes and transposes."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from tilelang_ascend.probes.case import Case, numpy_dtype

_DTYPES = [
    *[("float16", "float32", "float16")] * 2,
    ("float16", "float32", "float32"),
    ("bfloat16", "float32", "bfloat16"),
    ("float32", "float32", "float32"),
    ("int8", "int32", "int32"),
    ("int8", "int32", "int8"),
]
"""Of the operands, the sums and the result."""
_MOST_PRODUCTS = 5 * 10**8
# Two sizes at which the scheduler's tiles and the library's once went wrong together.
_KNOWN = [(900, 1000, 512, False, False), (1100, 2000, 128, False, True)]


def _size(rng: random.Random) -> int:
    near_a_tile = rng.choice([16, 32, 64, 128, 256, 512, 1024]) + rng.choice([-9, -1, 0, 1, 8, 16])
    return rng.choice([rng.randint(2, 40), rng.randint(41, 400), rng.randint(401, 2100), near_a_tile])


def case(name: str, chip: str) -> Case:
    from tvm import te

    rng = random.Random(number := int(name))
    dtype, sum_dtype, result_dtype = _DTYPES[0] if number < len(_KNOWN) else rng.choice(_DTYPES)
    m = n = k = _MOST_PRODUCTS
    while m * n * k > _MOST_PRODUCTS:
        m, n, k, turns_a, turns_b = _size(rng), _size(rng), _size(rng), rng.random() < 0.4, rng.random() < 0.5
    if number < len(_KNOWN):
        m, n, k, turns_a, turns_b = _KNOWN[number]
    batch = (rng.randint(2, 3),) if m * n * k < 10**7 and rng.random() < 0.2 else ()
    shapes = [(*batch, *((k, m) if turns_a else (m, k))), (*batch, *((n, k) if turns_b else (k, n)))]
    a, b = (te.placeholder(shape, dtype, name=letter) for shape, letter in zip(shapes, "AB", strict=True))
    depth = te.reduce_axis((0, k), "k")

    def product(*at: Any) -> Any:
        *outer, i, j = at
        left, right = (
            a[(*outer, *((depth, i) if turns_a else (i, depth)))],
            b[(*outer, *((j, depth) if turns_b else (depth, j)))],
        )
        return te.sum(left.astype(sum_dtype) * right.astype(sum_dtype), depth)

    result = sums = te.compute((*batch, m, n), product, name="sums")
    if result_dtype != sum_dtype:
        result = te.compute(sums.shape, lambda *at: sums[at].astype(result_dtype), name="C")
    # Small integers have exact sums in any order.
    arrays = [
        np.random.default_rng(number).integers(-4, 5, shape).astype(numpy_dtype(dtype)) for shape in shapes
    ]
    description = f"{dtype} {shapes[0]}{'.T' * turns_a} @ {shapes[1]}{'.T' * turns_b} to {result_dtype}"
    return Case(te.create_prim_func([a, b, result]), arrays, [-1], tolerance=0, description=description)
