"""What all tile ops have in common, and their encoding as TIR calls.

An op is an instance of its signature: a frozen dataclass, as in signatures/. A field annotated `In`,
`InOrScalar`, `Out` or `Param` is an operand, and any other is an attribute, which is a constant.
Everything here is derived from those annotations.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self, TypeAlias, dataclass_transform

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend.errors import CompileError
from tilelang_ascend.tile_ir.exprs import as_expr
from tilelang_ascend.tile_ir.fields import plain, type_test
from tilelang_ascend.tile_ir.memo import remembered
from tilelang_ascend.tile_ir.region import Region

In: TypeAlias = Annotated[Region, "input", "a region"]
"""A region that the op reads."""
InOrScalar: TypeAlias = Annotated[Region | ir.Expr, "input", "a region or a scalar"]
Out: TypeAlias = Annotated[Region, "output", "a region"]
"""A region that the op writes. If the op `accumulates`, it reads it too."""
Param: TypeAlias = Annotated[ir.Expr | int | tvm_ffi.ObjectConvertible, "parameter", "a scalar"]
"""An integer or a condition that may be known only at run time."""

_KINDS = (In, InOrScalar, Out, Param)
_ROLES = ("input", "output", "parameter")
PREFIX = "tirx.ascend."


@dataclass(frozen=True)
class OpInfo:
    """A row of the op table."""

    name: str
    signature: type[TileOp]
    dtypes: frozenset[str]
    """What the op is defined on."""
    native: frozenset[str] = frozenset()
    """What it has a library function for. With none, `expand_ops` must have a recipe."""
    scalar_inputs: tuple[int, ...] = ()
    """The inputs that the library function takes as scalars."""
    on_integer_lanes: bool = False
    """Vector registers do it on integers of 16 to 64 bits, with or without a sign."""
    commutative: bool = False
    inline_broadcast: bool = False
    """The library function broadcasts its inputs by itself."""
    selects: bool = False
    """Results are inputs or comparisons of them, so any dtype that holds the inputs will do."""
    element: Callable[..., ir.Expr] | None = None
    """One result as a scalar expression, for the dtypes that only scalar code can handle."""
    scratch: int = 0
    """About how many float32 tiles of its own size it keeps alive once it is legalised.

    For those who choose tile sizes before that. An op that needs more than 4 runs in strips.
    """


OPS: dict[str, OpInfo] = {}
"""The op table, which ops.py fills."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class _Signature:
    """Every subclass is a frozen dataclass."""

    name: str
    """The op's row. It is a field if several rows share the signature, else a constant of the class."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)


class TileOp(_Signature):
    """Code for one kind of op reads its fields. `ins`, `outs` and `params` are for code that takes any op."""

    span: ir.Span | None = field(default=None, kw_only=True)
    follows: bool = field(default=False, kw_only=True)
    """To its author, it is a later step of the statement before it. Only front ends set this."""

    @classmethod
    def of(cls, stmt: tirx.Stmt) -> Self | None:
        """The op that `stmt` is, if it is one of this class."""
        op = _decode(stmt) if isinstance(stmt, tirx.Evaluate) else None
        return op if isinstance(op, cls) else None

    @property
    def info(self) -> OpInfo:
        return OPS[self.name]

    @property
    def accumulates(self) -> bool:
        """Whether the op may combine its results with what its outs hold."""
        return False

    @functools.cached_property
    def ins(self) -> tuple[Region | ir.Expr, ...]:
        return self._operands("input")

    @functools.cached_property
    def outs(self) -> tuple[Region, ...]:
        return self._operands("output")

    @functools.cached_property
    def params(self) -> tuple[ir.Expr, ...]:
        return self._operands("parameter")

    @functools.cached_property
    def sources(self) -> tuple[Region, ...]:
        """The inputs that are regions."""
        return tuple(operand for operand in self.ins if isinstance(operand, Region))

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.sources + self.outs

    @property
    def scalars(self) -> list[ir.Expr]:
        """The operands that are not regions."""
        return [operand for operand in self.ins + self.params if not isinstance(operand, Region)]

    def with_ins(self, ins: Iterable[Region | ir.Expr]) -> Self:
        return replace(self, **_as_fields(self.name, "input", tuple(ins), self.span))

    def with_outs(self, outs: Iterable[Region]) -> Self:
        return replace(self, **_as_fields(self.name, "output", tuple(outs), self.span))

    def map_regions(self, change: Callable[[Region], Region]) -> Self:
        return self._map(lambda x: change(x) if isinstance(x, Region) else x)

    def map_scalars(self, change: Callable[[ir.Expr], ir.Expr]) -> Self:
        return self._map(lambda x: x if isinstance(x, Region) else change(x))

    def _map(self, change: Callable[[Any], Any]) -> Self:
        changed: dict[str, Any] = {}
        for role, operands in zip(_ROLES, (self.ins, self.outs, self.params), strict=True):
            changed |= _as_fields(self.name, role, [*map(change, operands)], self.span)
        return replace(self, **changed)

    def _operands(self, role: str) -> tuple[Any, ...]:
        declared, fields = _declaration(self.name).roles[role], vars(self)
        found = [value for name in declared.single if (value := fields[name]) is not None]
        return (*found, *fields[declared.rest]) if declared.rest else tuple(found)

    def malformed(self, problem: str) -> CompileError:
        return _malformed(self.name, problem, self.span)

    def checked(self) -> Self:
        """The op itself, if each field holds what its annotation says. Otherwise a CompileError."""
        if _info(self.name, self.span).signature is not type(self):
            raise self.malformed(
                f"its signature is {self.info.signature.__name__}, not {type(self).__name__}"
            )
        fields = vars(self)
        for name, default, fits, wanted in _declaration(self.name).types:
            if (value := fields[name]) is not default and not fits(value):
                given = f"the region of {value.name}" if isinstance(value, Region) else repr(value)
                raise self.malformed(f"`{name}` must be {wanted}, not {given}")
        return self

    def to_stmt(self) -> tirx.Stmt:
        self.checked()
        fields, defaults = vars(self), _declaration(self.name).attributes
        attrs = {name: fields[name] for name, default in defaults.items() if fields[name] != default}
        ins, outs, params = map(self._operands, _ROLES)
        axes = tuple(x.axes for x in ins + outs if isinstance(x, Region))
        attrs["_operands"] = _layout_text(len(ins), len(outs), axes)
        args = [*(x.to_expr() if isinstance(x, Region) else x for x in ins + outs), *map(as_expr, params)]
        call = ir.Call(PREFIX + self.name, args, attrs=attrs, ret_ty="void", span=self.span)
        return tirx.Evaluate(call, self.span)


def named_op(
    name: str,
    ins: Sequence[Region | ir.Expr],
    outs: Sequence[Region],
    params: Sequence[ir.Expr] = (),
    span: ir.Span | None = None,
    **attributes: Any,
) -> TileOp:
    """The op of the row `name`, for code that takes any row. Operands come in the order of their fields."""
    info = _info(name, span)
    declared = _declaration(name)
    for key in attributes.keys() - declared.attributes.keys():
        raise _malformed(name, f"it has no attribute `{key}`, only {', '.join(declared.attributes)}", span)
    for key in declared.required - attributes.keys():
        raise _malformed(name, f"the attribute `{key}` is missing", span)
    for role, operands in zip(_ROLES, (ins, outs, params), strict=True):
        attributes |= _as_fields(name, role, operands, span)
    if declared.has_name:
        attributes["name"] = name
    return info.signature(**attributes, span=span)


def _malformed(name: str, problem: str, span: ir.Span | None) -> CompileError:
    return CompileError(f"malformed op `{name}`: {problem}", span)


def _info(name: str, span: ir.Span | None) -> OpInfo:
    if name not in OPS:
        raise _malformed(name, "the op table has no such op", span)
    return OPS[name]


@dataclass
class _Role:
    """The fields of a signature's inputs, of its outputs or of its parameters."""

    single: list[str] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)
    """Of those at the end that may be left out."""
    rest: str = ""
    """A last field, which holds any further operands as a tuple."""


