"""Elementwise ops, with every function and comparison."""

import numpy as np
import scipy.special
from ml_dtypes import bfloat16

from tensor_cases.case import (
    add,
    gaps,
    holes,
    i,
    integers,
    j,
    named,
    near,
    other,
    positive,
    shifts,
    small,
    special,
    unit,
    unsigned,
    wide,
    x,
    y,
)


def function(dialect, name, reference, *inputs, label=""):
    arity = "unary" if len(inputs) == 1 else "binary"
    body = named(f"{dialect}.elemwise_{arity}", len(inputs), f"fun = #{dialect}.{arity}_fn<{name}>")
    with np.errstate(all="ignore"):
        expected = reference(*map(wide, inputs)).astype(inputs[0].dtype)
    add(f"{dialect} {name} {label}".strip(), body, inputs, expected)


for name, reference, operand in [
    ("relu", lambda a: np.maximum(a, 0), x),
    ("sqrt", np.sqrt, positive),
    ("rsqrt", lambda a: a**-0.5, positive),
    ("rec", lambda a: 1 / a, positive),
    ("vnot", np.invert, i),
    ("tanh", np.tanh, x),
    ("sin", np.sin, x),
    ("cos", np.cos, x),
    ("atan", np.arctan, x * 4),
    ("tan", np.tan, unit),
    ("absi", np.abs, i),
    ("erf", scipy.special.erf, x),
    ("log2", np.log2, positive),
    ("log10", np.log10, positive),
    ("log1p", np.log1p, unit),
    ("exp2", np.exp2, x),
    ("expm1", np.expm1, x),
    ("ilogb", lambda a: np.frexp(a)[1] - 1, np.where(x > 0, x * 100, np.exp2(np.rint(y * 9)))),
    ("asin", np.arcsin, unit),
    ("acos", np.arccos, unit),
    ("asinh", np.arcsinh, x),
    ("acosh", np.arccosh, positive + 1),
    ("atanh", np.arctanh, unit),
    ("sinh", np.sinh, x),
    ("lgamma", scipy.special.gammaln, positive),
]:
    function("hfusion", name, reference, operand)
function("hfusion", "relu", lambda a: np.maximum(a, 0), i, label="i32")
function("hfusion", "tanh", np.tanh, x.astype(np.float16), label="f16")
function("hfusion", "sqrt", np.sqrt, positive.astype(bfloat16), label="bf16")

