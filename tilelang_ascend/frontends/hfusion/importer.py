"""Walks a function, and keeps for each SSA value a `Tensor` or a scalar expression."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tvm import ir, tirx

from ascend_sim.mlir import Block, MemRefType, Op, ShapedType, Value
from tilelang_ascend.analysis.indices import IndexFacts, all_of, is_choice, same, variables
from tilelang_ascend.analysis.widths import LARGEST_SIZE
from tilelang_ascend.errors import warn
from tilelang_ascend.frontends.hfusion import scalars
from tilelang_ascend.frontends.hfusion.graph import (
    Element,
    Node,
    StandaloneOp,
    Tensor,
    TensorGraph,
    outputs_of,
)
from tilelang_ascend.frontends.hfusion.requirements import Requirement, interface_of, shown
from tilelang_ascend.schedule.auto.graph import Axis, Stage, index_of, new_axes
from tilelang_ascend.schedule.int32 import narrow_index
from tilelang_ascend.tile_ir import Space, as_expr, const_int, dtype_of, new_buffer, simplify, substitute
from tilelang_ascend.tile_ir.exprs import loads, operands
from tilelang_ascend.tile_ir.numbers import constant, converted, is_float

#: Loops are unrolled and calls inlined, up to this many ops in all.
MAX_OPS = 20_000
MAX_ELEMENTS = 2**40

Handler = Callable[["Importer", Op], Any]
HANDLERS: dict[str, Handler] = {}


def imports(*names: str) -> Callable[[Handler], Handler]:
    """Register what gives an op's result, or a list of them. For a memref destination, its new contents."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def span_of(op: Op) -> ir.Span:
    at = op.position
    return ir.Span(ir.SourceName(at.filename), at.line, at.line, at.column, at.column)


def has_tensors(op: Op) -> bool:
    return any(isinstance(value.type, ShapedType) for value in op.operands + op.results)


def import_function(function: Op) -> TensorGraph:
    """Each `?` starts as a size of its own. Whenever ops show that sizes are equal, import again."""
    symbols: dict[tuple[Value, int], ir.Expr] = {}
    tied_by: dict[tuple[Value, int], Op] = {}
    while True:
        importer = Importer(function, symbols, tied_by)
        graph = importer.graph()
        if not importer.equal:
            importer.warn_of_undefined_reads(graph)
            return graph
        symbols = {key: importer.resolved(size) for key, size in symbols.items()}


