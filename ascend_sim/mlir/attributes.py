"""MLIR attributes. Each is, or subclasses, the plain Python value that one would expect.

| MLIR                                   | Python                                    |
|----------------------------------------|-------------------------------------------|
| a unit attribute, `true`, `false`      | `True`, `True`, `False`                   |
| `2 : i32`, `1.0 : f16`                 | `IntAttr` (an int), `FloatAttr` (a float) |
| `"text"`, `@name`                      | `str`, `SymbolRef` (a str, without the @) |
| `[a, b]`, `array<i64: 1, 2>`           | `tuple`                                   |
| `{a = 1}`                              | `dict`                                    |
| `#hivm.pipe<PIPE_V>`, `#hacc.target<"X">` | `DialectAttr` (a str: "PIPE_V", "X")   |
| `dense<...> : tensor<...>`             | `DenseAttr`                               |
| `affine_map<...>`, `affine_set<...>`   | `AffineMap`, `IntegerSet`                 |
| a type                                 | `Type`                                    |

As in MLIR's generic form, the predicates of `arith.cmpi` and `arith.cmpf` are numbers: they index
`CMPI_PREDICATES` and `CMPF_PREDICATES`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ascend_sim.mlir.types import F64, I64, ShapedType, Type

CMPI_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
CMPF_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)


class IntAttr(int):
    """An integer as written (so `255 : i8` is 255), with its type."""

    type: Type

    def __new__(cls, value: int, type: Type = I64) -> IntAttr:
        self = super().__new__(cls, value)
        self.type = type
        return self


class FloatAttr(float):
    """A float, not yet rounded to its type. Hexadecimal bit patterns are decoded."""

    type: Type

    def __new__(cls, value: float, type: Type = F64) -> FloatAttr:
        self = super().__new__(cls, value)
        self.type = type
        return self


class SymbolRef(str):
    """The name in `@name`."""

    __slots__ = ()


class DialectAttr(str):
    """`#name<body>`. It equals its body, so an enum compares as its word: `attr == "PIPE_V"`.

    A body of the form `key = value, ...` also fills `params`. So does a DLTI spec, whose entries
    become a dict: `attrs["dlti.target_system_spec"].params["NPU"].params["UB_SIZE"]`.
    """

    name: str
    params: dict[str, Any]

    def __new__(cls, body: str, name: str = "", params: dict[str, Any] | None = None) -> DialectAttr:
        self = super().__new__(cls, body)
        self.name = name
        self.params = params or {}
        return self

    def __repr__(self) -> str:
        return f"#{self.name}<{self!s}>"


@dataclass(frozen=True, slots=True)
class DenseAttr:
    """The elements of a constant in row-major order; a single one stands for all (a splat)."""

    values: tuple[int | float, ...]
    type: ShapedType
