"""A table of single ops: every statement with every dtype that it takes."""

from __future__ import annotations

import random

from tilelang_ascend.probes.case import Case
from tilelang_ascend.probes.recipes import RECIPES
from tilelang_ascend.probes.statements import STATEMENTS, KernelWriter

_TABLE = STATEMENTS | RECIPES
_OPERANDS = 3
"""How many times a kernel has its op, each time on other operands."""


def names(chip: str) -> list[str]:
    return [f"{name} {dtype}" for name, (_, dtypes) in _TABLE.items() for dtype in dtypes]


def case(name: str, chip: str) -> Case:
    writer, (kind, dtype) = KernelWriter(random.Random(name)), name.split()
    for _ in range(_OPERANDS):
        writer.add(kind, dtype, _TABLE)
    return writer.case()
