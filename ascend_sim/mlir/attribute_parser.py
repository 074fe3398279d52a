"""Reads attributes and locations."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from ascend_sim.dtypes import dtype_of
from ascend_sim.mlir import affine_parser
from ascend_sim.mlir.attributes import DenseAttr, DialectAttr, FloatAttr, IntAttr, SymbolRef
from ascend_sim.mlir.enums import ENUMS
from ascend_sim.mlir.ir import NO_LOC, Loc, Position, Source
from ascend_sim.mlir.lexer import DIGITS
from ascend_sim.mlir.type_parser import TypeParser
from ascend_sim.mlir.types import F64, I64, ScalarType, ShapedType, Type

_PARAMETER = re.compile(r"\w+\s*=")
# A number as written: its value, whether it was hexadecimal, and where it stands.
_Literal = tuple[int | float, bool, int]


class AttributeParser(TypeParser):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.aliases: dict[str, Any] = {}

    def attribute(self) -> Any:
        token = self.token
        first = token[:1]
        if first in DIGITS or first == "-":
            literal = self._literal()
            if self.accept(":"):
                return self._number(literal, self.type())
            return self._number(literal, F64 if isinstance(literal[0], float) else I64)
        if first == "#":
            return self._dialect_attribute()
        if first == '"':
            text = self.string()
            if self.accept(":"):
                self.type()
            return text
        if first == "@":
            return self.symbol()
        if first == "[":
            return tuple(self.enclosed("[", self.attribute))
        if first == "{":
            return self.attribute_dict()
        if token in ("true", "false", "unit"):
            return self.advance() != "false"
        if token == "strided":
            return self.strided_layout()
        if token == "loc":
            return self.location()
        if self.accept("affine_map"):
            return affine_parser.read_map(self)
        if self.accept("affine_set"):
            return affine_parser.read_set(self)
        if self.accept("array"):
            return self._dense_array()
        if token in ("dense", "dense_resource"):
            return self.dense()
        if not (self.at_word() or first in ("!", "(")):
            raise self.expected("an attribute")
        return self.type()

    def attribute_dict(self) -> dict[str, Any]:
        entries: dict[str, Any] = {}

        def entry() -> None:
            start = self.start
            name = self.string() if self.at_string() else self.word("an attribute's name")
            if name in entries:
                raise self.error(f"the attribute '{name}' is given twice", start)
            entries[name] = self.attribute() if self.accept("=") else True

        self.enclosed("{", entry)
        return entries

    def symbol(self) -> SymbolRef:
        if self.token[:1] != "@" or len(self.token) == 1:
            raise self.expected("a symbol such as '@name'")
        name = self.unquote(self.token[1:]) if self.token[1] == '"' else self.token[1:]
        self.advance()
        return SymbolRef(name)

    def enum(self, name: str) -> DialectAttr:
        """One of an enum's words, written in full, as `<word>` or bare."""
        start = self.start
        if self.token[:1] == "#":
            value = self._dialect_attribute()
            if not isinstance(value, DialectAttr) or value.name != name:
                raise self.error(f"expected a #{name}", start)
            return value
        if self.token == "<":
            return self._checked(DialectAttr(self.skip_brackets(), name), start)
        return self._checked(DialectAttr(self.word(f"a #{name}"), name), start)

    def _checked(self, value: DialectAttr, start: int) -> DialectAttr:
        words = ENUMS.get(value.name)
        if words is not None and value not in words:
            raise self.error(f"#{value.name} has no '{value[:40]}'; it takes {', '.join(words)}", start)
        return value

    def _dialect_attribute(self) -> Any:
        start = self.start
        token = self.advance()
        has_body = self.token == "<" and self.start == start + len(token)
        if not has_body and "." not in token:
            if token not in self.aliases:
                raise self.error(f"the alias {token} is not defined", start)
            return self.aliases[token]
        name = token[1:]
        if not has_body:
            return self._checked(DialectAttr("", name), start)
        inside = self.end
        body = self.skip_brackets()
        if "." not in name:  # `#hivm<pipe PIPE_V>` and `#hivm<pipe<PIPE_V>>` mean `#hivm.pipe<PIPE_V>`.
            parts = re.fullmatch(r"(\w*)\s*(?:<(.*)>|(.*))", body, re.DOTALL)
            assert parts is not None
            return self._checked(DialectAttr(parts[2] or parts[3] or "", f"{name}.{parts[1]}"), start)
        params = None
        if name.endswith("_spec") or name == "dlti.dl_entry" or _PARAMETER.search(body):
            after = self.start
            self.seek(inside)
            params = self._parameters(name)
            self.seek(after)
        elif re.fullmatch(r'"[^"]*"', body):
            body = self.unquote(body)
        return self._checked(DialectAttr(body.removeprefix("@"), name, params), start)

    def _parameters(self, name: str) -> dict[str, Any]:
        """The `key = value` pairs of a dialect attribute; other words in it are passed over."""
        self.enter()
        params: dict[str, Any] = {}
        while self.token not in (">", ""):
            if self.token[:1] == "#":
                params |= getattr(self._dialect_attribute(), "params", {})
            elif self.token in ("<", "(", "[", "{"):
                self.skip_brackets()
            else:
                key = self.string() if self.at_string() else self.advance()
                if name.startswith("dlti.") and self.token in (",", ":") and key != ",":
                    self.advance()
                    params[key] = self.attribute()
                elif self.accept("="):
                    plain = self.at_word() and self.token not in ("true", "false", "array", "dense")
                    params[key] = self.advance() if plain else self.attribute()
        self.depth -= 1
        return params

    def _literal(self) -> _Literal:
        start = self.start
        if self.token in ("true", "false"):
            return self.advance() == "true", False, start
        sign = -1 if self.accept("-") else 1
        if self.token[:1] not in DIGITS:
            raise self.expected("a number")
        if "." in self.token:
            return sign * float(self.advance()), False, start
        hexadecimal = "x" in self.token
        return sign * self.integer(), hexadecimal, start

    def _number(self, literal: _Literal, type: Type) -> IntAttr | FloatAttr:
        value, hexadecimal, start = literal
        if not isinstance(type, ScalarType):
            raise self.error(f"a number cannot have the type {type}", start)
        if isinstance(value, float):
            if not type.is_float:
                raise self.error(f"{value} is not a valid {type}", start)
            return FloatAttr(value, type)
        low = 0 if type.is_unsigned or type.is_float else -(1 << type.bits - 1)
        if type.is_float and not hexadecimal:
            raise self.error(f"an {type} needs a decimal point: write {value}.0", start)
        if not low <= value < 1 << type.bits:
            raise self.error(f"{value} does not fit in {type}", start)
        if type.is_float:
            return FloatAttr(self._decode(value.to_bytes(-(-type.bits // 8), "little"), type, start)[0], type)
        return IntAttr(value, type)

    def _decode(self, data: bytes, type: ScalarType, start: int) -> list[Any]:
        """Numbers from their little-endian bytes."""
        if type.name == "i1":
            return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").tolist()
        try:
            dtype = dtype_of(type.name).storage
        except KeyError:
            raise self.unsupported(f"hexadecimal {type} constants are not supported", start) from None
        if len(data) % dtype.itemsize:
            raise self.error(f"these {len(data)} bytes are no whole number of {type}", start)
        values = np.frombuffer(data, dtype)
        with np.errstate(invalid="ignore"):  # A signalling NaN is a fair constant.
            return (values.astype(np.float64) if type.is_float else values).tolist()

    def _dense_array(self) -> tuple[int | float, ...]:
        self.expect("<")
        type = self.type()
        literals = self.separated(self._literal) if self.accept(":") else []
        self.expect(">")
        numbers = (self._number(literal, type) for literal in literals)
        return tuple(float(number) if isinstance(number, float) else int(number) for number in numbers)

    def dense(self, type: Type | None = None) -> DenseAttr:
        """Reads `dense<...>`, and then its type unless that is given."""
        start = self.start
        if self.token not in ("dense", "dense_resource"):
            raise self.expected("'dense'")
        is_resource = self.advance() == "dense_resource"
        self.expect("<")
        data = None
        literals: list[_Literal] = []
        nesting = None
        if is_resource:
            data = self._resource(self.string() if self.at_string() else self.word(), start)
        elif self.at_string():
            data = self._hexadecimal(self.string(), start)
        elif self.token != ">":
            nesting = self._elements(literals)
        self.expect(">")
        if type is None:
            self.expect(":")
            type = self.type()
        if not isinstance(type, ShapedType) or not type.is_static:
            raise self.error(f"dense elements need a type of static shape, not {type}", start)
        count = math.prod(size or 0 for size in type.shape)
        if data is None:
            values = [self._number(literal, type.element) for literal in literals]
        else:
            values = self._decode(data, type.element, start)
            if type.element.name == "i1":
                values = values[: 1 if data in (b"\0", b"\xff") else count]
        if (nesting and nesting != type.shape) or len(values) not in (1, count):
            raise self.error(f"these elements do not have the shape of {type}", start)
        return DenseAttr(tuple(map(float if type.element.is_float else int, values)), type)

    def _elements(self, literals: list[_Literal]) -> tuple[int, ...]:
        """Reads nested lists into `literals`, and returns their shape."""
        if self.token != "[":
            literals.append(self._literal())
            return ()
        start = self.start
        shapes = self.enclosed("[", lambda: self._elements(literals))
        if len(set(shapes)) > 1:
            raise self.error("the rows of this list differ in length", start)
        return (len(shapes), *(shapes[0] if shapes else ()))

    def _resource(self, name: str, start: int) -> bytes:
        metadata = self.text.rfind("{-#")
        blob = re.compile(rf'[\s{{,]"?{re.escape(name)}"?\s*:\s*"(\w*)"').search(self.text, max(metadata, 0))
        if metadata < 0 or blob is None:
            raise self.unsupported(f"the data of the resource '{name}' is not in this file", start)
        return self._hexadecimal(blob[1], start)[4:]  # The first four bytes are its alignment.

    def _hexadecimal(self, text: str, start: int) -> bytes:
        if not re.fullmatch(r"0x[0-9A-Fa-f]*", text) or len(text) % 2:
            raise self.error('expected elements as bytes, such as "0x0000803F"', start)
        return bytes.fromhex(text[2:])

    def location(self) -> Loc:
        self.expect("loc", "(")
        loc = self._location_body()
        self.expect(")")
        return loc

    def _location_body(self) -> Loc:
        self.enter()
        start = self.start
        if self.token[:1] == "#":
            loc = self._dialect_attribute()
            if not isinstance(loc, Loc):
                raise self.error("this alias is not a location", start)
        elif self.accept("unknown"):
            loc = NO_LOC
        elif self.accept("callsite"):
            self.expect("(")
            callee = self._location_body()
            self.expect("at")
            loc = _call_site(callee, self._location_body())
            self.expect(")")
        elif self.accept("fused"):
            if self.token == "<":
                self.skip_brackets()
            loc = _merged(self.enclosed("[", self._location_body))
        elif not self.at_string():
            raise self.expected("a location")
        else:
            loc = self._named_location(self.string())
        self.depth -= 1
        return loc

    def _named_location(self, text: str) -> Loc:
        if self.accept(":"):
            line = self.integer()
            column = self.integer() if self.accept(":") else 0
            if self.accept("to"):
                while self.token == ":" or self.token[:1] in DIGITS:
                    self.advance()
            return Loc(Position(text, line, column))
        if not self.accept("("):
            return Loc(name=text)
        inner = self._location_body()
        self.expect(")")
        return Loc(inner.position, text, inner.callers)


def _merged(parts: list[Loc]) -> Loc:
    placed = next((part for part in parts if part.position), NO_LOC)
    return Loc(placed.position, next((part.name for part in parts if part.name), None), placed.callers)


def _call_site(callee: Loc, caller: Loc) -> Loc:
    places = [at for part in (callee, caller) for at in (part.position, *part.callers) if at]
    return Loc(places[0] if places else None, callee.name or caller.name, tuple(places[1:]))
