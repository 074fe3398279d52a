"""Reads affine expressions, maps and sets."""

from __future__ import annotations

from collections.abc import Callable

from ascend_sim.mlir.affine import AffineExpr, AffineMap, Binary, Dim, IntegerSet, Symbol, evaluate
from ascend_sim.mlir.lexer import DIGITS, Lexer

#: Operators in one expression. The evaluators recurse, and Python nests only so many brackets.
MAX_OPERATORS = 128
_PRODUCTS = ("*", "mod", "floordiv", "ceildiv")


class ExpressionReader:
    """Reads one expression. `variable` reads a dimension or a symbol."""

    def __init__(self, lexer: Lexer, variable: Callable[[], AffineExpr]) -> None:
        self.lexer = lexer
        self.variable = variable
        self.operators = 0

    def sum(self) -> AffineExpr:
        expr = self._product()
        while self.lexer.token in ("+", "-"):
            negate = self.lexer.advance() == "-"
            term = self._product()
            expr = self._binary("+", expr, self._binary("*", term, -1) if negate else term)
        return expr

    def _product(self) -> AffineExpr:
        expr = self._atom()
        while self.lexer.token in _PRODUCTS:
            start = self.lexer.start
            op = self.lexer.advance()
            rhs = self._atom()
            if op != "*" and rhs == 0:
                raise self.lexer.error("this affine expression divides by zero", start)
            expr = self._binary(op, expr, rhs)
        return expr

    def _atom(self) -> AffineExpr:
        lexer = self.lexer
        if lexer.token[:1] in DIGITS:
            return lexer.integer()
        if lexer.token not in ("(", "-"):
            return self.variable()
        lexer.enter()
        if lexer.advance() == "-":
            expr = self._binary("*", self._atom(), -1)
        else:
            expr = self.sum()
            lexer.expect(")")
        lexer.depth -= 1
        return expr

    def _binary(self, op: str, lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
        expr = Binary(op, lhs, rhs)
        if isinstance(lhs, int) and isinstance(rhs, int):
            value = int(evaluate(expr, ()))
            if value.bit_length() > 64:
                raise self.lexer.error("this affine expression overflows 64 bits")
            return value
        self.operators += 1
        if self.operators > MAX_OPERATORS:
            raise self.lexer.error(f"an affine expression may have at most {MAX_OPERATORS} operators")
        return expr


def _read_header(lexer: Lexer) -> tuple[int, int, Callable[[], AffineExpr]]:
    """Reads `(d0, d1)[s0]`; returns the two counts, and a reader of those names."""
    dims = lexer.enclosed("(", lexer.word)
    symbols = lexer.enclosed("[", lexer.word) if lexer.token == "[" else []
    names: dict[str, AffineExpr] = {name: Dim(i) for i, name in enumerate(dims)}
    names |= {name: Symbol(i) for i, name in enumerate(symbols)}
    if len(names) != len(dims) + len(symbols):
        raise lexer.error("this affine map declares a name twice")

    def variable() -> AffineExpr:
        if lexer.token not in names:
            raise lexer.expected("a dimension or symbol of this map")
        return names[lexer.advance()]

    return len(dims), len(symbols), variable


def read_map(lexer: Lexer, bracketed: bool = True) -> AffineMap:
    """Reads what follows the word `affine_map`."""
    if bracketed:
        lexer.expect("<")
    num_dims, num_symbols, variable = _read_header(lexer)
    lexer.expect("->")
    results = lexer.enclosed("(", lambda: ExpressionReader(lexer, variable).sum())
    if bracketed:
        lexer.expect(">")
    return AffineMap(num_dims, num_symbols, tuple(results))


def read_set(lexer: Lexer) -> IntegerSet:
    """Reads what follows the word `affine_set`."""
    lexer.expect("<")
    num_dims, num_symbols, variable = _read_header(lexer)
    lexer.expect(":")

    def constraint() -> tuple[AffineExpr, bool]:
        lhs = ExpressionReader(lexer, variable).sum()
        if lexer.token not in ("<", ">", "="):
            raise lexer.expected("'>=', '<=' or '=='")
        relation = lexer.advance()
        lexer.expect("=")
        rhs = ExpressionReader(lexer, variable).sum()
        if relation == "<":
            lhs, rhs = rhs, lhs
        return lhs if rhs == 0 else Binary("+", lhs, Binary("*", rhs, -1)), relation == "="

    constraints = lexer.enclosed("(", constraint)
    lexer.expect(">")
    exprs = tuple(expr for expr, _ in constraints)
    return IntegerSet(AffineMap(num_dims, num_symbols, exprs), tuple(equal for _, equal in constraints))
