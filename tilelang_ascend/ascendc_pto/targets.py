"""Errors that a kernel carries until it is compiled.

Some statements are right for upstream's target "pto" and wrong for its default, "ascendc", and the target is
chosen after a kernel is traced. Others are refused only by upstream's passes, and its programs rely on that.
"""

from __future__ import annotations

import json
from dataclasses import astuple

from tvm import tirx

from tilelang_ascend.errors import CompileError, Location
from tilelang_ascend.options import Options
from tilelang_ascend.tracing.builder import current, error

_ALWAYS, _UNLESS_PTO = "ascend.refused", "ascend.unless_pto"


def refuse_when_compiled(message: str, hint: str, key: str = _ALWAYS) -> None:
    where = error(message).location
    current().attrs.setdefault(key, json.dumps([message, where and astuple(where), hint]))


def refuse_unless_pto(message: str, hint: str) -> None:
    refuse_when_compiled(message, hint, _UNLESS_PTO)


def for_target(func: tirx.PrimFunc, target: object) -> tirx.PrimFunc:
    return func.without_attr(_UNLESS_PTO) if target == "pto" and _UNLESS_PTO in func.attrs else func


def review(func: tirx.PrimFunc, options: Options) -> None:
    for key in (key for key in (_ALWAYS, _UNLESS_PTO) if key in func.attrs):
        message, where, hint = json.loads(str(func.attrs[key]))
        raise CompileError(message, where and Location(*where), hint)
