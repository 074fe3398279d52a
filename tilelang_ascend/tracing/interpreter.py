"""Runs a kernel's statements. Python evaluates the expressions, and run-time control flow builds TIR."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from tilelang_ascend.errors import CompileError
from tilelang_ascend.tile_ir import seq
from tilelang_ascend.tracing.buffers import Element, Tile, Variable
from tilelang_ascend.tracing.builder import current, error
from tilelang_ascend.tracing.control import CoreScope, GridIndices, LoopRanges
from tilelang_ascend.tracing.dialect import Dialect
from tilelang_ascend.tracing.liveness import always_assigned
from tilelang_ascend.tracing.names import Names, snapshot
from tilelang_ascend.tracing.scalars import Scalar, truth
from tilelang_ascend.tracing.source import HELPERS, FunctionSource

_UPDATES = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.MatMult: operator.matmul,
}


class _Jump(BaseException):
    """A `break`, `continue` or `return` that is taken while compiling."""

    def __init__(self, node: ast.stmt, value: Any = None) -> None:
        self.node = node
        self.value = value


class Interpreter:
    def __init__(self, dialect: Dialect, source: FunctionSource, values: dict[str, Any]) -> None:
        self.dialect = dialect
        self.source = source
        self.names = Names(values | HELPERS)
        self.builder = current()

    def call(self) -> Any:
        """Run the function's body, and give what it returns."""
        try:
            with self.builder.unrolling.calling(self.source.tree, self.builder.span):
                self.run(self.source.tree.body)
        except _Jump as jump:
            return jump.value
        return None

    def run(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            self.builder.span, self.builder.target = self.source.span(node), None
            try:
                getattr(self, f"_{type(node).__name__}", self._unsupported)(node)
            except CompileError:
                raise
            except Exception as failure:
                raise self._explained(failure) from None

    def _explained(self, failure: Exception) -> CompileError:
        name = getattr(failure, "name", None)
        if isinstance(failure, NameError) and name in self.names.expired:
            return error(
                f"`{name}` belongs to the block at line {self.names.expired[name]}, which has ended",
                "define it before that block",
            )
        return error(f"{type(failure).__name__}: {failure}")

    def value(self, node: ast.expr) -> Any:
        return eval(self.source.code(node), self.names.values)

    def _unsupported(self, node: ast.stmt) -> None:
        raise error(f"a kernel cannot contain a `{type(node).__name__.lower()}` statement")

    def _python(self, node: ast.stmt) -> None:
        exec(self.source.code(node), self.names.values)

    _Pass = _Import = _ImportFrom = _FunctionDef = _python

    def _Expr(self, node: ast.Expr) -> None:
        value = self.value(node.value)
        if isinstance(value, Scalar) and isinstance(node.value, ast.Call):
            raise error(
                "this computes a scalar, and nothing uses it",
                f"assign it; the functions of tiles are {self.dialect.op_example} and the like",
            )

    def _Assign(self, node: ast.Assign) -> None:
        first = node.targets[0]
        value = self._value_for(first, node.value)
        if len(node.targets) > 1:
            value = snapshot("value", value)
        for target in node.targets:
            self._assign(target, value)

    def _value_for(self, target: ast.expr, node: ast.expr) -> Any:
        """Evaluate `node`, giving the buffers that it allocates the names in `target`."""
        if (
            isinstance(target, ast.Tuple)
            and isinstance(node, ast.Tuple)
            and len(target.elts) == len(node.elts)
        ):
            return tuple(map(self._value_for, target.elts, node.elts))
        self.builder.target = target.id if isinstance(target, ast.Name) else None
        return self.value(node)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        self.builder.target = node.target.id if isinstance(node.target, ast.Name) else None
        parts = [self.value(part) for part in (node.annotation, node.value) if part is not None]
        self._assign(node.target, self.dialect.annotated(*parts))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            old = self.value(target.value)[self.value(target.slice)]
        else:
            old = eval(ast.unparse(target), self.names.values)
        self._assign(target, _UPDATES[type(node.op)](old, self.value(node.value)))

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.names.assign(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for each, item in _paired(target, snapshot("value", tuple(value))):
                self._assign(each, item)
        elif isinstance(target, ast.Subscript):
            self._store(self.value(target.value), self.value(target.slice), value)
        else:
            raise error("a kernel can assign only to names and to elements of buffers")

    def _store(self, container: Any, key: Any, value: Any) -> None:
        if not isinstance(container, Tile | Variable):
            if self.builder.depth:
                raise error("a Python container cannot change in a run-time loop or branch", "use a buffer")
            container[key] = snapshot("value", value)
        elif isinstance(place := container[key], Element):
            place.store(value)
        else:
            self.dialect.assign_tile(place, value)

    def _declare(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.names.declare(target.id, value)
        else:
            for each, item in _paired(target, tuple(value)):
                self._declare(each, item)

    def _If(self, node: ast.If) -> None:
        test = truth(self.value(node.test))
        if not isinstance(test, Scalar):
            self.run(node.body if test else node.orelse)
            return
        span = self.builder.span

        def build() -> None:
            # Carried names have moved into variables, but `test` holds their values from before.
            arms = []
            for body in (node.body, node.orelse):
                with self.builder.block(depth=self.builder.depth + 1) as arm, self.names.scope(node.lineno):
                    self._run_time(body)
                arms.append(arm)
            self.builder.span = span
            self.builder.emit(
                tirx.IfThenElse(test.expr, seq(arms[0]), seq(arms[1]) if arms[1] else None, span)
            )

        self.names.carrying(self.source.liveness.escaping(node), always_assigned([node]), build)

    def _run_time(self, body: Sequence[ast.stmt]) -> None:
        try:
            self.run(body)
        except _Jump as jump:
            raise error(
                f"`{type(jump.node).__name__.lower()}` cannot leave a run-time loop or branch",
                "put the statements to skip under an `if`, or shorten the loop with T.min",
            ) from None

    def _For(self, node: ast.For) -> None:
        loop = self._iterable(node.iter)
        if not isinstance(loop, LoopRanges):
            with contextlib.closing(self.builder.unrolling.items(node, loop, self.builder.span)) as items:
                for item in items:
                    self._declare(node.target, item)
                    if not self._iterate(node.body):
                        return
            self.run(node.orelse)
            return
        targets = node.target.elts if isinstance(node.target, ast.Tuple | ast.List) else [node.target]
        if len(targets) != len(loop.ranges):
            raise error(f"the loop has {len(loop.ranges)} extents, but {len(targets)} variables")

        def build() -> None:
            with loop.opened([ast.unparse(t) for t in targets]) as values, self.names.scope(node.lineno):
                if values is not None:
                    for target, value in zip(targets, values, strict=True):
                        self._declare(target, value)
                    self._run_time(node.body)

        self.names.carrying(self.source.liveness.escaping(node), set(), build)
        self.run(node.orelse)

    def _iterable(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and self.value(node.func) is range:
            return self.dialect.range(*(self.value(arg) for arg in node.args))
        return self.value(node)

    def _iterate(self, body: Sequence[ast.stmt]) -> bool:
        """Run one iteration of an unrolled loop, and say whether the loop goes on."""
        try:
            self.run(body)
        except _Jump as jump:
            if isinstance(jump.node, ast.Return):
                raise
            return isinstance(jump.node, ast.Continue)
        return True

    def _While(self, node: ast.While) -> None:
        span, unrolling = self.builder.span, self.builder.unrolling
        hint = "loop with T.serial up to a bound, and put the body under an `if`"
        with unrolling.open_ended("a `while` loop", span, hint):
            while not isinstance(test := truth(self.value(node.test)), Scalar):
                if not test or not self._iterate(node.body):
                    return
                self.builder.span = span
                unrolling.count_step(span)
        raise error("a `while` loop must end while compiling", hint)

    def _With(self, node: ast.With) -> None:
        with contextlib.ExitStack() as stack:
            for item in node.items:
                manager = self.value(item.context_expr)
                if isinstance(manager, CoreScope):  # the other core does not see its bindings
                    stack.enter_context(self.names.scope(node.lineno))
                    manager = manager.opened()
                value = stack.enter_context(manager)
                if item.optional_vars is not None:
                    self._declare(item.optional_vars, _fitted(value, item.optional_vars))
            try:
                self.run(node.body)
            except _Jump:
                stack.close()  # what was built before the jump counts
                raise

    def _Assert(self, node: ast.Assert) -> None:
        self.dialect.assert_(self.value(node.test), self.value(node.msg) if node.msg else "")

    def _Raise(self, node: ast.Raise) -> None:
        if node.exc is None:
            self._unsupported(node)
        self._python(node)

    def _Return(self, node: ast.Return) -> None:
        raise _Jump(node, node.value and self.value(node.value))

    def _Break(self, node: ast.stmt) -> None:
        raise _Jump(node)

    _Continue = _Break


def _paired(target: Any, values: Sequence[Any]) -> list[tuple[ast.expr, Any]]:
    if len(target.elts) != len(values):
        raise error(f"there are {len(values)} values for {len(target.elts)} names")
    return list(zip(target.elts, values, strict=True))


def _fitted(value: Any, target: ast.expr) -> Any:
    """Grid indices without the vector core, if `target` has no name for it."""
    if not isinstance(value, GridIndices):
        return value
    if isinstance(target, ast.Tuple | ast.List):
        return value[:-1] if len(target.elts) == len(value) - 1 else value
    return value[0] if len(value) == 2 else value
