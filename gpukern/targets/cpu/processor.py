"""The processors that the CPU target compiles for, and LLVM's way from text to their code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from gpukern.cache.host_cpu import host_cpu
from gpukern.errors import DeviceError
from gpukern.host_llvm import target_machine
from gpukern.structs import dataclass
from gpukern.targets.llvm_driver import Skip, emit_object, optimise, parsed, polish, simplify

_X86_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "",
    "x86-64-v3": "+avx2,+f16c",
    "x86-64-v4": "+avx2,+f16c,+avx512f,+avx512bw",
}
ARCHITECTURES = ("host", *_X86_LEVELS, "aarch64")
_HUGE_LINES = 15_000
"""LLVM sinks instructions in quadratic time, which from here on is much of a compile."""


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store costs no more than a plain one."""
        return self.has("avx512bw")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if self.has("avx2") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.has_masks or not self.is_x86 else 16

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))


@functools.cache
def processor(arch: str) -> Processor:
    if arch not in ARCHITECTURES:
        raise DeviceError(
            f"unknown CPU architecture {arch!r}; use one of {', '.join(ARCHITECTURES)}"
        )
    triple = llvm.get_process_triple()
    if arch == "host":
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return Processor(triple, *host_cpu())
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    system = triple.partition("-")[2]
    if arch == "aarch64":
        return Processor(f"aarch64-{system}", "generic", "+neon")
    return Processor(f"x86_64-{system}", arch, _X86_LEVELS[arch])


@functools.cache
def _machine(cpu: Processor) -> Any:
    return target_machine(cpu.triple, cpu.name, cpu.features, level=2)


def compile_module(
    text: str,
    cpu: Processor,
    listings: bool = False,
    is_scalar: bool = False,
    vectorises_loops: bool = False,
    caller: str | None = None,
) -> tuple[bytes, str, str | Callable[[], str]]:
    """Optimises the text, and gives what `emit_object` does. `caller` is a kernel with routines."""
    machine = _machine(cpu)
    with parsed(text, machine) as module:
        if caller:
            polish(module, machine, caller)
        elif is_scalar:
            optimise(module, machine, vectorises_loops)
        else:
            simplify(module, machine)
        skipped = [Skip.SINKING] if text.count("\n") > _HUGE_LINES else []
        return emit_object(module, machine, listings, skipped)
