"""The processors that the CPU target compiles for, and LLVM's way from text to their code."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from gpukern.errors import DeviceError

_X86_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "",
    "x86-64-v3": "+avx2,+f16c",
    "x86-64-v4": "+avx2,+f16c,+avx512f,+avx512bw",
}
ARCHITECTURES = ("host", *_X86_LEVELS, "aarch64")


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store costs no more than a plain one."""
        return self.has("avx512bw")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if self.has("avx2") else 16

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))


@functools.cache
def processor(arch: str) -> Processor:
    import llvmlite.binding as llvm

    if arch not in ARCHITECTURES:
        raise DeviceError(
            f"unknown CPU architecture {arch!r}; use one of {', '.join(ARCHITECTURES)}"
        )
    triple = llvm.get_process_triple()
    if arch == "host":
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return Processor(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    system = triple.partition("-")[2]
    if arch == "aarch64":
        return Processor(f"aarch64-{system}", "generic", "+neon")
    return Processor(f"x86_64-{system}", arch, _X86_LEVELS[arch])


def compile_module(text: str, cpu: Processor, listings: bool) -> tuple[bytes, str, str]:
    """The object file and, if asked for, the optimised LLVM text and the assembly."""
    import llvmlite.binding as llvm

    machine = llvm.Target.from_triple(cpu.triple).create_target_machine(
        cpu=cpu.name, features=cpu.features, opt=2, reloc="pic", codemodel="small"
    )
    module: Any = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    if not listings:
        return bytes(machine.emit_object(module)), "", ""
    optimised, assembly = str(module), machine.emit_assembly(module.clone())
    return bytes(machine.emit_object(module)), optimised, assembly
