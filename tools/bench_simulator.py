"""Measure the simulator's CPU time, with every check on, against whole-array NumPy in f32.

    python tools/bench_simulator.py [add softmax gemm softmax950 scaling blocks] [--size 4096] [--repeats 5]

The kernels are planned, double-buffered HIVM on f16 data, written out below. If Triton and PyTorch can
be imported, Triton's interpreter runs the same tiles as a peer. Exits 1 if a goal is missed.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

# Before NumPy and Triton load.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", TRITON_INTERPRET="1")

import numpy as np

import ascend_sim

TILE = 16384
BLOCK_M, BLOCK_N, BLOCK_K = 128, 256, 256
GOALS = {"add": 4.0, "softmax": 2.0, "gemm": 1.6, "softmax950": 3.0}
PEER_GOAL = 10.0
GROWTH_GOAL = 15.0

ALIASES = "".join(f"#{space} = #hivm.address_space<{space}>\n" for space in ("gm", "ub", "cbuf", "cc"))


def flag(verb: str, source: str, target: str, event: str = "<EVENT_ID0>") -> str:
    return f"hivm.hir.{verb}_flag[<PIPE_{source}>, <PIPE_{target}>, {event}]"


def both_halves(verb: str, source: str, target: str) -> str:
    return "\n".join(flag(verb, source, target, f"<EVENT_ID{half}>") for half in (0, 1))


def hand_over(source: str, target: str) -> str:
    return f"{flag('set', source, target)}\n{flag('wait', source, target)}"


def kernel(core: str, blocks: int, arguments: str, body: str) -> str:
    return f"""{ALIASES}func.func @bench({arguments}) attributes {{hacc.entry,
        hacc.block_dim = {blocks} : i64, hivm.func_core_type = #hivm.func_core_type<{core}>}} {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %block64 = hivm.hir.get_block_idx -> i64
      %block = arith.index_cast %block64 : i64 to index
      {body}
      hivm.hir.pipe_barrier[<PIPE_ALL>]
      return
    }}"""


def view(name: str, arena: str, at: str, type: str) -> str:
    """A view of %arena at the byte offset `at`, an affine expression of the buffer half `h`."""
    return f"""{name}_at = affine.apply affine_map<(h) -> ({at})>(%half)
      {name} = memref.view %arena[{name}_at][] : {arena} to {type}"""


def vector_loop(tiles: int, blocks: int, arena: str, load: str, compute: str, store: str) -> str:
    """Each block takes every `blocks`-th tile."""
    return f"""%arena = memref.alloc() : {arena}
      %tiles = arith.constant {tiles} : index
      %blocks = arith.constant {blocks} : index
      {both_halves("set", "V", "MTE2")}
      {both_halves("set", "MTE3", "V")}
      scf.for %tile = %block to %tiles step %blocks {{
        %half = affine.apply affine_map<(t) -> ((t floordiv {blocks}) mod 2)>(%tile)
        %event = arith.index_cast %half : index to i64
        {flag("wait", "V", "MTE2", "%event")}
        {load}
        {hand_over("MTE2", "V")}
        {flag("wait", "MTE3", "V", "%event")}
        {compute}
        {flag("set", "V", "MTE2", "%event")}
        {hand_over("V", "MTE3")}
        {store}
        {flag("set", "MTE3", "V", "%event")}
      }}
      {both_halves("wait", "V", "MTE2")}
      {both_halves("wait", "MTE3", "V")}"""


def add_kernel(count: int, blocks: int, tile: int = TILE, passes: int = 1) -> str:
    whole, part = f"memref<{count}xf16, #gm>", f"memref<{tile}xf16, strided<[1], offset: ?>, #gm>"
    arena, local = f"memref<{12 * tile}xi8, #ub>", f"memref<{tile}xf16, #ub>"
    lines = [f"%start = affine.apply affine_map<(t) -> (t mod {count // tile} * {tile})>(%tile)"]
    for index, name in enumerate("abc"):
        lines.append(view(f"%{name}", arena, f"h * {2 * tile} + {4 * tile * index}", local))
        lines.append(f"%g{name} = memref.subview %{name.upper()}[%start] [{tile}] [1] : {whole} to {part}")
    lines += [f"hivm.hir.load ins(%g{name} : {part}) outs(%{name} : {local})" for name in "ab"]
    compute = f"hivm.hir.vadd ins(%a, %b : {local}, {local}) outs(%c : {local})"
    store = f"hivm.hir.store ins(%c : {local}) outs(%gc : {part})"
    body = vector_loop(passes * count // tile, blocks, arena, "\n".join(lines), compute, store)
    return kernel("AIV", blocks, f"%A: {whole}, %B: {whole}, %C: {whole}", body)


def softmax_function(rows: int, size: int) -> str:
    """The 950's form: three passes over each row, in registers."""
    narrow, wide = f"memref<{rows}x{size}xf16, #ub>", f"memref<{rows}x{size}xf32, #ub>"
    v, h = "vector<64xf32>", "vector<64xf16>"
    numbers = {"zero": 0, "one": 1, "lanes": 64, "rows": rows, "size": size}
    constants = "\n".join(f"%{name} = arith.constant {value} : index" for name, value in numbers.items())
    across = "scf.for %i = %zero to %size step %lanes"
    return f"""func.func @fused(%x: {narrow}, %w: {wide}) attributes {{hivm.vector_function, no_inline}} {{
      {constants}
      %lowest = arith.constant dense<0xFF800000> : {v}
      %zeros = arith.constant dense<0.0> : {v}
      scf.for %r = %zero to %rows step %one {{
        %maxima = {across} iter_args(%best = %lowest) -> {v} {{
          %h = vector.load %x[%r, %i] : {narrow}, {h}
          %f = arith.extf %h : {h} to {v}
          %next = arith.maximumf %best, %f : {v}
          scf.yield %next : {v}
        }}
        %max = vector.reduction <maximumf>, %maxima : {v} into f32
        %shift = vector.broadcast %max : f32 to {v}
        %sums = {across} iter_args(%sum = %zeros) -> {v} {{
          %h = vector.load %x[%r, %i] : {narrow}, {h}
          %f = arith.extf %h : {h} to {v}
          %d = arith.subf %f, %shift : {v}
          %e = math.exp %d : {v}
          vector.store %e, %w[%r, %i] : {wide}, {v}
          %next = arith.addf %sum, %e : {v}
          scf.yield %next : {v}
        }}
        %total = vector.reduction <add>, %sums : {v} into f32
        %by = vector.broadcast %total : f32 to {v}
        annotation.mark %zero {{SYNC_IN_VF = "VST_VLD"}} : index
        {across} {{
          %e = vector.load %w[%r, %i] : {wide}, {v}
          %q = arith.divf %e, %by : {v}
          %h = arith.truncf %q : {v} to {h}
          vector.store %h, %x[%r, %i] : {narrow}, {h}
        }}
      }}
      return
    }}"""


