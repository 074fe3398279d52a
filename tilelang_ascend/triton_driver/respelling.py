"""Respells the adapter's output for `ascendnpu-ir` 1.2.0. The adapter was written for 1.0.0."""

from __future__ import annotations

import re

_WITH_INDEX = re.compile(r'(?P<head>reduce_mode = "\w+_with_index")(?P<body>(?s:.*?)linalg\.yield)')
_ATOMIC = re.compile(
    r"linalg\.generic \{.*\} ins\(%\w+, (?P<values>%\w+) : .*\) (?P<target>outs\(.*\)) "
    r'attrs = +\{GenericAtomicRMW = "f?(?P<kind>add|max|min)"(?s:.*?)linalg\.yield .*\n *\}'
)
# The adapter makes a memref of the values. With a mask, it then takes a part of that.
_WHOLE = re.compile(r"bufferization\.to_memref (?P<tensor>%[\w#]+) : memref<(?P<shape>\w+)>")
_PART = re.compile(r"memref\.subview (?P<whole>%\w+)(?P<window>\[.*\]) : .* to memref<(?P<shape>[\w?]+)")


def respelled(linalg: str, mix_mode: str, is_950: bool) -> str:
    # Triton-Ascend removes `mix_mode` for every chip. But the 950's compiler picks its pipeline by it, and
    # without it products lose their loads' `other`.
    if is_950:
        linalg = _WITH_INDEX.sub(_with_signedness, linalg)
    else:
        linalg = linalg.replace(f', mix_mode = "{mix_mode}"', "")
    return linalg if mix_mode == "aiv" else _ATOMIC.sub(_as_store, linalg)


def _with_signedness(reduction: re.Match[str]) -> str:
    """The 950's compiler refuses an argmax that does not say it."""
    is_unsigned = re.search(r"arith\.cmpi u[lg]t", reduction["body"]) is not None
    return f'{reduction["head"]}, unsigned_src = "{str(is_unsigned).lower()}"{reduction["body"]}'


def _as_store(atomic: re.Match[str]) -> str:
    """As 1.0.0 does first. Version 1.2.0 does it only after it has split the kernel between the cores.

    By then it has lost any product that goes straight into an atomic, and has left both vector cores to make
    the same update.
    """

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
