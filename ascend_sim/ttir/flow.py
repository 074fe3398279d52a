"""What is known of a TTIR module before it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from ascend_sim.mlir import Op, ShapedType, Value, loop_nest

#: An attribute of a `tt.load` whose author gave no `other`. Triton-Ascend then puts in a zero of its own.
NO_OTHER = "ascend_sim.no_other"
ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas")
STORES = ("tt.store", "tt.descriptor_store")
LOADS = ("tt.load", "tt.descriptor_load", "tt.index_select_simd")
_FRAGILE_ON_BLOCKS = tuple(f"arith.{name}" for name in ("divsi", "divui", "shrui", "maxui", "minui"))
_MOVES = (
    "arith.select",
    "tensor.extract_slice",
    "tensor.insert_slice",
    "tt.expand_dims",
    "tt.reshape",
    "tt.trans",
)


def load_operands(op: Op) -> tuple[Value | None, Value | None]:
    """The mask and the `other` of a `tt.load`."""
    mask, other = (*op.operands[1:], None, None)[:2]
    return mask, None if NO_OTHER in op.attrs else other


class ValueFlow:
    def __init__(self, functions: Mapping[str, Op]) -> None:
        self.ops = [op for function in functions.values() for op in function.walk()]
        self.loads = [op for op in self.ops if op.name in LOADS]
        self.users: dict[Value, list[Op]] = defaultdict(list)
        self._passed: dict[Value, list[Value]] = defaultdict(list)  # By branches, loops and calls.
        for op in self.ops:
            for operand in op.operands:
                self.users[operand].append(op)
            for sources, targets in _hand_overs(op, functions):
                for source, target in zip(sources, targets, strict=True):
                    self._passed[target].append(source)

    def sources(self, values: Iterable[Value], follows: Callable[[Op], bool] = lambda op: True) -> set[Value]:
        """These values, and those that they are computed from by the ops that it `follows`."""
        found, pending = set(), list(values)
        while pending:
            value = pending.pop()
            if value in found:
                continue
            found.add(value)
            if value in self._passed:
                pending += self._passed[value]
            elif isinstance(value.owner, Op) and follows(value.owner):
                pending += value.owner.operands
        return found

    def pointers_of(self, accesses: Iterable[Op]) -> set[Value]:
        return self.sources((op.operands[0] for op in accesses), lambda op: op.name not in (*LOADS, *ATOMICS))

    @cached_property
    def plain_copies(self) -> set[Op]:
        """The loads whose lanes are only moved about and stored."""
        return {op for op in self.loads if self._is_only_moved(op.result)}

    def _is_only_moved(self, value: Value) -> bool:
        return all(
            self._is_only_moved(user.result) if user.name in _MOVES else user.name in STORES
            for user in self.users[value]
        )

    def has_fragile_ops(self) -> bool:
        """Whether it has an op that Huawei's compiler is known to get wrong on some data, but not on all."""
        return any(
            (op.name in ("tt.atomic_cas", "tt.mulhiui") and not op.attrs.get("is_signed"))
            or (op.name in _FRAGILE_ON_BLOCKS and isinstance(op.result.type, ShapedType))
            for op in self.ops
        )

    def may_use_undefined_lanes(self) -> bool:
        """False if every lane that a load leaves undefined is sure to be masked off or replaced."""
        for op in self.ops:
            mask, other = load_operands(op) if op.name == "tt.load" else (None, None)
            if mask is not None and other is None and self._escapes(op.result, _conditions(mask)):
                return True
        return False

    def _escapes(self, loaded: Value, guard: set[Value]) -> bool:
        doubtful = [loaded]
        for value in doubtful:
            for user in self.users[value]:
                mask = _mask_over(user, value)
                if mask is not None and guard <= _conditions(mask):
                    continue
                if not loop_nest.is_scalar_op(user) and not user.name.startswith(("scalar.", "tt.addptr")):
                    return True
                doubtful += (result for result in user.results if result not in doubtful)
        return False


def _mask_over(user: Op, value: Value) -> Value | None:
    """The mask outside which `user` ignores its operand `value`."""
    position = {"tt.store": 2, "tt.atomic_rmw": 2, "tt.load": 1, "arith.select": 0}.get(user.name)
    if position is None or position >= len(user.operands) or value is user.operands[position]:
        return None
    is_fallback = user.name in ("tt.load", "arith.select") and value in user.operands[2:]
    return None if is_fallback else user.operands[position]


def _conditions(mask: Value) -> set[Value]:
    if isinstance(mask.owner, Op) and mask.owner.name == "arith.andi":
        return {part for operand in mask.owner.operands for part in _conditions(operand)}
    return {mask}


def _hand_overs(op: Op, functions: Mapping[str, Op]) -> Iterator[tuple[list[Value], list[Value]]]:
    parent = op.parent_op
    if op.name == "scf.for":
        for targets in (op.body.args[1:], op.results):
            yield op.operands[3:], targets
    elif op.name == "scf.while":
        yield op.operands, op.body.args
    elif op.name == "scf.condition" and parent:
        for targets in (parent.regions[1][0].args, parent.results):
            yield op.operands[1:], targets
    elif op.name == "scf.yield" and parent:
        if parent.name != "scf.while":
            yield op.operands, parent.results
        if parent.name != "scf.if":
            yield op.operands, parent.body.args[parent.name == "scf.for" :]
    elif op.name == "cf.br":
        yield op.operands, op.successors[0].args
    elif op.name == "cf.cond_br":
        yield op.operands[1:], [arg for block in op.successors for arg in block.args]
    elif op.name == "func.call":
        callee = functions[op.attrs["callee"]]
        yield op.operands, callee.body.args
        yield from ((inner.operands, op.results) for inner in callee.walk() if inner.name == "func.return")
