"""Kernels in the vendor's three input dialects, each with a NumPy reference in float64."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from ascend_sim import vendor

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "i32": np.int32, "i64": np.int64}
_ENTRY = "attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>}"


@dataclass(frozen=True)
class Kernel:
    text: str
    inputs: list[str]  # Shapes and types, such as "64x128xf16".
    outputs: list[str]
    reference: Callable
    options: dict = field(default_factory=dict)
    scalars: tuple = ()
    blocks: int | None = None

    def lower(self, **options):
        return vendor.lower_tensor(self.text, **{**self.options, **options}).hivm


def array(spec, rng=None):
    """Random values if `rng` is given, and otherwise sevens."""
    *shape, dtype = spec.split("x")
    shape = [int(size) for size in shape]
    if rng is None:
        return np.full(shape, 7, DTYPES[dtype])
    values = rng.integers(-100, 100, shape) if dtype.startswith("i") else rng.standard_normal(shape)
    return values.astype(DTYPES[dtype])


class Graph:
    """Writes HFusion and linalg ops. A value is its name, and `types` has its shape and type."""

    def __init__(self, specs):
        self.types = {f"%arg{index}": spec for index, spec in enumerate(specs)}
        self.arguments = list(self.types)
        self.lines = []

    def add(self, text, spec):
        name = f"%{len(self.types)}"
        self.types[name] = spec
        self.lines.append(f"{name} = {text}")
        return name

    def typed(self, *values):
        kinds = (self.types[value] for value in values)
        return f"{', '.join(values)} : {', '.join(f'tensor<{k}>' if 'x' in k else k for k in kinds)}"

    def empty(self, spec):
        sizes = []
        for axis, size in enumerate(spec.split("x")[:-1]):
            if size == "?":
                index = self.add(f"arith.constant {axis} : index", "index")
                sizes.append(self.add(f"tensor.dim %arg0, {index} : tensor<{self.types['%arg0']}>", "index"))
        return self.add(f"tensor.empty({', '.join(sizes)}) : tensor<{spec}>", spec)

    def op(self, name, values, spec=None, into=None, tail=None):
        spec = spec or self.types[values[0]]
        into = into or self.empty(spec)
        return self.add(
            f"{name} ins({self.typed(*values)}) outs({self.typed(into)}) {tail or f'-> tensor<{spec}>'}", spec
        )

    def constant(self, value, dtype):
        return self.add(f"arith.constant {value} : {dtype}", dtype)

    def full(self, value, spec):
        return self.op("linalg.fill", [self.constant(value, spec.split("x")[-1])], spec)

    def unary(self, function, a):
        dialect = "linalg" if function in ("exp", "log", "abs", "floor") else "hfusion"
        return self.op(f"{dialect}.elemwise_unary {{fun = #{dialect}.unary_fn<{function}>}}", [a])

    def binary(self, function, a, b):
        if not isinstance(b, str):
            b = self.full(b, self.types[a])
        return self.op(f"linalg.elemwise_binary {{fun = #linalg.binary_fn<{function}>}}", [a, b])

    def cast(self, a, dtype):
        return self.op("hfusion.cast {round_mode = #hfusion.round_mode<rint>}", [a], self._retyped(a, dtype))

    def where_greater(self, a, b, yes, no):
        mask = self.op(
            "hfusion.compare {compare_fn = #hfusion.compare_fn<vgt>}", [a, b], self._retyped(a, "i1")
        )
        return self.op("hfusion.select", [mask, yes, no], self.types[yes])

    def reduce(self, function, a, axis, start):
        spec = "x".join(part for index, part in enumerate(self.types[a].split("x")) if index != axis)
        tail = f"dimensions = [{axis}]"
        return self.op(f"linalg.reduce {{arith.{function}}}", [a], spec, self.full(start, spec), tail)

    def broadcast(self, a, like, axis):
        return self.op("linalg.broadcast", [a], self.types[like], tail=f"dimensions = [{axis}]")

    def _retyped(self, a, dtype):
        return re.sub(r"[^x]+$", dtype, self.types[a])


def hfusion(build, inputs, outputs, reference, declared=None, **options):
    graph = Graph(declared or inputs)
    results = build(graph, *graph.arguments)
    results = [results] if isinstance(results, str) else results
    parameters = ", ".join(f"{name}: tensor<{graph.types[name]}>" for name in graph.arguments)
    returned = graph.typed(*results)
    body = "\n".join([*graph.lines, f"return {returned}"])
    text = f"func.func @k({parameters}) -> ({returned.split(' : ')[1]}) {_ENTRY} {{\n{body}\n}}"
    return Kernel(text, inputs, outputs, reference, {"block_dim": 8, **options})


def _softmax(g, x):
    x = g.cast(x, "f32")
    e = g.unary("exp", g.binary("sub", x, g.broadcast(g.reduce("maximumf", x, 1, "0xFF800000"), x, 1)))
    return g.cast(g.binary("div", e, g.broadcast(g.reduce("addf", e, 1, 0.0), x, 1)), "f16")


def _rms_norm(g, x, weight):
    mean = g.binary("mul", g.reduce("addf", g.binary("mul", x, x), 1, 0.0), 0.001)
    scale = g.unary("sqrt", g.binary("add", mean, 0.5))
    return g.binary("mul", g.binary("div", x, g.broadcast(scale, x, 1)), g.broadcast(weight, x, 0))


def _matmul(g, a, b):
    return g.op("linalg.matmul", [a, b], "96x80xf32")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


HFUSION = {
    "chain with a tail": hfusion(
        lambda g, a, b: g.unary("exp", g.binary("sub", g.binary("mul", a, b), g.unary("abs", a))),
        ["100003xf32"] * 2,
        ["100003xf32"],
        lambda a, b: np.exp(a * b - abs(a)),
    ),
    "dynamic shape": hfusion(
        lambda g, a, b: g.unary("relu", g.binary("add", a, b)),
        ["37x1001xf16"] * 2,
        ["37x1001xf16"],
        lambda a, b: np.maximum(a + b, 0),
        declared=["?x?xf16"] * 2,
    ),
    "two results in bf16": hfusion(
        lambda g, a, b: [g.binary("add", a, b), g.binary("mul", a, b)],
        ["50x333xbf16"] * 2,
        ["50x333xbf16"] * 2,
        lambda a, b: (a + b, a * b),
    ),
    "integers": hfusion(
        lambda g, a, b: g.binary("max_signed", g.binary("mul", a, b), a),
        ["9000xi32"] * 2,
        ["9000xi32"],
        lambda a, b: np.maximum(a * b, a),
    ),
    "compare and select": hfusion(
        lambda g, a, b: g.where_greater(a, b, a, g.binary("add", a, b)),
        ["64x200xf16"] * 2,
        ["64x200xf16"],
        lambda a, b: np.where(a > b, a, a + b),
    ),
    "tanh by series": hfusion(lambda g, a: g.unary("tanh", a), ["5000xf32"], ["5000xf32"], np.tanh),
    "sine by series": hfusion(lambda g, a: g.unary("sin", a), ["5000xf32"], ["5000xf32"], np.sin),
    "softmax": hfusion(_softmax, ["70x500xf16"], ["70x500xf16"], softmax),
    "rms norm": hfusion(
        _rms_norm,
        ["130x1000xf32", "1000xf32"],
        ["130x1000xf32"],
        lambda x, w: x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 0.5) * w,
    ),
    "column sums": hfusion(
        lambda g, a: g.reduce("addf", a, 0, 0.0), ["300x257xf32"], ["257xf32"], lambda a: a.sum(axis=0)
    ),
    "long rows": hfusion(
        lambda g, a: g.reduce("addf", a, 1, 0.0), ["3x70001xf32"], ["3xf32"], lambda a: a.sum(axis=1)
    ),
    "middle axis": hfusion(
        lambda g, a: g.reduce("maximumf", a, 1, "0xFF800000"),
        ["12x33x20xf32"],
        ["12x20xf32"],
        lambda a: a.max(axis=1),
    ),
    "transpose": hfusion(
        lambda g, a: g.op("linalg.transpose", [g.unary("abs", a)], "96x64xf32", tail="permutation = [1, 0]"),
        ["64x96xf32"],
        ["96x64xf32"],
        lambda a: abs(a).T,
    ),
    "matmul": hfusion(_matmul, ["96x64xf16", "64x80xf16"], ["96x80xf32"], np.matmul),
}


def torch(body, inputs, output, reference):
    """`body` calls its arguments %0, %1... and its result %out. !0, !1... and !out are their types."""

    def kind(spec):
        *shape, dtype = spec.split("x")
        return f"!torch.vtensor<[{','.join(shape)}],{dtype}>"

    parameters = ", ".join(f"%{index}: {kind(spec)}" for index, spec in enumerate(inputs))
    text = f"func.func @k({parameters}) -> !out {_ENTRY} {{\n{body}\nreturn %out : !out\n}}"
    text = re.sub(r"!(\d)", lambda match: kind(inputs[int(match[1])]), text).replace("!out", kind(output))
    return Kernel(text, inputs, [output], reference, {"torch": True, "block_dim": 6})


TORCH = {
    "swiglu": torch(
        """%s = torch.aten.sigmoid %0 : !0 -> !0
           %g = torch.aten.mul.Tensor %0, %s : !0, !0 -> !0
           %out = torch.aten.mul.Tensor %g, %1 : !0, !1 -> !out""",
        ["45x777xf16"] * 2,
        "45x777xf16",
        lambda a, b: a / (1 + np.exp(-a)) * b,
    ),
    "bias and relu": torch(
        """%one = torch.constant.int 1
           %s = torch.aten.add.Tensor %0, %1, %one : !0, !1, !torch.int -> !0
           %out = torch.aten.relu %s : !0 -> !out""",
        ["100x130xf32", "130xf32"],
        "100x130xf32",
        lambda a, b: np.maximum(a + b, 0),
    ),
    "where": torch(
        """%m = torch.aten.lt.Tensor %0, %1 : !0, !1 -> !torch.vtensor<[3000],i1>
           %n = torch.aten.neg %1 : !1 -> !1
           %out = torch.aten.where.self %m, %0, %n : !torch.vtensor<[3000],i1>, !0, !1 -> !out""",
        ["3000xf32"] * 2,
        "3000xf32",
        lambda a, b: np.where(a < b, a, -b),
    ),
    "sum of squares": torch(
        """%one = torch.constant.int 1
           %keep = torch.constant.bool true
           %none = torch.constant.none
           %dims = torch.prim.ListConstruct %one : (!torch.int) -> !torch.list<int>
           %s = torch.aten.mul.Tensor %0, %0 : !0, !0 -> !0
           %out = torch.aten.sum.dim_IntList %s, %dims, %keep, %none
               : !0, !torch.list<int>, !torch.bool, !torch.none -> !out""",
        ["50x600xf32"],
        "50x1xf32",
        lambda a: (a * a).sum(axis=1, keepdims=True),
    ),
}


def _tile(pointer, dtype, shape, strides, offset):
    sizes, steps = (", ".join(map(str, numbers)) for numbers in (shape, strides))
    spec = "x".join([*map(str, shape), dtype])
    kind = f"memref<{spec}, strided<[{steps}], offset: ?>>"
    cast = f"memref.reinterpret_cast {pointer} to offset: [{offset}], sizes: [{sizes}], strides: [{steps}]"
    return f"{cast} : memref<?x{dtype}> to {kind}", spec, kind


def tl_load(name, *tile):
    cast, spec, kind = _tile(*tile)
    return f"""{name}_from = {cast}
        {name}_to = memref.alloc() : memref<{spec}>
        memref.copy {name}_from, {name}_to : {kind} to memref<{spec}>
        {name} = bufferization.to_tensor {name}_to restrict writable : memref<{spec}>"""


def tl_store(name, *tile):
    cast, spec, kind = _tile(*tile)
    return f"""{name}_out = {cast}
        bufferization.materialize_in_destination {name} in writable {name}_out
            : (tensor<{spec}>, {kind}) -> ()"""


def triton(body, inputs, output, reference, blocks, mode="aiv", scalars=()):
    """As Triton's adapter prints it: pointers %p0, %p1..., scalars, the grid and the program id."""
    pointers = [f"%p{i}: memref<?x{spec.split('x')[-1]}>" for i, spec in enumerate([*inputs, output])]
    numbers = [*(f"n{i}" for i in range(len(scalars))), "gx", "gy", "gz", "px", "py", "pz"]
    parameters = ["%lock: memref<?xi8>", "%space: memref<?xi8>", *pointers, *(f"%{n}: i32" for n in numbers)]
    text = f"""func.func @k({", ".join(parameters)}) attributes {{SyncBlockLockArgIdx = 0 : i64,
            WorkspaceArgIdx = 1 : i64, global_kernel = "local", mix_mode = "{mode}"}} {{
        %pid = arith.index_cast %px : i32 to index
        %c0 = arith.constant 0 : index
        %zero = arith.constant 0.0 : f32
        {body}
        return
    }}"""
    return Kernel(text, inputs, [output], reference, {"triton": True}, scalars, blocks)


