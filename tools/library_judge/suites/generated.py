"""Random kernels. A third have the tests' loops and branches, and the rest are two awkward ops.

Those from 100000 to 199999 have `while`, `break`, `continue` and `return` too.
"""

from __future__ import annotations

import contextlib
import importlib
import random
import sys
from pathlib import Path

from ascend_sim.chips import get_chip
from tilelang_ascend.probes.case import Case
from tilelang_ascend.probes.statements import STATEMENTS, KernelWriter

_WRITERS = ("VectorWriter", None, None, "CubeWriter", None, None, "MixedWriter", None, None)
JUMPING = range(100_000, 200_000)
_JUMPING_WRITERS = ("JumpingVectorWriter", "JumpingCubeWriter", "JumpingMixedWriter")
_MOST_BLOCKS, _MOST_LINES = 2, 45
_IN_REGISTERS = ("cumsum", "sort")
"""The 950's library does these with register instructions, so a kernel with one would not be judged."""
_ONLY_IN_OPS = ("erfinv", "sliced_gemm")
"""One more statement to draw from would change the kernel that each number stands for."""


def case(name: str, chip: str) -> Case:
    rng = random.Random(int(name))
    writers = _JUMPING_WRITERS if int(name) in JUMPING else _WRITERS
    writer = writers[int(name) % len(writers)]
    return _of_the_tests(writer, rng) if writer else _of_single_ops(rng, chip)


def _of_single_ops(rng: random.Random, chip: str) -> Case:
    writer = KernelWriter(rng)
    left_out = ("gemm", *_ONLY_IN_OPS, *(_IN_REGISTERS if get_chip(chip).family == "950" else ()))
    on_vectors = [name for name in STATEMENTS if name not in left_out]
    for name in ["gemm"] * 2 if rng.random() < 0.2 else rng.sample(on_vectors, 2):
        writer.add(name, rng.choice(STATEMENTS[name][1]))
    return writer.case()


def _of_the_tests(name: str, rng: random.Random) -> Case:
    """A short one whose values stay small integers, which any order of summing gives exactly."""
    tests = Path(__file__).parents[3] / "tests"
    sys.path += [folder for folder in (str(tests), str(tests / "compiler")) if folder not in sys.path]
    generator, plans = importlib.import_module("random_kernels"), importlib.import_module("plans")
    while True:
        writer = getattr(generator, name)(rng)
        writer.blocks = min(writer.blocks, _MOST_BLOCKS)
        written = writer.write()
        if written.source.count("\n") > _MOST_LINES:
            continue
        with contextlib.suppress(generator.OutOfRange):
            written.expected()
            configs = rng.choice([None, None, plans.NO_OPTIMIZER, plans.NO_AUTO_BUFFERS])
            source = f"{written.source}# n = {written.arguments[0]}\n"
            return Case(source, written.arguments, pass_configs=configs, tolerance=0)
