"""Reads a module: ops in either syntax, regions, blocks and the names of values."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ascend_sim.mlir.attribute_parser import AttributeParser
from ascend_sim.mlir.ir import Block, Loc, Op, Region, Source, Value
from ascend_sim.mlir.types import Type

#: An operand as written: its name and its offset in the text.
Use = tuple[str, int]

#: Ops whose regions cannot use the values around them.
_ISOLATED = ("builtin.module", "func.func", "llvm.func")
_SHORT_NAMES = {"module": "builtin.module", "return": "func.return", "call": "func.call"}
_SHORT_NAMES["unrealized_conversion_cast"] = "builtin.unrealized_conversion_cast"
_LOCATION_ALIAS = re.compile(r"loc\((#[\w$-]+)\)")


class OpSyntax(Protocol):
    """What the parser asks of an op's definition. See `syntax`."""

    def read(self, parser: Parser, op: Op) -> list[Type]: ...

    def complete(self, op: Op) -> None: ...


@dataclass
class _Scope:
    """What one region has named so far."""

    names: list[str] = field(default_factory=list)
    blocks: dict[str, Block] = field(default_factory=dict)
    #: Labels that were branched to but not yet seen, with the offset of the branch.
    wanted: dict[str, int] = field(default_factory=dict)


class Parser(AttributeParser):
    def __init__(
        self, source: Source, definitions: Mapping[str, OpSyntax], normalize_generic: Callable[[Op], None]
    ) -> None:
        super().__init__(source)
        self._definitions, self._normalize_generic = definitions, normalize_generic
        self._values: dict[str, Value] = {}
        #: Values used above their definition, which is legal across blocks.
        self._early: dict[str, tuple[Value, int]] = {}
        self._scope = _Scope()
        #: Locations are read last, because their aliases are printed below the module.
        self._locations: list[tuple[Op | Value, int]] = []

    def module(self) -> Op:
        module = Op("builtin.module", self.source)
        block = Block(parent=module)
        module.regions.append([block])
        while self.token:
            if self.token[0] in "#!":
                self._alias()
            elif self.token == "{-#":
                end = self.text.find("#-}", self.end)
                if end < 0:
                    raise self.error("this metadata is not closed with '#-}'")
                self.seek(end + 3)
            else:
                self._op(block)
        self._check_all_defined()
        for holder, offset in self._locations:
            alias = _LOCATION_ALIAS.match(self.text, offset)
            loc: Any = self.aliases.get(alias[1]) if alias else None
            if not isinstance(loc, Loc):
                self.seek(offset)
                loc = self.location()
            holder.loc = loc
        if len(block.ops) == 1 and block.ops[0].name == "builtin.module":
            module = block.ops[0]
            module.parent = None
        return module

    def _alias(self) -> None:
        start = self.start
        name = self.advance()
        if name in self.aliases or name in self.type_aliases:
            raise self.error(f"the alias {name} is defined twice", start)
        self.expect("=")
        if name[0] == "#":
            self.aliases[name] = self.attribute()
        else:
            self.type_aliases[name] = self.type()

    # Ops

    def _op(self, block: Block) -> None:
        names: list[tuple[str, int, int]] = []
        if self.token[:1] == "%":
            names = self.separated(self._result_name)
            self.expect("=")
        op = Op(self.token, self.source, self.start, parent=block)
        if self.at_string():
            op.name = self.string()
            types = self._generic(op)
        else:
            op.name = _SHORT_NAMES.get(op.name, op.name)
            if op.name not in self._definitions:
                raise self._unknown_op()
            self.advance()
            types = self._definitions[op.name].read(self, op)
        if op.name in self._definitions:
            self._definitions[op.name].complete(op)
        self.optional_location(op)
        block.ops.append(op)
        if names and sum(count for _, count, _ in names) != len(types):
            named = sum(count for _, count, _ in names)
            raise self.error(f"{op.name} has {len(types)} results here, but {named} are named", names[0][2])
        if not names:
            op.results = [Value(type, "", op, index) for index, type in enumerate(types)]
        for name, count, offset in names:
            for number in range(count):
                index = len(op.results)
                value = Value(types[index], f"{name}#{number}" if count > 1 else name, op, index)
                op.results.append(self._define(f"{name}#{number}" if number else name, value, offset))

    def _result_name(self) -> tuple[str, int, int]:
        name, offset = self.use()
        if "#" in name:
            raise self.error("a result's name cannot have a number after '#'", offset)
        count = self.integer() if self.accept(":") else 1
        if count < 1:
            raise self.error("a name must stand for at least one result", offset)
        return name, count, offset

    def _unknown_op(self) -> Exception:
        name = self.token
        if not self.at_word() or "." not in name.strip("."):
            return self.expected("an op")
        if not self.text[self.end :].strip():
            return self.error("the text ends in the middle of an op")
        close = difflib.get_close_matches(name[:100], self._definitions, n=1, cutoff=0.92)
        hint = f"; did you mean {close[0]}?" if close else ""
        return self.unsupported(f"the op {name[:100]} is not supported{hint}")

    def _generic(self, op: Op) -> list[Type]:
        uses = self.enclosed("(", self.use)
        if self.token == "[":
            op.successors = self.enclosed("[", self.successor)
        if self.accept("<"):
            op.attrs.update(self.attribute_dict())
            self.expect(">")
        if self.accept("("):
            self.separated(lambda: self.region(op))
            self.expect(")")
        if self.token == "{":
            op.attrs.update(self.attribute_dict())
        self.expect(":")
        signature = self.function_type()
        op.operands = self.resolve(uses, signature.inputs, op)
        self._normalize_generic(op)
        return list(signature.results)

    def optional_location(self, holder: Op | Value) -> None:
        if self.token != "loc":
            return
        self._locations.append((holder, self.start))
        if alias := _LOCATION_ALIAS.match(self.text, self.start):
            self.seek(alias.end())
            return
        self.advance()
        if self.token != "(":
            raise self.expected("'('")
        self.skip_brackets()

    # Values

    def use(self) -> Use:
        if self.token[:1] != "%" or len(self.token) == 1:
            raise self.expected("a value such as '%0'")
        start = self.start
        return self.advance(), start

    def uses(self) -> list[Use]:
        return self.separated(self.use) if self.token[:1] == "%" else []

    def resolve(self, uses: Sequence[Use], types: Sequence[Type | None] | None, op: Op) -> list[Value]:
        """The values that `uses` name, each checked against the type that the op gives it."""
        if types is None:
            types = [None] * len(uses)
        if len(uses) != len(types):
            offset = uses[0][1] if uses else op.offset
            raise self.error(f"{op.name} lists {len(uses)} operands here, but {len(types)} types", offset)
        values = []
        for (name, offset), type in zip(uses, types, strict=True):
            value = self._values.get(name) or self._look_further(name.removesuffix("#0"), type, offset)
            if value.type is not type and type is not None and value.type != type:
                raise self.error(f"{name} has the type {value.type}, but is used as {type}", offset)
            values.append(value)
        return values

    def _look_further(self, name: str, type: Type | None, offset: int) -> Value:
        if name in self._values:
            return self._values[name]
        if name not in self._early:
            if type is None:
                raise self.error(f"{name} is not defined", offset)
            self._early[name] = Value(type, name), offset
        return self._early[name][0]

    def _define(self, key: str, value: Value, offset: int) -> Value:
        if key in self._values:
            raise self.error(f"{key} is defined twice", offset)
        if key in self._early:
            early, used_at = self._early.pop(key)
            block = value.owner.parent if isinstance(value.owner, Op) else value.owner
            if block not in self._scope.blocks.values() or len(self._scope.blocks) < 2:
                raise self.error(f"{key} is used before it is defined", used_at)
            if early.type != value.type:
                raise self.error(f"{key} has the type {value.type}, but is used as {early.type}", used_at)
            early.owner, early.index = value.owner, value.index
            self._locations = [(early if old is value else old, at) for old, at in self._locations]
            value = early
        self._values[key] = value
        self._scope.names.append(key)
        return value

    def _check_all_defined(self) -> None:
        for name, (_, offset) in self._early.items():
            raise self.error(f"{name} is not defined here", offset)

    # Regions

    def argument(self, type: Type | None = None) -> tuple[Value, int]:
        """A block argument and its offset. Without `type` it is written as `%name: type loc(...)`."""
        name, offset = self.use()
        if type is not None:
            return Value(type, name), offset
        self.expect(":")
        value = Value(self.type(), name)
        self.optional_location(value)
        return value, offset

    def successor(self) -> Block:
        if self.token[:1] != "^":
            raise self.expected("a block such as '^bb1'")
        if self.token not in self._scope.blocks:
            self._scope.blocks[self.token] = Block()
            self._scope.wanted[self.token] = self.start
        return self._scope.blocks[self.advance()]

    def region(self, op: Op, arguments: Sequence[tuple[Value, int]] = (), terminator: str = "") -> Region:
        """Read `{ ... }` as the next region of `op`; add `terminator` if the text leaves it out."""
        self.enter()
        self.expect("{")
        outer = self._scope, self._values, self._early
        self._scope = _Scope()
        if op.name in _ISOLATED:
            self._values, self._early = {}, {}
        region: Region = []
        if arguments or self.token[:1] not in ("^", "}") or (terminator and self.token == "}"):
            region.append(self._block(op, "", Block(), arguments))
        while self.token[:1] == "^":
            region.append(self._labelled_block(op))
        self.expect("}")
        for label, offset in self._scope.wanted.items():
            raise self.error(f"the block {label} is not defined", offset)
        if op.name in _ISOLATED:
            self._check_all_defined()
        for name in self._scope.names:
            del self._values[name]
        self._scope, self._values, self._early = outer
        self.depth -= 1
        if terminator and len(region) == 1 and not (region[0].ops and region[0].ops[-1].name == terminator):
            region[0].ops.append(Op(terminator, self.source, op.offset, parent=region[0]))
        op.regions.append(region)
        return region

    def _labelled_block(self, op: Op) -> Block:
        label = self.token
        if label in self._scope.blocks and self._scope.wanted.pop(label, None) is None:
            raise self.error(f"the block {label} is defined twice")
        self.advance()
        arguments = self.enclosed("(", self.argument) if self.token == "(" else []
        self.expect(":")
        return self._block(op, label, self._scope.blocks.get(label) or Block(), arguments)

    def _block(self, op: Op, label: str, block: Block, arguments: Sequence[tuple[Value, int]]) -> Block:
        self._scope.blocks[label] = block
        block.parent = op
        for index, (value, offset) in enumerate(arguments):
            value.owner, value.index = block, index
            block.args.append(self._define(value.name, value, offset))
        while self.token != "}" and self.token[:1] != "^":
            if not self.token:
                line = op.position.line
                raise self.expected(f"'}}' to close the {op.name} of line {line}")
            self._op(block)
        return block
