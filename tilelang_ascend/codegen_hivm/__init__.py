"""The printer: a legal kernel as HIVM text. It decides nothing."""

from tilelang_ascend.codegen_hivm.module import emit

__all__ = ["emit"]
