"""One small function for each tensor-level op and enum value, with inputs and NumPy's answer.

In a body, `%a0` is the first argument and `!a0` its type. The results are `%r0`, ... of types `!r0`,
..., and `%e0` is a `tensor.empty` of the first result's type.
"""

from dataclasses import dataclass

import numpy as np
import scipy.special
from ml_dtypes import bfloat16

DEVICE = "attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>}"
SHAPE = (6, 40)
_rng = np.random.default_rng(7)


def mlir_type(value):
    dtype = np.asarray(value).dtype
    names = {"bool": "i1", "bfloat16": "bf16"}
    element = names.get(dtype.name) or f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize * 8}"
    if not isinstance(value, np.ndarray):
        return element
    return f"tensor<{''.join(f'{size}x' for size in value.shape)}{element}>"


@dataclass
class Case:
    body: str
    inputs: list
    expected: list

    @property
    def text(self):
        aliases = [f"!a{i} = {mlir_type(value)}" for i, value in enumerate(self.inputs)]
        aliases += [f"!r{i} = {mlir_type(value)}" for i, value in enumerate(self.expected)]
        arguments = ", ".join(f"%a{i}: !a{i}" for i in range(len(self.inputs)))
        results = ", ".join(f"!r{i}" for i in range(len(self.expected)))
        empties = [f"%e{i} = tensor.empty() : !r{i}" for i in range(len(self.expected))]
        header = f"func.func @case({arguments}) -> ({results}) {DEVICE} {{"
        footer = f"return {results.replace('!', '%')} : {results}\n}}\n"
        return "\n".join([*aliases, header, *empties, self.body, footer])

    def check(self, outputs):
        assert len(outputs) == len(self.expected)
        for output, expected in zip(outputs, self.expected, strict=True):
            assert (output.dtype, output.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(output, expected)
            else:
                tolerance = {"float16": 2e-3, "bfloat16": 2e-2}.get(expected.dtype.name, 1e-5)
                tolerance = 0 if "hfusion.cast" in self.body else tolerance
                np.testing.assert_allclose(output.astype(float), expected.astype(float), tolerance, tolerance)


CASES: dict[str, Case] = {}


def add(name, body, inputs, *expected):
    assert name not in CASES
    CASES[name] = Case(body, list(inputs), [np.asarray(each) for each in expected])


def floats(shape=SHAPE, low=-3.0, high=3.0, dtype=np.float32):
    return _rng.uniform(low, high, shape).astype(dtype)


def integers(shape=SHAPE, low=-1000, high=1000, dtype=np.int32):
    return _rng.integers(low, high, shape).astype(dtype)


def wide(array):
    return array.astype(np.int64 if array.dtype.kind in "iub" else np.float64)


def unsigned(array):
    return array.view(f"uint{array.itemsize * 8}").astype(np.int64)


def named(op, count, attributes=""):
    names = ", ".join(f"%a{i}" for i in range(count))
    return f"%r0 = {op} {{{attributes}}} ins({names} : {names.replace('%', '!')}) outs(%e0 : !r0) -> !r0"


def function(dialect, name, reference, *inputs, label=""):
    arity = "unary" if len(inputs) == 1 else "binary"
    body = named(f"{dialect}.elemwise_{arity}", len(inputs), f"fun = #{dialect}.{arity}_fn<{name}>")
    with np.errstate(all="ignore"):
        expected = reference(*map(wide, inputs)).astype(inputs[0].dtype)
    add(f"{dialect} {name} {label}".strip(), body, inputs, expected)


# Elementwise

x, y, positive, unit = floats(), floats(), floats(low=0.1, high=9.0), floats(low=-0.95, high=0.95)
i, j, shifts = (
    integers(),
    integers(low=1, high=40) * _rng.choice([-1, 1], SHAPE).astype(np.int32),
    integers(low=0, high=31),
)
gaps, holes = np.where(x > 2, np.nan, x), np.where(y > 2, np.nan, y)
special = np.resize(np.array([1.5, np.nan, np.inf, -np.inf, 0, -3e38, 7], np.float32), SHAPE)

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
small = integers(low=-128, high=128, dtype=np.int8)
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
near, other = integers(low=-3, high=3), integers(low=-3, high=3)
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

# Casts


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

# Positions

add(
    "arange",
    "%o = arith.constant 5 : index\n%s = arith.constant 100 : index\n%t = arith.constant 2 : index\n"
    "%r0 = hfusion.arange offset[%o] strides[%s, %t] outs(%e0 : !r0) -> !r0",
    [],
    (5 + 100 * np.arange(6)[:, None] + 2 * np.arange(40)).astype(np.int32),
)
factors = floats(low=0.8, high=1.25)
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

# linalg

ZERO = "%z = arith.constant 0.0 : f32\n%zeros = linalg.fill ins(%z : f32) outs(%e0 : !r0) -> !r0\n"
for name, formula in {
    "matmul": "mk,kn->mn",
    "matmul_transpose_a": "km,kn->mn",
    "matmul_transpose_b": "mk,nk->mn",
    "batch_matmul": "bmk,bkn->bmn",
    "batch_matmul_transpose_b": "bmk,bnk->bmn",
    "matvec": "mk,k->m",
    "dot": "k,k->",
}.items():
    sizes = {"b": 2, "m": 24, "k": 40, "n": 32}
    a, b = (
        floats([sizes[axis] for axis in spec], -1, 1, np.float16)
        for spec in formula.split("->")[0].split(",")
    )
    body = f"{ZERO}%r0 = linalg.{name} ins(%a0, %a1 : !a0, !a1) outs(%zeros : !r0) -> !r0"
    add(name, body, [a, b], np.einsum(formula, wide(a), wide(b)).astype(np.float32))
a, b, c = floats((24, 32), -1, 1), floats((32, 16), -1, 1), floats((24, 16))
add(
    "matmul onto a value",
    "%r0 = linalg.matmul ins(%a0, %a1 : !a0, !a1) outs(%a2 : !a2) -> !r0",
    [a, b, c],
    a @ b + c,
)
add("matmul onto nothing", named("linalg.matmul", 2), [a, b], a @ b)
experts, tokens = floats((3, 24, 24), -1, 1, np.float16), floats((24, 24), -1, 1, np.float16)
grouped = np.vstack([wide(tokens[:5]) @ wide(experts[0]), wide(tokens[5:]) @ wide(experts[2])])
add(
    "group_matmul",
    named("hfusion.group_matmul", 3),
    [experts, tokens, np.int64([5, 0, 19])],
    grouped.astype(np.float32),
)

cube = floats((4, 6, 16))
for combiner, reference, source, start in [
    ("addf", np.sum, x, y[:, 0]),
    ("mulf", np.prod, factors, y[:, 0]),
    ("maximumf", np.max, x, positive[:, 0]),
    ("minnumf", np.nanmin, gaps, y[:, 0]),
    ("addi", np.sum, i, j[:, 0]),
    ("minsi", np.min, i, j[:, 0] * 40),
    ("maxui", lambda a, axis: np.max(a % 2**32, axis), i, j[:, 0]),
    ("xori", np.bitwise_xor.reduce, i, j[:, 0]),
    ("ori", np.any, x > 2.9, y[:, 0] > 2),
]:
    body = f"%r0 = linalg.reduce {{arith.{combiner}}} ins(%a0 : !a0) outs(%a1 : !a1) dimensions = [1]"
    add(
        f"reduce {combiner}",
        body,
        [source, start],
        reference(wide(np.c_[source, start]), 1).astype(source.dtype),
    )
for dimensions in ([0], [0, 2], [0, 1, 2]):
    body = f"{ZERO}%r0 = linalg.reduce {{arith.addf}} ins(%a0 : !a0) outs(%zeros : !r0)\n"
    body += f"dimensions = {dimensions}"
    add(f"reduce over {dimensions}", body, [cube], wide(cube).sum(tuple(dimensions)).astype(np.float32))
add(
    "reduce to a value and its index",
    """%low = arith.constant 0xFF800000 : f32
    %none = arith.constant -1 : i32
    %0 = linalg.fill ins(%low : f32) outs(%e0 : !r0) -> !r0
    %1 = linalg.fill ins(%none : i32) outs(%e1 : !r1) -> !r1
    %r0, %r1 = linalg.reduce ins(%a0, %a1 : !a0, !a1) outs(%0, %1 : !r0, !r1) dimensions = [1]
      (%v: f32, %at: i32, %best: f32, %where: i32) {
        %better = arith.cmpf ogt, %v, %best : f32
        %2 = arith.select %better, %v, %best : f32
        %3 = arith.select %better, %at, %where : i32
        linalg.yield %2, %3 : f32, i32
      }""",
    [np.rint(x), i],
    np.rint(x).max(1),
    i[np.arange(6), np.rint(x).argmax(1)],
)
add(
    "broadcast",
    "%r0 = linalg.broadcast ins(%a0 : !a0) outs(%e0 : !r0) dimensions = [1]",
    [x],
    np.repeat(x[:, None], 3, 1),
)
add(
    "transpose",
    "%r0 = linalg.transpose ins(%a0 : !a0) outs(%e0 : !r0) permutation = [1, 2, 0]",
    [cube],
    cube.transpose(1, 2, 0),
)
add("map", "%r0 = linalg.map {arith.subf} ins(%a0, %a1 : !a0, !a1) outs(%e0 : !r0)", [x, y], x - y)
add(
    "softmax",
    "%r0 = linalg.softmax dimension(1) ins(%a0 : !a0) outs(%e0 : !r0) -> !r0",
    [x],
    scipy.special.softmax(x, 1),
)


def generic(maps, kinds):
    maps = ", ".join(f"affine_map<(i, j) -> ({each})>" for each in maps)
    return f"linalg.generic {{indexing_maps = [{maps}], iterator_types = {kinds}}}".replace("'", '"')


add(
    "generic with indices",
    f"""%r0 = {generic(["j, i", "i, j"], ["parallel"] * 2)} ins(%a0 : !a0) outs(%e0 : !r0) {{
    ^bb0(%at: i32, %out: f32):
      %i = linalg.index 0 : index
      %row = arith.index_cast %at : i32 to index
      %six = arith.constant 6 : i32
      %inside = arith.cmpi slt, %at, %six : i32
      cf.assert %inside, "the row must exist"
      %0 = tensor.extract %a1[%row, %i] : !a1
      %1 = arith.mulf %0, %a2 : f32
      linalg.yield %1 : f32
    }} -> !r0""",
    [near + 3, x, np.float32(2)],
    2 * np.take_along_axis(x, near + 3, 0).T,
)
add(
    "generic as a sliding window",
    f"""{ZERO}%r0 = {generic(["i * 2 + j", "j", "i"], ["parallel", "reduction"])}
      ins(%a0, %a1 : !a0, !a1) outs(%zeros : !r0) {{
    ^bb0(%v: f32, %w: f32, %sum: f32):
      %0 = arith.mulf %v, %w : f32
      %1 = arith.addf %sum, %0 : f32
      linalg.yield %1 : f32
    }} -> !r0""",
    [x[0], y[0, :4]],
    np.correlate(x[0], y[0, :4])[::2],
)

# tensor

add("concat", "%r0 = tensor.concat dim(1) %a0, %a1 : (!a0, !a1) -> !r0", [x, y[:, :9]], np.c_[x, y[:, :9]])
add(
    "extract_slice",
    "%r0 = tensor.extract_slice %a0[1, 2, 3] [3, 1, 4] [1, 1, 3] : !a0 to !r0",
    [cube],
    cube[1:, 2, 3:13:3],
)
patched = x.copy()
patched[1:5:2, 3:11] = y[:2, :8]
add(
    "insert_slice",
    "%r0 = tensor.insert_slice %a1 into %a0[1, 3] [2, 8] [2, 1] : !a1 into !a0",
    [x, y[:2, :8]],
    patched,
)
add(
    "collapse_shape",
    "%r0 = tensor.collapse_shape %a0 [[0, 1], [2]] : !a0 into !r0",
    [cube],
    cube.reshape(24, 16),
)
add(
    "expand_shape",
    "%r0 = tensor.expand_shape %a0 [[0], [1, 2]] output_shape [6, 5, 8] : !a0 into !r0",
    [x],
    x.reshape(6, 5, 8),
)
add(
    "reshape",
    "%m = arith.constant 15 : i64\n%n = arith.constant 16 : i64\n"
    "%s = tensor.from_elements %m, %n : tensor<2xi64>\n"
    "%r0 = tensor.reshape %a0(%s) : (!a0, tensor<2xi64>) -> !r0",
    [x],
    x.reshape(15, 16),
)
add(
    "pad",
    "%r0 = tensor.pad %a0 low[1, 3] high[0, 5] {\n"
    "^bb0(%i: index, %j: index):\n tensor.yield %a1 : f32\n} : !a0 to !r0",
    [x, np.float32(-1)],
    np.pad(x, ((1, 0), (3, 5)), constant_values=-1),
)
patched = x.copy()
patched[5, 2] = x[2, 5]
add(
    "extract and insert",
    "%i = arith.constant 2 : index\n%j = arith.constant 5 : index\n"
    "%0 = tensor.extract %a0[%i, %j] : !a0\n"
    "%r0 = tensor.insert %0 into %a0[%j, %i] : !a0",
    [x],
    patched,
)
add(
    "dense constant",
    "%c = arith.constant dense<[[1, -2, 3], [4, 5, -6]]> : !a0\n%r0 = arith.muli %a0, %c : !a0",
    [i[:2, :3]],
    i[:2, :3] * np.int32([[1, -2, 3], [4, 5, -6]]),
)