def _start(step):
    return f"%step = arith.constant {step} : index\n%start = arith.muli %pid, %step : index"


_PART = "memref<?xf32, strided<[1], offset: ?>>"
_MASKED = f"""{_start(1024)}
    %n = arith.index_cast %n0 : i32 to index
    %left = arith.subi %n, %start : index
    %size = arith.minsi %left, %step : index
    %from = {_tile("%p0", "f32", [1024], [1], "%start")[0]}
    %to = {_tile("%p1", "f32", [1024], [1], "%start")[0]}
    %local = memref.alloc() : memref<1024xf32>
    %source = memref.subview %from[0] [%size] [1] : memref<1024xf32, strided<[1], offset: ?>> to {_PART}
    %part = memref.subview %local[0] [%size] [1] : memref<1024xf32> to memref<?xf32, strided<[1]>>
    memref.copy %source, %part : {_PART} to memref<?xf32, strided<[1]>>
    %x = bufferization.to_tensor %local restrict writable : memref<1024xf32>
    %e = math.exp %x : tensor<1024xf32>
    %y = arith.addf %e, %x : tensor<1024xf32>
    %kept = tensor.extract_slice %y[0] [%size] [1] : tensor<1024xf32> to tensor<?xf32>
    %target = memref.subview %to[0] [%size] [1] : memref<1024xf32, strided<[1], offset: ?>> to {_PART}
    bufferization.materialize_in_destination %kept in writable %target : (tensor<?xf32>, {_PART}) -> ()"""

