"""A function's syntax tree, with the expressions that Python cannot overload turned into calls."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable
from types import CodeType
from typing import Any

from tvm import ir

from tilelang_ascend.tracing import imported, scalar_math
from tilelang_ascend.tracing.buffers import FromEnd
from tilelang_ascend.tracing.guarded import evaluated_if
from tilelang_ascend.tracing.liveness import NameLiveness
from tilelang_ascend.tracing.scalars import Scalar, is_scalar, select, truth


class FunctionSource:
    def __init__(self, file: str, tree: ast.FunctionDef) -> None:
        self.file = file
        self.tree = tree
        self.liveness = NameLiveness(tree.body)
        self._name = ir.SourceName(file)
        self._code: dict[ast.AST, CodeType] = {}

    def span(self, node: ast.stmt | ast.expr | ast.arg) -> ir.Span:
        last_line, last_column = node.end_lineno or node.lineno, node.end_col_offset or 0
        return ir.Span(self._name, node.lineno, last_line, node.col_offset + 1, last_column + 1)

    def code(self, node: ast.expr | ast.stmt) -> CodeType:
        if node not in self._code:
            if isinstance(node, ast.expr):
                self._code[node] = compile(ast.Expression(node), self.file, "eval", dont_inherit=True)
            else:
                self._code[node] = compile(ast.Module([node], []), self.file, "exec", dont_inherit=True)
        return self._code[node]


def source_of(function: Callable[..., Any]) -> FunctionSource:
    return _parse(function.__code__, function.__code__.co_filename)


@functools.lru_cache(maxsize=256)
def _parse(code: CodeType, file: str) -> FunctionSource:
    return FunctionSource(file, ast.fix_missing_locations(_Rewriter().visit(imported.definition(code))))


def _call(helper: str, where: ast.AST, *args: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(helper, ast.Load()), list(args), []), where)


def _lazy(node: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


def _opens(node: ast.AST, name: str) -> bool:
    """Whether `node` is `with T.<name>(...)`."""
    call = node.items[0].context_expr if isinstance(node, ast.With) else None
    return isinstance(call, ast.Call) and getattr(call.func, "attr", None) == name


class _Rewriter(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        helper = "__and" if isinstance(node.op, ast.And) else "__or"
        return _call(helper, node, *(_lazy(self.visit(value)) for value in node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call("__not", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _call("__choose", node, node.test, _lazy(node.body), _lazy(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 2 and isinstance(middle := node.comparators[0], ast.Call):  # which must run once
            node.comparators[0] = ast.Name("__middle", ast.Load())
            parameters = ast.arguments([], [ast.arg("__middle")], None, [], [], None, [])
            return ast.copy_location(ast.Call(ast.Lambda(parameters, self._linked(node)), [middle], []), node)
        return self._linked(node)

    def _linked(self, node: ast.Compare) -> ast.expr:
        pairs = itertools.pairwise([node.left, *node.comparators])
        links = [ast.Compare(a, [op], [b]) for op, (a, b) in zip(node.ops, pairs, strict=True)]
        if isinstance(node.ops[0], ast.In | ast.NotIn) and len(links) == 1:
            test = _call("__in", node, node.left, node.comparators[0])
            return test if isinstance(node.ops[0], ast.In) else _call("__not", node, test)
        return node if len(links) == 1 else _call("__and", node, *map(_lazy, links))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in _BUILTINS:
            node.func = _call("__builtin", node.func, node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.slice = self._marked(node.slice)
        return node

    def _marked(self, key: Any) -> Any:
        match key:
            case ast.Tuple():
                key.elts = [self._marked(each) for each in key.elts]
            case ast.Slice():
                key.lower, key.upper = self._marked(key.lower), self._marked(key.upper)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value))) if value:
                return _call("__from_end", key, key)
        return key

    def visit_With(self, node: ast.With) -> ast.AST:
        """TVMScript's `with T.If(c), T.Then():`, or its nested form with `T.Else()`, is an `if`."""
        self.generic_visit(node)
        call: Any = node.items[0].context_expr
        if not _opens(node, "If") or len(call.args) != 1:
            return node
        inner: list[Any] = [ast.With(node.items[1:], node.body)] if node.items[1:] else node.body
        if not all(_opens(each, "Then") or _opens(each, "Else") for each in inner):
            return node
        arms = [[s for each in inner if _opens(each, arm) for s in each.body] for arm in ("Then", "Else")]
        return ast.copy_location(ast.If(call.args[0], arms[0], arms[1]), node)


def _connective(combine: Callable[..., Any], stop: bool) -> Callable[..., Any]:
    """`and` or `or`: Python's own as far as the operands are known while compiling."""

    def connect(*operands: Callable[[], Any]) -> Any:
        pending: list[Scalar] = []
        for operand in operands:
            if pending:
                so_far, value = evaluated_if(combine(*pending), not stop, operand)
                pending = [so_far]
            else:
                value = operand()
            if not pending and operand is operands[-1]:
                return value
            test = truth(value)
            if isinstance(test, Scalar):
                pending.append(test)
            elif test == stop:
                return stop if pending or isinstance(value, Scalar) else value
        return combine(*pending)

    return connect


def _choose(condition: Any, a: Callable[[], Any], b: Callable[[], Any]) -> Any:
    test = truth(condition)
    if not isinstance(test, Scalar):
        return a() if test else b()
    test, chosen = evaluated_if(test, True, a)
    test, other = evaluated_if(test, False, b)
    return select(test, chosen, other)


def _contains(value: Any, items: Any) -> Any:
    if isinstance(value, Scalar):
        return scalar_math.logical_or(*(value == item for item in items))
    return value in items


_BUILTINS: dict[str, tuple[Any, Callable[..., Any]]] = {
    "min": (min, scalar_math.minimum),
    "max": (max, scalar_math.maximum),
    "int": (int, lambda x: scalar_math.cast(x, "int64" if x.dtype == "int64" else "int32")),
    "float": (float, lambda x: scalar_math.cast(x, "float32")),
    "bool": (bool, truth),
    "round": (round, scalar_math.nearbyint),
}


def _builtin(function: Any) -> Any:
    """One of Python's functions, extended to run-time scalars, unless the user has rebound its name."""
    extended = next((ours for theirs, ours in _BUILTINS.values() if theirs is function), None)

    def call(*args: Any, **kwargs: Any) -> Any:
        is_run_time = any(isinstance(arg, Scalar) for arg in args) and all(map(is_scalar, args))
        return (extended if extended and is_run_time else function)(*args, **kwargs)

    return call


HELPERS = {
    "__and": _connective(scalar_math.logical_and, stop=False),
    "__or": _connective(scalar_math.logical_or, stop=True),
    "__not": scalar_math.logical_not,
    "__in": _contains,
    "__choose": _choose,
    "__builtin": _builtin,
    "__from_end": FromEnd,
}
"""What rewritten expressions call."""
