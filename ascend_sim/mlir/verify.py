"""Checks the structure of a module: each op against its definition, regions, symbols and dominance.

What passes can be walked without guarding against a missing operand, attribute or terminator.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ascend_sim.mlir import hivm_rules, tensor_rules  # noqa: F401 (they add their rules)
from ascend_sim.mlir.attributes import DialectAttr
from ascend_sim.mlir.ir import Block, Op, Region, Value
from ascend_sim.mlir.syntax import ATTRIBUTE_KINDS, DEFINITIONS, Definition, ValueGroup
from ascend_sim.mlir.type_rules import RULES
from ascend_sim.mlir.types import DYNAMIC, I1, INDEX, FunctionType, Type, join

#: Op -> the terminator of each of its regions ("" for none). The last stands for any further ones.
_REGIONS = {
    "builtin.module": ("",),
    "func.func": ("func.return",),
    "llvm.func": ("llvm.return",),
    "scf.for": ("scf.yield",),
    "scf.if": ("scf.yield", "scf.yield"),
    "scf.while": ("scf.condition", "scf.yield"),
    "scf.execute_region": ("scf.yield",),
    "scf.index_switch": ("scf.yield",),
    "scf.forall": ("scf.forall.in_parallel",),
    "scf.forall.in_parallel": ("",),
    "scf.parallel": ("scf.reduce",),
    "scope.scope": ("scope.return",),
    "affine.for": ("affine.yield",),
    "affine.if": ("affine.yield", "affine.yield"),
    "linalg.generic": ("linalg.yield",),
    "linalg.reduce": ("linalg.yield",),
    "linalg.map": ("linalg.yield",),
    "tensor.pad": ("tensor.yield",),
    "tensor.generate": ("tensor.yield",),
    "vector.mask": ("vector.yield",),
}
_BRANCHES = {"cf.br": 1, "llvm.br": 1, "cf.cond_br": 2, "llvm.cond_br": 2}
_TERMINATORS = {name for names in _REGIONS.values() for name in names} | set(_BRANCHES)
_MANY_BLOCKS = ("func.func", "llvm.func", "scf.execute_region")
_YIELD_RESULTS = (
    *("scf.for", "scf.if", "scf.execute_region", "scf.index_switch"),
    *("scope.scope", "affine.for", "affine.if", "vector.mask"),
)


def verify(module: Op) -> None:
    """Raise `ParseError` at the first op that is malformed or ill-typed."""
    calls: list[Op] = []
    _verify_op(module, calls)
    tables: dict[Op, dict[str, Op]] = {}
    for call in calls:
        scope = call
        while scope.name != "builtin.module" and scope.parent_op:
            scope = scope.parent_op
        if scope not in tables:
            tables[scope] = _symbols(scope)
        _verify_call(call, tables[scope])


def _verify_op(op: Op, calls: list[Op]) -> None:
    definition = DEFINITIONS.get(op.name)
    if definition is not None:
        _verify_signature(op, definition)
        _verify_attributes(op, definition)
    for region in op.regions:
        for block in region:
            for inner in block.ops:
                _verify_op(inner, calls)
    if op.name in _REGIONS:
        _verify_regions(op)
    elif definition is not None and op.regions and op.name != "scf.reduce":
        raise op.invalid("takes no region")
    if op.name in _TERMINATORS:
        _verify_terminator(op)
    elif op.name == "func.call":
        calls.append(op)
    for rule in RULES.get(op.name, ()):
        rule(op)


def _fits(count: Any, group: ValueGroup) -> bool:
    return isinstance(count, int) and (
        count == 1 or (count == 0 if group.kind == "?" else bool(group.kind) and count >= 0)
    )


def _verify_signature(op: Op, definition: Definition) -> None:
    groups = definition.operands
    sizes = op.attrs.get("operandSegmentSizes")
    if sizes is None and definition.segments:
        raise op.invalid("needs 'operandSegmentSizes'")
    if sizes is None:
        variable = sum(1 for group in groups if group.kind)
        rest = (len(op.operands) - len(groups) + variable) // max(variable, 1)
        sizes = tuple(rest if group.kind else 1 for group in groups)
    if not (
        isinstance(sizes, tuple)
        and len(sizes) == len(groups)
        and all(map(_fits, sizes, groups))
        and sum(sizes) == len(op.operands)
    ):
        expected = ", ".join(group.name + group.kind for group in groups) or "no operands"
        raise op.invalid(f"its {len(op.operands)} operands do not match what it takes: {expected}")
    least = sum(1 for group in definition.results if not group.kind)
    unbounded = any(group.kind == "*" for group in definition.results)
    if len(op.results) < least or (len(op.results) > len(definition.results) and not unbounded):
        raise op.invalid(f"cannot have {len(op.results)} results")
    if definition.fixed_types or definition.same_types:
        values = op.groups() | {
            group.name: op.results[i : i + 1] for i, group in enumerate(definition.results)
        }
        for group in definition.fixed_types:
            for value in values[group.name]:
                if value.type != group.type:
                    raise op.invalid(f"'{group.name}' must be {group.type}, not {value.type}")
        for names in definition.same_types:
            if len({value.type for name in names for value in values[name]}) > 1:
                raise op.invalid(f"{join(names)} must have the same type")


def _verify_attributes(op: Op, definition: Definition) -> None:
    for name, (kind, required) in definition.attributes.items():
        value = op.attrs.get(name)
        if value is None:
            if required:
                raise op.invalid(f"needs the attribute '{name}'")
        elif kind not in ATTRIBUTE_KINDS:
            if not isinstance(value, DialectAttr) or value.name != kind:
                raise op.invalid(f"'{name}' must be a #{kind}")
        elif not isinstance(value, ATTRIBUTE_KINDS[kind][1]) or not _has_items_of(kind, value):
            raise op.invalid(f"the attribute '{name}' has the wrong kind of value")
    for group, static in definition.mixed_lists:
        if op.attrs.get(static, ()).count(DYNAMIC) != len(op.group(group)):
            raise op.invalid(f"'{static}' does not match the {len(op.group(group))} operands in '{group}'")


def _has_items_of(kind: str, value: Any) -> bool:
    if kind == "groups":
        return all(isinstance(item, tuple) and _has_items_of("dims", item) for item in value)
    return kind != "dims" or all(isinstance(item, int) for item in value)


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _match(op: Op, what: str, found: Sequence[Value], expected: Sequence[Type]) -> None:
    if _types(found) != list(expected):
        raise op.invalid(f"{what} ({join(_types(found))}), but ({join(expected)}) is expected")


def _verify_regions(op: Op) -> None:
    terminators = _REGIONS[op.name]
    if op.name == "scf.index_switch":
        cases = op.attrs.get("cases")
        if not isinstance(cases, tuple) or not _has_items_of("dims", cases) or len(set(cases)) < len(cases):
            raise op.invalid("needs distinct integer cases")
        terminators *= len(cases) + 1
    if len(op.regions) != len(terminators):
        raise op.invalid(f"needs {len(terminators)} regions, not {len(op.regions)}")
    for index, (region, terminator) in enumerate(zip(op.regions, terminators, strict=True)):
        is_optional = op.name.endswith(".func") or (op.name.endswith(".if") and index and not op.results)
        if not region and not is_optional:
            raise op.invalid("needs an 'else', since it has results" if index else "needs a body")
        if len(region) > 1 and op.name not in _MANY_BLOCKS:
            raise op.invalid("its body must be a single block")
        for block in region:
            last = block.ops[-1].name if block.ops else ""
            if (
                terminator
                and last != terminator
                and last not in _BRANCHES
                and (last in DEFINITIONS or not last)
            ):
                raise (block.ops[-1] if block.ops else op).invalid(f"the block must end with {terminator}")
        if len(region) > 1:
            _verify_dominance(region)
    if op.name == "builtin.module":
        _symbols(op)
    elif op.name == "func.func":
        _verify_function(op)
    else:
        _verify_flow(op)


def _verify_function(op: Op) -> None:
    type = op.attrs.get("function_type")
    if not isinstance(type, FunctionType) or not isinstance(op.attrs.get("sym_name"), str):
        raise op.invalid("needs a 'sym_name' and a 'function_type'")
    for name, types in (("arg_attrs", type.inputs), ("res_attrs", type.results)):
        own = op.attrs.get(name, ({},) * len(types))
        if not isinstance(own, tuple) or len(own) != len(types) or not all(isinstance(a, dict) for a in own):
            raise op.invalid(f"'{name}' must hold {len(types)} dictionaries")
    if op.regions[0]:
        _match(op, "its body takes", op.body.args, type.inputs)
    for block in op.regions[0]:
        if block.ops[-1].name == "func.return":
            _match(block.ops[-1], "returns", block.ops[-1].operands, type.results)


def _verify_flow(op: Op) -> None:
    """The values that enter an op's regions and leave them have the types that the op declares."""
    results = _types(op.results)
    if op.name in _YIELD_RESULTS:
        for block in (block for region in op.regions for block in region):
            if block.ops[-1].name in _REGIONS[op.name]:
                _match(block.ops[-1], "yields", block.ops[-1].operands, results)
    if op.name == "scf.for":
        counter = op.operands[0].type
        _match(op, "its bounds and step are", op.operands[:3], [counter] * 3)
        _match(op, "starts from", op.operands[3:], results)
        _match(op, "its body takes", op.body.args, [counter, *results])
    elif op.name == "affine.for":
        _match(op, "starts from", op.group("inits"), results)
        _match(op, "its body takes", op.body.args, [INDEX, *results])
    elif op.name == "scf.while":
        before, after = op.regions[0][0], op.regions[1][0]
        _match(op, "its condition takes", before.args, _types(op.operands))
        _match(before.ops[-1], "passes on", before.ops[-1].operands, [I1, *results])
        _match(op, "its body takes", after.args, results)
        _match(after.ops[-1], "yields", after.ops[-1].operands, _types(op.operands))
    elif op.name in _YIELD_RESULTS:
        for region in filter(None, op.regions):
            _match(op, "its body takes", region[0].args, [])


