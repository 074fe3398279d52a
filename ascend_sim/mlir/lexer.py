"""Tokens on demand. A token is its text; its first character tells its kind, and "" is the end."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from ascend_sim.errors import ParseError, UnsupportedError
from ascend_sim.mlir.ir import Source

#: How deep regions, types, attributes and locations may nest.
MAX_NESTING = 64
_MAX_DIGITS = 48

_TOKEN = re.compile(
    r"""(?:\s++|//[^\n]*+)*+
    ( %[\w$.-]+(?:\#[0-9]+)?
    | [A-Za-z_][\w$.]*
    | -> | \{-\#
    | 0x[0-9A-Fa-f]+ | [0-9]+(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?
    | [\#!^@][\w$.-]+
    | @?"(?:[^"\\\n]++|\\.)*+"
    | . | \Z )""",
    re.VERBOSE | re.ASCII,
)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}
DIGITS = frozenset("0123456789")

T = TypeVar("T")


class Lexer:
    """Holds the current `token`, which spans `start` to `end` in the text."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        self.token = ""
        self.start = self.end = 0
        self.depth = 0
        self.advance()

    def advance(self) -> str:
        """Step over the current token, and return it."""
        taken = self.token
        match = _TOKEN.match(self.text, self.end)
        assert match is not None
        self.token = match[1]
        self.start, self.end = match.span(1)
        return taken

    def seek(self, offset: int) -> None:
        self.end = offset
        self.advance()

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.advance()
        return True

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if self.token != token:
                raise self.expected(f"'{token}'")
            self.advance()

    def at_word(self) -> bool:
        first = self.token[:1]
        return first.isascii() and (first.isalpha() or first == "_")

    def word(self, what: str = "a name") -> str:
        if not self.at_word():
            raise self.expected(what)
        return self.advance()

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        if self.token[:1] not in DIGITS or "." in self.token:
            raise self.expected("an integer")
        if len(self.token) > _MAX_DIGITS:
            raise self.error("this integer is too large")
        digits = self.advance()
        return sign * int(digits, 16 if "x" in digits else 10)

    def at_string(self) -> bool:
        return self.token[:1] == '"'

    def string(self) -> str:
        if self.token == '"':
            raise self.error("this string is not closed on its line")
        if not self.at_string():
            raise self.expected("a string")
        text = self.unquote(self.token)
        self.advance()
        return text

    def unquote(self, quoted: str) -> str:
        if "\\" not in quoted:
            return quoted[1:-1]

        def decode(match: re.Match[bytes]) -> bytes:
            if len(match[1]) == 2:
                return bytes([int(match[1], 16)])
            if match[1] not in _ESCAPES:
                raise self.error("this string has an unknown escape")
            return _ESCAPES[match[1]]

        return _ESCAPE.sub(decode, quoted[1:-1].encode(errors="replace")).decode(errors="replace")

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items with commas between them."""
        items = [item()]
        while self.token == ",":
            self.advance()
            items.append(item())
        return items

    def enclosed(self, opener: str, item: Callable[[], T]) -> list[T]:
        """Any number of items with commas between them, in brackets."""
        closer = _CLOSERS[opener]
        self.enter()
        self.expect(opener)
        items = [] if self.token == closer else self.separated(item)
        self.expect(closer)
        self.depth -= 1
        return items

    def skip_brackets(self) -> str:
        """Step over a bracket and all up to its partner; return the text between them."""
        inside = self.end
        closers = [_CLOSERS[self.advance()]]
        while True:
            if self.token in _CLOSERS:
                closers.append(_CLOSERS[self.token])
            elif self.token == closers[-1]:
                closers.pop()
            elif self.token in ("", ")", "]", "}"):
                raise self.expected(f"'{closers[-1]}'")
            if not closers:
                text = self.text[inside : self.start]
                self.advance()
                return text.strip()
            self.advance()

    def enter(self) -> None:
        """Count one level of nesting. The caller lowers `depth` when it leaves."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"the text nests deeper than the limit of {MAX_NESTING} levels")

    def expected(self, what: str) -> ParseError:
        if not self.token:
            return self.error(f"expected {what}, but the text ends", len(self.text.rstrip()))
        found = self.token if len(self.token) <= 40 else self.token[:37] + "..."
        return self.error(f"expected {what}, found {found!r}")

    def error(self, message: str, offset: int | None = None) -> ParseError:
        return ParseError(message, *self.source.place(self.start if offset is None else offset))

    def unsupported(self, message: str, offset: int | None = None) -> UnsupportedError:
        return UnsupportedError(message, *self.source.place(self.start if offset is None else offset))
