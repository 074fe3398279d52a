"""Reads `linalg` ops, elementwise `hfusion` ops and `arith` on tensors as one thing: a loop nest.

A named op gets the body that MLIR would build for it, out of `arith` and `math` ops. A few scalar
ops exist only in such bodies, because MLIR has none with their meaning:

| Op                                      | Meaning                                                      |
|-----------------------------------------|--------------------------------------------------------------|
| `scalar.cast`                           | converts; attributes `mode`, `unsigned` and `wrap`           |
| `scalar.relu`, `.reciprocal`, `.not`    | what they say                                                |
| `scalar.isnan`, `.isinf`, `.isfinite`   | what they say                                                |
| `scalar.erfinv`                         | the inverse of `math.erf`                                    |
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ascend_sim.mlir.affine import AffineMap
from ascend_sim.mlir.attributes import CMPF_PREDICATES, CMPI_PREDICATES
from ascend_sim.mlir.dialects.scalar import FLOAT_FUNCTIONS, INTEGER_ARITHMETIC
from ascend_sim.mlir.dialects.structured import BINARY, UNARY
from ascend_sim.mlir.enums import ENUMS
from ascend_sim.mlir.ir import Block, Op, Value
from ascend_sim.mlir.type_rules import axes, element, same_element, shaped
from ascend_sim.mlir.types import I1, ScalarType, ShapedType
from ascend_sim.mlir.windows import WINDOWS, window_maps


@dataclass(frozen=True)
class LoopNest:
    """`body` takes an element of each input, then of each output, and yields those of the outputs.

    `maps` go with `inputs + outputs`. An op with no destination has its results as `outputs`.
    """

    inputs: list[Value]
    outputs: list[Value]
    maps: list[AffineMap]
    rank: int
    reduced: tuple[int, ...]
    body: Block

    @property
    def yields(self) -> list[Value]:
        return self.body.ops[-1].operands

    @property
    def carried(self) -> list[Value]:
        """The arguments of the body that stand for the outputs. `linalg.map` has none."""
        return self.body.args[len(self.inputs) :]

    def is_used(self, value: Value) -> bool:
        return any(value in op.operands for outer in self.body.ops for op in outer.walk())

    def combiners(self) -> list[tuple[Op, Value]] | None:
        """If each output is `output = combine(output, term)`, the combining ops and their terms."""
        found = []
        for carried, result in zip(self.carried, self.yields, strict=False):
            op = result.owner
            uses = [each for inner in self.body.ops for each in inner.operands if each in (carried, result)]
            if (
                not isinstance(op, Op)
                or op.name not in COMBINERS
                or carried not in op.operands
                or len(uses) != 2
            ):
                return None
            found.append((op, op.operands[op.operands[0] is carried]))
        return found


#: `#vector.kind` -> the op that it stands for on integers, or else on floats.
KINDS = {kind: f"arith.{kind}" for kind in ENUMS["vector.kind"]}
KINDS |= {kind: f"arith.{kind}i" for kind in ("add", "mul", "and", "or", "xor")}
#: The ops by which a reduction may combine its terms in any order.
COMBINERS = frozenset([*KINDS.values(), "arith.addf", "arith.mulf"])

# Function -> its scalar op on floats, and on integers.
_FUNCTIONS: dict[str, tuple[str | None, str | None]] = {
    **{name: (f"math.{name}", None) for name in f"{FLOAT_FUNCTIONS} atan2 copysign powf".split()},
    **{name: (None, f"arith.{name}") for name in f"{INTEGER_ARITHMETIC} shli".split()},
    **{name: (f"mathExt.{name}", None) for name in ("ilogb", "ldexp", "lgamma")},
    **{name: (f"arith.{name}f", f"arith.{name}i") for name in ("add", "sub", "mul")},
    **{name: (f"scalar.{name}", None) for name in ("isnan", "isinf", "isfinite", "erfinv")},
    **dict.fromkeys(("abs", "absi"), ("math.absf", "math.absi")),
    **dict.fromkeys(("rec", "reciprocal"), ("scalar.reciprocal", "scalar.reciprocal")),
    **dict.fromkeys(("max", "max_signed"), ("arith.maximumf", "arith.maxsi")),
    **dict.fromkeys(("min", "min_signed"), ("arith.minimumf", "arith.minsi")),
    "max_unsigned": ("arith.maximumf", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui"),
    # The vendor compiles these two to the vector unit's max and min, and the next two around them.
    "maxf": ("arith.maximumf", None),
    "minf": ("arith.minimumf", None),
    "maxnumf": ("arith.maxnumf", None),
    "minnumf": ("arith.minnumf", None),
    "div": ("arith.divf", "arith.divsi"),
    "divfhp": ("arith.divf", None),
    "div_unsigned": (None, "arith.divui"),
    "mod": ("arith.remf", "arith.remsi"),
    "modui": ("arith.remf", "arith.remui"),
    "negf": ("arith.negf", None),
    "nearbyint": ("math.roundeven", None),
    "powi": (None, "math.ipowi"),
    "relu": ("scalar.relu", "scalar.relu"),
    "vnot": (None, "scalar.not"),
    "vand": (None, "arith.andi"),
    "vor": (None, "arith.ori"),
    "vxor": (None, "arith.xori"),
}
# On i1, linalg adds with "or" and multiplies with "and".
_ON_BITS = {"add": "arith.ori", "mul": "arith.andi"}


class _Body:
    """Builds the body of a named op."""

    def __init__(self, op: Op, operands: list[Value]) -> None:
        self.op = op
        self.block = Block(parent=op)
        self.block.args = [
            Value(element(op, value), value.name, self.block, i) for i, value in enumerate(operands)
        ]
        self.target = element(op, operands[-1])

    def add(self, name: str, operands: list[Value], type: ScalarType | None = None, **attrs: Any) -> Value:
        op = Op(name, self.op.source, self.op.offset, operands, [], attrs, loc=self.op.loc, parent=self.block)
        op.results.append(Value(type or operands[-1].type, "", op))
        self.block.ops.append(op)
        return op.result

    def finish(self, *results: Value) -> Block:
        self.block.ops.append(Op("linalg.yield", self.op.source, self.op.offset, list(results)))
        return self.block

    def promoted(self, value: Value) -> Value:
        """`value` in the output's type, as C would convert it."""
        how = self.op.attrs.get("cast", "cast_signed")
        source = element(self.op, value)
        if source == self.target:
            return value
        if how == "bitcast":
            return self.bitcast(value)
        if source == I1 and how == "cast_signed":
            return self.add("arith.sitofp" if self.target.is_float else "arith.extsi", [value], self.target)
        mode = "rint" if self.target.is_float else "trunc"
        unsigned = how == "cast_unsigned"
        return self.add(
            "scalar.cast", [value], self.target, mode=mode, unsigned=unsigned, wrap=not source.is_float
        )

    def bitcast(self, value: Value) -> Value:
        if element(self.op, value).bits != self.target.bits:
            raise self.op.invalid(f"{value.type} and {self.target} differ in width")
        return self.add("arith.bitcast", [value], self.target)

    def function(self, name: str, operands: list[Value]) -> Value:
        if name == "square":
            name, operands = "mul", operands * 2
        type = element(self.op, operands[0])
        scalar_op = _ON_BITS[name] if type == I1 and name in _ON_BITS else _FUNCTIONS[name][not type.is_float]
        if scalar_op is None:
            raise self.op.invalid(f"'{name}' is not defined on {type}")
        return self.add(scalar_op, operands, I1 if name.startswith("is") else type)


