"""Fits a kernel to OpenCL's drivers, whichever language it is then written in."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from itertools import permutations

from gpukern.errors import Triple
from gpukern.ir import (
    Allocation,
    Arithmetic,
    Constant,
    Kernel,
    Op,
    Parameter,
    Region,
    Statement,
    Value,
)
from gpukern.targets.spir import intel, mesa, pocl
from gpukern.targets.spir.arch import Arch
from gpukern.targets.spir.editing import Graph, edit
from gpukern.targets.spir.fusing import fuse_all
from gpukern.targets.spir.offsets import widen_offsets
from gpukern.targets.spir.opaque import cut_recurrences
from gpukern.types import INT64, Pointer, Space

CONSTANT_BYTES = 48 * 1024
"""Every device has 64 KiB of constant memory, and its maths functions may need some."""


@dataclass(frozen=True)
class Tailored:
    """`captured` holds constant arrays too large for constant memory, which OpenCL C 1.2 cannot
    declare anywhere else. If there are any, the last parameter points to them in global memory."""

    kernel: Kernel
    offsets: dict[Parameter, Parameter]
    """The bytes by which the entry point moves each pointer to a buffer."""
    captured: bytes

    @property
    def entry_parameters(self) -> list[Parameter]:
        """In the order in which the device half sets them."""
        parameters = self.kernel.parameters
        slots = len(parameters) - bool(self.captured)
        return [*parameters[:slots], *self.offsets.values(), *parameters[slots:]]


def tailor(kernel: Kernel, arch: Arch) -> Tailored:
    places, captured = _lay_out(kernel.allocations)
    base = Parameter(Pointer(Space.CONSTANT), "captured", None)
    parameters = (*kernel.parameters, base) if captured else kernel.parameters
    body = mesa.avoid_faults(kernel.function) if "mesa" in arch else kernel.function.body
    body = _advance_to_arrays(body, base, places)
    body = cut_recurrences(_use_global_ids(body, kernel.block))
    # Intel's `fma` is opaque to its own optimiser, which costs more than fusing saves.
    body = intel.avoid_faults(body) if "intel" in arch else fuse_all(body, arch.unfused)
    if "cpu" in arch:
        body = widen_offsets(body)
    if "pocl" in arch:
        body = pocl.pin_loads(pocl.isolate_branches(body), kernel.read_only & kernel.exclusive)
    function = dataclasses.replace(kernel.function, parameters=parameters, body=body)
    kernel = dataclasses.replace(
        kernel,
        function=function,
        parameters=parameters,
        allocations=tuple(each for each in kernel.allocations if each not in places),
        read_only=kernel.read_only | {base},
    )
    offsets = {
        pointer: Parameter(INT64, f"{pointer.name}_offset", None)
        for pointer in parameters
        if isinstance(pointer.type, Pointer) and pointer.word is not None
    }
    return Tailored(kernel, offsets, captured)


def _lay_out(allocations: tuple[Allocation, ...]) -> tuple[dict[Allocation, int], bytes]:
    places, data = {}, b""
    for allocation in allocations:
        if allocation.data is not None:
            places[allocation] = len(data)
            data += allocation.data + bytes(-len(allocation.data) % 16)
    return (places, data) if len(data) > CONSTANT_BYTES else ({}, b"")


def _advance_to_arrays(body: Region, base: Parameter, places: dict[Allocation, int]) -> Region:
    """The SPIR-V back end shrinks an array to one element if a `select` or a phi names it."""

    def replace(op: Statement) -> list[Op] | None:
        if not (isinstance(op, Op) and op.name == "allocate"):
            return None
        if op.attribute in places:
            return [Op("advance", (base,), op.results, places[op.allocation], op.span)]
        array = dataclasses.replace(op, results=(Value(op.value.type),))
        return [array, Op("advance", (array.value,), op.results, 0, op.span)]

    return edit(body, replace)


def _use_global_ids(body: Region, block: Triple | None) -> Region:
    """Drivers know what `get_global_id` means: they can clip a work-group to a test of it."""
    graph = Graph(body)

    def is_size(value: Value, axis: int) -> bool:
        if isinstance(value, Constant):
            return block is not None and value.value == block[axis]
        return is_position(value, "block_dim", axis)

    def is_position(value: Value, name: str, axis: int) -> bool:
        op = graph.defined_by(value, name)
        return op is not None and op.attribute == axis

    def replace(op: Statement) -> list[Op] | None:
        if not (isinstance(op, Op) and op.name == "add"):
            return None
        if op.value.type is not INT64 and op.attribute is not Arithmetic.NO_WRAP:
            return None
        for left, right in permutations(op.operands):
            thread, start = graph.defined_by(left, "thread_index"), graph.defined_by(right, "mul")
            if thread and start:
                axis = thread.axis
                for index, size in permutations(start.operands):
                    if is_position(index, "block_index", axis) and is_size(size, axis):
                        return [Op("global_id", (size,), op.results, axis, op.span)]
        return None

    return edit(body, replace)
