"""Launches a kernel with CUDA's driver or with HIP, whose functions take the same arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpukern.core.parameters import SHARED_BLOCK, KernelParameter
from gpukern.core.subset import Int32, Words, native, stack
from gpukern.signature import Word


class CudaKernel(NamedTuple):
    launch: Callable[[int, Int32, Int32, Int32, Int32, Int32, Int32, Int32, int, Words, int], Int32]
    """`cuLaunchKernel` or `hipModuleLaunchKernel`."""
    function: int
    parameters: tuple[KernelParameter, ...]
    reserved_shared: int
    """The bytes that it needs in the dynamic shared block, besides those that a launch asks for."""


def launch_cuda(kernel: CudaKernel, frame: Words, stream: int) -> Int32:
    """Enqueues a kernel in the current context, and gives the driver's status."""
    arguments = stack(int, len(kernel.parameters))
    count = 0
    for parameter in kernel.parameters:
        if parameter.size != SHARED_BLOCK:
            arguments[count] = native.address_of(frame[parameter.word])
            count += 1
    return kernel.launch(
        kernel.function,
        frame[Word.GRID],
        frame[Word.GRID + 1],
        frame[Word.GRID + 2],
        frame[Word.BLOCK],
        frame[Word.BLOCK + 1],
        frame[Word.BLOCK + 2],
        frame[Word.SHARED_BYTES] + kernel.reserved_shared,
        stream,
        arguments,
        0,
    )
