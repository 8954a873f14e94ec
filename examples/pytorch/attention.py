"""Causal flash attention as a PyTorch operator. Nobody writes its backward pass: it is derived."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import gpukern as gk

M, N = 64, 64
"""A block takes M queries, and N keys at a time."""


@gk.kernel
def attention_kernel(q, k, v, out, D: gk.Const):
    i, head, batch = gk.blockIdx.x * M, gk.blockIdx.y, gk.blockIdx.z
    keys, values, scale = k[batch, head], v[batch, head], 1 / math.sqrt(q.shape[3])
    queries, rows = gk.tile.load(q[batch, head], (i, 0), (M, D)), i + gk.tile.arange(M)
    # The softmax is summed as the keys go by, in units of exp(peak) for the largest score so far.
    peak = gk.tile.full(M, -np.inf, np.float32)
    weight, total = gk.tile.zeros(M, np.float32), gk.tile.zeros((M, D), np.float32)
    for j in range(0, min(i + M, len(keys)), N):
        scores = queries @ gk.tile.load(keys, (j, 0), (N, D)).T * scale
        scores = np.where(rows[:, None] >= j + gk.tile.arange(N), scores, -np.inf)
        # Any unit gives the same result. Saying so spares the backward pass a copy of each `total`.
        new_peak = gk.stop_gradient(np.maximum(peak, scores.max(axis=1)))
        p, decay = np.exp(scores - new_peak[:, None]), np.exp(peak - new_peak)
        weight = weight * decay + p.sum(axis=1)
        total = total * decay[:, None] + p.astype(v.dtype) @ gk.tile.load(values, (j, 0), (N, D))
        peak = new_peak
    gk.tile.store(out[batch, head], (i, 0), total / weight[:, None])


@gk.torch.op("example::causal_attention")
def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Each tensor is (batch, heads, tokens, features)."""
    batch, heads, tokens, features = q.shape
    out = torch.empty_like(q)
    width = 1 << (int(features) - 1).bit_length()
    attention_kernel[((tokens + M - 1) // M, heads, batch), 128](q, k, v, out, width)
    return out


def result_and_gradients(attention):
    out = attention(*inputs)
    return out, *torch.autograd.grad(out, inputs, weights)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
*inputs, weights = (torch.randn(2, 3, 150, 24, device=device, requires_grad=True) for _ in range(4))

expected = result_and_gradients(lambda *qkv: scaled_dot_product_attention(*qkv, is_causal=True))
for attention in causal_attention, torch.compile(causal_attention, fullgraph=True):
    torch.testing.assert_close(result_and_gradients(attention), expected, rtol=1e-4, atol=1e-4)
print(f"on {device}, the result and all three gradients are PyTorch's, compiled or not")
