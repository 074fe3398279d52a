"""The other `hfusion` ops."""

import numpy as np

from tensor_cases.case import (
    add,
    factors,
    floats,
    i,
    integers,
    j,
    named,
    near,
    other,
    unit,
    unsigned,
    wide,
    x,
    y,
)

# Positions

add(
    "arange",
    "%o = arith.constant 5 : index\n%s = arith.constant 100 : index\n%t = arith.constant 2 : index\n"
    "%r0 = hfusion.arange offset[%o] strides[%s, %t] outs(%e0 : !r0) -> !r0",
    [],
    (5 + 100 * np.arange(6)[:, None] + 2 * np.arange(40)).astype(np.int32),
)
for name, scan, operand in (("cumsum", np.cumsum, x), ("cumprod", np.cumprod, factors)):
    for axis in (0, 1):
        forward, backward = scan(wide(operand), axis), np.flip(scan(np.flip(wide(operand), axis), axis), axis)
        for reverse, expected in (("false", forward), ("true", backward)):
            body = f"%r0 = hfusion.{name} %a0 : !a0 cum_dims = [{axis}] reverse = {reverse} -> !r0"
            add(f"{name} {axis} {reverse}", body, [operand], expected.astype(np.float32))
add("flip", "%r0 = hfusion.flip %a0 : !a0 flip_axis = 1 -> !r0", [x], x[:, ::-1])
add(
    "interleave",
    "%r0 = hfusion.interleave %a0, %a1 : !a0, !a1 -> !r0",
    [x, y],
    np.dstack([x, y]).reshape(6, 80),
)
for channel in (0, 1):
    add(
        f"deinterleave {channel}",
        f"%r0 = hfusion.deinterleave %a0 channel<{channel}> : !a0 -> !r0",
        [x],
        x[:, channel::2],
    )
add(
    "deinterleave all",
    "%r0, %r1 = hfusion.deinterleave %a0 channel<all> : !a0 -> !r0, !r1",
    [x],
    x[:, ::2],
    x[:, 1::2],
)
for axis, picks in enumerate((integers((9, 40), 0, 6), integers((6, 24), 0, 40))):
    body = f"%r0 = hfusion.gather ins(%a0, %a1 : !a0, !a1) outs(%e0 : !r0) axis = {axis} -> !r0"
    add(f"gather {axis}", body, [x, picks], np.take_along_axis(x, picks, axis))
add("sort", "%r0 = hfusion.sort ins(%a0 : !a0) descending = false sort_axis = 1 -> !r0", [x], np.sort(x))
add(
    "sort with indices",
    "%r0, %r1 = hfusion.sort ins(%a0 : !a0) descending = true sort_axis = 1 -> !r0, !r1",
    [x],
    -np.sort(-x),
    np.argsort(-x).astype(np.int32),
)
samples, wanted = integers((200,), -2, 20), floats((200,)) > 0
for label, mask, types in (("", "", "!a0"), (" with a mask", ", %a1", "!a0, !a1")):
    counts = [np.sum((samples == value) & (wanted | (not mask))) for value in range(16)]
    add(
        f"histogram{label}",
        f"%r0 = hfusion.histogram %a0, 16{mask} : {types} -> !r0",
        [samples, wanted],
        np.int32(counts),
    )

for kind, pick, source, keys in [
    ("max", np.argmax, np.rint(x), np.rint(x)),
    ("min", np.argmin, np.rint(x), np.rint(x)),
    ("maxui", np.argmax, near, unsigned(near)),
    ("minui", np.argmin, near, unsigned(near)),
]:
    for left, at in (("true", pick(keys, 1)), ("false", 39 - pick(keys[:, ::-1], 1))):
        body = (
            f"%r0, %r1 = hfusion.reduce_with_index {{tie_break_left = {left}}} <{kind}> ins(%a0 : !a0) "
            "outs(%e0, %e1 : !r0, !r1) dimensions = [1] -> !r0, !r1"
        )
        add(f"reduce_with_index {kind} {left}", body, [source], source[np.arange(6), at], at.astype(np.int32))
add(
    "reduce_with_index of given indices",
    "%r0, %r1 = hfusion.reduce_with_index {tie_break_left = true} <max> ins(%a0, %a1 : !a0, !a1) "
    "outs(%e0, %e1 : !r0, !r1) dimensions = [0] -> !r0, !r1",
    [x, i],
    x.max(0),
    i[x.argmax(0), np.arange(40)],
)

# Atomics. On a tensor they give its new value.

ATOMICS = {
    "none": lambda old, new: new,
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xchg": lambda old, new: new,
    "umax": lambda old, new: np.where(unsigned(old) > unsigned(new), old, new),
    "umin": lambda old, new: np.where(unsigned(old) < unsigned(new), old, new),
}
for kind, update in ATOMICS.items():
    body = f"%r0 = hfusion.atomic_rmw ins(%a0 : !a0) outs(%a1 : !a1) atomic_kind = <{kind}> -> !r0"
    add(f"atomic_rmw {kind}", body, [i, j], update(j, i))
    body = named("hfusion.store", 1, f"atomic_kind = #hfusion.atomic_kind<{kind}>").replace("%e0", "%a1")
    add(f"store {kind}", body, [i, j], update(j, i))
add(
    "atomic_cas",
    "%r0 = hfusion.atomic_cas ins(%a0, %a1 : !a0, !a1) outs(%a2 : !a2) -> !r0",
    [near, i, other],
    np.where(near == other, i, other),
)
add(
    "atomic_xchg",
    "%r0 = hfusion.atomic_xchg ins(%a0 : !a0) outs(%a1 : !a1) mask(%a2 : !a2) -> !r0",
    [x, y, x > 0],
    np.where(x > 0, x, y),
)

# Ops with no value of their own

add(
    "assert, barrier and print",
    'hfusion.assert "must hold" %a1 : !a1\nhfusion.barrier\nhfusion.print "x: " {hex = false} %a0 : !a0\n'
    + named("linalg.exp", 1),
    [unit[:1, :4], np.ones((1, 4), np.int32)],
    np.exp(unit[:1, :4]),
)
add(
    "symbolic_dim",
    "%s = symbol.symbolic_int @S {min_val = 0, max_val = 4096} : index\n"
    "symbol.bind_symbolic_shape %a0, [%s], affine_map<()[s] -> (6, s)> : !a0\n"
    "%n = hfusion.symbolic_dim @S : index\n%k = arith.index_cast %n : index to i32\n"
    "%r0 = linalg.elemwise_binary ins(%a0, %k : !a0, i32) outs(%e0 : !r0) -> !r0",
    [i],
    i + 40,
)
