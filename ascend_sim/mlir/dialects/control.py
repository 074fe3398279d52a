"""Modules, functions and control flow: `builtin`, `func`, `scf`, `cf`, `affine` and `scope`."""

from __future__ import annotations

from typing import Any

from ascend_sim.mlir.affine import AffineExpr, AffineMap, Dim, Symbol
from ascend_sim.mlir.affine_parser import ExpressionReader
from ascend_sim.mlir.attributes import DialectAttr
from ascend_sim.mlir.ir import Block, Value
from ascend_sim.mlir.parser import Parser, Use
from ascend_sim.mlir.syntax import Draft, Step, attribute_dict, define, function_type, read_mixed
from ascend_sim.mlir.types import DYNAMIC, INDEX, FunctionType, OpaqueType, Type, join

_LINKAGES = ("private", "internal", "external", "weak", "linkonce", "linkonce_odr", "weak_odr")


def _keyword_attributes(parser: Parser, draft: Draft) -> None:
    if parser.accept("attributes"):
        draft.attrs.update(parser.attribute_dict())


def _arrow_types(parser: Parser, draft: Draft) -> None:
    draft.types["results"] = parser.result_types() if parser.accept("->") else []


def _only_block(parser: Parser, draft: Draft) -> None:
    if not parser.region(draft.op):
        draft.op.regions[0].append(Block(parent=draft.op))


def _module(parser: Parser, draft: Draft) -> None:
    if parser.token[:1] == "@":
        draft.attrs["sym_name"] = str(parser.symbol())
    _keyword_attributes(parser, draft)
    _only_block(parser, draft)


def _function(parser: Parser, draft: Draft) -> None:
    attrs, is_llvm = draft.attrs, draft.op.name == "llvm.func"
    if is_llvm and parser.token in _LINKAGES:
        attrs["linkage"] = DialectAttr(parser.advance(), "llvm.linkage")
    elif parser.token in ("private", "public", "nested"):
        attrs["sym_visibility"] = parser.advance()
    attrs["sym_name"] = str(parser.symbol())
    arguments: list[tuple[Value, int]] = []

    def entry(named: bool) -> tuple[Type, dict[str, Any]]:
        name, offset = parser.use() if named else ("", 0)
        if named:
            parser.expect(":")
        value = Value(parser.type(), name)
        own = parser.attribute_dict() if parser.token == "{" else {}
        parser.optional_location(value)
        if named:
            arguments.append((value, offset))
        return value.type, own

    inputs = parser.enclosed("(", lambda: entry(named=parser.token[:1] == "%"))
    results = []
    if parser.accept("->"):
        results = parser.enclosed("(", lambda: entry(False)) if parser.token == "(" else [(parser.type(), {})]
    type = FunctionType(tuple(type for type, _ in inputs), tuple(type for type, _ in results))
    attrs["function_type"] = type
    if is_llvm:
        attrs["function_type"] = OpaqueType(
            f"!llvm.func<{join(type.results) or 'void'} ({join(type.inputs)})>"
        )
    for name, entries in (("arg_attrs", inputs), ("res_attrs", results)):
        if any(own for _, own in entries):
            attrs[name] = tuple(own for _, own in entries)
    _keyword_attributes(parser, draft)
    if parser.token == "{":
        if not parser.region(draft.op, arguments):
            raise draft.op.invalid("the body is empty; it must end with 'return'")
    elif arguments and not parser.token:
        raise parser.expected("the function's body")
    else:
        draft.op.regions.append([])


def _assignments(parser: Parser) -> tuple[list[Use], list[Use]]:
    """Reads `(%a = %x, ...)`; returns the new names and their initial values."""

    def assignment() -> tuple[Use, Use]:
        name = parser.use()
        parser.expect("=")
        return name, parser.use()

    pairs = parser.enclosed("(", assignment)
    return [name for name, _ in pairs], [initial for _, initial in pairs]


def _arguments(draft: Draft, names: list[Use], types: list[Type]) -> list[tuple[Value, int]]:
    if len(names) != len(types):
        raise draft.op.invalid(f"carries {len(names)} values, but lists {len(types)} types for them")
    return [(Value(type, name), offset) for (name, offset), type in zip(names, types, strict=True)]


def _carried(parser: Parser, draft: Draft, keyword: str, group: str) -> list[tuple[Value, int]]:
    """Reads the optional `keyword(%a = %x) -> (types)`; returns the block arguments that it declares."""
    if not parser.accept(keyword):
        return []
    names, draft.uses[group] = _assignments(parser)
    parser.expect("->")
    types = draft.types[group] = draft.types["results"] = parser.result_types()
    return _arguments(draft, names, types)


