"""Small kernels for the tests of the timing model and the profiler."""

from tools.calibration.hand_kernels import Gemm, by_rectangles
from tools.calibration.hivm_text import Kernel, mixed


def gemm(size=512, tile=(128, 256), depth=256, cores=(2, 2), K=None, **options):
    walk = by_rectangles(size, size, tile, (size // cores[0], size // cores[1]))
    return Gemm(size, size, K or size, tile, walk, depth, depth, **options).text()


def vector_loop(op, addresses, shapes=None, dtype="f32", times=1000, blocks=1):
    """`op` over and over, on buffers at `addresses`: its sources, then its result."""
    k = Kernel("AIV", blocks)
    shapes = shapes or [(4096,)] * len(addresses)
    *sources, result = (
        k.buffer("ub", at, dtype, *shape) for at, shape in zip(addresses, shapes, strict=True)
    )
    name, _, suffix = op.partition("|")
    with k.loop("i", times):
        k.op(name, sources, result, suffix)
    return k.text()


def sums_and_exps(sum_last):
    """A double-buffered loop. The row sum makes the scalar unit wait for the vector unit."""
    k = Kernel("AIV", 8)
    source, sums = k.tensor("f32", 8 * 32 * 8, 1024), k.buffer("ub", 0x10000, "f32", 8, 1)
    with k.free_buffers("V", "MTE2", 2), k.loop("i", 32):
        x = k.buffer("ub", "(i mod 2) * 32768", "f32", 8, 1024)
        k.flag("wait", "V", "MTE2", "i mod 2")
        k.op("load", [k.slice(source, ["(block * 32 + i) * 8", 0], [8, 1024])], x)
        k.hand_over("MTE2", "V")
        ops = [("vreduce <sum>", [x], sums, "reduce_dims = [1]"), *[("vexp", [x], x)] * 4]
        for op in reversed(ops) if sum_last else ops:
            k.op(*op)
        k.flag("set", "V", "MTE2", "i mod 2")
    return k.text()


def cube_then_vector(slots, tiles=32, blocks=24):
    """The cube hands tiles to the vector cores through `slots` places in GM."""
    cube, vector = Kernel("AIC", blocks), Kernel("AIV", blocks)
    handed, place = (k.tensor("f32", blocks * slots * 128, 128) for k in (cube, vector))
    row = f"(block * {slots} + i mod {slots}) * 128"

    a = cube.buffer("cbuf", 0, "f16", 32, 8, 16, 16)
    c = cube.buffer("cc", 0, "f32", 8, 8, 16, 16)
    with cube.loop("i", tiles):
        cube.cross_flag("wait", "V", "FIX", 1)
        sizes = ", ".join(map(cube.index, (128, 512, 128)))
        cube.lines.append(
            f"hivm.hir.mmadL1 {{b_transpose}} ins({a.name}, {a.name}, {cube.is_zero(0)}, {sizes}"
            f" : {a.type}, {a.type}, i1, index, index, index) outs({c.name} : {c.type})"
        )
        cube.hand_over("M", "FIX")
        cube.op("fixpipe {dma_mode = #hivm.dma_mode<nz2nd>}", [c], cube.slice(handed, [row, 0], [128, 128]))
        cube.cross_flag("set", "FIX", "MTE2", 0)
        cube.hand_over("FIX", "M")

    x = vector.buffer("ub", 0, "f32", 64, 128)
    with vector.loop("s", slots):
        vector.cross_flag("set", "V", "FIX", 1)
    with vector.loop("i", tiles):
        vector.cross_flag("wait", "FIX", "MTE2", 0)
        vector.op("load", [vector.slice(place, [row, 0], [64, 128])], x)
        vector.hand_over("MTE2", "V")
        with vector.loop("r", 16):
            vector.op("vexp", [x], x)
        vector.cross_flag("set", "V", "FIX", 1)
        vector.hand_over("V", "MTE2")

    return mixed(cube, vector)
