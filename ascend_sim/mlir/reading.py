"""From text to a verified module, with every dialect that is known."""

from __future__ import annotations

import re

from ascend_sim.errors import ParseError
from ascend_sim.files import MAX_TEXT_SIZE
from ascend_sim.mlir.dialects import normalize_generic
from ascend_sim.mlir.ir import Op, Source
from ascend_sim.mlir.parser import Parser
from ascend_sim.mlir.syntax import DEFINITIONS
from ascend_sim.mlir.verify import verify


def parse(text: str, filename: str = "<input>") -> Op:
    """The module in `text`, verified. Ops outside any module get one around them.

    Raises `ParseError` for text that is malformed, ill-typed or past a limit, and
    `UnsupportedError` for custom syntax of an op that is not known.
    """
    if len(text) > MAX_TEXT_SIZE:
        raise ParseError(f"the text is larger than the limit of {MAX_TEXT_SIZE >> 20} MiB", filename, 1, 1)
    text = text.removeprefix("\ufeff")
    if "\x1b" in text:  # A dump that was captured from a terminal.
        text = re.sub(r"\x1b\[[0-9;]*[mK]", "", text)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    parser = Parser(Source(text, filename), DEFINITIONS, normalize_generic)
    if text.startswith(("ML\xefR", "ML\ufffdR")):
        raise parser.unsupported("this is MLIR bytecode; print it as text with bishengir-opt first")
    module = parser.module()
    verify(module)
    return module
