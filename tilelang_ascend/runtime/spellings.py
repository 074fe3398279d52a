"""A finding's advice names HIVM's ops. The author of a Python kernel needs it in their own dialect."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from string import Template

from ascend_sim.findings import Finding

Spellings = Sequence[tuple[str, str]]
"""HIVM's name for an op, and the dialect's words. These may use the op's `$src`, `$dst` and `$id`."""


def respelled(finding: Finding, spellings: Spellings) -> Finding:
    words = dict(spellings)

    def spelled(found: re.Match[str]) -> str:
        operands = re.sub(r"[<>]|PIPE_|EVENT_ID", "", found[2] or "").split(", ")
        if not found[2] and "$" in words.get(found[1], ""):  # The op is named with no operands.
            return f"T.{found[1]}"
        named = dict(zip(("src", "dst", "id"), operands, strict=False))
        return Template(words[found[1]]).safe_substitute(named) if found[1] in words else found[0]

    return replace(finding, fix=re.sub(r"(?<![\w.])(\w+_\w+)(?:\[(<PIPE_[^]]*)\])?", spelled, finding.fix))
