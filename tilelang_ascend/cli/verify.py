"""`--verify`: runs a program before and after compiling, on the same random data, and compares."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import ir, tirx

import ascend_sim
from ascend_sim.api import signature
from ascend_sim.chips import Chip
from ascend_sim.comparison import MismatchError, compare
from ascend_sim.dtypes import Array, dtype_of
from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.cli.compile import CommandError
from tilelang_ascend.frontends.hfusion.cpu import CpuProgram, shape_for
from tilelang_ascend.frontends.hfusion.graph import TensorGraph
from tilelang_ascend.runtime.kernel import Kernel
from tilelang_ascend.runtime.program import Program
from tilelang_ascend.runtime.sizes import evaluate
from tilelang_ascend.tile_ir.numbers import constant, numpy_type

#: Run-time sizes. Reshapes can divide them in many ways, and tiles in few.
_SIZES = (120, 72, 24)
#: What is tried in their place, until the function's requirements hold.
_OTHER_SIZES = (*_SIZES, 12, 6, 4, 3, 2, 1)
_MOST_TRIALS = 10_000
_UNSIZED_ELEMENTS = 1 << 20
# Ranges for floats and for integers, from the widest. The narrower ones suit logarithms and indices.
_RANGES = (((-1.0, 1.0), (1, 10)), ((0.1, 1.0), (0, 2)), ((1.0, 2.0), (1, 2)))

Run = Callable[[list[Any]], Sequence[Any]]
#: A shape and a dtype. A scalar has None for a shape, or the value that an integer must have.
Parameter = tuple[Any, np.dtype[Any]]


class NoDataError(CommandError):
    """The input itself does not run, so there is nothing to compare with."""


def _random(parameters: Sequence[Parameter], ranges: Any) -> list[Any]:
    rng, values = np.random.default_rng(0), []
    (low, high), (least, most) = ranges
    value: Any
    for shape, dtype in parameters:
        number, shape = (shape, None) if isinstance(shape, int) else (_SIZES[-1], shape)
        if dtype.kind in "iu":
            value = rng.integers(least, most, shape or ()) if shape is not None else np.array(number)
        else:
            value = (
                rng.random(shape or ()) < 0.5 if dtype.kind == "b" else rng.uniform(low, high, shape or ())
            )
        array = np.array(value).astype(dtype)
        values.append(array.item() if shape is None else array)
    return values


def _outcome(run: Run, inputs: Sequence[Any]) -> list[Array]:
    """The results, and then the array arguments, which may have been written."""
    copies = [np.array(value) if isinstance(value, np.ndarray) else value for value in inputs]
    results = run(copies)
    return [np.asarray(each) for each in (*results, *(x for x in copies if isinstance(x, np.ndarray)))]


def _inputs_for(reference: Run, parameters: Sequence[Parameter]) -> tuple[list[Any], list[Array]]:
    """The first random inputs that the program takes, and if possible ones that give it no NaN."""
    found, fault = [], None
    for ranges in _RANGES:
        inputs = _random(parameters, ranges)
        try:
            expected = _outcome(reference, inputs)
        except (ascend_sim.KernelFault, ascend_sim.UnsupportedError) as error:
            fault = fault or error
            continue
        if all(np.isfinite(array.astype(np.float64)).all() for array in expected):
            return inputs, expected
        found.append((inputs, expected))
    if not found:
        raise NoDataError(f"--verify found no random data that the input runs on:\n{fault}")
    return found[0]


def _compare(name: str, text: str, expected: Sequence[Array], actual: Sequence[Array]) -> None:
    try:
        worst = compare(name, text, expected, actual)
    except MismatchError as error:
        raise CommandError(f"--verify: {error}") from None
    print(f"verified {name}: the largest relative difference is {worst:.2g}", file=sys.stderr)


def _sizes(graph: TensorGraph) -> dict[ir.Var, ir.Expr]:
    shapes = [size for param in graph.arguments if tirx.is_buffer_var(param) for size in param.ty.shape]
    symbols = dict.fromkeys(size for size in shapes if isinstance(size, ir.Var))
    numbers = dict(zip(symbols, itertools.cycle(_SIZES), strict=False))
    numbers |= {param: _SIZES[-1] for param in graph.arguments if not tirx.is_buffer_var(param)}
    tests = [each.holds for each in graph.interface.requirements if variables(each.holds) <= set(numbers)]
    free = [var for var in numbers if var in variables(tests)]
    # A 0 keeps the default, and the trials that change least come first.
    trials = itertools.islice(itertools.product(range(len(_OTHER_SIZES) + 1), repeat=len(free)), _MOST_TRIALS)

    def sizes_for(trial: Sequence[int]) -> dict[ir.Var, ir.Expr]:
        chosen = numbers | {var: _OTHER_SIZES[n - 1] for var, n in zip(free, trial, strict=False) if n}
        return {var: constant(number, tile_ir.dtype_of(var)) for var, number in chosen.items()}

    def suits(sizes: dict[ir.Var, ir.Expr]) -> bool:
        return all(tile_ir.const_int(tile_ir.simplify(tile_ir.substitute(test, sizes))) for test in tests)

    return next(filter(suits, map(sizes_for, sorted(trials, key=sum))), sizes_for(()))


def parameters_of(graph: TensorGraph, params: Sequence[ir.Var]) -> list[Parameter]:
    sizes = _sizes(graph)
    return [
        (
            shape_for(x, sizes) if tirx.is_buffer_var(x) else tile_ir.const_int(sizes[x]),
            numpy_type(tile_ir.dtype_of(x)),
        )
        for x in params
    ]


def _as_written(text: str, filename: str, graph: TensorGraph) -> tuple[list[Any], list[Array]]:
    def run(inputs: list[Any]) -> Sequence[Any]:
        return ascend_sim.run(text, *inputs, entry=graph.name, block_dim=1, filename=filename).outputs

    return _inputs_for(run, parameters_of(graph, graph.arguments))


def compiled(text: str, filename: str, graph: TensorGraph, hivm: str) -> None:
    def run(inputs: list[Any]) -> Sequence[Any]:
        results = [np.zeros(shape or (), dtype) for shape, dtype in parameters_of(graph, graph.results)]
        ascend_sim.run(hivm, *inputs, *results, entry=graph.name, filename="the output")
        return results

    inputs, expected = _as_written(text, filename, graph)
    _compare(f"@{graph.name}", text, expected, _outcome(run, inputs))


def on_cpu(text: str, filename: str, program: CpuProgram) -> None:
    inputs, expected = _as_written(text, filename, program.graph)
    _compare(f"@{program.graph.name}", text, expected, _outcome(lambda values: program(*values), inputs))


def in_place(text: str, filename: str, hivm: str, chip: str, block_dim: int | None) -> None:
    """For kernels on memrefs. One that does not declare an array's size gets a large array."""

    def runner(source: str, name: str) -> Run:
        return lambda inputs: (
            ascend_sim.run(source, *inputs, chip=chip, block_dim=block_dim, filename=name).outputs
        )

    parameters: list[Parameter] = []
    for _, dtype, shape in signature(text, filename=filename):
        sizes = shape and [size or (_UNSIZED_ELEMENTS if len(shape) == 1 else _SIZES[0]) for size in shape]
        parameters.append((sizes, dtype_of(dtype).storage))
    inputs, expected = _inputs_for(runner(text, filename), parameters)
    _compare(filename, text, expected, _outcome(runner(hivm, "the output"), inputs))


def kernels(as_written: Program, program: Program, chip: Chip) -> None:
    """A Python kernel before and after the optimiser, the memory plan and the flags."""
    entry = program.entry
    sizes = dict(zip(entry.symbols, itertools.cycle(_SIZES), strict=False))
    sizes |= {parameter.name: _SIZES[-1] for parameter in entry.parameters if parameter.shape is None}
    parameters: list[Parameter] = [
        (each.shape and [evaluate(size, sizes) for size in each.shape], numpy_type(each.dtype))
        for each in entry.parameters
    ]

    def runner(each: Program) -> Run:
        return lambda inputs: Kernel(each, chip)(*inputs) or ()

    inputs, expected = _inputs_for(runner(as_written), parameters)
    _compare(entry.name, program.hivm, expected, _outcome(runner(program), inputs))
