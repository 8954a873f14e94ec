"""Code for an OpenCL device: SPIR-V or OpenCL C, as its architecture says."""

from __future__ import annotations

import base64
import functools
from collections.abc import Sequence

from gpukern.artifact import CAPTURED, Code
from gpukern.errors import CompileError
from gpukern.ir import Kernel, walk_ops
from gpukern.ir.ops import ATOMICS
from gpukern.lowering.memory import element_of
from gpukern.passes.blends import hide_blends
from gpukern.passes.counters import expand_counters
from gpukern.passes.global_ids import expand_global_ids
from gpukern.passes.indices import expand_indices
from gpukern.targets.base import Pass, Traits, Warps
from gpukern.targets.spir import intel, mesa, names, opencl_c, pocl, spirv
from gpukern.targets.spir.arch import PRIVATE_BYTES, SOURCE, Arch, parse_arch
from gpukern.targets.spir.arguments import entry_point, locate_arrays
from gpukern.targets.spir.emit import emitter
from gpukern.targets.spir.fusing import fuse_all
from gpukern.targets.spir.offsets import widen_offsets
from gpukern.targets.spir.opaque import cut_recurrences
from gpukern.types import Scalar, Space


def resolve_arch(arch: str | None) -> str:
    return str(Arch() if arch is None else parse_arch(arch))


def prepare(arch: str) -> None:
    if parse_arch(arch).language != SOURCE:
        emitter.start()


def traits(arch: str) -> Traits:
    device = parse_arch(arch)

    def supports(name: str, scalar: Scalar) -> bool:
        if name == "atomic_add":
            return device.language != SOURCE and f"atomic-{scalar}" in device
        # Mesa's functions lose subnormals, the sign of zero and hundreds of ulp. So may any that
        # count on an `fma` which is not exact.
        return name in names.MATHS and "mesa" not in device and scalar not in device.unfused

    return Traits(
        supports,
        Warps.CONVERGENT if device.has_sub_groups else Warps.EMULATED,
        warps_need_rows=True,
        is_gpu="cpu" not in device,
        has_float64="no-float64" not in device,
        unfused=device.unfused,
        threads_may_end=False,
        spinning_progresses=False,
        has_calls=False,  # the workarounds for drivers must see all the code
        max_shared_bytes=device.local_bytes,
    )


def passes(arch: str) -> Sequence[Pass]:
    device = parse_arch(arch)
    # Intel's compiler takes `get_global_id` to fit in 32 bits, and so may others.
    steps: list[Pass] = [functools.partial(expand_global_ids, only_wide=True)]
    if "cpu" in device or "mesa" in device:  # Mesa's software device may pose as a GPU
        steps.append(hide_blends)
    steps += expand_indices, expand_counters
    if "mesa" in device:
        steps += mesa.split_misaligned_accesses, mesa.hide_zeros
    steps += locate_arrays, cut_recurrences
    if "intel" in device:
        # The first of these makes negations, which the last must see.
        steps += intel.keep_reductions_in_order, intel.hide_integer_negations
        steps += intel.hide_wrapping, intel.hide_negations, intel.part_sines_and_cosines
    else:  # Intel's `fma` is opaque to its own optimiser, which costs more than fusing saves
        steps.append(functools.partial(fuse_all, unfused=device.unfused))
    if "cpu" in device:
        steps.append(widen_offsets)
    if "pocl" in device:
        steps += pocl.isolate_branches, pocl.pin_loads
    return steps


def generate(kernel: Kernel, arch: str, listings: bool) -> Code:
    device = parse_arch(arch)
    if "no-atomic64" in device:
        _refuse_wide_atomics(kernel)
    interface = entry_point(kernel)
    private = sum(each.nbytes for each in kernel.allocations if each.space is Space.PRIVATE)
    properties: dict[str, int | str] = {PRIVATE_BYTES: private}
    if interface.captured:
        properties[CAPTURED] = base64.b64encode(interface.captured).decode()
    if device.language == SOURCE:
        source = opencl_c.write_source(interface, device)
        return Code(source.encode(), properties, asm=source if listings else "")
    module = spirv.write_module(interface, device)
    request = module, spirv.triple(device), spirv.extensions(device)
    binary = emitter.emit(*request)
    if not listings:
        return Code(binary, properties)
    return Code(binary, properties, module, emitter.emit(*request, as_text=True).decode())


def _refuse_wide_atomics(kernel: Kernel) -> None:
    for op in walk_ops(kernel.function.body):
        if op.name in ATOMICS and element_of(op).bits == 64:
            raise CompileError(
                "this OpenCL device has no 64-bit atomics", op.span, "Use a 32-bit array."
            )
