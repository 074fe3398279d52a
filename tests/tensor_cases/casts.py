"""`hfusion.cast`, with every rounding mode."""

import numpy as np
from ml_dtypes import bfloat16

from tensor_cases.case import (
    add,
    i,
    integers,
    named,
    near,
    small,
    unsigned,
    wide,
    x,
)


def cast(label, source, expected, mode="rint", more=""):
    add(
        f"cast {label}",
        named("hfusion.cast", 1, f"round_mode = #hfusion.round_mode<{mode}>{more}"),
        [source],
        expected,
    )


quarters = np.rint(x * 16) / 4
WHOLE = {
    "rint": np.rint,
    "round": lambda a: np.sign(a) * np.floor(np.abs(a) + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
}
# Between 1 and 2, f16 steps by 1/1024, so rounding to it is rounding these to whole numbers.
steps = (integers(low=4096, high=8188) / 4 * np.sign(x)).astype(np.float32)
for mode, whole in WHOLE.items():
    cast(f"{mode} to i32", quarters, whole(quarters).astype(np.int32), mode)
    cast(f"{mode} to f16", steps / 1024, (whole(steps) / 1024).astype(np.float16), mode)
    cast(f"{mode} to a whole f32", quarters, whole(quarters), mode)
odd = np.where(steps % 1 == 0, steps, np.floor(steps / 2) * 2 + 1)
cast("odd to f16", steps / 1024, (odd / 1024).astype(np.float16), "odd")
cast("with overflow", i, i.astype(np.int8), "truncwithoverflow")
cast("that wraps", i.astype(np.float32), i.astype(np.int8), "trunc")
cast(
    "that saturates",
    i.astype(np.float16),
    i.clip(-128, 127).astype(np.int8),
    "trunc",
    ", enable_overflow = false",
)
cast("to bf16", x, x.astype(bfloat16))
cast("from f16", x.astype(np.float16), x.astype(np.float16).astype(np.float32))
cast("signed", small, small.astype(np.float16))
cast("unsigned", small, unsigned(small).astype(np.float16), more=", cast = #hfusion.type_fn<cast_unsigned>")
cast("of bits", x, x.view(np.int32), more=", cast = #hfusion.type_fn<bitcast>")
cast("from i1", x > 0, (x > 0).astype(np.float16))
cast("to i1", near, near != 0)
cast("to i64", i, wide(i))
