"""Keeps the user's line on every op, through Huawei's adapter and compiler."""

from __future__ import annotations

import re

_IN_TRITON = re.compile(r'"[^"]*/triton/(?:language|triton_patch)/(?:[^"]*/)?(\w+)\.py":\d+:\d+')
_LOCATED = re.compile(r"(.* )(loc\(.*\))")
_IN_PYTHON = re.compile(r'(?<!\.mlir)":\d+:\d+')


def without_tritons_own(ttir: str) -> str:
    """An op from inside `tl.sum` or the like is then located at the call."""
    return _IN_TRITON.sub("unknown", ttir)


def with_tritons_own_named(ttir: str) -> str:
    """The same, but such an op keeps the name of the module that it is from."""
    return _IN_TRITON.sub(r'"\1"', ttir)


def with_gaps_filled(hivm: str) -> str:
    """An op that the compiler made from nothing gets the line of the op before it."""
    lines, latest = [], ""
    for line in hivm.splitlines():
        if found := _LOCATED.fullmatch(line):
            latest = found[2] if _IN_PYTHON.search(found[2]) else latest
            line = found[1] + (latest or found[2])
        lines.append(line)
    return "\n".join(lines) + "\n"


def of_kernel(text: str) -> str:
    """The file and line of the `def`, which is the only place with a column of 0."""
    found = re.search(r'loc\("([^"]+)":(\d+):0\)', text)
    return f"{found[1]}:{found[2]}" if found else "the kernel"
