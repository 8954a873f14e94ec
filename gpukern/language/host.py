"""What the names of the kernel language do when plain Python runs them."""

from typing import Any

Index = int | tuple[int, ...]
Shape = int | tuple[int, ...]
KernelArray = Any
"""An array as a kernel sees it: an argument, a view, or shared or local memory."""


def outside_kernel(name: str) -> RuntimeError:
    return RuntimeError(
        f"gk.{name} has a meaning only inside a running kernel. Decorate the function with "
        "@gk.kernel, and launch it as kern[grid, block](...) or kern.forall(shape)(...)."
    )
