"""Which Python names a branch or a loop assigns and something later reads."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence


class NameLiveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self._live: dict[ast.stmt, set[str]] = {}
        self._before(body, set())

    def escaping(self, block: ast.If | ast.For) -> list[str]:
        """The names that `block` assigns and that are read after it, or in its next iteration."""
        return sorted(assigned([*block.body, *block.orelse]) & self._live[block])

    def _before(self, body: Sequence[ast.stmt], live: set[str]) -> set[str]:
        """The names that are live before `body`, given those that are live after it."""
        for node in reversed(body):
            if isinstance(node, ast.If):
                self._live[node] = live
                live = _read(node.test) | self._before(node.body, live) | self._before(node.orelse, live)
            elif isinstance(node, ast.For | ast.While):
                head = node.iter if isinstance(node, ast.For) else node.test
                own = _stored(node.target) if isinstance(node, ast.For) else set()
                live = live | (self._before(node.body, set()) - own)
                self._live[node] = live - own
                self._before(node.body, live - own)
                live = live | _read(head)
            elif isinstance(node, ast.With):
                live = self._before(node.body, live).union(*(_read(item) for item in node.items))
            else:
                live = (live - _stored(node)) | _read(node)
        return live


def assigned(body: Iterable[ast.stmt]) -> set[str]:
    """The names that assignments in `body` may bind. Loop variables belong to their loops."""
    kinds = ast.Assign | ast.AugAssign | ast.AnnAssign
    return {name for s in body for node in ast.walk(s) if isinstance(node, kinds) for name in _stored(node)}


def always_assigned(body: Iterable[ast.stmt]) -> set[str]:
    names: set[str] = set()
    for node in body:
        if isinstance(node, ast.If):
            names |= always_assigned(node.body) & always_assigned(node.orelse)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names |= _stored(node)
    return names


def _names(node: ast.AST) -> Iterator[ast.Name]:
    return (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))


def _stored(node: ast.AST) -> set[str]:
    return {name.id for name in _names(node) if isinstance(name.ctx, ast.Store)}


def _read(node: ast.AST) -> set[str]:
    is_update = isinstance(node, ast.AugAssign)
    return {name.id for name in _names(node) if is_update or isinstance(name.ctx, ast.Load)}
