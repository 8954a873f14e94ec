"""Gives a kernel more than 48 KiB of shared arrays, which only the dynamic block can hold."""

from __future__ import annotations

import dataclasses

from gpukern.ir import Builder, Kernel, Op, Parameter
from gpukern.passes.editing import edit_ops, redefined
from gpukern.types import Pointer, Space

STATIC_BYTES = 48 * 1024

RESERVED = Parameter(Pointer(Space.SHARED), "reserved", None)
"""The start of the launch's dynamic block. The kernel's own part of it follows the arrays."""


def move_to_dynamic_block(kernel: Kernel) -> tuple[Kernel, int]:
    """Also gives the bytes that each launch must ask for besides its own: none, if they all fit."""
    starts, total = {}, 0
    for allocation in kernel.allocations:
        if allocation.space is Space.SHARED:
            starts[allocation] = total
            total += -(-max(allocation.nbytes, 1) // 16) * 16
    if total <= STATIC_BYTES:
        return kernel, 0

    def replace(builder: Builder, op: Op) -> Op | None:
        start = starts.get(op.allocation)
        return None if start is None else redefined(op, "advance", RESERVED, attribute=start)

    function = edit_ops(kernel.function, {"allocate"}, replace)
    function = dataclasses.replace(function, parameters=(RESERVED, *kernel.parameters))
    others = tuple(each for each in kernel.allocations if each not in starts)
    return dataclasses.replace(kernel, function=function, allocations=others), total
