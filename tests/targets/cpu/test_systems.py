"""Code for the host compiles for each operating system and processor, whichever this one is."""

from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest

import gpukern as gk
from gpukern.drivers.opencl import start as opencl_start
from gpukern.host_llvm import compile_for, stack_probes, target_machine
from gpukern.jit.launcher import launcher_text
from gpukern.targets.cpu import codegen
from gpukern.targets.cpu.pool import pool_text
from gpukern.targets.cpu.processor import Processor
from gpukern.ufunc import on_host

ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"
SYSTEMS = {
    "x86_64-unknown-linux-gnu": ("linux", "x86_64", ELF),
    "aarch64-unknown-linux-gnu": ("linux", "aarch64", ELF),
    "x86_64-apple-darwin23": ("darwin", "x86_64", MACH_O),
    "arm64-apple-darwin23": ("darwin", "arm64", MACH_O),
    "x86_64-pc-windows-msvc": ("win32", "AMD64", ELF),
}


@pytest.fixture(autouse=True)
def all_back_ends():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@pytest.mark.parametrize("triple", SYSTEMS)
def test_the_runtime_compiles_for_each_system(triple):
    system, machine, magic = SYSTEMS[triple]
    texts = [launcher_text(), pool_text(system, machine)]
    for module, build in ((on_host, on_host._native), (opencl_start, opencl_start._start)):
        with mock.patch.object(module, "load_python_extension") as load:
            build.__wrapped__()
        texts += load.call_args.args
    for text in texts:
        assert compile_for(triple, text).startswith(magic)


@pytest.mark.parametrize("triple", SYSTEMS)
def test_a_kernel_compiles_for_each_system(triple, monkeypatch):
    @gk.kernel(cache=False)
    def wave(a):
        a[gk.grid(1)] = np.sin(a[gk.grid(1)])

    monkeypatch.setattr(codegen, "processor", lambda _: Processor(triple, "", ""))
    compiled = wave.compile(np.zeros(64, np.float32), target="cpu", block=64)
    assert compiled.binary.startswith(SYSTEMS[triple][2])


@pytest.mark.parametrize("triple", SYSTEMS)
def test_each_system_probes_a_large_frame(triple):
    def assembly(size):
        text = f"""
            declare void @use(ptr)
            define void @f() nounwind {stack_probes(triple)} {{
              %frame = alloca [{size} x i8]
              call void @use(ptr %frame)
              ret void
            }}"""
        return target_machine(triple).emit_assembly(llvm.parse_assembly(text))

    probe = "__chkstk" if "windows" in triple else "LBB"  # a call, or a loop over the pages
    assert probe in assembly(1 << 20)
    assert probe not in assembly(64)
