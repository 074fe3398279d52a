"""The A2's vector arithmetic, comparisons and selection."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tools.library_judge.instructions.lanes import (
    Lanes,
    Operand,
    apply,
    lanes_of,
    one_source,
    read,
    two_sources,
    unmasked,
)
from tools.library_judge.instructions.table import TYPE, field, instruction, scalar
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import U8, dense
from tools.library_judge.verdict import NotJudged

DType = np.dtype[Any]

_BINARY: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
}
# The chip approximates the functions. These are rounded once, from float64.
_UNARY: dict[str, Callable[..., Any]] = {
    "ABS": np.abs,
    "NOT": np.invert,
    "RELU": lambda x: np.maximum(x, x.dtype.type(0)),
    "SQRT": np.sqrt,
    "EXP": lambda x: np.exp(x.astype("f8")),
    "LN": lambda x: np.log(x.astype("f8")),
    "REC": lambda x: 1 / x.astype("f8"),
    "RSQRT": lambda x: 1 / np.sqrt(x.astype("f8")),
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def _map(core: Core, dtype: DType, function: Callable[..., Any], dst: int, src: int, config: int) -> None:
    to, source = one_source(config)
    lanes = lanes_of(core, dtype.itemsize, config)
    apply(core, lanes, function, Operand(dst, dtype, *to), [Operand(src, dtype, *source)])


def _operands(dtype: DType, config: int, *addresses: int) -> list[Operand]:
    return [Operand(at, dtype, *strides) for at, strides in zip(addresses, two_sources(config), strict=True)]


@instruction(f"V({'|'.join(_BINARY)}).{TYPE}")
def _binary(name: str, dtype: DType, core: Core, dst: int, left: int, right: int, config: int) -> None:
    result, *sources = _operands(dtype, config, dst, left, right)
    apply(core, lanes_of(core, dtype.itemsize, config), _BINARY[name], result, sources)


@instruction(f"V(ADD|MUL|MAX|MIN)S.{TYPE}")
def _with_scalar(name: str, dtype: DType, core: Core, dst: int, src: int, word: int, config: int) -> None:
    _map(core, dtype, lambda x: _BINARY[name](x, scalar(word, dtype)), dst, src, config)


@instruction(f"V({'|'.join(_UNARY)}).{TYPE}")
def _unary(name: str, dtype: DType, core: Core, dst: int, src: int, config: int) -> None:
    _map(core, dtype, _UNARY[name], dst, src, config)


@instruction(f"VSH(L|R).{TYPE}")
def _shift(
    way: str, dtype: DType, core: Core, dst: int, src: int, by: int, config: int, rounds: int = 0
) -> None:
    if rounds or (by := field(by, 0, 32)) > 8 * dtype.itemsize:
        raise NotJudged("a shift that rounds, or by more than the element's width, is not modelled")
    shift = np.left_shift if way == "L" else np.right_shift
    _map(core, dtype, lambda x: shift(x.astype("i8"), by).astype(dtype), dst, src, config)


@instruction(f"MOVEV.{TYPE}")
def _fill(dtype: DType, core: Core, dst: int, word: int, config: int) -> None:
    result = Operand(dst, dtype, *one_source(config)[0])
    apply(core, lanes_of(core, dtype.itemsize, config), lambda: scalar(word, dtype), result, [])


def _whole_repeats(core: Core, dtype: DType, config: int) -> Lanes:
    """A comparison ignores the mask, and writes a bit for every lane of its repeats."""
    lanes = lanes_of(core, dtype.itemsize, config)
    return unmasked(lanes.width, lanes.repeats)


def _write_bits(core: Core, dst: int, bits: np.ndarray) -> None:
    core.require_aligned(dst)
    core.ub.write(dense(dst, (len(bits) // 8,)), np.packbits(bits, bitorder="little"))


@instruction(f"VCMPV.({'|'.join(_COMPARISONS)}).{TYPE}")
def _compare(name: str, dtype: DType, core: Core, dst: int, left: int, right: int, config: int) -> None:
    lanes = _whole_repeats(core, dtype, config)
    values = [read(core, lanes, source) for source in _operands(dtype, config, dst, left, right)[1:]]
    _write_bits(core, dst, _COMPARISONS[name](*values))


@instruction(f"VCMPVS.({'|'.join(_COMPARISONS)}).{TYPE}")
def _compare_scalar(name: str, dtype: DType, core: Core, dst: int, src: int, word: int, config: int) -> None:
    values = read(core, _whole_repeats(core, dtype, config), Operand(src, dtype, *one_source(config)[1]))
    _write_bits(core, dst, _COMPARISONS[name](values, scalar(word, dtype)))


@instruction("SET.CMPMASK")
def _set_compare_mask(core: Core, src: int) -> None:
    core.require_aligned(src)
    core.registers["CMPMASK"] = core.ub.read(dense(src, (16,))).copy()


def read_bits(core: Core, address: int, positions: np.ndarray) -> np.ndarray:
    core.require_aligned(address)
    return (core.ub.take(U8, address + positions // 8) >> positions % 8 & 1).astype(bool)


@instruction(f"VSEL.{TYPE}.1")
def _select(dtype: DType, core: Core, dst: int, yes: int, second: int, config: int) -> None:
    """CMPMASK holds the bits of every repeat in mode 0, the other value in 1, the bits' address in 2."""
    mode, held = field(config, 48, 2), core.register("CMPMASK")
    lanes = lanes_of(core, dtype.itemsize, config)
    result, *sources = _operands(dtype, config, dst, yes, second)
    positions = np.flatnonzero(lanes.on())
    if mode == 1:
        bits = read_bits(core, second, positions)
        apply(core, lanes, lambda x, bit: np.where(bit, x, held.view(dtype)[0]), result, sources[:1], [bits])
        return
    if mode == 0:
        bits = np.unpackbits(held, bitorder="little")[positions % lanes.width]
    else:
        bits = read_bits(core, int(held.view("u4")[0]), positions)
    apply(core, lanes, lambda x, y, bit: np.where(bit, x, y), result, sources, [bits])
