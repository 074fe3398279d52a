"""The printer: a legal kernel as HIVM text. It decides nothing."""

from tilelang_ascend.codegen_hivm.module import core_type, emit, emit_functions, module_text

__all__ = ["core_type", "emit", "emit_functions", "module_text"]
