"""Operators that the tests of PyTorch on the CPU and on a GPU share."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

import gpukern as gk


@gk.kernel
def scale_kernel(x, factor, out):
    i = gk.grid(1)
    if i < out.size:
        out[i] = factor * x[i]


@gk.kernel
def wave_kernel(x, y, rate, out):
    i, j = gk.grid(2)
    out[i, j] = math.sin(rate * x[i, j]) * y[i, j]


@gk.kernel
def wave_gradient_kernel(grad, x, y, rate, for_x, for_y):
    i, j = gk.grid(2)
    for_x[i, j] = grad[i, j] * rate * math.cos(rate * x[i, j]) * y[i, j]
    for_y[i, j] = grad[i, j] * math.sin(rate * x[i, j])


@gk.torch.op("gpukern_tests::wave")
def wave(x: Tensor, y: Tensor, rate: float = 1.0) -> Tensor:
    """sin(rate * x) * y"""
    out = torch.empty_like(x)
    wave_kernel.forall(x.shape)(x, y, rate, out)
    return out


@wave.backward
def wave_gradient(grad, x, y, rate):
    for_x, for_y = torch.empty_like(x), torch.empty_like(y)
    wave_gradient_kernel.forall(x.shape)(grad, x, y, rate, for_x, for_y)
    return for_x, for_y


def scaled(x, factor):
    out = torch.empty_like(x)
    scale_kernel[(x.numel() + 63) // 64, 64](x, factor, out)
    return out


@gk.torch.op("gpukern_tests::scale_", mutates="x")
def scale_(x: Tensor, factor: float) -> None:
    scale_kernel[(x.numel() + 63) // 64, 64](x, factor, x)


class Pair(NamedTuple):
    double: Tensor
    triple: Tensor


@dataclass(frozen=True)
class Multiples:
    pair: Pair
    rest: tuple[Tensor, tuple[Tensor]]


@gk.torch.op("gpukern_tests::multiples")
def multiples(x: Tensor) -> Multiples:
    return Multiples(Pair(scaled(x, 2.0), scaled(x, 3.0)), (scaled(x, 4.0), (scaled(x, 5.0),)))


@multiples.backward
def multiples_gradient(grad):
    fourfold, (fivefold,) = grad.rest
    return 2 * grad.pair.double + 3 * grad.pair.triple + 4 * fourfold + 5 * fivefold


def matrices(rows, columns, **options):
    generator = torch.Generator().manual_seed(rows)
    both = torch.rand(2, rows, columns, dtype=torch.float64, generator=generator).to(**options)
    return [each.clone().requires_grad_() for each in both]


def assert_same_with_gradients(function, reference, *inputs):
    got, expected = function(*inputs), reference(*inputs)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(
        torch.autograd.grad(got.sum(), inputs), torch.autograd.grad(expected.sum(), inputs)
    )