def _word(op: Op, name: str, enum: str, default: str) -> str:
    value = op.attrs.get(name)
    if value is not None and getattr(value, "name", "") != f"{op.name.split('.')[0]}.{enum}":
        raise op.invalid(f"'{name}' must be a #{op.name.split('.')[0]}.{enum}")
    return str(value or default)


def _applied(enum: str, defaults: tuple[str, str]) -> Callable[[_Body, list[Value]], Value]:
    def build(body: _Body, inputs: list[Value]) -> Value:
        name = _word(body.op, "fun", enum, defaults[body.op.name.startswith("hfusion")])
        return body.function(name, [body.promoted(value) for value in inputs])

    return build


def _named(body: _Body, inputs: list[Value]) -> Value:
    same_element(body.op, inputs if ".is" in body.op.name else body.block.args)
    return body.function(body.op.name.split(".")[1], inputs)


def _compare(body: _Body, inputs: list[Value]) -> Value:
    same_element(body.op, inputs)
    word = _word(body.op, "compare_fn", "compare_fn", "veq")[1:]
    if element(body.op, inputs[0]).is_float:
        number = CMPF_PREDICATES.index("une" if word == "ne" else f"o{word[-2:]}")
        return body.add("arith.cmpf", inputs, I1, predicate=number)
    number = CMPI_PREDICATES.index(word if word in CMPI_PREDICATES else f"s{word}")
    return body.add("arith.cmpi", inputs, I1, predicate=number)


