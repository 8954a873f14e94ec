"""Trains a small network through a bias and an activation that are fused into one kernel."""

import math

import torch
from torch import Tensor, nn

import gpukern as gk


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@gk.kernel
def forward_kernel(x, bias, out):
    row, unit = gk.grid(2)
    z = x[row, unit] + bias[unit]
    out[row, unit] = z * sigmoid(z)


@gk.kernel
def backward_kernel(grad, x, bias, out):
    row, unit = gk.grid(2)
    z = x[row, unit] + bias[unit]
    gate = sigmoid(z)
    out[row, unit] = grad[row, unit] * gate * (1 + z * (1 - gate))


@gk.torch.op("example::bias_silu")
def bias_silu(x: Tensor, bias: Tensor) -> Tensor:
    out = torch.empty_like(x)
    forward_kernel.forall(x.shape)(x, bias, out)
    return out


@bias_silu.backward
def bias_silu_gradient(grad, x, bias):
    for_x = torch.empty_like(x)
    backward_kernel.forall(x.shape)(grad, x, bias, for_x)
    return for_x, for_x.sum(0)


class Network(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.hidden = nn.Linear(1, width, bias=False)
        self.bias = nn.Parameter(torch.randn(width))
        self.last = nn.Linear(width, 1)

    def forward(self, x):
        return self.last(bias_silu(self.hidden(x), self.bias))


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
inputs = torch.linspace(-3, 3, 64, device=device)[:, None]
network = Network(16).to(device)
optimiser = torch.optim.Adam(network.parameters(), lr=0.05)

losses = []
for _ in range(200):
    optimiser.zero_grad()
    loss = nn.functional.mse_loss(network(inputs), inputs.sin())
    loss.backward()
    optimiser.step()
    losses.append(loss.item())

assert losses[-1] < losses[0] / 50
print(f"fitting a sine on {device}, the loss fell from {losses[0]:.3f} to {losses[-1]:.5f}")