def _for(parser: Parser, draft: Draft) -> None:
    counter = parser.use()
    for keyword, group in (("=", "lowerBound"), ("to", "upperBound"), ("step", "step")):
        parser.expect(keyword)
        draft.uses[group] = [parser.use()]
    carried = _carried(parser, draft, "iter_args", "initArgs")
    type = parser.type() if parser.accept(":") else INDEX
    draft.types["lowerBound"] = draft.types["upperBound"] = draft.types["step"] = [type]
    parser.region(draft.op, [*_arguments(draft, [counter], [type]), *carried], "scf.yield")


def _branches(terminator: str) -> Step:
    def step(parser: Parser, draft: Draft) -> None:
        _arrow_types(parser, draft)
        parser.region(draft.op, terminator=terminator)
        if parser.accept("else"):
            parser.region(draft.op, terminator=terminator)
        else:
            draft.op.regions.append([])

    return step


def _while(parser: Parser, draft: Draft) -> None:
    names, draft.uses["inits"] = _assignments(parser) if parser.token == "(" else ([], [])
    parser.expect(":")
    function_type(["inits"], "results")(parser, draft)
    parser.region(draft.op, _arguments(draft, names, draft.types["inits"] or []))
    parser.expect("do")
    parser.region(draft.op)
    _keyword_attributes(parser, draft)


def _switch(parser: Parser, draft: Draft) -> None:
    cases = []
    while parser.accept("case"):
        cases.append(parser.integer())
        parser.region(draft.op, terminator="scf.yield")
    parser.expect("default")
    parser.region(draft.op, terminator="scf.yield")
    draft.op.regions.insert(0, draft.op.regions.pop())
    draft.attrs["cases"] = tuple(cases)


def _forall(parser: Parser, draft: Draft) -> None:
    counters = parser.enclosed("(", parser.use)
    bounds = [("=", "LowerBound"), ("to", "UpperBound"), ("step", "Step")]
    if parser.token == "in":
        bounds = [("in", "UpperBound")]
        draft.attrs |= {"staticLowerBound": (0,) * len(counters), "staticStep": (1,) * len(counters)}
    for keyword, name in bounds:
        parser.expect(keyword)
        draft.uses[f"dynamic{name}"], draft.attrs[f"static{name}"] = read_mixed(parser, "(")
    shared = _carried(parser, draft, "shared_outs", "outputs")
    arguments = _arguments(draft, counters, [INDEX] * len(counters))
    body = parser.region(draft.op, [*arguments, *shared], "scf.forall.in_parallel")
    if len(body) == 1 and not (last := body[0].ops[-1]).regions:
        last.regions.append([Block(parent=last)])


def _parallel(parser: Parser, draft: Draft) -> None:
    counters = parser.enclosed("(", parser.use)
    for keyword, group in (("=", "lowerBound"), ("to", "upperBound"), ("step", "step")):
        parser.expect(keyword)
        draft.uses[group] = parser.enclosed("(", parser.use)
    if parser.accept("init"):
        draft.uses["initVals"] = parser.enclosed("(", parser.use)
    _arrow_types(parser, draft)
    draft.types["initVals"] = draft.types["results"]
    parser.region(draft.op, _arguments(draft, counters, [INDEX] * len(counters)), "scf.reduce")


def _reductions(parser: Parser, draft: Draft) -> None:
    if draft.uses.get("operands"):
        parser.separated(lambda: parser.region(draft.op))


def _scope_body(parser: Parser, draft: Draft) -> None:
    parser.region(draft.op, terminator="scope.return")


def _target(group: str) -> Step:
    def step(parser: Parser, draft: Draft) -> None:
        draft.op.successors.append(parser.successor())
        if parser.accept("("):
            draft.uses[group] = parser.uses()
            parser.expect(":")
            draft.types[group] = parser.types()
            parser.expect(")")

    return step


def _applied(attribute: str, group: str) -> Step:
    def step(parser: Parser, draft: Draft) -> None:
        draft.attrs[attribute] = parser.attribute()
        dims = parser.enclosed("(", parser.use)
        draft.uses[group] = dims + (parser.enclosed("[", parser.use) if parser.token == "[" else [])

    return step


def _affine_indices(parser: Parser, draft: Draft) -> None:
    """Reads `[%i + 1, symbol(%n)]` as a map and its operands."""
    dims: dict[str, Use] = {}
    symbols: dict[str, Use] = {}

    def variable() -> AffineExpr:
        is_symbol = parser.accept("symbol")
        if is_symbol:
            parser.expect("(")
        use = parser.use()
        table = symbols if is_symbol else dims
        table.setdefault(use[0], use)
        if is_symbol:
            parser.expect(")")
        return (Symbol if is_symbol else Dim)(list(table).index(use[0]))

    results = parser.enclosed("[", lambda: ExpressionReader(parser, variable).sum())
    draft.attrs["map"] = AffineMap(len(dims), len(symbols), tuple(results))
    draft.uses["indices"] = [*dims.values(), *symbols.values()]


