"""MLIR types. All are immutable, hashable and compared by value; `str` gives MLIR's spelling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

#: MLIR's marker for "an operand gives this" in `static_offsets`, `static_sizes` and the like.
#: Types use None instead.
DYNAMIC = -(2**63)

Shape = tuple[int | None, ...]

FLOAT_BITS = {
    "f16": 16,
    "bf16": 16,
    "f32": 32,
    "tf32": 32,
    "f64": 64,
    "f80": 80,
    "f128": 128,
    "f8E4M3": 8,
    "f8E4M3FN": 8,
    "f8E4M3FNUZ": 8,
    "f8E4M3B11FNUZ": 8,
    "f8E5M2": 8,
    "f8E5M2FNUZ": 8,
    "f8E8M0FNU": 8,
    "f4E2M1FN": 4,
}


class Type:
    """The base of all types."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, slots=True, repr=False)
class ScalarType(Type):
    """An integer, float or `index` type, known by its name: "i32", "ui8", "bf16", "index"."""

    name: str

    @property
    def is_float(self) -> bool:
        return self.name in FLOAT_BITS

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("ui")

    @property
    def bits(self) -> int:
        if self.name == "index":
            return 64
        return FLOAT_BITS.get(self.name) or int(self.name.lstrip("sui"))

    def __str__(self) -> str:
        return self.name


INDEX = ScalarType("index")
I1 = ScalarType("i1")
I32 = ScalarType("i32")
I64 = ScalarType("i64")
F64 = ScalarType("f64")


def _dim(size: int | None) -> str:
    return "?" if size is None else str(size)


@dataclass(frozen=True, slots=True, repr=False)
class StridedLayout:
    """`strided<[8, 1], offset: ?>`, in elements; None is dynamic."""

    strides: Shape
    offset: int | None = 0

    def __repr__(self) -> str:
        offset = "" if self.offset == 0 else f", offset: {_dim(self.offset)}"
        return f"strided<[{', '.join(map(_dim, self.strides))}]{offset}>"


@dataclass(frozen=True, slots=True, repr=False)
class ShapedType(Type):
    """What memrefs, tensors and vectors share. A dynamic size is None."""

    shape: Shape
    element: ScalarType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    def _body(self) -> str:
        return "".join(f"{_dim(size)}x" for size in self.shape) + str(self.element)


@dataclass(frozen=True, slots=True, repr=False)
class TensorType(ShapedType):
    def __str__(self) -> str:
        return f"tensor<{self._body()}>"


@dataclass(frozen=True, slots=True, repr=False)
class VectorType(ShapedType):
    def __str__(self) -> str:
        return f"vector<{self._body()}>"


@dataclass(frozen=True, slots=True, repr=False)
class MemRefType(ShapedType):
    """A memref. `layout` is None when row-major; an affine-map layout is read as a strided one.

    `space` is the word in `#hivm.address_space<...>` ("gm", "ub", "cbuf", "ca", "cb", "cc"), or
    None when the text gives none.
    """

    layout: StridedLayout | None = None
    space: str | None = None

    @property
    def strides(self) -> Shape:
        if self.layout is not None:
            return self.layout.strides
        strides: list[int | None] = []
        step: int | None = 1
        for size in reversed(self.shape):
            strides.append(step)
            step = None if step is None or size is None else step * size
        return tuple(reversed(strides))

    @property
    def offset(self) -> int | None:
        return 0 if self.layout is None else self.layout.offset

    def __str__(self) -> str:
        layout = "" if self.layout is None else f", {self.layout!r}"
        space = "" if self.space is None else f", #hivm.address_space<{self.space}>"
        return f"memref<{self._body()}{layout}{space}>"


@dataclass(frozen=True, slots=True, repr=False)
class FunctionType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({join(self.inputs)}) -> ({join(self.results)})"


@dataclass(frozen=True, slots=True, repr=False)
class OpaqueType(Type):
    """Any other type, kept as text: `!llvm.ptr`, `none`, an unranked memref."""

    text: str

    def __str__(self) -> str:
        return self.text


def join(items: Any) -> str:
    return ", ".join(map(str, items))
