"""Makes PTX, at the lowest version that the architecture has, so that old drivers can load it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from gpukern.artifact import RESERVED_SHARED, Code
from gpukern.errors import CompileError, DeviceError
from gpukern.ir import Kernel, walk_ops
from gpukern.ir.ops import MATHS
from gpukern.lowering.device_function import LoweredKernel, lower
from gpukern.passes.counters import expand_counters
from gpukern.passes.global_ids import expand_global_ids
from gpukern.passes.indices import expand_indices
from gpukern.passes.rings import unroll_rings
from gpukern.targets import gpu_backend
from gpukern.targets.base import Pass, Traits, Warps
from gpukern.targets.llvm_driver import Skip, skipping, switched
from gpukern.targets.ptx import libdevice, workarounds
from gpukern.targets.ptx.architectures import ARCHITECTURES, SHARED_KIB
from gpukern.targets.ptx.hiding import hide_global_ids, hide_strides
from gpukern.targets.ptx.matrices import FIRST_WITH_COPIES, matrix_rules, matrix_units
from gpukern.targets.ptx.reductions import use_reductions
from gpukern.targets.ptx.rules import MODEL, rules
from gpukern.targets.ptx.shared import RESERVED, STATIC_BYTES, move_to_dynamic_block
from gpukern.types import BFLOAT16, Scalar, Space

_DEFAULT_ARCHITECTURE = "sm_80"
_PARAMETERS = 512  # of eight bytes each


def resolve_arch(arch: str | None) -> str:
    arch = arch or _DEFAULT_ARCHITECTURE
    if arch not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise DeviceError(f"unknown architecture {arch!r} for ptx; choose one of {known}")
    return arch


def traits(arch: str) -> Traits:
    return Traits(
        functools.partial(_supports, arch),
        Warps.CONVERGENT,
        max_shared_bytes=STATIC_BYTES,
        opt_in_shared_bytes=1024 * SHARED_KIB[ARCHITECTURES[arch]],
        matrix_units=matrix_units(ARCHITECTURES[arch]),
        loads_matrices=True,
        copies_async=ARCHITECTURES[arch] >= FIRST_WITH_COPIES,
    )


def _supports(arch: str, name: str, scalar: Scalar) -> bool:
    if name in MATHS:
        library = libdevice.find()
        return bool(library and library.bitcode(libdevice.symbol(name, scalar), _machine(arch)))
    if scalar is BFLOAT16 and name in ("cast", "atomic_add"):
        return ARCHITECTURES[arch] >= (80 if name == "cast" else 90)
    # `atom.min` and `atom.max` take no floats.
    return name in ("cast", "atomic_add", "barrier_count")


def passes(arch: str) -> Sequence[Pass]:
    return (
        unroll_rings,
        hide_global_ids,
        expand_global_ids,
        expand_indices,
        expand_counters,
        hide_strides,
    )


def generate(kernel: Kernel, arch: str, listings: bool) -> Code:
    _check_limits(kernel, arch)
    kernel, reserved = move_to_dynamic_block(kernel)
    if any(op.name == "atomic_load" for op in walk_ops(kernel.function.body)):
        # LLVM aborts on an atomic load from memory that it would read through the constant cache.
        kernel = dataclasses.replace(kernel, exclusive=frozenset())
    capability = ARCHITECTURES[arch]
    function = lower(kernel, MODEL, rules(kernel.block, capability) | matrix_rules(capability))
    _add_entry_point(function, reserved)
    machine = _machine(arch)
    # With its usual budget, LLVM does not unroll a loop such as `range(lane, n, 32)`.
    unrolling = switched("scev-cheap-expansion-budget", 16, 4)
    with unrolling, gpu_backend.optimised(function, machine, libdevice.find()) as module:
        llvm = str(module) if listings else ""
        slow = [Skip.NVPTX_MERGING] if gpu_backend.is_slow_to_merge(kernel) else []
        # Sinking copies shared work into each branch, which the assembler then predicates.
        with skipping([Skip.SINKING, *slow]):
            ptx = use_reductions(workarounds.respell(machine.emit_assembly(module)))
    properties = {RESERVED_SHARED: reserved} if reserved else {}
    return Code(ptx.encode(), properties, llvm, ptx if listings else "")


@functools.cache
def _machine(arch: str) -> Any:
    """With addresses of 32 bits for shared, local and constant memory."""
    version = "+ptx65" if arch == "sm_75" else ""  # the first with its matrix instructions
    with switched("nvptx-short-ptr", True, False):
        return gpu_backend.target_machine("nvptx64-nvidia-cuda", arch, version)


def _check_limits(kernel: Kernel, arch: str) -> None:
    gpu_backend.check_memory(kernel, Space.SHARED, traits(arch).opt_in_shared_bytes, arch)
    if len(kernel.parameters) > _PARAMETERS:
        raise CompileError(
            f"the kernel reads {len(kernel.parameters)} numbers, addresses, extents and strides "
            f"from its arguments, and {arch} passes {_PARAMETERS}",
            kernel.function.span,
            "Gather the numbers in an array, or stack the arrays into one.",
        )


def _add_entry_point(function: LoweredKernel, reserved: int) -> None:
    kernel, module = function.kernel, function.module
    arguments, declarations = function.arguments(), []
    for position, parameter in enumerate(kernel.parameters):
        if parameter.word is None:
            start = 0 if parameter is RESERVED else reserved
            arguments[position] = gpu_backend.dynamic_shared(function, start)
        else:
            declarations.append(function.declaration(parameter, arguments[position]))
    # Either bound keeps ptxas within the registers that a block can have, so a launch always fits.
    if kernel.block:
        bounds = f'"nvvm.reqntid"="{",".join(map(str, kernel.block))}"'
    else:
        bounds = '"nvvm.maxntid"="1024"'
    head = f"ptx_kernel void @{kernel.name}"
    function.call(module.function(head, declarations, f"convergent nounwind {bounds}"), arguments)
