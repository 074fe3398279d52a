"""Which Python names a branch or a loop assigns and something later reads."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

Loop = ast.For | ast.While


class NameLiveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self._live: dict[ast.stmt, set[str]] = {}
        self._joined: dict[tuple[ast.stmt, str | None], list[str]] = {}
        self._before(body, set(), set())

    def escaping(self, block: ast.If | Loop) -> list[str]:
        """The names that `block` assigns and that are read after it, or in its next iteration."""
        body = [*block.body, *block.orelse]
        return sorted((assigned(body) | _search_results(body)) & self._live[block])

    def joined(self, loop: Loop, jump: str | None) -> list[str]:
        """The names that `loop` binds and that are read after a "break", a "continue" or its last test."""
        return self._joined[loop, jump]

    def _before(self, body: Sequence[ast.stmt], live: set[str], after_jump: set[str]) -> set[str]:
        """The names that are live before `body`, given those after it and where its loop's jumps go."""
        for node in reversed(body):
            if isinstance(node, ast.If):
                self._live[node] = live
                arms = (self._before(arm, live, after_jump) for arm in (node.body, node.orelse))
                live = read_names(node.test).union(*arms)
            elif isinstance(node, Loop):
                live = self._before_loop(node, live, after_jump)
            elif isinstance(node, ast.With):
                live = self._before(node.body, live, after_jump).union(*map(read_names, node.items))
            elif _leaves_iteration(node):
                live = live | after_jump
            else:
                live = (live - _stored(node)) | read_names(node)
        return live

    def _before_loop(self, loop: Loop, after: set[str], after_jump: set[str]) -> set[str]:
        own = _stored(loop.target) if isinstance(loop, ast.For) else set()
        test = set() if isinstance(loop, ast.For) else read_names(loop.test)
        at_end = self._before(loop.orelse, after, after_jump)
        live = after | at_end | test | (self._before(loop.body, set(), set()) - own)
        self._live[loop] = live - own
        self._before(loop.body, live - own, live - own)
        bound = assigned([loop]) | {
            x for n in ast.walk(loop) if isinstance(n, ast.For) for x in _stored(n.target)
        }
        for jump, needed in (("break", after), ("continue", live), (None, after | at_end)):
            self._joined[loop, jump] = sorted(bound & needed)
        return live | (read_names(loop.iter) if isinstance(loop, ast.For) else set())


def _leaves_iteration(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr="loop_break") | ast.Name("loop_break"))):
            return True
    return isinstance(node, ast.Break | ast.Continue)


def assigned(body: Iterable[ast.stmt]) -> set[str]:
    """The names that assignments in `body` may bind. Loop variables belong to their loops."""
    kinds = ast.Assign | ast.AugAssign | ast.AnnAssign
    return {name for s in body for node in ast.walk(s) if isinstance(node, kinds) for name in _stored(node)}


def _search_results(body: Iterable[ast.stmt]) -> set[str]:
    """The variables of the loops in `body` that may `break`. They outlive their loops."""
    loops = (node for s in body for node in ast.walk(s) if isinstance(node, ast.For))
    return {name for loop in loops if any(map(_breaks, loop.body)) for name in _stored(loop.target)}


def _breaks(node: ast.AST) -> bool:
    if isinstance(node, ast.stmt) and _leaves_iteration(node):
        return not isinstance(node, ast.Continue)
    return any(map(_breaks, node.orelse if isinstance(node, Loop) else ast.iter_child_nodes(node)))


def always_assigned(body: Iterable[ast.stmt]) -> set[str]:
    """The names that `body` assigns on every path that gets to its end."""
    names: set[str] = set()
    for node in body:
        if isinstance(node, ast.If):
            arms = [always_assigned(arm) for arm in (node.body, node.orelse) if not _jumps(arm)]
            names |= set.intersection(*arms) if arms else set()
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names |= _stored(node)
    return names


def _jumps(body: Sequence[ast.stmt]) -> bool:
    """Whether no path gets to the end of `body`."""
    for node in body:
        if isinstance(node, ast.If) and _jumps(node.body) and _jumps(node.orelse):
            return True
        if isinstance(node, ast.Return) or _leaves_iteration(node):
            return True
    return False


def _names(node: ast.AST) -> Iterator[ast.Name]:
    return (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))


def _stored(node: ast.AST) -> set[str]:
    return {name.id for name in _names(node) if isinstance(name.ctx, ast.Store)}


def read_names(node: ast.AST) -> set[str]:
    is_update = isinstance(node, ast.AugAssign)
    return {name.id for name in _names(node) if is_update or isinstance(name.ctx, ast.Load)}
