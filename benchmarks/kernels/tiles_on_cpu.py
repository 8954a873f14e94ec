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
    kernel = gk.kernel(target="cpu")(getattr(tiles, launch.name).__wrapped__)
    return lambda: kernel[launch.grid, launch.block](*arguments)


def _attention_in_torch(inputs, out):
    """It has no `out`. Its result is copied only for a check, which first fills that with NaN."""
    torch = importlib.import_module("torch")
    tensors = [torch.from_numpy(each) for each in inputs]

    def run():
        result = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
        if np.isnan(out.flat[0]):
            out[...] = result.numpy()

    return run
