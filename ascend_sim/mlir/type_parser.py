"""Reads types."""

from __future__ import annotations

import re
from typing import Any

from ascend_sim.mlir.affine import AffineExpr, AffineMap, Binary, Dim, Symbol
from ascend_sim.mlir.attributes import DialectAttr
from ascend_sim.mlir.ir import Source
from ascend_sim.mlir.lexer import Lexer
from ascend_sim.mlir.types import (
    FLOAT_BITS,
    FunctionType,
    MemRefType,
    OpaqueType,
    ScalarType,
    StridedLayout,
    TensorType,
    Type,
    VectorType,
)

MAX_RANK = 32
SPACES = ("zero", "gm", "cbuf", "ca", "cb", "cc", "ub", "ssbuf")

_SCALARS = {name: ScalarType(name) for name in ("index", *FLOAT_BITS)}
_INTEGER = re.compile(r"[su]?i[1-9][0-9]{0,2}")
_SIZE = re.compile(r"\s*([0-9]{1,18}|\?)\s*x")
# Types are most of the text and repeat a lot, so each spelling is read once. This finds the end of
# the usual ones without reading them.
_WHOLE_SHAPED = re.compile(r"\w+<(?:[^<>\n/-]++|<[^<>\n/-]*+>)*+>")


class TypeParser(Lexer):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.type_aliases: dict[str, Type] = {}
        self._spellings: dict[str, Type] = dict(_SCALARS)

    def attribute(self) -> Any:
        raise NotImplementedError

    def type(self) -> Type:
        token = self.token
        known = self._spellings.get(token)
        if known is not None:
            self.advance()
            return known
        if token in ("memref", "tensor", "vector"):
            whole = _WHOLE_SHAPED.match(self.text, self.start)
            if whole is None:
                return self._shaped_type()
            known = self._spellings.get(whole[0])
            if known is None:
                known = self._spellings[whole[0]] = self._shaped_type()
            else:
                self.seek(whole.end())
            return known
        if _INTEGER.fullmatch(token):
            known = self._spellings[token] = ScalarType(self.advance())
            return known
        if token == "(":
            return self.function_type()
        if token in self.type_aliases:
            return self.type_aliases[self.advance()]
        if token in ("none", "complex", "tuple") or (token[:1] == "!" and "." in token):
            self.advance()
            return OpaqueType(f"{token}<{self.skip_brackets()}>" if self.token == "<" else token)
        if token[:1] == "!":
            raise self.error(f"the type alias {token} is not defined")
        raise self.expected("a type")

    def types(self) -> list[Type]:
        return self.separated(self.type)

    def result_types(self) -> list[Type]:
        """What follows an arrow: one type, or any number in brackets."""
        return self.enclosed("(", self.type) if self.token == "(" else [self.type()]

    def function_type(self) -> FunctionType:
        if self.token != "(":
            alias = self.type_aliases.get(self.token)
            if not isinstance(alias, FunctionType):
                raise self.expected("a function type such as '(i32) -> f32'")
            self.advance()
            return alias
        start = self.start
        inputs = self.enclosed("(", self.type)
        self.expect("->")
        results = self.result_types()
        if any(isinstance(type, FunctionType) for type in (*inputs, *results)):
            raise self.unsupported("functions that take or return functions are not supported", start)
        return FunctionType(tuple(inputs), tuple(results))

    def strided_layout(self) -> StridedLayout:
        self.expect("strided", "<")
        strides = self.enclosed("[", self._size)
        offset: int | None = 0
        if self.accept(","):
            self.expect("offset", ":")
            offset = self._size()
        self.expect(">")
        return StridedLayout(tuple(strides), offset)

    def _size(self) -> int | None:
        return None if self.accept("?") else self.integer()

    def _shaped_type(self) -> Type:
        start = self.start
        kind = self.advance()
        if self.token != "<":
            raise self.expected("'<'")
        shape: list[int | None] = []
        offset = self.end
        while size := _SIZE.match(self.text, offset):
            shape.append(None if size[1] == "?" else int(size[1]))
            offset = size.end()
        if len(shape) > MAX_RANK:
            raise self.unsupported(f"a type may have at most {MAX_RANK} dimensions", start)
        opener = self.start
        self.seek(offset)
        if self.token == "*" and not shape:
            self.seek(opener)
            return OpaqueType(f"{kind}<{self.skip_brackets()}>")
        self.enter()
        element = self.type()
        extras = self.separated(self.attribute) if self.accept(",") else []
        self.depth -= 1
        self.expect(">")
        if not isinstance(element, ScalarType):
            raise self.unsupported(f"the elements of a {kind} must be integers or floats", start)
        if kind == "memref":
            return self._memref(tuple(shape), element, extras, start)
        if extras:
            raise self.unsupported(f"a {kind} with an encoding is not supported", start)
        if kind == "vector" and not all(shape):
            raise self.error("the sizes of a vector must be positive constants", start)
        return (TensorType if kind == "tensor" else VectorType)(tuple(shape), element)

    def _memref(
        self, shape: tuple[int | None, ...], element: ScalarType, extras: list[Any], start: int
    ) -> MemRefType:
        layout = extras.pop(0) if extras and isinstance(extras[0], StridedLayout | AffineMap) else None
        if isinstance(layout, AffineMap):
            if layout == AffineMap.of_dims(len(shape), range(len(shape))):
                layout = None
            elif (layout := _as_strided(layout)) is None:
                raise self.unsupported("only strided layouts are supported", start)
        if layout is not None and len(layout.strides) != len(shape):
            raise self.error(f"this memref has {len(shape)} sizes but {len(layout.strides)} strides", start)
        if len(extras) > 1:
            raise self.error("a memref takes a layout and then one memory space", start)
        space = extras[0] if extras else None
        if type(space) is not bool and isinstance(space, int) and 0 <= space < len(SPACES):
            return MemRefType(shape, element, layout, SPACES[space] if space else None)
        if space is None or (isinstance(space, DialectAttr) and space.name == "hivm.address_space"):
            return MemRefType(shape, element, layout, space and str(space))
        raise self.unsupported("the memory space must be a #hivm.address_space", start)


def _as_strided(layout: AffineMap) -> StridedLayout | None:
    """The strides of a map such as `(d0, d1)[s0] -> (d0 * 8 + d1 + s0)`, if it has that form."""
    if len(layout.results) != 1:
        return None
    strides: list[int | None] = [0] * layout.num_dims
    offset: int | None = 0
    terms: list[AffineExpr] = [layout.results[0]]
    while terms:
        match terms.pop():
            case Binary("+", lhs, rhs):
                terms += [lhs, rhs]
            case int(constant):
                offset = None if offset is None else offset + constant
            case Symbol():
                offset = None
            case Dim(axis) if strides[axis] == 0:
                strides[axis] = 1
            case Binary("*", Dim(axis), int() | Symbol() as step) if strides[axis] == 0:
                strides[axis] = step if isinstance(step, int) else None
            case _:
                return None
    return StridedLayout(tuple(strides), offset)
