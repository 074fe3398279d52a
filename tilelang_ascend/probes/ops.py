"""A table of single ops: every statement with every dtype that it takes."""

from __future__ import annotations

import random

from tilelang_ascend.probes.case import Case
from tilelang_ascend.probes.statements import STATEMENTS, KernelWriter

_OPERANDS = 3
"""How many times a kernel has its op, each time on other operands."""


def names(chip: str) -> list[str]:
    return [f"{name} {dtype}" for name, (_, dtypes) in STATEMENTS.items() for dtype in dtypes]


def case(name: str, chip: str) -> Case:
    writer = KernelWriter(random.Random(name))
    for _ in range(_OPERANDS):
        writer.add(*name.split())
    return writer.case()