def _affine_for(parser: Parser, draft: Draft) -> None:
    counter = parser.argument(INDEX)
    parser.optional_location(counter[0])
    for keyword, extreme, name in (("=", "max", "lowerBound"), ("to", "min", "upperBound")):
        parser.expect(keyword)
        parser.accept(extreme)
        if parser.token[:1] == "%":
            draft.uses[f"{name}Operands"] = [parser.use()]
            draft.attrs[f"{name}Map"] = AffineMap(0, 1, (Symbol(0),))
        elif parser.token[:1] == "#" or parser.token == "affine_map":
            _applied(f"{name}Map", f"{name}Operands")(parser, draft)
        else:
            draft.attrs[f"{name}Map"] = AffineMap(0, 0, (parser.integer(),))
    draft.attrs["step"] = parser.integer() if parser.accept("step") else 1
    carried = _carried(parser, draft, "iter_args", "inits")
    parser.region(draft.op, [counter, *carried], "affine.yield")


def _symbolic_int(parser: Parser, draft: Draft) -> None:
    attribute_dict(parser, draft)
    draft.attrs.setdefault("min_val", 0)
    draft.attrs.setdefault("max_val", -DYNAMIC - 1)


define("builtin.module", "", "@module", module=_module)
define("builtin.unrealized_conversion_cast", "inputs* -> outputs*", "(? %inputs: )? to !outputs {}")
define("func.func llvm.func", "", "@function", function=_function)
define("func.call llvm.call", "operands* -> results*", "$callee:symbol ( %operands ) {} : (operands)->")
define(
    "func.return llvm.return scf.yield affine.yield scope.return linalg.yield tensor.yield vector.yield",
    "operands*",
    "{} (? %operands: )? {}",
)

define("scf.for", "lowerBound upperBound step initArgs* -> results*", "@loop {}", loop=_for)
define("scf.if", "condition:i1 -> results*", "%condition @branches {}", branches=_branches("scf.yield"))
define("scf.while", "inits* -> results*", "@loop", loop=_while)
define("scf.condition", "condition:i1 args*", "( %condition ) {} (? %args: )?")
define("scf.execute_region", "-> results*", "@types {...} {}", types=_arrow_types)
define("scf.index_switch", "arg:index -> results*", "%arg {} (? -> !results )? @cases", cases=_switch)
define(
    "scf.forall",
    "dynamicLowerBound*:index dynamicUpperBound*:index dynamicStep*:index outputs* -> results*",
    "@loop {}",
    loop=_forall,
)
define("scf.forall.in_parallel", "", "@body {}", body=_only_block)
define(
    "scf.parallel",
    "lowerBound*:index upperBound*:index step*:index initVals* -> results*",
    "@loop {}",
    loop=_parallel,
)
define("scf.reduce", "operands*", "(? ( %operands: ) )? @bodies {}", bodies=_reductions)
define("scf.reduce.return", "result", "%result {} : !result")
define("scope.scope", "-> results*", ": ()-> @body {}", body=_scope_body)

define("cf.br llvm.br", "destOperands*", "@target {}", target=_target("destOperands"))
define(
    "cf.cond_br llvm.cond_br",
    "condition:i1 trueDestOperands* falseDestOperands*",
    "%condition , @taken , @other {}",
    taken=_target("trueDestOperands"),
    other=_target("falseDestOperands"),
)
define("cf.assert", "arg:i1", "%arg , $msg:string {}")
define("gpu.barrier", "", "{}")

define(
    "affine.apply affine.min affine.max",
    "operands*:index -> result:index",
    "@map {}",
    map=_applied("map", "operands"),
)
define(
    "affine.load",
    "memref indices*:index -> result",
    "%memref @indices {} : !memref ~result:memref",
    indices=_affine_indices,
)
define(
    "affine.store",
    "value memref indices*:index",
    "%value , %memref @indices {} : !memref ~value:memref",
    indices=_affine_indices,
)
define(
    "affine.for",
    "lowerBoundOperands*:index upperBoundOperands*:index inits* -> results*",
    "@loop {}",
    loop=_affine_for,
)
define(
    "affine.if",
    "operands*:index -> results*",
    "@condition @branches {}",
    condition=_applied("condition", "operands"),
    branches=_branches("affine.yield"),
)

define(
    "symbol.symbolic_int",
    "int_symbols*:index -> result",
    "$symbol_name:symbol (? [ %int_symbols ] , $int_expressions:any )? @range : !result",
    range=_symbolic_int,
)
define(
    "symbol.bind_symbolic_shape",
    "operand shape_symbols*:index",
    "%operand , [ %shape_symbols ] , $shape_expressions:any {} : !operand",
)
define("annotation.mark", "src values*", "%src {} (? keys = $keys:any )? (? values = [ %values: ] )? : !src")
