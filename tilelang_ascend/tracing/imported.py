"""Finds the source that a function was compiled from. Its file may have been edited since."""

from __future__ import annotations
import __future__

import ast
import collections
import dis
import functools
import inspect
import linecache
import tokenize
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from tilelang_ascend.errors import CompileError, Location


class Version(NamedTuple):
    """What a file or a notebook cell held at one time."""

    lines: tuple[str, ...]
    is_on_disk: bool


_versions: dict[str, collections.deque[Version]] = collections.defaultdict(
    lambda: collections.deque(maxlen=8)
)
_NAMES = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_OPERATORS = ("BINARY_", "UNARY_", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "LOAD_SMALL_INT")


def remember(file: str) -> list[Version]:
    """Keep what `file` holds now. Returns its known versions, the newest first."""
    linecache.checkcache(file)
    if lines := tuple(linecache.getlines(file)):
        modified = linecache.cache[file][1]  # type: ignore[misc]
        add_versions(file, [Version(lines, is_on_disk=modified is not None)])
    return list(_versions[file])


def add_versions(file: str, versions: list[Version]) -> None:
    """Take what `remember` gave, here or in another process."""
    for version in reversed(versions):
        if version in _versions[file]:
            _versions[file].remove(version)
        _versions[file].appendleft(version)


def definition(code: CodeType) -> ast.FunctionDef:
    """The syntax tree of `code`, at its own lines and columns."""
    versions, where = remember(code.co_filename), Location(code.co_filename, code.co_firstlineno)
    for version in versions:
        if (tree := _parsed(version, code)) and (not version.is_on_disk or _gives(version, tree, code)):
            return tree
    if code.co_name == "<lambda>" or not any(version.is_on_disk for version in versions):
        hint = "define the kernel with `def`, in a file or a notebook cell"
        raise CompileError(f"the source of {code.co_name} cannot be read", where, hint)
    raise CompileError(
        f"this file has changed since {code.co_name} was imported, so its source is not the code that runs",
        where,
        "start Python again, or import the file again with importlib.reload",
    )


def _parsed(version: Version, code: CodeType) -> ast.FunctionDef | None:
    try:
        block = inspect.getblock(list(version.lines[code.co_firstlineno - 1 :]))
        # Under a header, indented source parses with its columns unchanged.
        header = "if 1:\n" if block[0][0].isspace() else "\n"
        module = ast.increment_lineno(ast.parse(header + "".join(block)), code.co_firstlineno - 2)
    except (SyntaxError, IndexError, tokenize.TokenError):
        return None
    return next((node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)), None)


def _gives(version: Version, tree: ast.FunctionDef, code: CodeType) -> bool:
    """Whether compiling `version`, in which `tree` stands, gives `code`."""
    functions = _functions(version, code.co_flags & __future__.annotations.compiler_flag)
    if (ours := functions.get((code.co_name, code.co_firstlineno))) is None:
        return False
    # pytest rewrites asserts on import, and marks what it adds with an @.
    is_rewritten = any(name.startswith("@") for each in _nested(code) for name in each.co_names)
    asserts = [node for node in ast.walk(tree) if isinstance(node, ast.Assert) and is_rewritten]
    skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    return _meaning(ours, skipped) == _meaning(code, skipped)


@functools.lru_cache(maxsize=16)
def _functions(version: Version, flags: int) -> dict[tuple[str, int], CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has given them.
            module = compile("".join(version.lines), "", "exec", flags, dont_inherit=True)
    except SyntaxError:
        return {}
    return {(code.co_name, code.co_firstlineno): code for code in _nested(module)}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _meaning(code: CodeType, skipped: set[int]) -> set[tuple[Any, ...]]:
    """The parameters, and each name, constant and operator with its place."""
    found: set[tuple[Any, ...]] = {code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for each in _nested(code):
        for step in dis.get_instructions(each):
            if step.opcode in dis.hasconst:
                value = each.co_consts[step.arg or 0]
            elif step.opname.startswith(_OPERATORS):
                value = step.opname, step.argval
            else:
                value = step.argval if step.opcode in _NAMES else None
            at = step.positions
            if at and at.lineno not in {None, *skipped} and not isinstance(value, CodeType | None):
                found.add((at, type(value), value))
    return found
