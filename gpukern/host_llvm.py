"""LLVM set up to make object files for a host. It is imported only once it is needed."""

from __future__ import annotations

import functools
from typing import Any


@functools.cache
def native_llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def target_machine(triple: str, cpu: str = "", features: str = "", level: int = 1) -> Any:
    """What makes object files that `load_host_code` can link on the system of that triple."""
    relocation, model = "pic", "small"
    if "windows" in triple:
        # The large model reaches any address. From COFF, the linker would point imported data at
        # a jump stub, and would abort unless the unwind tables lay just above the code.
        triple, relocation, model = f"{triple}-elf", "static", "large"
    target = native_llvm().Target.from_triple(triple)
    return target.create_target_machine(cpu, features, level, reloc=relocation, codemodel=model)


def stack_probes(triple: str) -> str:
    """The attribute by which a function with a large frame cannot step over the guard page."""
    # For Windows, LLVM calls the system's __chkstk unasked, and takes this value for another name.
    return "" if "windows" in triple else '"probe-stack"="inline-asm"'


def compile_for(triple: str, text: str, level: int = 1) -> bytes:
    """An object file. It is optimised only lightly, since a first launch may be waiting for it."""
    llvm = native_llvm()
    machine = target_machine(triple, level=level)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    if level:
        passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_always_inliner_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(0)))
    return bytes(machine.emit_object(module))
