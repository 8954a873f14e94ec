"""The product and the attention of `tiles.py` as Triton programs, step for step."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def matmul(
    a, b, c, rows, columns, depth, a_pitch, b_pitch, c_pitch,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    j = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    across, down = tl.arange(0, K)[None, :], tl.arange(0, K)[:, None]
    left, right = a + i * a_pitch + across, b + down * b_pitch + j
    total = tl.zeros((M, N), tl.float32)
    for k in range(0, depth, K):
        x = tl.load(left, (i < rows) & (across < depth - k), other=0.0)
        y = tl.load(right, (down < depth - k) & (j < columns), other=0.0)
        total = tl.dot(x, y, total)
        left += K
        right += K * b_pitch
    tl.store(c + i * c_pitch + j, total.to(c.dtype.element_ty), (i < rows) & (j < columns))


@triton.jit
def exp(x, FAST: tl.constexpr):
    return tl.exp(x) if FAST else libdevice.exp(x)


@triton.jit
def attention(
    q, k, v, out, tokens, width, batch_pitch, head_pitch, pitch,
    M: tl.constexpr, N: tl.constexpr, D: tl.constexpr, FAST: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0) * M
    head = tl.program_id(2) * batch_pitch + tl.program_id(1) * head_pitch
    scale = 1 / tl.sqrt(width.to(tl.float32))
    rows, across = i + tl.arange(0, M), tl.arange(0, D)[None, :]
    own, is_inside = (
        head + rows[:, None] * pitch + across,
        (rows[:, None] < tokens) & (across < width),
    )
    queries = tl.load(q + own, is_inside, other=0.0)
    peak = tl.full((M,), float("-inf"), tl.float32)
    weight = tl.zeros((M,), tl.float32)
    total = tl.zeros((M, D), tl.float32)
    for j in range(0, tl.minimum(i + M, tokens), N):
        columns = j + tl.arange(0, N)
        at = head + columns[:, None] * pitch + across
        exists = (columns[:, None] < tokens) & (across < width)
        scores = tl.dot(queries, tl.trans(tl.load(k + at, exists, other=0.0))) * scale
        scores = tl.where(rows[:, None] >= columns[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = exp(scores - new_peak[:, None], FAST)
        decay = exp(peak - new_peak, FAST)
        weight = weight * decay + tl.sum(p, 1)
        values = tl.load(v + at, exists, other=0.0)
        total = tl.dot(p.to(v.dtype.element_ty), values, total * decay[:, None])
        peak = new_peak
    tl.store(out + own, (total / weight[:, None]).to(out.dtype.element_ty), is_inside)