class Importer:
    """`symbols` has the size of each argument's `?`, and `tied_by` the op that made it follow others."""

    def __init__(
        self, function: Op, symbols: dict[tuple[Value, int], ir.Expr], tied_by: dict[tuple[Value, int], Op]
    ) -> None:
        self.function = function
        self.op = function
        self.nodes: list[Node] = []
        self.equal: dict[ir.Var, ir.Expr] = {}
        self._symbols = symbols
        self._tied_by = tied_by
        self._requirements: dict[str, Requirement] = {}
        self._undefined: set[ir.Expr] = set()
        self._values: dict[Value, Any] = {}
        self._arguments: dict[Value, ir.Var] = {}
        self._names: set[str] = set()
        self._count = 0

    def graph(self) -> TensorGraph:
        function = self.function
        arguments = tuple(map(self._argument, function.body.args))
        results: list[ir.Var] = []
        self.run(function, function.body)
        self.op = returned = function.body.ops[-1]
        for tensor in map(self.tensor, returned.operands):
            if tensor.buffer is None or tensor.buffer in {*arguments, *results}:
                tensor = self.copy(tensor, "result")
            results.append(tensor.buffer)
        nodes = _needed(self.nodes, {*arguments, *results})
        is_host = function.attrs.get("hacc.function_kind") == "HOST"
        reasons = {
            (self._arguments[value], axis): (f", for {op.name}", span_of(op))
            for (value, axis), op in self._tied_by.items()
        }
        for result, value in zip(results, returned.operands, strict=True):
            for axis, size in enumerate(value.type.shape if isinstance(value.type, ShapedType) else ()):
                if size is None:
                    reasons[result, axis] = (", to take the result", span_of(returned))
        interface = interface_of([*arguments, *results], reasons, list(self._requirements.values()))
        name = function.attrs["sym_name"]
        return TensorGraph(name, is_host, arguments, tuple(results), nodes, span_of(function), interface)

    def warn_of_undefined_reads(self, graph: TensorGraph) -> None:
        """Only of those that are certain. Behind a choice, other elements may cover the undefined ones."""

        def is_undefined(expr: ir.Expr) -> bool:
            parts = operands(expr)[:1] if is_choice(expr) else operands(expr)
            return expr in self._undefined or any(map(is_undefined, parts))

        for node in graph.nodes if self._undefined else ():
            if isinstance(node, Stage) and node.size and is_undefined(node.value):
                warn(
                    "this reads elements that nothing has written. They are NaN here, or all ones", node.span
                )

    def run(self, owner: Op, block: Block, arguments: Sequence[Any] | None = None) -> list[Any]:
        """Import the ops of a region's only block. Returns what it yields."""
        if any(len(region) > 1 for region in owner.regions):
            raise owner.unsupported("branches between blocks cannot be compiled")
        if arguments is not None:
            self._values.update(zip(block.args, arguments, strict=True))
        for op in block.ops[:-1]:
            self._count += 1
            if self._count > MAX_OPS:
                raise op.unsupported(
                    f"with its loops unrolled, the function is past the limit of {MAX_OPS} ops"
                )
            self.op = op
            self._import(op)
        return [self[value] for value in block.ops[-1].operands]

    def _import(self, op: Op) -> None:
        if op.name in HANDLERS:
            given = HANDLERS[op.name](self, op)
        elif has_tensors(op):
            hint = ". Text in HIVM, or from Triton's adapter, goes through the vendor's compiler"
            raise op.unsupported(
                f"this op cannot be compiled{hint * op.name.startswith(('hivm.', 'memref.'))}"
            )
        else:
            given = scalars.translate(op, [self[value] for value in op.operands])
        given = [] if given is None else given if isinstance(given, list) else [given]
        self.op = op
        for result, value in zip(op.results, given, strict=False):
            if isinstance(value, Tensor):
                assert isinstance(result.type, ShapedType)
                for size, declared in zip(value.shape, result.type.shape, strict=True):
                    self.unify(size, size if declared is None else as_expr(declared))
            elif not loads(value) and "float" not in dtype_of(value):
                value = self._facts().simplify(value)
            self._values[result] = value

    # Values

    def __getitem__(self, value: Value) -> Any:
        return self._values[value]

    def tensor(self, value: Value) -> Tensor:
        """A scalar counts as a tensor with no axes."""
        found = self[value]
        return found if isinstance(found, Tensor) else Tensor.filled((), found)

    def index(self, item: Value | int) -> ir.Expr:
        return as_expr(item) if isinstance(item, int) else narrow_index(self[item])

    def size(self, item: Value | int | ir.Expr) -> ir.Expr:
        size = simplify(self.index(item) if isinstance(item, Value | int) else narrow_index(item))
        if loads(size):
            raise self.op.unsupported("a size that depends on a tensor's elements cannot be compiled")
        if (const_int(size) or 0) < 0:
            raise self.op.invalid(f"{size} is not a size")
        self.require([size >= 0], f"the size {shown(size)} must not be negative")
        return self.product([size])

    def product(self, sizes: Sequence[Any]) -> ir.Expr:
        """The size of an axis that has all of these in it."""
        if math.prod(const_int(size) or 1 for size in sizes) > LARGEST_SIZE:  # indices are int32
            raise self.op.unsupported(f"an axis may have at most {LARGEST_SIZE} elements")
        return simplify(math.prod(sizes))

    def shape(self, type: Any, dynamic: Sequence[Value] = ()) -> list[ir.Expr]:
        given = iter(dynamic)
        return [self.size(next(given) if size is None else size) for size in type.shape]

    def dtype(self, value: Value) -> str:
        return scalars.dtype_for(self.op, value.type)

    def resolved(self, size: ir.Expr) -> ir.Expr:
        while not variables(size).isdisjoint(self.equal):
            size = substitute(size, self.equal)
        return simplify(size)

    def unify(self, a: ir.Expr, b: ir.Expr) -> None:
        """Require that two sizes are equal, and if it can be, let one stand for the other."""
        if a.same_as(b):
            return
        a, b = self.resolved(a), self.resolved(b)
        if same(a, b):
            return
        if None not in (const_int(a), const_int(b)):
            raise self.op.invalid(f"the sizes {a} and {b} must be equal")
        own = variables(list(self._symbols.values()))
        for symbol, other in ((b, a), (a, b)):
            if isinstance(symbol, ir.Var) and symbol in own and variables(other) <= own - {symbol}:
                self.equal[symbol] = other
                for key in (key for key, size in self._symbols.items() if size.same_as(symbol)):
                    self._tied_by.setdefault(key, self.op)
                return
        self.require([tirx.EQ(a, b)], f"the sizes {shown(a)} and {shown(b)} must be equal")

    def require(self, conditions: Sequence[Any], message: str) -> None:
        """Have conditions on sizes and scalar arguments checked when the function starts."""
        facts = self._facts()
        holds = all_of(x for x in map(as_expr, conditions) if not facts.proves(x))
        if const_int(facts.simplify(holds)) == 0:
            raise self.op.invalid(message)
        if const_int(holds) is None:
            requirement = Requirement(holds, f"{message}, for {self.op.name}", span_of(self.op))
            self._requirements.setdefault(str(holds), requirement)

    def _facts(self) -> IndexFacts:
        return IndexFacts(list(variables(list(self._symbols.values()))))

    def same_shape(self, *tensors: Tensor) -> None:
        for other in tensors[1:]:
            for a, b in zip(tensors[0].shape, other.shape, strict=True):
                self.unify(a, b)

    # Buffers

    def _argument(self, value: Value) -> ir.Var:
        name, type = self._name(value.loc.name or value.name), value.type
        if not isinstance(type, ShapedType):
            self._values[value] = var = ir.Var(name, self.dtype(value), span_of(self.function))
            return var
        if isinstance(type, MemRefType) and (
            type.offset != 0 or type.strides != replace(type, layout=None).strides
        ):
            raise self.op.unsupported(f"the argument {value.name} must be contiguous, not {type}")
        for axis, size in enumerate(type.shape):
            if size is None and (value, axis) not in self._symbols:
                self._symbols[value, axis] = ir.Var(f"{name}_size{axis}", "int32")
        shape = [self._symbols[value, axis] if size is None else size for axis, size in enumerate(type.shape)]
        self._arguments[value] = buffer = self._declare(name, shape, self.dtype(value))
        self._values[value] = Tensor.of(buffer)
        return buffer

    def _name(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", wanted.lstrip("%"), flags=re.ASCII)[:40]
        name = stem = stem if stem[:1].isalpha() else f"v{stem}"
        while name in self._names:
            name = f"{stem}_{len(self._names)}" if name == stem else f"{name}_"
        self._names.add(name)
        return name

    def _declare(self, name: str, shape: Sequence[Any], dtype: str) -> ir.Var:
        if math.prod(const_int(size) or 1 for size in shape) > MAX_ELEMENTS:
            raise self.op.unsupported(f"a tensor may have at most {MAX_ELEMENTS} elements")
        for size in shape:
            self.product([size])
        return new_buffer(name, shape, dtype, Space.GM, span_of(self.op))

    def buffer(self, shape: Sequence[ir.Expr], dtype: str, name: str = "") -> ir.Var:
        """A new buffer, named for the current op's result."""
        wanted = self.op.results[0].name if self.op.results else ""
        if not wanted.lstrip("%")[:1].isalpha():
            wanted = f"{self.op.attrs.get('fun') or self.op.name.rpartition('.')[2]}{wanted}"
        return self._declare(self._name(name or wanted), shape, dtype)

    def add_stage(self, axes: Sequence[Axis], value: ir.Expr, name: str = "", **reduction: Any) -> Tensor:
        buffer = self.buffer([axis.extent for axis in axes], dtype_of(value), name)
        stage = Stage(buffer.name, buffer, tuple(axes), value, span_of(self.op), **reduction)
        self.nodes.append(stage.with_new_axes())
        return Tensor.of(buffer)

    def compute(self, shape: Sequence[ir.Expr], element: Element, name: str = "") -> Tensor:
        axes = new_axes(shape)
        return self.add_stage(axes, element(index_of(axes)), name)

    def copy(self, tensor: Tensor, name: str = "") -> Tensor:
        return self.compute(tensor.shape, tensor.at, name)

    def stored(self, tensor: Tensor) -> Tensor:
        """`tensor` in a buffer. Indices from data are checked against its axes, and a view has none."""
        return tensor if tensor.buffer is not None else self.copy(tensor)

    def empty(self, shape: Sequence[ir.Expr], dtype: str) -> Tensor:
        """Zeros would hide a missing fill, which on a device gives whatever the memory held."""
        poison = constant(math.nan if is_float(dtype) else -1, dtype)
        self._undefined.add(poison)
        return Tensor.filled(shape, poison, is_empty=True)

    def is_undefined(self, value: ir.Expr) -> bool:
        return value in self._undefined

    def snapshot(self, value: Value) -> Tensor:
        """The contents of a tensor or memref now, safe from later writes."""
        may_change = value in self._arguments and isinstance(value.type, MemRefType)
        return self.copy(self[value]) if may_change else self[value]

    def write(self, destinations: Sequence[Value], tensors: Sequence[Tensor]) -> list[Tensor]:
        """Give memrefs their new contents. Returns the new values of the other destinations."""
        results = []
        for destination, tensor in zip(destinations, tensors, strict=True):
            if destination.owner is not self.op:  # `arith` and `math` have only their results
                self.same_shape(self[destination], tensor)
            if not isinstance(destination.type, MemRefType):
                results.append(tensor)
                continue
            if destination not in self._arguments:
                if not isinstance(destination.owner, Op) or destination.owner.name != "memref.alloc":
                    raise self.op.unsupported("only the function's own arguments and allocs can be written")
                self._values[destination] = self.copy(tensor)
                continue
            buffer = self._arguments[destination]
            axes = new_axes(buffer.ty.shape)
            value = tensor.at(index_of(axes))
            old = [list(load.indices) for load in loads(value) if load.source.same_as(buffer)]
            if not all(same(index, index_of(axes)) for index in old):
                value = self.copy(tensor).at(index_of(axes))
            name = self._name(f"write_{buffer.name}")
            self.nodes.append(Stage(name, buffer, axes, converted(value, dtype_of(buffer)), span_of(self.op)))
        return results


def _needed(nodes: Sequence[Node], visible: set[ir.Var]) -> tuple[Node, ...]:
    """Without the nodes whose work nobody sees."""
    kept: list[Node] = []
    for node in reversed(nodes):
        if (isinstance(node, StandaloneOp) and not node.outputs) or visible.intersection(outputs_of(node)):
            kept.append(node)
            visible = visible | node.inputs
    return tuple(reversed(kept))


@imports("func.call")
def _call(importer: Importer, op: Op) -> list[Any]:
    module = importer.function.parent_op
    assert module is not None
    callee = next(each for each in module.body.ops if each.attrs.get("sym_name") == op.attrs["callee"])
    if not callee.regions[0]:
        raise op.unsupported(f"@{op.attrs['callee']} is outside code: the module has no body for it")
    try:
        return importer.run(callee, callee.body, [importer[value] for value in op.operands])
    except RecursionError:
        raise op.unsupported("recursion cannot be compiled") from None


@imports("scf.for")
def _unrolled(importer: Importer, op: Op) -> list[Any]:
    bounds = [const_int(importer[value]) for value in op.operands[:3]]
    lower, upper, step = (bound or 0 for bound in bounds)
    if None in bounds or step <= 0 or len(range(lower, upper, step)) > MAX_OPS:
        raise op.unsupported(f"only a loop with constant bounds and at most {MAX_OPS} steps can be compiled")
    carried = [importer[value] for value in op.operands[3:]]
    for count in range(lower, upper, step):
        carried = importer.run(op, op.body, [constant(count, importer.dtype(op.operands[0])), *carried])
    return carried


@imports("scf.if")
def _if(importer: Importer, op: Op) -> list[Any]:
    known = const_int(importer[op.operands[0]])
    if known is None:
        raise op.unsupported("only a constant condition can be compiled; use a select")
    region = op.regions[0 if known else 1]
    return importer.run(op, region[0]) if region else []


@imports("annotation.mark", "symbol.bind_symbolic_shape", "hfusion.barrier", "memref.dealloc")
def _no_value(importer: Importer, op: Op) -> None:
    """The compiler orders the work by its dependences, and frees what it allocates."""


def select_by(index: ir.Expr, values: Sequence[ir.Expr], first: int = 0) -> ir.Expr:
    """`values[index]`, for lists that are in no buffer."""
    if (known := const_int(simplify(index))) is not None and 0 <= known - first < len(values):
        return values[known - first]
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    low, high = select_by(index, values[:half], first), select_by(index, values[half:], first + half)
    return tirx.Select(tirx.LT(index, as_expr(first + half)), low, high)
