"""Code for the host compiles for each operating system and processor, whichever this one is."""

import llvmlite.binding as llvm
import numpy as np
import pytest

import gpukern as gk
from gpukern.core import pool, posix, windows
from gpukern.core.translate import translate
from gpukern.drivers.cupy.program import start_cuda
from gpukern.drivers.opencl.entry import start_opencl
from gpukern.host_llvm import compile_for, stack_probes, target_machine
from gpukern.jit import steps
from gpukern.targets.cpu import codegen
from gpukern.targets.cpu import pool as jit_pool
from gpukern.targets.cpu.processor import Processor
from gpukern.ufunc import inner_loop, vectorcall

ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"
SYSTEMS = {
    "x86_64-unknown-linux-gnu": (ELF, b"sigaction", "pause"),
    "aarch64-unknown-linux-gnu": (ELF, b"sigaction", "yield"),
    "x86_64-apple-darwin23": (MACH_O, b"_sigaction", "pause"),
    "arm64-apple-darwin23": (MACH_O, b"_sigaction", "yield"),
    "x86_64-pc-windows-msvc": (ELF, b"PyOS_setsig", "pause"),
}
"""The magic number of an object file, how it catches Ctrl-C, and the hint of a spinning thread."""


@pytest.fixture(autouse=True)
def all_back_ends():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@pytest.mark.parametrize("triple", SYSTEMS)
def test_the_launchers_compile_for_each_system(triple):
    functions = steps.launch, *steps.STEPS, inner_loop.loop, vectorcall.call_callee
    functions += start_cuda, start_opencl
    assert compile_for(triple, translate(functions, triple)).startswith(SYSTEMS[triple][0])


@pytest.mark.parametrize("triple", SYSTEMS)
def test_the_pool_compiles_for_each_system(triple, monkeypatch):
    magic, catcher, hint = SYSTEMS[triple]
    is_windows = "windows" in triple
    monkeypatch.setattr(pool, "system", windows if is_windows else posix)
    monkeypatch.setattr(jit_pool, "_IS_WINDOWS", is_windows)
    text = translate(jit_pool.EXPORTS, triple)
    binary = compile_for(triple, text)
    assert binary.startswith(magic)
    assert catcher in binary
    assert (b"pthread_create" in binary, b"sigaction" in binary) == (not is_windows,) * 2
    assert hint in target_machine(triple).emit_assembly(llvm.parse_assembly(text))


@pytest.mark.parametrize("triple", SYSTEMS)
def test_a_kernel_compiles_for_each_system(triple, monkeypatch):
    @gk.kernel(cache=False)
    def wave(a):
        a[gk.grid(1)] = np.sin(a[gk.grid(1)])

    monkeypatch.setattr(codegen, "processor", lambda _: Processor(triple, "", ""))
    compiled = wave.compile(np.zeros(64, np.float32), target="cpu", block=64)
    assert compiled.binary.startswith(SYSTEMS[triple][0])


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