_ROW_SOFTMAX = f"""{_start(256)}
    {tl_load("%x", "%p0", "f32", [256], [1], "%start")}
    %e = math.exp %x : tensor<256xf32>
    %cell = tensor.empty() : tensor<f32>
    %init = linalg.fill ins(%zero : f32) outs(%cell : tensor<f32>) -> tensor<f32>
    %sum = linalg.reduce {{arith.addf}} ins(%e : tensor<256xf32>) outs(%init : tensor<f32>) dimensions = [0]
    %total = tensor.extract %sum[] : tensor<f32>
    %row = tensor.empty() : tensor<256xf32>
    %totals = linalg.fill ins(%total : f32) outs(%row : tensor<256xf32>) -> tensor<256xf32>
    %y = arith.divf %e, %totals : tensor<256xf32>
    {tl_store("%y", "%p1", "f32", [256], [1], "%start")}"""

_ZEROS = """%empty = tensor.empty() : tensor<32x64xf32>
    %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<32x64xf32>) -> tensor<32x64xf32>"""
_DOT = """linalg.matmul ins({} : tensor<32x64xf16>, tensor<64x64xf16>)
    outs({} : tensor<32x64xf32>) -> tensor<32x64xf32>"""

_K_LOOP = f"""{_start(32 * 256)}
    {_ZEROS}
    %c64 = arith.constant 64 : index
    %c256 = arith.constant 256 : index
    %c = scf.for %k = %c0 to %c256 step %c64 iter_args(%sum = %zeros) -> tensor<32x64xf32> {{
        %in_a = arith.addi %start, %k : index
        %in_b = arith.muli %k, %c64 : index
        {tl_load("%a", "%p0", "f16", [32, 64], [256, 1], "%in_a")}
        {tl_load("%b", "%p1", "f16", [64, 64], [64, 1], "%in_b")}
        %next = {_DOT.format("%a, %b", "%sum")}
        scf.yield %next : tensor<32x64xf32>
    }}
    %c2048 = arith.constant 2048 : index
    %in_c = arith.muli %pid, %c2048 : index
    {tl_store("%c", "%p2", "f32", [32, 64], [64, 1], "%in_c")}"""

