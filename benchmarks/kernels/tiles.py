"""The tile kernels: a matrix product, causal attention, softmax and layer norm."""

import math

import numpy as np

import gpukern as gk


@gk.kernel
def matmul(a, b, c, M: gk.Const = 128, N: gk.Const = 128, K: gk.Const = 32):
    """`c = a @ b`. The grid is (rows / M, columns / N), rounded up."""
    i, j = gk.blockIdx.x * M, gk.blockIdx.y * N
    total = gk.tile.zeros((M, N), np.float32)
    for k in range(0, a.shape[1], K):
        total += gk.tile.load(a, (i, k), (M, K)) @ gk.tile.load(b, (k, j), (K, N))
    gk.tile.store(c, (i, j), total)


@gk.kernel
def attention(q, k, v, out, M: gk.Const = 64, N: gk.Const = 64, D: gk.Const = 64):
    """Causal flash attention on arrays of (batch, heads, tokens, at most D).

    The grid is (tokens / M, heads, batch), rounded up.
    """
    i, h, b = gk.blockIdx.x * M, gk.blockIdx.y, gk.blockIdx.z
    scale = 1 / math.sqrt(q.shape[3])
    queries = gk.tile.load(q[b, h], (i, 0), (M, D))
    rows = i + gk.tile.arange(M)
    peak = gk.tile.full(M, -np.inf, np.float32)
    weight = gk.tile.zeros(M, np.float32)
    total = gk.tile.zeros((M, D), np.float32)
    for j in range(0, min(i + M, k.shape[2]), N):
        scores = queries @ gk.tile.load(k[b, h], (j, 0), (N, D)).T * scale
        columns = j + gk.tile.arange(N)
        scores = np.where(rows[:, None] >= columns[None, :], scores, -np.inf)
        # Any peak gives the same result, so the backward pass need not follow it.
        new_peak = gk.stop_gradient(np.maximum(peak, scores.max(axis=1)))
        p = np.exp(scores - new_peak[:, None])
        decay = np.exp(peak - new_peak)
        weight = weight * decay + p.sum(axis=1)
        total = total * decay[:, None] + p.astype(v.dtype) @ gk.tile.load(v[b, h], (j, 0), (N, D))
        peak = new_peak
    gk.tile.store(out[b, h], (i, 0), total / weight[:, None])


@gk.kernel
def softmax(x, out, N: gk.Const = 1024):
    """Of each row, which has at most N elements. The grid has a block for each."""
    row = gk.blockIdx.x
    t = gk.tile.load(x[row], 0, N, fill=-np.inf).astype(np.float32)
    e = np.exp(t - t.max())
    gk.tile.store(out[row], 0, e / e.sum())


@gk.kernel
def layer_norm(x, gain, bias, out, eps=1e-5, N: gk.Const = 1024):
    """Of each row, which has at most N elements. The grid has a block for each."""
    row, n = gk.blockIdx.x, x.shape[1]
    t = gk.tile.load(x[row], 0, N).astype(np.float32)
    centred = np.where(gk.tile.arange(N) < n, t - t.sum() / n, 0)
    normal = centred * gk.rsqrt((centred * centred).sum() / n + eps)
    gk.tile.store(out[row], 0, normal * gk.tile.load(gain, 0, N) + gk.tile.load(bias, 0, N))
