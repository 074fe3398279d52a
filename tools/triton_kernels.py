"""A softmax, a matmul and an attention in Triton, for the benchmark and the tests.

Loop bounds are constants, since Triton 3.2's interpreter fails on others with a recent NumPy.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, y, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * columns
    values = tl.load(x + row + at, mask=at < columns, other=-float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values))
    tl.store(y + row + at, powers / tl.sum(powers), mask=at < columns)


def softmax(x):
    y = torch.empty_like(x)
    softmax_kernel[(x.shape[0],)](x, y, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return y


@triton.jit
def matmul_kernel(a, b, c, M, N, K: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, STEP):
        k = start + tl.arange(0, STEP)
        left = tl.load(a + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * N + columns, mask=(k[:, None] < K) & (columns < N), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + columns, total.to(c.dtype.element_ty), mask=(rows < M) & (columns < N))


def matmul(a, b, block=128, step=128):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    matmul_kernel[triton.cdiv(m, block), triton.cdiv(n, block)](a, b, c, m, n, k, BLOCK=block, STEP=step)
    return c


@triton.jit
def attention_kernel(q, k, v, out, scale, length: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr):
    head = tl.program_id(0) * length * DIM
    tile = tl.arange(0, BLOCK)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    own = head + tl.program_id(1) * BLOCK * DIM + tile
    queries = tl.load(q + own)
    peak = tl.full((BLOCK,), -float("inf"), tl.float32)
    weight = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, length, BLOCK):
        keys = tl.load(k + head + start * DIM + tile)
        values = tl.load(v + head + start * DIM + tile)
        scores = tl.dot(queries, tl.trans(keys)) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        powers = tl.exp(scores - new_peak[:, None])
        shrink = tl.exp(peak - new_peak)
        weight = weight * shrink + tl.sum(powers, 1)
        total = total * shrink[:, None] + tl.dot(powers.to(values.dtype), values)
        peak = new_peak
    tl.store(out + own, (total / weight[:, None]).to(out.dtype.element_ty))


def attention(q, k, v, block=64):
    """On [heads, length, dim], where `block` divides the length."""
    heads, length, dim = q.shape
    out = torch.empty_like(q)
    attention_kernel[heads, length // block](q, k, v, out, dim**-0.5, length, DIM=dim, BLOCK=block)
    return out