class _Declaration(NamedTuple):
    roles: Mapping[str, _Role]
    attributes: Mapping[str, Any]
    """Each with its default, or MISSING."""
    required: set[str]
    """The attributes that have no default."""
    types: list[tuple[str, Any, Callable[[Any], bool], str]]
    """For each field: its default, a test of its values, and the same in words."""
    has_name: bool


@functools.cache
def _declaration(row: str) -> _Declaration:
    signature = _info(row, None).signature
    hints = typing.get_type_hints(signature, include_extras=True)
    defaults = {each.name: each.default for each in dataclasses.fields(signature) if each.name != "span"}
    has_name = defaults.pop("name", None) is not None
    roles, attributes = {role: _Role() for role in _ROLES}, {}
    for name, default in defaults.items():
        hint = hints[name]
        if not (kind := next((part for part in (hint, *typing.get_args(hint)) if part in _KINDS), None)):
            attributes[name] = default
            continue
        _, role, _ = typing.get_args(kind)
        if typing.get_origin(hint) is tuple:
            roles[role].rest = name
        else:
            roles[role].single.append(name)
            roles[role].defaults |= {} if default is dataclasses.MISSING else {name: default}
    required = {name for name, default in attributes.items() if default is dataclasses.MISSING}
    types = [(name, default, *type_test(hints[name])) for name, default in defaults.items()]
    return _Declaration(roles, attributes, required, types, has_name)


def _as_fields(row: str, role: str, operands: Sequence[Any], span: ir.Span | None) -> dict[str, Any]:
    declared = _declaration(row).roles[role]
    fields, count = (
        declared.defaults | dict(zip(declared.single, operands, strict=False)),
        len(declared.single),
    )
    if len(fields) < count or (len(operands) > count and not declared.rest):
        names = ", ".join(filter(None, [*declared.single, declared.rest]))
        raise _malformed(row, f"its {role}s are ({names}), but it has {len(operands)}", span)
    if declared.rest:
        fields[declared.rest] = tuple(operands[count:])
    return fields


@functools.cache
def _layout_text(ins: int, outs: int, axes: tuple[tuple[int | None, ...], ...]) -> str:
    """One string, since reading each item of an array back would be a call into TVM."""
    return json.dumps([ins, outs, axes], default=int)


@remembered
def _decode(stmt: tirx.Evaluate) -> TileOp | None:
    if not isinstance(call := stmt.value, ir.Call):
        return None
    scope, _, name = str(getattr(call.op, "name", "")).partition(PREFIX)
    if scope or not name:
        return None
    try:
        attrs = {str(key): plain(value) for key, value in call.attrs.items()}
        n_ins, n_outs, axes = json.loads(attrs.pop("_operands"))
        args = [_region(arg, axes.pop(0)) if isinstance(arg, ir.TensorRegion) else arg for arg in call.args]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _malformed(name, "this call is not what TileOp.to_stmt gives", stmt.span) from None
    ins, outs, params = args[:n_ins], args[n_ins : n_ins + n_outs], args[n_ins + n_outs :]
    return named_op(name, ins, outs, params, stmt.span, **attrs).checked()


def _region(expr: ir.TensorRegion, axes: Sequence[int | None]) -> Region:
    ranges = list(expr.region)
    return Region(expr.source, tuple(r.min for r in ranges), tuple(r.extent for r in ranges), tuple(axes))
