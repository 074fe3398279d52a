"""Declares ops, and reads their custom syntax from a one-line description.

`define("hivm.hir.vflip", "src dst -> result*", "{} ins ( %src: ) outs ( %dst: ) ...")`

The signature names the operand groups, then the result groups. `?` marks an optional group, `*` a
variadic one, and `:index` gives a type that the text leaves out. The syntax is made of:

| Piece           | Reads                                                                         |
|-----------------|-------------------------------------------------------------------------------|
| `%src`          | the operands of a group; `%src:` adds a colon and their types                 |
| `!a`, `!a,b`    | the types of a group; one type for several groups                             |
| `(a,b)->`       | a function type, from these groups to the results                             |
| `~a:b`          | nothing, but gives the group `a` the element type of `b`                      |
| `$name:kind`    | an attribute; the kind is a key of `ATTRIBUTE_KINDS`, or an enum's name       |
| `&sizes`        | `[%a, 4]` into the group and the attribute `static_sizes` (or `&group:name`)  |
| `{}`            | an optional attribute dictionary                                              |
| `{...}`         | a region                                                                      |
| `(? ... )?`     | its contents, if their first token is next                                    |
| `@name`         | whatever the function passed as `name=` reads                                 |
| anything else   | itself                                                                        |
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ascend_sim.mlir.attributes import DialectAttr, IntAttr, SymbolRef
from ascend_sim.mlir.ir import OPERAND_GROUPS, Op
from ascend_sim.mlir.parser import Parser, Use
from ascend_sim.mlir.types import DYNAMIC, I32, ScalarType, ShapedType, Type


class Draft:
    """An op while it is being read: its operands and types by group."""

    __slots__ = ("attrs", "op", "types", "uses")

    def __init__(self, op: Op) -> None:
        self.op = op
        self.attrs = op.attrs
        self.uses: dict[str, list[Use]] = {}
        #: For operands, None stands for whatever type they were defined with.
        self.types: dict[str, list[Type] | None] = {}

    def type(self, group: str) -> Type:
        types = self.types[group]
        assert types
        return types[0]


Step = Callable[[Parser, Draft], None]


@dataclass(frozen=True)
class ValueGroup:
    name: str
    kind: str
    type: Type | None


def _integers(parser: Parser) -> tuple[int, ...]:
    return tuple(parser.enclosed("[", parser.integer))


def _boolean(parser: Parser) -> bool:
    if parser.token not in ("true", "false"):
        raise parser.expected("'true' or 'false'")
    return parser.advance() == "true"


def _typed_integer(parser: Parser) -> IntAttr:
    start = parser.start
    value = parser.attribute()
    if not isinstance(value, IntAttr):
        raise parser.error("expected an integer", start)
    return value


#: Kind -> how to read it, and the Python type that it has.
ATTRIBUTE_KINDS: dict[str, tuple[Callable[[Parser], Any], type]] = {
    "any": (lambda parser: parser.attribute(), object),
    "unit": (lambda parser: True, bool),
    "bool": (_boolean, int),
    "int": (_typed_integer, int),
    "i64": (lambda parser: IntAttr(parser.integer()), int),
    "i32": (lambda parser: IntAttr(parser.integer(), I32), int),
    "dims": (_integers, tuple),
    "groups": (lambda parser: tuple(parser.enclosed("[", lambda: _integers(parser))), tuple),
    "string": (lambda parser: parser.string(), str),
    "symbol": (lambda parser: parser.symbol(), SymbolRef),
    "type": (lambda parser: parser.type(), Type),
}


@dataclass
class Definition:
    operands: tuple[ValueGroup, ...]
    results: tuple[ValueGroup, ...]
    syntax: str
    hooks: dict[str, Step]
    #: Whether the op carries `operandSegmentSizes`.
    segments: bool
    defaults: dict[str, Any]

    @cached_property
    def attributes(self) -> dict[str, tuple[str, bool]]:
        """The attributes that the syntax names: their kind, and whether they must be present."""
        found, optional = {}, 0
        for piece in self.syntax.split():
            optional += (piece == "(?") - (piece == ")?")
            if piece[0] == "$":
                name, kind = piece[1:].split(":")
                found[name] = kind, not optional
            elif piece[0] == "&":
                found[_mixed_names(piece)[1]] = "dims", not optional
        return found

    @cached_property
    def mixed_lists(self) -> list[tuple[str, str]]:
        return [_mixed_names(piece) for piece in self.syntax.split() if piece[0] == "&"]

    @cached_property
    def same_types(self) -> list[list[str]]:
        return [piece[1:].split(",") for piece in self.syntax.split() if piece[0] == "!" and "," in piece]

    @cached_property
    def fixed_types(self) -> list[ValueGroup]:
        return [group for group in (*self.operands, *self.results) if group.type]

    @cached_property
    def steps(self) -> list[Step]:
        """Compiled on first use: a module uses few of the ops."""
        return self._compile(iter(self.syntax.split()))

    def read(self, parser: Parser, op: Op) -> list[Type]:
        """Fill in `op` from its custom syntax, and return its result types."""
        draft = Draft(op)
        for step in self.steps:
            step(parser, draft)
        uses, types = draft.uses, draft.types
        sizes = []
        for group in self.operands:
            written = uses.get(group.name, ())
            sizes.append(len(written))
            if written or types.get(group.name):
                given = [group.type] * len(written) if group.type else types.get(group.name)
                op.operands += parser.resolve(written, given, op)
        if self.segments:
            op.attrs["operandSegmentSizes"] = tuple(sizes)
        results: list[Type] = []
        for group in self.results:
            results += [group.type] if group.type else types.get(group.name) or ()
        return results

    def complete(self, op: Op) -> None:
        """Add default attributes, whichever syntax `op` was read from."""
        for name, value in self.defaults.items():
            op.attrs.setdefault(name, value)
        if not self.segments:
            op.attrs.pop("operandSegmentSizes", None)

    def _compile(self, pieces: Iterator[str]) -> list[Step]:
        steps = []
        for piece in pieces:
            if piece == ")?":
                break
            if piece == "(?":
                first = next(pieces)
                steps.append(_optional(first, [self._step(first), *self._compile(pieces)]))
            else:
                steps.append(self._step(piece))
        return steps

    def _step(self, piece: str) -> Step:
        sigil, name = piece[0], piece[1:]
        if piece == "{}":
            return attribute_dict
        if piece == "{...}":
            return _region
        if piece.endswith(")->"):
            return function_type(piece[1:-3].replace(",", " ").split(), self.results[0].name)
        if sigil == "~":
            return _element_type(*name.split(":"))
        if sigil == "@":
            return self.hooks[name]
        if sigil == "%":
            return _operands(self._group(name.rstrip(":")), typed=name.endswith(":"))
        if sigil == "!":
            return _types([self._group(each) for each in name.split(",")], self.operands)
        if sigil == "&":
            return _mixed_list(*_mixed_names(piece))
        if sigil == "$":
            return _attribute(*name.split(":"))
        return _literal(piece)

    def _group(self, name: str) -> ValueGroup:
        return next(group for group in (*self.operands, *self.results) if group.name == name)


DEFINITIONS: dict[str, Definition] = {}


def define(
    names: str,
    signature: str,
    syntax: str,
    *,
    prefix: str = "",
    segments: bool = True,
    defaults: dict[str, Any] | None = None,
    **hooks: Step,
) -> None:
    """Declare the ops in the space-separated `names`, each with `prefix` in front.

    With several groups of variable length they carry `operandSegmentSizes`, unless `segments` is false.
    """
    inputs, _, outputs = signature.partition("->")
    operands, results = _groups(inputs), _groups(outputs)
    segments &= sum(1 for group in operands if group.kind) > 1
    definition = Definition(operands, results, syntax, hooks, segments, defaults or {})
    for name in names.split():
        DEFINITIONS[prefix + name] = definition
        OPERAND_GROUPS[prefix + name] = tuple((group.name, group.kind) for group in operands)


def enum(name: str, word: str) -> DialectAttr:
    return DialectAttr(word, name)


def _groups(text: str) -> tuple[ValueGroup, ...]:
    groups = []
    for word in text.split():
        declared, _, type = word.partition(":")
        name = declared.rstrip("?*")
        groups.append(ValueGroup(name, declared[len(name) :], ScalarType(type) if type else None))
    return tuple(groups)


def attribute_dict(parser: Parser, draft: Draft) -> None:
    if parser.token == "{":
        draft.attrs.update(parser.attribute_dict())


def _region(parser: Parser, draft: Draft) -> None:
    parser.region(draft.op)


def _literal(token: str) -> Step:
    def step(parser: Parser, draft: Draft) -> None:
        if parser.token != token:
            raise parser.expected(f"'{token}'")
        parser.advance()

    return step


def _optional(first: str, steps: list[Step]) -> Step:
    by_sigil = first[0] == "%"

    def step(parser: Parser, draft: Draft) -> None:
        if parser.token == first or (by_sigil and parser.token[:1] == "%"):
            for each in steps:
                each(parser, draft)

    return step


def _operands(group: ValueGroup, typed: bool) -> Step:
    name, variadic = group.name, group.kind == "*"

    def step(parser: Parser, draft: Draft) -> None:
        uses = draft.uses[name] = parser.uses() if variadic else [parser.use()]
        if typed:
            parser.expect(":")
            draft.types[name] = (parser.types() if variadic else [parser.type()]) if uses else []

    return step


def _types(groups: list[ValueGroup], operands: tuple[ValueGroup, ...]) -> Step:
    if len(groups) == 1 and groups[0].kind == "*":

        def several(parser: Parser, draft: Draft) -> None:
            name = groups[0].name
            if groups[0] not in operands:
                draft.types[name] = (
                    parser.enclosed("(", parser.type) if parser.token == "(" else parser.types()
                )
            elif draft.uses.get(name):
                draft.types[name] = parser.types()

        return several

    def shared(parser: Parser, draft: Draft) -> None:
        type = parser.type()
        for group in groups:
            draft.types[group.name] = [type] * (len(draft.uses[group.name]) if group.kind == "*" else 1)

    return shared


def function_type(groups: list[str], results: str) -> Step:
    """Reads a function type, and deals its inputs out to the operand `groups`."""

    def step(parser: Parser, draft: Draft) -> None:
        start = parser.start
        type = parser.function_type()
        inputs = list(type.inputs)
        if len(inputs) != sum(len(draft.uses.get(group, ())) for group in groups):
            raise parser.error(f"{draft.op.name} needs one type for each operand", start)
        for group in groups:
            count = len(draft.uses.get(group, ()))
            draft.types[group], inputs = inputs[:count], inputs[count:]
        draft.types[results] = list(type.results)

    return step


def _element_type(group: str, container: str) -> Step:
    def step(parser: Parser, draft: Draft) -> None:
        type = draft.type(container)
        if not isinstance(type, ShapedType):
            raise draft.op.invalid(f"needs a memref, tensor or vector, not {type}")
        draft.types[group] = [type.element] * len(draft.uses.get(group, [None]))

    return step


def _attribute(name: str, kind: str) -> Step:
    read = ATTRIBUTE_KINDS[kind][0] if kind in ATTRIBUTE_KINDS else lambda parser: parser.enum(kind)

    def step(parser: Parser, draft: Draft) -> None:
        draft.attrs[name] = read(parser)

    return step


def read_mixed(parser: Parser, opener: str = "[", gap: int = DYNAMIC) -> tuple[list[Use], tuple[int, ...]]:
    """Reads `[%a, 4]`; returns the operands, and the constants with `gap` for each operand."""
    uses: list[Use] = []

    def item() -> int:
        if parser.token[:1] != "%":
            return parser.integer()
        uses.append(parser.use())
        return gap

    return uses, tuple(parser.enclosed(opener, item))


def _mixed_names(piece: str) -> tuple[str, str]:
    group, _, static = piece[1:].partition(":")
    return group, static or f"static_{group}"


def _mixed_list(group: str, static: str) -> Step:
    def step(parser: Parser, draft: Draft) -> None:
        draft.uses[group], draft.attrs[static] = read_mixed(parser)

    return step
