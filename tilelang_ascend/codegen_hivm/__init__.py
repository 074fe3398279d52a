"""The printer: a legal kernel as HIVM text. It decides nothing."""

from tilelang_ascend.codegen_hivm.module import emit, emit_functions, module_text
from tilelang_ascend.codegen_hivm.source_map import emit_with_map

__all__ = ["emit", "emit_functions", "emit_with_map", "module_text"]