def _select(body: _Body, inputs: list[Value]) -> Value:
    same_element(body.op, inputs[1:])
    if inputs[0].type != I1:
        raise body.op.invalid(f"the condition must be i1, not {inputs[0].type}")
    return body.add("arith.select", inputs)


def _cast(body: _Body, inputs: list[Value]) -> Value:
    """Narrow integers wrap on overflow unless that is turned off, as in the vendor's lowering."""
    op, source = body.op, element(body.op, inputs[0])
    how = _word(op, "cast", "type_fn", "cast_signed")
    if how == "bitcast":
        return body.bitcast(inputs[0])
    mode = _word(op, "round_mode", "round_mode", "rint")
    saturates = op.parent is not None and not _saturated(op.parent).isdisjoint(op.results)
    if op.attrs.get("enable_saturate"):  # The 950's tools add it, and the signs that go with it.
        saturates, signs = True, op.attrs.get("hfusion.unsigned_mode", op.attrs.get("unsigned_mode"))
        if signs in ("si2ui", "ui2si"):
            raise op.unsupported(f"a saturating cast that changes the sign, <{signs}>, is not supported")
        how = "cast_unsigned" if signs == "ui2ui" else how
    wrap = (
        op.attrs.get("enable_overflow", True)
        and not saturates
        and (body.target.bits < 32 or not source.is_float)
    )
    if mode == "truncwithoverflow":
        mode, wrap = "trunc", True
    return body.add("scalar.cast", inputs, body.target, mode=mode, unsigned=how == "cast_unsigned", wrap=wrap)


@lru_cache(maxsize=8)
def _saturated(block: Block) -> frozenset[Value]:
    """The results that a later `annotation.mark` asks to saturate, as Triton's adapter writes it."""
    marks = (op for op in block.ops if op.name == "annotation.mark")
    return frozenset(
        v for op in marks if op.attrs.get("overflow_mode") == "saturate" for v in op.operands[:1]
    )


# Op -> how many inputs it takes, and what builds its value from them.
_POINTWISE: dict[str, tuple[int, Callable[[_Body, list[Value]], Value]]] = {
    **dict.fromkeys(
        ("linalg.elemwise_unary", "hfusion.elemwise_unary"), (1, _applied("unary_fn", ("exp", "sqrt")))
    ),
    **dict.fromkeys(
        ("linalg.elemwise_binary", "hfusion.elemwise_binary"), (2, _applied("binary_fn", ("add", "vand")))
    ),
    **{f"linalg.{name}": (1, _named) for name in UNARY},
    **{f"linalg.{name}": (2, _named) for name in BINARY},
    **{f"hfusion.{name}": (1, _named) for name in ("isnan", "isinf", "isfinite", "erfinv")},
    **dict.fromkeys(
        ("linalg.fill", "linalg.copy", "hfusion.load", "hfusion.store"),
        (1, lambda body, inputs: body.promoted(inputs[0])),
    ),
    **dict.fromkeys(("hfusion.bitcast", "tensor.bitcast"), (1, lambda body, inputs: body.bitcast(inputs[0]))),
    **dict.fromkeys(("linalg.select", "hfusion.select"), (3, _select)),
    "hfusion.compare": (2, _compare),
    "hfusion.cast": (1, _cast),
}
_WITH_BODY = ("linalg.generic", "linalg.map", "linalg.reduce")
NAMES = frozenset([*_POINTWISE, *WINDOWS, *_WITH_BODY, "linalg.broadcast", "linalg.transpose"])


def is_scalar_op(op: Op) -> bool:
    """Whether `op` computes each element from the same element of its operands, whatever their shape."""
    return (
        op.name.startswith(("arith.", "math.", "mathExt.", "hfusion.mulext")) and op.name != "arith.constant"
    )


