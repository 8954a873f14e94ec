"""The parameters of an OpenCL entry point, beyond the kernel's own: offsets, and large tables."""

from __future__ import annotations

import dataclasses

from gpukern.ir import Allocation, Builder, Kernel, Op, Parameter
from gpukern.passes.editing import edit_ops, redefined
from gpukern.structs import dataclass
from gpukern.types import INT64, Pointer, Space

CONSTANT_BYTES = 48 * 1024
"""Every device has 64 KiB of constant memory, and its maths functions may need some."""


@dataclass(frozen=True)
class EntryPoint:
    """`captured` holds constant arrays too large for constant memory, which OpenCL C 1.2 cannot
    declare anywhere else. If there are any, the last parameter points to them in global memory."""

    kernel: Kernel
    offsets: dict[Parameter, Parameter]
    """The bytes by which the entry point moves each pointer to a buffer."""
    captured: bytes

    @property
    def parameters(self) -> list[Parameter]:
        """In the order in which the device half sets them."""
        parameters = self.kernel.parameters
        slots = len(parameters) - bool(self.captured)
        return [*parameters[:slots], *self.offsets.values(), *parameters[slots:]]


def entry_point(kernel: Kernel) -> EntryPoint:
    """For a kernel that has been through `locate_arrays`."""
    starts, captured = _lay_out(kernel.allocations)
    declared = tuple(each for each in kernel.allocations if each not in starts)
    offsets = {
        pointer: Parameter(INT64, f"{pointer.name}_offset", None)
        for pointer in kernel.parameters
        if isinstance(pointer.type, Pointer) and pointer.word is not None
    }
    return EntryPoint(dataclasses.replace(kernel, allocations=declared), offsets, captured)


def locate_arrays(kernel: Kernel) -> Kernel:
    """Reaches every array by `advance`: large tables from a new parameter, others from themselves.

    The SPIR-V back end shrinks an array to one element if a `select` or a phi names it.
    """
    starts, _ = _lay_out(kernel.allocations)
    base = Parameter(Pointer(Space.CONSTANT), "captured", None)

    def replace(builder: Builder, op: Op) -> Op:
        if op.allocation in starts:
            return redefined(op, "advance", base, attribute=starts[op.allocation])
        array = builder.op("allocate", type=op.value.type, attribute=op.allocation)
        return redefined(op, "advance", array, attribute=0)

    function = edit_ops(kernel.function, {"allocate"}, replace)
    if starts:
        function = dataclasses.replace(function, parameters=(*kernel.parameters, base))
    return dataclasses.replace(kernel, function=function, read_only=kernel.read_only | {base})


def _lay_out(allocations: tuple[Allocation, ...]) -> tuple[dict[Allocation, int], bytes]:
    """Where each table starts, and the bytes of all; nothing if they fit constant memory."""
    starts, data = {}, b""
    for allocation in allocations:
        if allocation.data is not None:
            starts[allocation] = len(data)
            data += allocation.data + bytes(-len(allocation.data) % 16)
    return (starts, data) if len(data) > CONSTANT_BYTES else ({}, b"")