def softmax_kernel(size: int, blocks: int, fused: bool = False) -> str:
    """In f32 on the chip. Each half of the f16 buffer holds the input, and then the output."""
    rows = TILE // size
    whole = f"memref<{size}x{size}xf16, #gm>"
    part = f"memref<{rows}x{size}xf16, strided<[{size}, 1], offset: ?>, #gm>"
    arena, column = f"memref<{10 * TILE + 1024}xi8, #ub>", f"memref<{rows}x1xf32, #ub>"
    narrow, wide = f"memref<{rows}x{size}xf16, #ub>", f"memref<{rows}x{size}xf32, #ub>"
    load = f"""%row = affine.apply affine_map<(t) -> (t * {rows})>(%tile)
        %gx = memref.subview %X[%row, 0] [{rows}, {size}] [1, 1] : {whole} to {part}
        %gy = memref.subview %Y[%row, 0] [{rows}, {size}] [1, 1] : {whole} to {part}
        {view("%x", arena, f"h * {2 * TILE}", narrow)}
        {view("%w", arena, str(4 * TILE), wide)}
        {view("%s", arena, str(8 * TILE), column)}
        {flag("wait", "MTE3", "MTE2", "%event")}
        hivm.hir.load ins(%gx : {part}) outs(%x : {narrow})"""
    steps = [
        f"vcast ins(%x : {narrow}) outs(%w : {wide})",
        f"vreduce <max> ins(%w : {wide}) outs(%s : {column}) reduce_dims = [1]",
        f"vsub ins(%w, %s : {wide}, {column}) outs(%w : {wide}) broadcast = [1]",
        f"vexp ins(%w : {wide}) outs(%w : {wide})",
        f"vreduce <sum> ins(%w : {wide}) outs(%s : {column}) reduce_dims = [1]",
        f"vdiv ins(%w, %s : {wide}, {column}) outs(%w : {wide}) broadcast = [1]",
        f"vcast ins(%w : {wide}) outs(%x : {narrow})",
    ]
    compute = "\n".join(f"hivm.hir.{step}\nhivm.hir.pipe_barrier[<PIPE_V>]" for step in steps)
    if fused:
        compute = f"func.call @fused(%x, %w) : ({narrow}, {wide}) -> ()"
    store = f"hivm.hir.store ins(%x : {narrow}) outs(%gy : {part})\n{flag('set', 'MTE3', 'MTE2', '%event')}"
    loop = vector_loop(size // rows, blocks, arena, load, compute, store)
    body = f"{both_halves('set', 'MTE3', 'MTE2')}\n{loop}\n{both_halves('wait', 'MTE3', 'MTE2')}"
    text = kernel("AIV", blocks, f"%X: {whole}, %Y: {whole}", body)
    return (
        text.replace("hacc.entry", 'hacc.entry, tile.chip = "Ascend950PR_9589"')
        + softmax_function(rows, size)
        if fused
        else text
    )


def gemm_kernel(size: int, m: int = BLOCK_M, n: int = BLOCK_N, k: int = BLOCK_K) -> str:
    """One block for each tile of C."""
    whole, arena = f"memref<{size}x{size}xf16, #gm>", f"memref<{4 * k * (m + n)}xi8, #cbuf>"
    ga, gb, gc = (
        f"memref<{rows}x{cols}xf16, strided<[{size}, 1], offset: ?>, #gm>"
        for rows, cols in ((m, k), (k, n), (m, n))
    )
    la, lb = (f"memref<{cols // 16}x{rows // 16}x16x16xf16, #cbuf>" for rows, cols in ((m, k), (k, n)))
    lc, l0c = f"memref<{n // 16}x{m // 16}x16x16xf32, #cc>", f"memref<{4 * m * n}xi8, #cc>"
    sizes = {"m": m, "n": n, "k": k, "size": size}
    constants = "\n".join(f"%{name} = arith.constant {value} : index" for name, value in sizes.items())
    body = f"""{constants}
      %none = arith.constant -1 : i64
      %row = affine.apply affine_map<(b) -> (b floordiv {size // n} * {m})>(%block)
      %col = affine.apply affine_map<(b) -> (b mod {size // n} * {n})>(%block)
      %arena = memref.alloc() : {arena}
      %l0c = memref.alloc() : {l0c}
      %c = memref.view %l0c[%zero][] : {l0c} to {lc}
      {both_halves("set", "MTE1", "MTE2")}
      scf.for %at = %zero to %size step %k {{
        %half = affine.apply affine_map<(k) -> ((k floordiv {k}) mod 2)>(%at)
        %event = arith.index_cast %half : index to i64
        %first = arith.cmpi eq, %at, %zero : index
        {view("%a", arena, f"h * {2 * m * k}", la)}
        {view("%b", arena, f"h * {2 * k * n} + {4 * m * k}", lb)}
        %ga = memref.subview %A[%row, %at] [{m}, {k}] [1, 1] : {whole} to {ga}
        %gb = memref.subview %B[%at, %col] [{k}, {n}] [1, 1] : {whole} to {gb}
        {flag("wait", "MTE1", "MTE2", "%event")}
        hivm.hir.nd2nz {{dst_continuous}} ins(%ga : {ga}) outs(%a : {la})
        hivm.hir.nd2nz {{dst_continuous}} ins(%gb : {gb}) outs(%b : {lb})
        {flag("set", "MTE2", "MTE1", "%event")}
        hivm.hir.mmadL1 ins(%a, %b, %first, %m, %k, %n : {la}, {lb}, i1, index, index, index) outs(%c : {lc})
          sync_related_args(%event, %none, %event, %none, %none, %none, %none : {", ".join(["i64"] * 7)})
      }}
      {hand_over("M", "FIX")}
      %gc = memref.subview %C[%row, %col] [{m}, {n}] [1, 1] : {whole} to {gc}
      hivm.hir.fixpipe {{enable_nz2nd, pre_quant = #hivm.fixpipe_pre_quant_mode<F322F16>}}
        ins(%c : {lc}) outs(%gc : {gc})
      {both_halves("wait", "MTE1", "MTE2")}"""
    return kernel("AIC", size // m * (size // n), f"%A: {whole}, %B: {whole}, %C: {whole}", body)


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def triton_kernels() -> dict[str, Callable[..., Any]] | None:
    if not all(importlib.util.find_spec(name) for name in ("triton", "torch")):
        return None
    global tl  # The interpreter looks for it among the kernel's globals.
    import torch
    import triton
    import triton.language as tl

    tl.max = tl.standard.max  # The interpreter has no fast path for Triton-Ascend's own.

    @triton.jit
    def add(a, b, c, TILE: tl.constexpr):
        at = tl.program_id(0) * TILE + tl.arange(0, TILE)
        tl.store(c + at, tl.load(a + at) + tl.load(b + at))

    @triton.jit
    def rows(x, y, ROWS: tl.constexpr, SIZE: tl.constexpr):
        at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
        values = tl.load(x + at).to(tl.float32)
        e = tl.exp(values - tl.max(values, axis=1)[:, None])
        tl.store(y + at, (e / tl.sum(e, axis=1)[:, None]).to(tl.float16))

    @triton.jit
    def gemm(a, b, c, SIZE: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
        row, col = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
        total = tl.zeros((M, N), tl.float32)
        for start in range(0, SIZE, K):
            k = start + tl.arange(0, K)
            total += tl.dot(
                tl.load(a + row[:, None] * SIZE + k[None, :]), tl.load(b + k[:, None] * SIZE + col[None, :])
            )
        tl.store(c + row[:, None] * SIZE + col[None, :], total.to(tl.float16))

    def launch(name: str, *arrays: np.ndarray) -> None:
        size, tensors = len(arrays[0]), [torch.from_numpy(array) for array in arrays]
        if name == "add":
            add[(size * size // TILE,)](*tensors, TILE)
        elif name == "softmax":
            rows[(size * size // TILE,)](*tensors, TILE // size, size)
        else:
            gemm[(size // BLOCK_M, size // BLOCK_N)](*tensors, size, BLOCK_M, BLOCK_N, BLOCK_K)

    return launch


def cpu_seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(name: str, size: int, repeats: int, blocks: int | None, peer: Any) -> bool:
    rng = np.random.default_rng(0)
    inputs = [
        rng.standard_normal((size, size), np.float32).astype(np.float16)
        for _ in range(1 + ("softmax" not in name))
    ]
    wide, out = [array.astype(np.float32) for array in inputs], np.zeros((size, size), np.float16)
    blocks = blocks or size * size // TILE
    text, reference = {
        "add": lambda: (add_kernel(size * size, blocks), np.add),
        "softmax": lambda: (softmax_kernel(size, blocks), softmax),
        "softmax950": lambda: (softmax_kernel(size, blocks, fused=True), softmax),
        "gemm": lambda: (gemm_kernel(size), np.matmul),
    }[name]()
    expected = reference(*wide)

    def check() -> None:
        np.testing.assert_allclose(out, expected, rtol=2e-3, atol=1e-5 * float(np.abs(expected).max()))

    ascend_sim.run(text, *inputs, out)
    check()
    # In turns, so that a noisy neighbour slows both.
    pairs = [
        (cpu_seconds(lambda: reference(*wide)), cpu_seconds(lambda: ascend_sim.run(text, *inputs, out)))
        for _ in range(repeats)
    ]
    plain, ours = (min(column) for column in zip(*pairs, strict=True))
    met = ours <= GOALS[name] * plain
    row = f"{name:10} NumPy {plain:6.3f} s   simulator {ours:6.3f} s"
    row += f"   {ours / plain:4.2f}x (goal {GOALS[name]})"
    if peer is not None and name != "softmax950":
        out[:] = 0
        theirs = cpu_seconds(lambda: peer(name, *inputs, out))
        check()
        met &= theirs >= PEER_GOAL * ours
        row += f"   Triton {theirs:6.2f} s, {theirs / ours:.0f}x ours (goal {PEER_GOAL:.0f})"
    print(row + ("" if met else "   MISSED"), flush=True)
    return met


def scaling() -> bool:
    """Ten times the instructions on the same tensors, in tiles so small that they are all overhead."""
    seconds, peaks, tile, tiles = [], [], 256, 9600
    arrays = [np.ones(tile * tiles, np.float16) for _ in range(3)]
    for passes in (1, 10):
        work = partial(ascend_sim.run, add_kernel(tile * tiles, 48, tile, passes), *arrays)
        seconds.append(min(cpu_seconds(work) for _ in range(3)))
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        print(f"scaling    {passes * tiles:6} tiles   {seconds[-1]:.2f} s   peak {peaks[-1]:.1f} MB", end="")
        print(f" beside {3 * arrays[0].nbytes / 1e6:.1f} MB of tensors", flush=True)
    print(f"scaling    10x the instructions take {seconds[1] / seconds[0]:.1f}x the time")
    return seconds[1] < 13 * seconds[0] and peaks[1] < 1.5 * peaks[0]


def tilings(n: int) -> dict[str, tuple[list[int], list[int], str]]:
    """For n blocks: the sizes and strides of a tile, and its offset as an affine expression of block `b`."""
    side = n // 10
    return {
        "rows": ([1, 1, 16], [16, 16, 1], "b * 16"),
        "column tiles": ([1, 4, 16], [64 * n, 16 * n, 1], "b * 16"),
        "single columns": ([1, 4, 1], [4 * n, n, 1], "b"),
        "2-D tiles": (
            [1, 4, 16],
            [64 * n, 16 * side, 1],
            f"b floordiv {side} * {64 * side} + b mod {side} * 16",
        ),
        "3-D tiles": ([2, 2, 16], [32 * n, 16 * side, 1], f"b mod 10 * {32 * side} + b floordiv 10 * 16"),
        "scattered rows": ([1, 2, 16], [32 * n, 16 * n, 1], f"(b * 7919) mod {n} * 16"),
        "atomic columns": ([1, 4, 16], [64 * n, 16 * n, 1], "b floordiv 2 * 16"),
        "atomics on a tile": ([1, 4, 16], [128, 32, 1], "0"),
    }


def tiled_copy(sizes: list[int], strides: list[int], offset: str, atomic: bool, blocks: int) -> str:
    """Each block reads one tile that all share and one of its own, and writes its own."""
    shape, rows = "x".join(map(str, sizes)), [16 * sizes[1], 16, 1]
    whole, part = "memref<?xf16, #gm>", f"memref<{shape}xf16, strided<{strides}, offset: ?>, #gm>"
    arena, local = "memref<1024xi8, #ub>", f"memref<{shape}xf16, strided<{rows}>, #ub>"
    geometry = f"sizes: {sizes}, strides: {strides} : {whole} to {part}"
    body = f"""%arena = memref.alloc() : {arena}
      %flat = memref.view %arena[%zero][] : {arena} to memref<512xf16, #ub>
      %t = memref.reinterpret_cast %flat to offset: [0], sizes: {sizes}, strides: {rows}
        : memref<512xf16, #ub> to {local}
      %at = affine.apply affine_map<(b) -> ({offset})>(%block)
      %shared = memref.reinterpret_cast %X to offset: [%zero], {geometry}
      %x = memref.reinterpret_cast %X to offset: [%at], {geometry}
      %y = memref.reinterpret_cast %Y to offset: [%at], {geometry}
      hivm.hir.load ins(%shared : {part}) outs(%t : {local})
      hivm.hir.pipe_barrier[<PIPE_MTE2>]
      hivm.hir.load ins(%x : {part}) outs(%t : {local})
      {hand_over("MTE2", "MTE3")}
      hivm.hir.store ins(%t : {local}) outs(%y : {part}) {"atomic = <add>" if atomic else ""}"""
    return kernel("AIV", blocks, f"%X: {whole}, %Y: {whole}", body)


def block_growth(repeats: int, few: int = 2000) -> bool:
    """Ten times the blocks, for tiles of many shapes."""
    worst = 0.0
    for name in tilings(few):
        seconds: dict[str, list[float]] = {"run": [], "profile": [], "estimate": []}
        for blocks in (few, 10 * few):
            text = tiled_copy(*tilings(blocks)[name], name.startswith("atomic"), blocks)
            arrays = [np.ones(64 * blocks, np.float16) for _ in range(2)]
            for mode, times in seconds.items():
                arguments = [array.shape for array in arrays] if mode == "estimate" else arrays
                work = partial(getattr(ascend_sim, mode), text, *arguments)
                times.append(min(cpu_seconds(work) for _ in range(repeats + (blocks == few))))
        cells = (f"{mode} {large:.2f} s, {large / small:4.1f}x" for mode, (small, large) in seconds.items())
        print(f"blocks     {name:18}" + "   ".join(cells), flush=True)
        worst = max(worst, *(large / small for small, large in seconds.values()))
    print(
        f"blocks     {10 * few} blocks take at most {worst:.1f}x the time of {few} (goal {GROWTH_GOAL:.0f})"
    )
    return worst <= GROWTH_GOAL


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "cases", nargs="*", help="add, softmax, gemm, softmax950, scaling or blocks (default: all)"
    )
    parser.add_argument("--size", type=int, default=4096, choices=[1024, 2048, 4096, 8192])
    parser.add_argument("--repeats", type=int, default=5, help="the best of these is shown")
    parser.add_argument("--blocks", type=int, help="for add and softmax (default: one for each tile)")
    parser.add_argument(
        "--no-peer", action="store_true", help="skip Triton's interpreter, which takes minutes"
    )
    options = parser.parse_args()
    growths: dict[str, Callable[[], bool]] = {
        "scaling": scaling,
        "blocks": partial(block_growth, options.repeats),
    }
    cases = options.cases or [*GOALS, *growths]
    if unknown := set(cases) - {*GOALS, *growths}:
        parser.error(f"unknown case {min(unknown)!r}")
    peer = None if options.no_peer else triton_kernels()
    if peer is None and not options.no_peer:
        print("Triton or PyTorch is not installed, so the peer is not measured (pip install triton).")
    met = [
        growths[name]()
        if name in growths
        else compare(name, options.size, options.repeats, options.blocks, peer)
        for name in cases
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
