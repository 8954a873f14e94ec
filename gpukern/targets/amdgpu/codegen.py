"""Makes a linked HSA code object, with no part of ROCm installed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from gpukern.analysis.effects import op_names
from gpukern.artifact import Code
from gpukern.ir import Kernel
from gpukern.ir.ops import MATHS
from gpukern.lowering.device_function import LoweredKernel, lower
from gpukern.lowering.text import Operand
from gpukern.passes.counters import expand_counters
from gpukern.passes.global_ids import expand_global_ids
from gpukern.passes.indices import expand_indices
from gpukern.passes.rings import unroll_rings
from gpukern.targets import gpu_backend
from gpukern.targets.amdgpu import ocml, workarounds
from gpukern.targets.amdgpu.architectures import Architecture, parse_architecture
from gpukern.targets.amdgpu.linker import link
from gpukern.targets.amdgpu.matrices import matrix_rules, matrix_units
from gpukern.targets.amdgpu.rules import LARGEST_BLOCK, MODEL, rules
from gpukern.targets.base import Pass, Traits, Warps
from gpukern.targets.llvm_driver import Skip, emit_object, parsed, skipping
from gpukern.types import Pointer, Scalar, Space

_DEFAULT_ARCHITECTURE = "gfx942"
_SHARED_BYTES = 64 * 1024
_LOCAL_BYTES = 112 * 1024  # of a stack of 128 KB, which spilled registers need too


def resolve_arch(arch: str | None) -> str:
    return str(parse_architecture(arch or _DEFAULT_ARCHITECTURE))


def traits(arch: str) -> Traits:
    architecture = parse_architecture(arch)
    return Traits(
        functools.partial(_supports, architecture),
        Warps.CONVERGENT,
        # A lane that leaves early reports only once the rest of its wave is done, and those may be
        # at a barrier, waiting for a wave that waits for the report.
        threads_may_end=False,
        spinning_progresses=False,
        max_shared_bytes=_SHARED_BYTES,
        matrix_units=matrix_units(architecture.processor),
    )


def _supports(architecture: Architecture, name: str, scalar: Scalar) -> bool:
    if name in MATHS:
        library = ocml.find(architecture)
        return bool(library and library.bitcode(ocml.symbol(name, scalar), _machine(architecture)))
    # LLVM adds with a compare-and-swap loop wherever the instruction is absent or inexact.
    return name == "cast" or (name == "atomic_add" and not scalar.is_half)


def passes(arch: str) -> Sequence[Pass]:
    return unroll_rings, expand_global_ids, expand_indices, expand_counters


def generate(kernel: Kernel, arch: str, listings: bool) -> Code:
    architecture = parse_architecture(arch)
    gpu_backend.check_memory(kernel, Space.SHARED, _SHARED_BYTES, architecture.processor)
    gpu_backend.check_memory(kernel, Space.PRIVATE, _LOCAL_BYTES, architecture.processor)
    # OpenCL has no memory that the host can watch; its launches read the mailbox back.
    model = dataclasses.replace(MODEL, signals_host=not architecture.for_opencl)
    own = rules(kernel.block, architecture.wave_size) | matrix_rules(architecture.processor)
    function = lower(kernel, model, own)
    _add_entry_point(function, architecture)
    machine = _machine(architecture)
    # Arithmetic on the vectors of wide accesses would escape the workarounds, which read scalars.
    scalars = skipping([Skip.VECTOR_COMBINING])
    with scalars, gpu_backend.optimised(function, machine, ocml.find(architecture)) as module:
        text = str(module)
        if (mended := workarounds.keep_signs_of_zeros(text)) == text:
            return _emit(kernel, module, machine, listings)
    with parsed(mended, machine) as module:
        return _emit(kernel, module, machine, listings)


def _emit(kernel: Kernel, module: Any, machine: Any, listings: bool) -> Code:
    skipped = [Skip.AMDGPU_MERGING] if gpu_backend.is_slow_to_merge(kernel) else []
    if "mma" in op_names(kernel.function):
        # LLVM 22 sinks RDNA 3's WMMA into a branch that only some of the lanes take.
        skipped.append(Skip.SINKING)
    relocatable, llvm, asm = emit_object(module, machine, listings, skipped)
    return Code(link(relocatable), llvm=llvm, asm=asm)


def _machine(architecture: Architecture) -> Any:
    return gpu_backend.target_machine("amdgcn-amd-amdhsa", architecture.processor)


def _add_entry_point(function: LoweredKernel, architecture: Architecture) -> None:
    """For OpenCL the parameters are those that `drivers.opencl.program` describes."""
    kernel, module = function.kernel, function.module
    arguments, declarations, offsets = function.arguments(), [], {}
    for position, parameter in enumerate(kernel.parameters):
        argument = arguments[position]
        if parameter.word is not None:
            declarations.append(function.declaration(parameter, argument))
            if architecture.for_opencl and isinstance(parameter.type, Pointer):
                offsets[position] = Operand("i64", f"%offset{position}")
        elif architecture.for_opencl:
            declarations.append(f"{argument.type} align 16 {argument.text}")
        else:
            arguments[position] = gpu_backend.dynamic_shared(function)
    declarations += map(str, offsets.values())

    version = module.metadata("i32 1", '!"amdhsa_code_object_version"', "i32 500")
    module.globals["!flags"] = f"!llvm.module.flags = !{{{version}}}"
    head = f"protected amdgpu_kernel void @{kernel.name}"
    entry = module.function(head, declarations, _attributes(function))
    for position, offset in offsets.items():
        start = arguments[position]
        arguments[position] = entry.let(start.element, f"getelementptr i8, {start}, {offset}")
    function.call(entry, arguments)


def _attributes(function: LoweredKernel) -> str:
    common = 'convergent nounwind "uniform-work-group-size"="true" "amdgpu-flat-work-group-size"='
    if function.kernel.block is None:
        return f'{common}"1,{LARGEST_BLOCK}"'
    x, y, z = function.kernel.block
    shape = function.module.metadata(f"i32 {x}", f"i32 {y}", f"i32 {z}")
    return f'{common}"{x * y * z},{x * y * z}" !reqd_work_group_size {shape}'
