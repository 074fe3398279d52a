"""Run-time values in the text of a message.

Python builds an f-string while compiling. A run-time value leaves its name in the text, between invisible
characters that number it, and `T.print` and `T.assert_` put the value back in that place.
"""

from __future__ import annotations

import re
import sys
from typing import Any

from tilelang_ascend.tracing.builder import active, current

_OPEN, _CLOSE, _DIGIT_ZERO = "\u2063", "\U000e007f", 0xE0030
_QUOTE = re.compile(f"({_OPEN}[^{_OPEN}{_CLOSE}]*{_CLOSE})")
_INVISIBLE = re.compile(f"[{_OPEN}{chr(_DIGIT_ZERO)}-{_CLOSE}]")


def quote(value: Any, name: str, spec: str = "") -> str:
    """What `value`'s `__repr__` or `__format__` gives. Our own messages get just the name."""
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    return name if active() is None or package == "tilelang_ascend" else placeholder(value, name, spec)


def placeholder(value: Any, name: str, spec: str = "") -> str:
    builder = current()
    number = "".join(chr(_DIGIT_ZERO + int(digit)) for digit in str(len(builder.quoted)))
    text = f"{_OPEN}{name}{number}{_CLOSE}"
    builder.quoted[text] = value, spec
    return text


def parse(message: str) -> tuple[list[str], list[tuple[Any, str]]]:
    """The values in `message` with their format specs, and the texts before, between and after them."""
    quoted, texts, values = current().quoted, [""], []
    for part in _QUOTE.split(message):
        if part in quoted:
            values.append(quoted[part])
            texts.append("")
        else:
            texts[-1] += part
    return texts, values


def with_names(message: str) -> str:
    """`message` with each value's name in its place."""
    return _QUOTE.sub(lambda found: _INVISIBLE.sub("", found[0]), message)
