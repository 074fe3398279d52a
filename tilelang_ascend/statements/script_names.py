"""The odd names that dialects take over from TVMScript, and the error for a name that one lacks."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

from tilelang_ascend.errors import CompileError
from tilelang_ascend.tracing.builder import current, error


def func_attr(attrs: dict[str, Any]) -> None:
    current().attrs.update(attrs)


def meta_var(value: Any) -> Any:
    """TVMScript's mark for a compile-time value. Here every Python value is one."""
    return value


def evaluate(value: Any) -> None:
    """TVMScript's way to run a call for its effect, which has happened by now."""


class _MissingName(CompileError, AttributeError):
    """Also an AttributeError, so that `hasattr(T, name)` works."""


def unknown_name(
    name: str, known: Iterable[str], message: str = "", hint: str = "", similar_to: str = ""
) -> AttributeError:
    """What a dialect's `__getattr__` raises. By default it suggests the nearest of the `known` names."""
    if name.startswith("_"):
        return AttributeError(name)
    close = difflib.get_close_matches(
        similar_to or name, [each for each in known if not each.startswith("_")], n=2
    )
    hint = hint or (f"did you mean {' or '.join(f'T.{each}' for each in close)}?" if close else "")
    found = error(message or f"the language has no T.{name}", hint)
    return _MissingName(found.message, found.location, found.hint)