def loop_nest(op: Op) -> LoopNest:
    """The loops of an op that is in `NAMES`, or of a scalar op on tensors. Raises if it is ill-typed."""
    groups = op.groups()
    outputs = groups.get("outputs") or groups.get("inits") or groups.get("init") or []
    inputs = op.operands[: len(op.operands) - len(outputs)]
    outputs = outputs or ([] if "outputs" in groups else op.results)
    if not outputs:
        raise op.invalid("needs a destination in 'outs'")
    rank = shaped(op, outputs[0]).rank
    if op.name == "linalg.generic":
        return _generic(op, inputs, outputs)
    if op.name == "linalg.reduce":
        rank = shaped(op, op.operands[0]).rank
        reduced = axes(op, "dimensions", rank)
        kept = AffineMap.of_dims(rank, [axis for axis in range(rank) if axis not in reduced])
        maps = [AffineMap.of_dims(rank, range(rank))] * len(inputs) + [kept] * len(outputs)
        return LoopNest(inputs, outputs, maps, rank, reduced, op.body)
    maps = [AffineMap.of_dims(rank, range(rank if _rank(value) else 0)) for value in inputs + outputs]
    if op.name == "linalg.map":
        return LoopNest(inputs, outputs, maps, rank, (), op.body)
    body = _Body(op, inputs + outputs)
    arguments = body.block.args[: len(inputs)]
    if is_scalar_op(op):
        scalar = body.add(op.name, arguments, element(op, op.result), **op.attrs).owner
        assert isinstance(scalar, Op)
        scalar.results += [Value(element(op, result), "", scalar, 1) for result in op.results[1:]]
        return LoopNest(inputs, outputs, maps, rank, (), body.finish(*scalar.results))
    count = 2 if op.name in WINDOWS else _POINTWISE[op.name][0] if op.name in _POINTWISE else 1
    if (len(inputs), len(outputs)) != (count, 1):
        raise op.invalid(f"takes {count} inputs and 1 output, not {len(inputs)} and {len(outputs)}")
    if op.name in WINDOWS:
        return _windows(op, inputs, outputs, body)
    if op.name == "linalg.broadcast":
        added = axes(op, "dimensions", rank)
        maps[0] = AffineMap.of_dims(rank, [axis for axis in range(rank) if axis not in added])
    elif op.name == "linalg.transpose":
        order = axes(op, "permutation", rank)
        maps[0] = AffineMap.of_dims(rank, sorted(range(len(order)), key=order.__getitem__))
    result = _POINTWISE[op.name][1](body, arguments) if op.name in _POINTWISE else arguments[0]
    return LoopNest(inputs, outputs, maps, rank, (), body.finish(result))


def _rank(value: Value) -> int:
    return value.type.rank if isinstance(value.type, ShapedType) else 0


def _windows(op: Op, inputs: list[Value], outputs: list[Value], body: _Body) -> LoopNest:
    maps, pooling = window_maps(op), WINDOWS[op.name][1]
    value, weight, total = body.block.args
    term = body.promoted(value) if pooling else body.function("mul", [*map(body.promoted, (value, weight))])
    rank, result = maps[0].num_dims, body.function(pooling or "add", [total, term])
    reduced = tuple(range(len(maps[2].results), rank))
    return LoopNest(inputs, outputs, maps, rank, reduced, body.finish(result))


def _generic(op: Op, inputs: list[Value], outputs: list[Value]) -> LoopNest:
    maps, kinds = op.attrs.get("indexing_maps"), op.attrs.get("iterator_types")
    if not isinstance(kinds, tuple) or not isinstance(maps, tuple) or len(maps) != len(op.operands):
        raise op.invalid("needs 'iterator_types', and 'indexing_maps' with a map for each operand")
    if not all(
        isinstance(map, AffineMap) and (map.num_dims, map.num_symbols) == (len(kinds), 0) for map in maps
    ):
        raise op.invalid(f"each of its 'indexing_maps' must take the {len(kinds)} loops")
    reduced = tuple(axis for axis, kind in enumerate(kinds) if kind == "reduction")
    return LoopNest(inputs, outputs, list(maps), len(kinds), reduced, op.body)
