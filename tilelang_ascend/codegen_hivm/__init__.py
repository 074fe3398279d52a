"""The printer: a legal kernel as HIVM text. It decides nothing."""

from tilelang_ascend.codegen_hivm.module import emit, emit_functions, module_text

__all__ = ["emit", "emit_functions", "module_text"]
