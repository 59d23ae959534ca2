"""Triton kernels for test_triton.py."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@triton.jit
def product(a, b, c, k, TILE: tl.constexpr):
    """Of tensor descriptors."""
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for at in range(0, k, TILE):
        total = tl.dot(a.load([row, at]), b.load([at, column]), total)
    c.store([row, column], total.to(c.dtype))


@triton.jit
def square_product(a, b, c, n, TILE: tl.constexpr):
    """It makes its descriptors itself, which takes scratch memory."""
    left = tl.make_tensor_descriptor(a, [n, n], [n, 1], [TILE, TILE])
    right = tl.make_tensor_descriptor(b, [n, n], [n, 1], [TILE, TILE])
    out = tl.make_tensor_descriptor(c, [n, n], [n, 1], [TILE, TILE])
    product(left, right, out, n, TILE)


@triton.jit
def attention(q, k, v, out, length, scale, TILE: tl.constexpr, WIDTH: tl.constexpr):
    """Causal, with the softmax kept up to date tile by tile."""
    head = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    queries = tl.load(q + head + rows * WIDTH)
    peak = tl.full((TILE, 1), float("-inf"), tl.float32)
    weight = tl.zeros((TILE, 1), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        keys = start + tl.arange(0, TILE)
        places = head + keys[:, None] * WIDTH
        scores = tl.dot(queries, tl.trans(tl.load(k + places))) * scale
        scores = tl.where(keys[None, :] <= rows, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        shares, fade = tl.exp(scores - higher), tl.exp(peak - higher)
        weight = weight * fade + tl.sum(shares, 1, keep_dims=True)
        total = total * fade + tl.dot(shares.to(tl.float16), tl.load(v + places))
        peak = higher
    tl.store(out + head + rows * WIDTH, (total / weight).to(tl.float16))
