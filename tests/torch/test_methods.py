"""Kernels that are methods of a module."""

import gpukern as gk
from tests.needs import need_module

torch = need_module("torch")


class Affine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(1, 4)
        self.register_buffer("shift", torch.arange(4.0))

    @gk.kernel(target="cpu")
    def apply_to(self, x):
        i = gk.grid(1)
        x[i] = x[i] * self.linear.bias[i] + self.shift[i]

    def forward(self, x):
        y = x + 1
        self.apply_to.forall(4)(y)
        return 2 * y


def test_parameters_and_buffers_are_read_at_each_launch():
    module, x = Affine(), torch.ones(4)
    with torch.no_grad():
        for call in (module, module, module, torch.compile(module, backend="eager")):
            module.shift = module.shift + 1
            torch.testing.assert_close(call(x), 2 * (2 * module.linear.bias + module.shift))
