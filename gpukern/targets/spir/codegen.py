"""Code for an OpenCL device: SPIR-V or OpenCL C, as its architecture says."""

from __future__ import annotations

import base64

from gpukern.artifact import CAPTURED, Code
from gpukern.errors import CompileError
from gpukern.ir import Kernel, walk_ops
from gpukern.ir.ops import ATOMICS
from gpukern.lowering.memory import element_of
from gpukern.targets.base import Traits, Warps
from gpukern.targets.spir import names, opencl_c, spirv
from gpukern.targets.spir.arch import PRIVATE_BYTES, SOURCE, Arch, parse_arch
from gpukern.targets.spir.emit import emitter
from gpukern.targets.spir.tailor import tailor
from gpukern.types import Scalar, Space


def resolve_arch(arch: str | None) -> str:
    return str(Arch() if arch is None else parse_arch(arch))


def traits(arch: str) -> Traits:
    device = parse_arch(arch)
    if device.language != SOURCE:
        emitter.start()

    def supports(name: str, scalar: Scalar) -> bool:
        if name == "atomic_add":
            return device.language != SOURCE and f"atomic-{scalar}" in device
        # Mesa's functions lose subnormals, the sign of zero and hundreds of ulp. So may any that
        # count on an `fma` which is not exact.
        return name in names.MATHS and "mesa" not in device and scalar not in device.unfused

    return Traits(
        supports,
        Warps.EMULATED,
        is_gpu="cpu" not in device,
        has_float64="no-float64" not in device,
        unfused=device.unfused,
        threads_may_end=False,
        spinning_progresses=False,
        max_shared_bytes=device.local_bytes,
    )


def generate(kernel: Kernel, arch: str, listings: bool) -> Code:
    device = parse_arch(arch)
    if "no-atomic64" in device:
        _refuse_wide_atomics(kernel)
    tailored = tailor(kernel, device)
    private = sum(each.nbytes for each in kernel.allocations if each.space is Space.PRIVATE)
    properties: dict[str, int | str] = {PRIVATE_BYTES: private}
    if tailored.captured:
        properties[CAPTURED] = base64.b64encode(tailored.captured).decode()
    if device.language == SOURCE:
        source = opencl_c.write_source(tailored, device)
        return Code(source.encode(), properties, asm=source if listings else "")
    module = spirv.write_module(tailored, device)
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
