"""`T.printf` and `T.dump_tensor`."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tilelang_ascend.ascendc_pto.sync import barrier_all
from tilelang_ascend.statements import debug
from tilelang_ascend.statements.operands import region_of
from tilelang_ascend.tile_ir import Region, seq
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tracing import messages
from tilelang_ascend.tracing.buffers import Tile
from tilelang_ascend.tracing.builder import current, error
from tilelang_ascend.tracing.scalar_math import cast, minimum
from tilelang_ascend.tracing.scalars import Scalar, index, is_scalar, scalar, type_of, wrap

_FIELD = re.compile(r"%([-+ 0#]*)(\d*(?:\.\d+)?)(?:hh?|ll?|z)?([a-zA-Z%])")


def printf(format_str: str, *args: Any) -> None:
    """Print a line when the kernel runs. The format is C's."""
    fields = [found for found in _FIELD.finditer(format_str) if found[3] != "%"]
    if len(fields) != len(args):
        raise error(f"the format has {len(fields)} fields, but {len(args)} values are given")
    values = iter(args)
    text = _FIELD.sub(lambda found: "%" if found[3] == "%" else _field(found, next(values)), format_str)
    with _anywhere():
        debug.print_(text.removesuffix("\n") or " ")


@contextlib.contextmanager
def _anywhere() -> Iterator[None]:
    """A print may stand before or after `T.Kernel`. Every core runs it all the same."""
    builder = current()
    if builder.in_kernel:
        yield
        return
    with builder.block(in_kernel=True) as body:
        yield
    if (launch := builder.launch) is None:
        builder.statements += body
    else:
        builder.launch = replace(launch, body=seq([launch.body, *body]))


def _field(found: re.Match[str], value: Any) -> str:
    flags, size, kind = found.groups()
    if isinstance(value, Tile):  # Its address, which is the compiler's to choose.
        return f"<{value.name}>"
    if kind not in "diuxXopfFeEgGs" or (not is_scalar(value) and kind != "s"):
        raise error(f"T.printf cannot print {value!r} as {found[0]}")
    if not is_scalar(value):
        return found[0] % (value,)
    if is_float(type_of(value := scalar(value))) != (kind in "fFeEgG") and kind != "s":
        value = cast(value, "float32" if kind in "fFeEgG" else "int64")
    options = "".join(option for flag, option in zip("-+ #0", "<+ #0", strict=True) if flag in flags)
    spec = {"p": "#x", "s": ""}.get(kind, options + size + ("d" if kind in "iu" else kind))
    return messages.placeholder(value, "", spec) if isinstance(value, Scalar) else format(value, spec)


def dump_tensor(tensor: Any, desc: int, dump_size: Any, shape_info: Any = ()) -> None:
    """Print the first `dump_size` elements of a buffer, or as many as `shape_info` holds if that is fewer."""
    if not isinstance(desc, int) or not 0 <= desc < 2**32:
        raise error(f"desc must be an integer from 0 to 2**32 - 1, not {desc!r}")
    count = minimum(dump_size, math.prod(shape_info)) if shape_info else dump_size
    region = region_of(tensor)
    with _anywhere():
        barrier_all()  # Kernels dump a tile right after its load, with no flag.
        debug.print_(Tile(_first(region, wrap(index(count, "dump_size")))), f"desc={desc}, {region.name}")


def _first(region: Region, count: Any) -> Region:
    """The smallest box at the start of `region` that holds its first `count` elements."""
    for dim, extent in enumerate(region.shape):
        inner = math.prod(map(wrap, region.shape[dim + 1 :]))
        region = region.narrowed(dim, 0, index(minimum(wrap(extent), (count + inner - 1) // inner)))
    return region.squeezed()