for name, reference, *operands in [
    ("vor", np.bitwise_or, i, j),
    ("vand", np.bitwise_and, i, j),
    ("vxor", np.bitwise_xor, i, j),
    ("minf", np.minimum, x, y),
    ("maxf", np.maximum, x, y),
    ("minnumf", np.fmin, gaps, holes),
    ("maxnumf", np.fmax, gaps, holes),
    ("powf", np.power, positive, y),
    ("mod", np.fmod, i, j),
    ("modui", lambda a, b: a % 2**32 % (b % 2**32), i, j),
    ("shli", np.left_shift, i, shifts),
    ("shrsi", np.right_shift, i, shifts),
    ("shrui", lambda a, b: a % 2**32 >> b, i, shifts),
    ("ldexp", lambda a, b: a * 2**b, x, np.rint(y * 4)),
    ("ceildivsi", lambda a, b: np.ceil(a / b), i, j),
    ("ceildivui", lambda a, b: -(-(a % 2**32) // (b % 2**32)), i, j),
    ("floordivsi", np.floor_divide, i, j),
    ("powi", np.power, integers(low=-5, high=6), integers(low=0, high=9)),
    ("atan2", np.arctan2, x, y),
]:
    function("hfusion", name, reference, *operands)
function("hfusion", "mod", np.fmod, np.rint(x * 40) / 4, np.rint(positive + 1), label="f32")
function("hfusion", "vand", np.bitwise_and, x > 0, y > 0, label="i1")

for name, reference, *operands in [
    ("exp", np.exp, x),
    ("log", np.log, positive),
    ("abs", np.abs, x),
    ("ceil", np.ceil, x),
    ("floor", np.floor, x),
    ("negf", np.negative, x),
    ("reciprocal", np.reciprocal, positive),
    ("round", lambda a: np.sign(a) * np.floor(np.abs(a) + 0.5), np.rint(x * 4) / 4),
    ("square", np.square, x),
    ("add", np.add, i, j),
    ("sub", np.subtract, x, y),
    ("mul", np.multiply, x, y),
    ("div", lambda a, b: np.trunc(a / b), i, j),
    ("div_unsigned", lambda a, b: a % 2**32 // (b % 2**32), i, j),
    ("max_signed", np.maximum, i, j),
    ("min_signed", np.minimum, x, y),
    ("max_unsigned", lambda a, b: np.maximum(a % 2**32, b % 2**32), i, j),
    ("min_unsigned", lambda a, b: np.minimum(a % 2**32, b % 2**32), i, j),
]:
    function("linalg", name, reference, *operands)
add("linalg.max", named("linalg.max", 2), [x, y], np.maximum(x, y))
add("linalg.exp", named("linalg.exp", 1), [x], np.exp(x))
add("a scalar operand", named("linalg.elemwise_binary", 2), [x, np.float32(1.5)], x + np.float32(1.5))
for how, widen in (("cast_signed", wide), ("cast_unsigned", unsigned)):
    attributes = f"fun = #hfusion.binary_fn<vor>, cast = #hfusion.type_fn<{how}>"
    add(
        f"operands promoted by {how}",
        named("hfusion.elemwise_binary", 2, attributes),
        [small, shifts],
        (widen(small) | shifts).astype(np.int32),
    )

RELATIONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "le": np.less_equal,
    "lt": np.less,
    "ge": np.greater_equal,
    "gt": np.greater,
}
for word, relation in RELATIONS.items():
    compare = named("hfusion.compare", 2, f"compare_fn = #hfusion.compare_fn<v{word}>")
    add(f"compare v{word} i32", compare, [near, other], relation(near, other))
    add(
        f"compare v{word} f32",
        compare,
        [np.rint(gaps), np.rint(holes)],
        relation(np.rint(gaps), np.rint(holes)),
    )
    if word not in ("eq", "ne"):
        add(
            f"compare vu{word}",
            compare.replace("<v", "<vu"),
            [near, other],
            relation(unsigned(near), unsigned(other)),
        )
add("select", named("hfusion.select", 3), [x > y, x, positive], np.where(x > y, x, positive))
for name in ("isnan", "isinf", "isfinite"):
    add(name, f"%r0 = hfusion.{name} %a0 : !a0 -> !r0", [special], getattr(np, name)(special))
reals = np.float32([0, 1e-20, -5e-5, 2e-4, 0.3, -0.9, 0.99999, 1, -1, 1.5, np.nan])
add("erfinv", "%r0 = hfusion.erfinv %a0 : !a0 -> !r0", [reals], scipy.special.erfinv(reals))
add("bitcast", named("hfusion.bitcast", 1), [x], x.view(np.int32))
add("load", named("hfusion.load", 1), [x], x)
add("store", named("hfusion.store", 1), [x], x)
big, huge = integers(low=-(2**31), high=2**31), integers(low=-(2**31), high=2**31)
product = wide(big) * wide(huge)
add(
    "mulext",
    "%r0, %r1 = hfusion.mulext %a0, %a1 : !a0",
    [big, huge],
    product.astype(np.int32),
    (product >> 32).astype(np.int32),
)
add(
    "arith and math",
    "%0 = math.fma %a0, %a1, %a0 : !a0\n%1 = arith.cmpf ult, %a2, %0 : !a0\n"
    "%c = arith.constant dense<2.5> : !a0\n%r0 = arith.select %1, %0, %c : tensor<6x40xi1>, !a0\n"
    "%r1 = arith.extsi %1 : tensor<6x40xi1> to !r1",
    [x, y, gaps],
    np.where(~(gaps >= x * y + x), x * y + x, np.float32(2.5)),
    -(~(gaps >= x * y + x)).astype(np.int32),
)
