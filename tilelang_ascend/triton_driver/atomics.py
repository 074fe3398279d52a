"""Respells the adapter's atomics, in a kernel that uses the cube, as atomic stores of tensors.

The adapter was written for `ascendnpu-ir` 1.0.0, which does that first. Version 1.2.0 does it only after it
has split the kernel between the cube and the vector cores. By then it has lost any product that goes straight
into an atomic, and has left both vector cores to make the same update.
"""

from __future__ import annotations

import re

_ATOMIC = re.compile(
    r"linalg\.generic \{.*\} ins\(%\w+, (?P<values>%\w+) : .*\) (?P<target>outs\(.*\)) "
    r'attrs = +\{GenericAtomicRMW = "f?(?P<kind>add|max|min)"(?s:.*?)linalg\.yield .*\n *\}'
)
# The adapter makes a memref of the values. With a mask, it then takes a part of that.
_WHOLE = re.compile(r"bufferization\.to_memref (?P<tensor>%[\w#]+) : memref<(?P<shape>\w+)>")
_PART = re.compile(r"memref\.subview (?P<whole>%\w+)(?P<window>\[.*\]) : .* to memref<(?P<shape>[\w?]+)")


def as_stores(linalg: str) -> str:
    return _ATOMIC.sub(_as_store, linalg)


def _as_store(atomic: re.Match[str]) -> str:
    def definition(pattern: re.Pattern[str], name: str) -> re.Match[str] | None:
        start = atomic.string.rfind(f" {name} = ", 0, atomic.start())
        return pattern.match(atomic.string, start + len(f" {name} = "))

    part = definition(_PART, atomic["values"])
    if not (whole := definition(_WHOLE, part["whole"] if part else atomic["values"])):
        return atomic[0]
    text, values, type = "", whole["tensor"], f"tensor<{whole['shape']}>"
    if part:
        name, part_type = f"%part_{atomic.start()}", f"tensor<{part['shape']}>"
        text = f"{name} = tensor.extract_slice {values}{part['window']} : {type} to {part_type}\n"
        values, type = name, part_type
    return f"{text}hivm.hir.store ins({values} : {type}) {atomic['target']} atomic = <{atomic['kind']}>"
