"""`linalg`'s products, reductions and generic ops."""

import numpy as np
import scipy.special

from tensor_cases.case import (
    add,
    cube,
    factors,
    floats,
    gaps,
    i,
    j,
    named,
    near,
    positive,
    wide,
    x,
    y,
)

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


def windows(image, strides, dilations):
    """The 2 x 3 windows of an NHWC image, as [n, h, w, c, 2, 3]."""
    spans = np.lib.stride_tricks.sliding_window_view(
        wide(image), (dilations[0] + 1, 2 * dilations[1] + 1), (1, 2)
    )
    return spans[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


image, filters = floats((1, 6, 11, 8), -1, 1), floats((2, 3, 8, 16), -1, 1)
STEPS = "strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>"
patches = windows(image, (2, 1), (1, 2))
for name, inputs, expected in [
    ("conv_2d_nhwc_hwcf", [image, filters], np.einsum("nhwcrs,rscf->nhwf", patches, filters)),
    (
        "depthwise_conv_2d_nchw_chw",
        [image.transpose(0, 3, 1, 2).copy(), filters[..., 0].transpose(2, 0, 1).copy()],
        np.einsum("nhwcrs,rsc->nchw", patches, filters[..., 0]),
    ),
    ("pooling_nhwc_max", [image, floats((2, 3))], patches.max((4, 5))),
]:
    add(name, named(f"linalg.{name}", 2, STEPS), inputs, expected.astype(np.float32))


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
