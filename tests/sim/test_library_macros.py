"""Convolutions, GM-level matmuls and indirect memory accesses."""

import math

import numpy as np
import pytest
from scipy.signal import correlate
from sim.foreign_kernels import array, tl_load, tl_store, triton

import ascend_sim

RNG = np.random.default_rng(0)

# Input, weight, padding, groups, bias.
CONVOLUTIONS = {
    "1-D in groups": ([2, 32, 30], [32, 16, 3], 1, 2, True),
    "2-D with ragged channels": ([2, 16, 8, 8], [20, 16, 3, 3], 0, 1, False),
    "2-D padded, with no batch": ([10, 6, 7], [16, 10, 3, 2], 1, 1, True),
    "3-D": ([1, 16, 3, 6, 6], [16, 16, 2, 3, 3], 0, 1, False),
}


def spec(shape, dtype="f16"):
    return "x".join([*map(str, shape), dtype])


def convolution(name):
    """Random operands, and the result by SciPy."""
    image, weight, padding, groups, has_bias = CONVOLUTIONS[name]
    x, w, b = (array(spec(shape), RNG) for shape in (image, weight, weight[:1]))
    batched = x.reshape(-1, *image[1 - len(weight) :]).astype(np.float64)
    padded = np.pad(batched, [(0, 0)] * 2 + [(padding, padding)] * (len(weight) - 2))
    expected = np.array(
        [
            [
                correlate(np.split(one, groups)[channel * groups // len(w)], taps, "valid")[0]
                + bias * has_bias
                for channel, (taps, bias) in enumerate(zip(w.astype(np.float64), b, strict=True))
            ]
            for one in padded
        ]
    )
    attributes = f"groups = {groups} : i32, padding = {padding} : i32"
    return [x, w, b], expected.reshape(expected.shape[-len(image) :]), attributes, has_bias


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_as_written(name):
    (x, w, b), expected, attributes, has_bias = convolution(name)
    tx, tw, tb = (f"tensor<{spec(operand.shape)}>" for operand in (x, w, b))
    ty = f"tensor<{spec(expected.shape, 'f32')}>"
    text = f"""func.func @k(%x: {tx}, %w: {tw}, %b: {tb}, %y: {ty}, %init: i1) -> {ty} {{
        %r = hivm.hir.Conv{w.ndim - 2}dL1 {{{attributes}}}
            ins(%x, %w, %init{", %b" * has_bias} : {tx}, {tw}, i1{f", {tb}" * has_bias})
            outs(%y : {ty}) -> {ty}
        return %r : {ty}
    }}"""
    for init in (1, 0):
        (actual,) = ascend_sim.run(text, x, w, b, np.ones(expected.shape, np.float32), init).outputs
        np.testing.assert_allclose(actual, expected + (not init), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_as_the_vendor_packs_them(name):
    inputs, expected, attributes, has_bias = convolution(name)
    actual = np.zeros(expected.shape, np.float16)

    def tile(index, operand):
        return (
            f"%p{index}",
            "f16",
            operand.shape,
            [math.prod(operand.shape[i + 1 :]) for i in range(operand.ndim)],
            "%c0",
        )

    tx, tw, tb, ty = (f"tensor<{spec(operand.shape)}>" for operand in (*inputs, actual))
    body = "\n".join(tl_load(f"%in{index}", *tile(index, operand)) for index, operand in enumerate(inputs))
    body += f"""
        %empty = tensor.empty() : {ty}
        %y = hfusion.conv{inputs[1].ndim - 2}d {{dilation = 1 : i32, stride = 1 : i32, {attributes}}}
            ins(%in0, %in1{", %in2" * has_bias} : {tx}, {tw}{f", {tb}" * has_bias})
            outs(%empty : {ty}) -> {ty}
        {tl_store("%y", *tile(3, actual))}"""
    text = triton(body, [spec(x.shape) for x in inputs], spec(actual.shape), None, 1, "mix").lower()
    ascend_sim.run(text, *inputs, actual, block_dim=1)
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-2)


def memref(shape, space="gm"):
    return f"memref<{shape}, #hivm.address_space<{space}>>"


def kernel(parameters, body, core="AIC"):
    """`body` may write `!name` for the type of parameter `%name`."""
    for name, shape in parameters.items():
        body = body.replace(f"!{name}", memref(shape))
    listed = ", ".join(f"%{name}: {memref(shape)}" for name, shape in parameters.items())
    attributes = f"hacc.entry, hivm.func_core_type = #hivm.func_core_type<{core}>"
    return f"func.func @k({listed}) attributes {{{attributes}}} {{\n{body}\nreturn\n}}"


@pytest.mark.parametrize("op", ["matmul", "mix_matmul"])
def test_a_gm_matmul_is_shared_by_all_blocks(op):
    shapes = {"x": "20x30xi8", "w": "10x20xi8", "bias": "10xi32", "scale": "10xf32", "y": "30x10xf32"}
    body = f"""hivm.hir.{op} ins(%x, %w : !x, !w) outs(%y : !y) bias = %bias : !bias descale = %scale : !scale
        a_transpose b_transpose descale_mode = #hivm.descale_mode<DescalePerChannel>"""
    x, w = (RNG.integers(-128, 128, shape, np.int8) for shape in ((20, 30), (10, 20)))
    bias, scale, y = array("10xi32", RNG), array("10xf32", RNG), array("30x10xf32")
    text = kernel(shapes, body)
    assert not ascend_sim.run(text, x, w, bias, scale, y, block_dim=4).warnings
    np.testing.assert_allclose(y, (x.T.astype(np.float64) @ w.T + bias) * scale, rtol=1e-6)
    assert ascend_sim.estimate(text, block_dim=4).flops == 2 * 30 * 20 * 10


def test_a_group_matmul_gives_each_expert_its_tokens():
    shapes = {"w": "3x8x5xf16", "x": "7x8xf16", "counts": "3xi64", "y": "7x5xf32"}
    text = kernel(shapes, "hivm.hir.mix_group_matmul ins(%w, %x, %counts : !w, !x, !counts) outs(%y : !y)")
    w, x, y = array("3x8x5xf16", RNG), array("7x8xf16", RNG), array("7x5xf32")
    ascend_sim.run(text, w, x, np.array([2, 0, 5]), y)
    expected = np.einsum("tk,tkn->tn", x.astype(np.float64), w[[0, 0, 2, 2, 2, 2, 2]])
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)
    with pytest.raises(ascend_sim.KernelFault, match="adds up to 8"):
        ascend_sim.run(text, w, x, np.array([2, 1, 5]), y)


def test_a_matmul_that_calls_outside_code_is_refused():
    body = 'hivm.hir.mix_matmul {post_vector_func = "f"} ins(%x, %x : !x, !x) outs(%y : !y)'
    with pytest.raises(ascend_sim.UnsupportedError, match="outside the module"):
        ascend_sim.run(kernel({"x": "4x4xf16", "y": "4x4xf16"}, body), array("4x4xf16"), array("4x4xf16"))


_I, _F, _M = memref("8xi64", "ub"), memref("8xf32", "ub"), memref("8xi8", "ub")
PERMUTE = kernel(
    {"x": "20xf32", "from": "8xi64", "to": "8xi64", "keep": "8xi8", "y": "20xf32"},
    f"""%i = memref.alloc() : {_I}
    %j = memref.alloc() : {_I}
    %m = memref.alloc() : {_M}
    %v = memref.alloc() : {_F}
    hivm.hir.load ins(%from : !from) outs(%i : {_I})
    hivm.hir.load ins(%to : !to) outs(%j : {_I})
    hivm.hir.load ins(%keep : !keep) outs(%m : {_M})
    hivm.hir.indirect_load ins(%x : !x, %i : {_I}, %m : {_M}) outs(%v : {_F})
    hivm.hir.indirect_store ins(%v : {_F}, %j : {_I}, %m : {_M}) outs(%y : !y)""",
    "AIV",
)


def test_indirect_accesses_touch_only_their_chosen_elements():
    x, y = array("20xf32", RNG), array("20xf32")
    source, target = np.array([3, 3, 19, 0, 99, 7, 8, -5]), np.array([1, 2, 4, 19, 99, 0, 9, 5])
    keep = np.array([1, 1, 1, 1, 0, 1, 1, 0], bool)
    expected = y.copy()
    expected[target[keep]] = x[source[keep]]
    ascend_sim.run(PERMUTE, x, source, target, keep, y)
    np.testing.assert_array_equal(y, expected)
    (warning,) = ascend_sim.run(PERMUTE, x, source, target, keep, y, block_dim=2).warnings
    assert (warning.kind, warning.count) == ("race", keep.sum())
    with pytest.raises(ascend_sim.KernelFault, match="out-of-bounds"):
        ascend_sim.run(PERMUTE, x, source, target, np.ones(8, bool), y)


def test_gather_and_scatter_on_tensors():
    text = """func.func @k(%x: memref<?xf32>, %y: memref<?xf32>, %i: tensor<2x3xi32>, %m: tensor<2x3xi1>,
            %other: tensor<2x3xf32>) -> tensor<2x3xf32> {
        %one = arith.constant 1 : i32
        %e = tensor.empty() : tensor<2x3xf32>
        %v = hivm.hir.gather_load ins(%x : memref<?xf32>, %i : tensor<2x3xi32>, %one : i32,
            %m : tensor<2x3xi1>, %other : tensor<2x3xf32>) outs(%e : tensor<2x3xf32>) -> tensor<2x3xf32>
        hivm.hir.scatter_store ins(%i : tensor<2x3xi32>, %v : tensor<2x3xf32>, %one : i32)
            outs(%y : memref<?xf32>)
        return %v : tensor<2x3xf32>
    }"""
    x, y, other = array("6xf32", RNG), array("6xf32"), array("2x3xf32", RNG)
    index = RNG.permutation(6).astype(np.int32).reshape(2, 3)
    (gathered,) = ascend_sim.run(text, x, y, index, index % 2 == 0, other).outputs
    np.testing.assert_array_equal(gathered, np.where(index % 2 == 0, x[index], other))
    np.testing.assert_array_equal(y[index], gathered)
