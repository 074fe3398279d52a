"""Statements that are right for upstream's target "pto", and wrong for its default, "ascendc".

The target is chosen after a kernel is traced. So the kernel carries the error, until it is compiled.
"""

from __future__ import annotations

import json
from dataclasses import astuple

from tvm import tirx

from tilelang_ascend.errors import CompileError, Location
from tilelang_ascend.options import Options
from tilelang_ascend.tracing.builder import current, error

_KEY = "ascend.unless_pto"


def refuse_unless_pto(message: str, hint: str) -> None:
    where = error(message).location
    current().attrs.setdefault(_KEY, json.dumps([message, where and astuple(where), hint]))


def for_target(func: tirx.PrimFunc, target: object) -> tirx.PrimFunc:
    return func.without_attr(_KEY) if target == "pto" and _KEY in func.attrs else func


def review(func: tirx.PrimFunc, options: Options) -> None:
    if _KEY in func.attrs:
        message, where, hint = json.loads(str(func.attrs[_KEY]))
        raise CompileError(message, where and Location(*where), hint)