def _verify_terminator(op: Op) -> None:
    assert op.parent is not None
    owner = op.parent.parent
    assert owner is not None
    if op.parent.ops[-1] is not op:
        raise op.invalid("must be the last op of its block")
    if op.name not in _BRANCHES:
        if op.name not in _REGIONS.get(owner.name, (op.name,)):
            raise op.invalid(f"cannot end a block of {owner.name}")
        return
    if len(op.successors) != _BRANCHES[op.name]:
        raise op.invalid(f"needs {_BRANCHES[op.name]} destinations")
    passed = list(op.groups().values())[-len(op.successors) :]
    for target, values in zip(op.successors, passed, strict=True):
        if any(region and region[0] is target for region in owner.regions):
            raise op.invalid("cannot go to the entry block")
        _match(op, "passes", values, _types(target.args))


def _verify_dominance(region: Region) -> None:
    """A value from another block must be defined on every path to its use."""
    bits = {block: 1 << index for index, block in enumerate(region)}
    dominators = dict.fromkeys(region, -1) | {region[0]: 1}
    pending = [region[0]]
    while pending:
        block = pending.pop()
        for target in block.ops[-1].successors:
            narrowed = dominators[target] & (dominators[block] | bits[target])
            if narrowed != dominators[target]:
                dominators[target] = narrowed
                pending.append(target)
    for block in region:
        for op in (op for outer in block.ops for op in outer.walk()):
            for value in op.operands:
                origin: Block | None = value.owner.parent if isinstance(value.owner, Op) else value.owner
                if origin in bits and not dominators[block] & bits[origin]:
                    raise op.invalid(f"{value.name} is not defined on every path to here")


def _symbols(module: Op) -> dict[str, Op]:
    table: dict[str, Op] = {}
    for op in module.body.ops:
        name = op.attrs.get("sym_name")
        if isinstance(name, str) and table.setdefault(name, op) is not op:
            raise op.invalid(f"@{name} is defined twice")
    return table


def _verify_call(call: Op, symbols: dict[str, Op]) -> None:
    callee = symbols.get(call.attrs["callee"])
    if callee is None or callee.name != "func.func":
        raise call.invalid(f"there is no function @{call.attrs['callee']}")
    _match(call, "passes", call.operands, callee.attrs["function_type"].inputs)
    _match(call, "returns", call.results, callee.attrs["function_type"].results)