# Cube, vector and cube again in a loop, so cross-core flags go both ways.
_TWO_DOTS = f"""{_start(32 * 64)}
    {_ZEROS}
    {tl_load("%q", "%p0", "f16", [32, 64], [64, 1], "%start")}
    %tile = arith.constant 4096 : index
    %end = arith.constant 12288 : index
    %out = scf.for %at = %c0 to %end step %tile iter_args(%sum = %zeros) -> tensor<32x64xf32> {{
        {tl_load("%k", "%p1", "f16", [64, 64], [64, 1], "%at")}
        %scores = {_DOT.format("%q, %k", "%zeros")}
        %sizes = math.absf %scores : tensor<32x64xf32>
        %weights = arith.truncf %sizes : tensor<32x64xf32> to tensor<32x64xf16>
        {tl_load("%v", "%p2", "f16", [64, 64], [64, 1], "%at")}
        %part = {_DOT.format("%weights, %v", "%zeros")}
        %next = arith.maximumf %sum, %part : tensor<32x64xf32>
        scf.yield %next : tensor<32x64xf32>
    }}
    {tl_store("%out", "%p3", "f32", [32, 64], [64, 1], "%start")}"""

TRITON = {
    "masked tail": triton(_MASKED, ["5000xf32"], "5000xf32", lambda x: np.exp(x) + x, 5, scalars=(5000,)),
    "softmax through a scalar": triton(_ROW_SOFTMAX, ["9x256xf32"], "9x256xf32", softmax, 9),
    "matmul in a loop": triton(_K_LOOP, ["96x256xf16", "256x64xf16"], "96x64xf32", np.matmul, 3, "mix"),
    "two dots": triton(
        _TWO_DOTS,
        ["64x64xf16", "3x64x64xf16", "3x64x64xf16"],
        "64x64xf32",
        lambda q, k, v: np.maximum((abs(q @ k) @ v).max(axis=0), 0),
        2,
        "mix",
    ),
}

KERNELS = {
    f"{dialect}: {name}": kernel
    for dialect, kernels in {"hfusion": HFUSION, "torch": TORCH, "triton": TRITON}.items()
    for name, kernel in kernels.items()
}
