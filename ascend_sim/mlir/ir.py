"""The parsed program: one generic `Op`, with its values, blocks and locations.

Custom syntax parses to what `bishengir-opt --mlir-print-op-generic` prints for the same text: the
same op name, operand order, `operandSegmentSizes` and attribute names, with default-valued
attributes filled in as the vendor fills them. Properties (`<{...}>`) and attributes (`{...}`) share
`Op.attrs`. Implicit terminators (`scf.yield`) are present. The one exception is the body that MLIR
builds unseen for a named `linalg` or `hfusion` op such as `linalg.matmul`: it is left out.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ascend_sim.errors import ParseError, UnsupportedError
from ascend_sim.mlir.types import DYNAMIC, Type


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a file. Lines and columns count from 1."""

    filename: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}:{self.column}"


@dataclass(frozen=True, slots=True)
class Loc:
    """What a `loc(...)` says: `loc("a_ub"("k.py":12:4))` has a name and a position.

    Of a call site this is the callee, and of a fused location the first part that says anything.
    """

    position: Position | None = None
    name: str | None = None
    callers: tuple[Position, ...] = field(default=(), compare=False)
    """The places that the callee was inlined into, from the innermost."""


NO_LOC = Loc()


class Source:
    """The text that was parsed, with `\\n` line ends and no BOM."""

    __slots__ = ("filename", "text")

    def __init__(self, text: str, filename: str) -> None:
        self.text = text
        self.filename = filename

    def position(self, offset: int) -> Position:
        column = offset - self.text.rfind("\n", 0, offset)
        return Position(self.filename, self.text.count("\n", 0, offset) + 1, column)

    def line_at(self, offset: int) -> str:
        end = self.text.find("\n", offset)
        return self.text[self.text.rfind("\n", 0, offset) + 1 : end if end >= 0 else None]

    def place(self, offset: int) -> tuple[str, int, int, str]:
        """The arguments that `ParseError` and `UnsupportedError` take after their message."""
        position = self.position(offset)
        return self.filename, position.line, position.column, self.line_at(offset)


@dataclass(eq=False, slots=True)
class Value:
    """An SSA value, hashed by identity. `name` is as written ("%arg0", "%3#1") and not unique."""

    type: Type
    name: str
    #: The op that returns it, or the block whose argument it is; `index` is its place there.
    owner: Op | Block | None = field(default=None, repr=False)
    index: int = 0
    #: The `loc` of a block argument. A result has its op's.
    loc: Loc = NO_LOC


@dataclass(eq=False, slots=True)
class Block:
    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    #: The op whose region holds this block.
    parent: Op | None = field(default=None, repr=False)


#: A region is its blocks, the entry first. An absent `else` or a declaration's body is empty.
Region = list[Block]

#: Op name -> its operand groups in order, as the `.td` files name them. Each has a kind:
#: "" (one operand), "?" (optional) or "*" (variadic). The dialect modules fill this in.
OPERAND_GROUPS: dict[str, tuple[tuple[str, str], ...]] = {}


@dataclass(eq=False, slots=True, repr=False)
class Op:
    """Any operation, hashed by identity. The module is an Op named "builtin.module"."""

    name: str
    source: Source
    #: Where the op starts in `source.text`; see `position`.
    offset: int = 0
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    #: The op's `loc(...)`, which usually points into the kernel's Python source.
    loc: Loc = NO_LOC
    parent: Block | None = None

    @property
    def position(self) -> Position:
        """Where the op stands in the MLIR text. Worked out on demand, so not for hot loops."""
        return self.source.position(self.offset)

    @property
    def source_line(self) -> str:
        """The line of MLIR text that the op starts on."""
        return self.source.line_at(self.offset)

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def body(self) -> Block:
        """The entry block of the first region."""
        return self.regions[0][0]

    @property
    def parent_op(self) -> Op | None:
        return self.parent.parent if self.parent else None

    def groups(self) -> dict[str, list[Value]]:
        """All operand groups by name, such as {"src": [a, b], "dst": [c], "temp_buffer": []}."""
        groups = OPERAND_GROUPS[self.name]
        sizes = self.attrs.get("operandSegmentSizes")
        if sizes is None:
            # Without segment sizes, the groups of variable length share the rest equally.
            variable = sum(1 for _, kind in groups if kind)
            rest = (len(self.operands) - len(groups) + variable) // max(variable, 1)
            sizes = [rest if kind else 1 for _, kind in groups]
        found, start = {}, 0
        for (name, _), size in zip(groups, sizes, strict=True):
            found[name] = self.operands[start : start + size]
            start += size
        return found

    def group(self, name: str) -> list[Value]:
        """The operands of one group; empty if it is absent, or if this op has no such group."""
        return self.groups().get(name, [])

    def operand(self, name: str) -> Value | None:
        """The operand of a single or optional group, or None."""
        values = self.group(name)
        return values[0] if values else None

    def mixed(self, name: str, static: str | None = None) -> list[int | Value]:
        """A list that is part constants and part operands: `subview.mixed("offsets")`.

        The constants are in the attribute `static`, by default "static_" + `name`.
        """
        dynamic = iter(self.group(name))
        constants = self.attrs[static or f"static_{name}"]
        return [next(dynamic) if item == DYNAMIC else item for item in constants]

    def invalid(self, message: str) -> ParseError:
        """An error to raise, pointing at this op, for text that is ill-typed."""
        return ParseError(f"{self.name}: {message}", *self.source.place(self.offset))

    def unsupported(self, message: str) -> UnsupportedError:
        """An error to raise, pointing at this op, for valid text that cannot be handled."""
        return UnsupportedError(f"{self.name}: {message}", *self.source.place(self.offset))

    def walk(self) -> Iterator[Op]:
        """This op and all that it holds, in the order of the text."""
        yield self
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield from op.walk()

    def __repr__(self) -> str:
        return f"<{self.name} at {self.position}>"
