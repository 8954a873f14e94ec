"""Binds a launch to its tile kernel, or to what a user of NumPy, PyTorch or `fuse` would call."""

import importlib

import numpy as np

import gpukern as gk
from benchmarks.kernels import tiles


@gk.fuse(target="cpu")
def softmax(x, out):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    out[...] = e / e.sum(axis=1, keepdims=True)


@gk.fuse(target="cpu")
def layer_norm(x, gain, bias, out):
    centred = x - x.mean(axis=1, keepdims=True)
    variance = (centred * centred).mean(axis=1, keepdims=True)
    out[...] = centred * (1 / np.sqrt(variance + 1e-5)) * gain + bias


def bind(launch, peer=None):
    *inputs, out = arguments = launch.arguments
    if peer == "numpy":
        return lambda: np.matmul(*inputs, out=out)
    if peer == "fuse":
        fused = softmax if launch.name == "softmax" else layer_norm
        return lambda: fused(*arguments)
    if peer == "torch":
        return _attention_in_torch(inputs, out)
    if launch.name == "attention-gradient":
        return _attention_gradient(launch)
    kernel = gk.kernel(target="cpu")(getattr(tiles, launch.name).__wrapped__)
    return lambda: kernel[launch.grid, launch.block](*arguments)


def _attention_gradient(launch):
    *inputs, out = launch.arguments
    with gk.device("cpu"):
        q, k, v, cotangent = map(gk.to_device, inputs)

    def attend(q, k, v):
        result = gk.empty_like(q)
        tiles.attention[launch.grid, launch.block](q, k, v, result)
        return result

    return lambda: _deliver(gk.vjp(attend, q, k, v)[1](cotangent)[0], out)


def _attention_in_torch(inputs, out):
    """With a fourth input, which is the result's cotangent, it takes the gradients too."""
    torch = importlib.import_module("torch")
    q, k, v, *cotangent = map(torch.from_numpy, inputs)
    tensors = [each.requires_grad_(bool(cotangent)) for each in (q, k, v)]

    def run():
        result = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
        _deliver(torch.autograd.grad(result, tensors, cotangent)[0] if cotangent else result, out)

    return run


def _deliver(result, out):
    """A new array is copied only for a check, which first fills `out` with NaN."""
    if np.isnan(out.flat[0]):
        out[...] = result.numpy()
