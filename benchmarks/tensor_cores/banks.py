"""Runs either compiler's LLVM on the tests' stand-in for a GPU, which notes each shared address.

The result must be right. For Triton's code, that tests the stand-in's own model of `ldmatrix`,
`cp.async` and `mma` against a compiler whose output has run on hardware.
"""

import re
import struct

import numpy as np

from benchmarks.tensor_cores.cases import ARCH, CASES, THREADS, Case, fresh_kernel, with_triton
from benchmarks.worker import MissingError

_ROUNDS = 4
_INLINE_PTX = re.compile(r'\basm sideeffect "(?:@\$\d+ )?([\w.]+) [^"]*", "[^"]*"')
_FLOAT = re.compile(r"(?<= )(?:f0x([0-9A-F]{8})|[-+]inf|-?\d\.\d+e[-+]\d+)\b")

# Triton's inline PTX, as functions of the same operands, and the intrinsics that only it uses.
_DEFINITIONS = """
define {float, float, float, float} @mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32(
        float %c0, float %c1, float %c2, float %c3,
        i32 %a0, i32 %a1, i32 %a2, i32 %a3, i32 %b0, i32 %b1) {
    %d = call {float, float, float, float} @nvvm_mma_m16n8k16_row_col_f32_f32(
        i32 %a0, i32 %a1, i32 %a2, i32 %a3, i32 %b0, i32 %b1,
        float %c0, float %c1, float %c2, float %c3)
    ret {float, float, float, float} %d
}
define {i32, i32, i32, i32} @ld.global.v4.b32(i32, i32, i32, i32, ptr %from, i1 %is_wanted) {
    br i1 %is_wanted, label %wanted, label %unwanted
wanted:
    %words = load {i32, i32, i32, i32}, ptr %from
    ret {i32, i32, i32, i32} %words
unwanted:
    ret {i32, i32, i32, i32} zeroinitializer
}
define void @st.global.v4.b32(i32 %w0, i32 %w1, i32 %w2, i32 %w3, ptr %to, i1 %is_wanted) {
    %v0 = insertvalue [4 x i32] poison, i32 %w0, 0
    %v1 = insertvalue [4 x i32] %v0, i32 %w1, 1
    %v2 = insertvalue [4 x i32] %v1, i32 %w2, 2
    %v3 = insertvalue [4 x i32] %v2, i32 %w3, 3
    %nowhere = alloca [4 x i32]
    %place = select i1 %is_wanted, ptr %to, ptr %nowhere
    store [4 x i32] %v3, ptr %place
    ret void
}
define float @divide(float %x, float %y) {
    %quotient = fdiv float %x, %y
    ret float %quotient
}
define i32 @reflect(ptr) { ret i32 0 }
declare float @nvvm_fma_rm_f(float, float, float)
declare float @nvvm_saturate_f(float)
declare void @nvvm_cp_async_cg_shared_global_16_s(ptr, ptr, i32)
declare {float, float, float, float} @nvvm_mma_m16n8k16_row_col_f32_f32\
(i32, i32, i32, i32, i32, i32, float, float, float, float)
"""
_RESPELLINGS = {
    r"(?m)^declare .*@(?:__nvvm_reflect|llvm\.nvvm\.(?:div|sqrt|fma|saturate)).*": "",
    r"@cp\.async\.cg\.shared\.global\b": "@nvvm_cp_async_cg_shared_global_16_s",
    r" immarg\b": "",
    r"@__nvvm_reflect": "@reflect",
    r"@llvm\.nvvm\.div\.full": "@divide",
    r"@llvm\.nvvm\.sqrt[\w.]+": "@llvm.sqrt.f32",
    r"@llvm\.nvvm\.fma\.rn[\w.]+": "@llvm.fma.f32",
    r"@llvm\.nvvm\.(fma\.rm|saturate)[\w.]+": r"@llvm.nvvm.\1.f",
}


def count_conflicts(compiler: str, name: str) -> dict[str, int]:
    from tests import standin

    if absent := standin.lacking("cuda"):
        raise MissingError(f"it needs {absent}")
    case = CASES[name]
    grid, (*inputs, out) = case.launch(_ROUNDS)
    with standin.counting_bank_conflicts() as tally:
        (_run_gpukern if compiler == "gpukern" else _run_triton)(case, grid, [*inputs, out])
    np.testing.assert_allclose(out, case.expected(*inputs), rtol=2e-3, atol=2e-3)
    return {"phases": tally.phases.total(), "conflicts": tally.conflicts.total()}


def _run_gpukern(case: Case, grid: tuple[int, ...], arrays: list[np.ndarray]) -> None:
    import gpukern as gk
    from tests import standin

    standin.install("cuda")
    [device] = (each for each in gk.devices() if each.arch == ARCH)
    with device:
        fresh_kernel(case)[grid, THREADS](*arrays, *case.sizes.values())


def _run_triton(case: Case, grid: tuple[int, ...], arrays: list[np.ndarray]) -> None:
    from tests.standin import binaries, machine

    compiled = with_triton(case)()
    text = _INLINE_PTX.sub(r"@\1", compiled.asm["llir"])
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    text = _FLOAT.sub(_spell_as_double, text)
    interface = binaries.read_ptx(compiled.asm["ptx"].encode(), ARCH)

    first = arrays[0]
    if case.kernel == "matmul":
        numbers = [*arrays[2].shape, first.shape[1], *(each.shape[1] for each in arrays)]
    else:
        numbers = [*first.shape[2:], *(stride // first.itemsize for stride in first.strides[:3])]
    addresses = [each.ctypes.data for each in arrays]
    arguments = struct.pack(f"{len(arrays)}P{len(numbers)}i2P", *addresses, *numbers, 0, 0)
    kernel = machine.HostKernel(interface, text + _DEFINITIONS)
    kernel.run(grid, (THREADS, 1, 1), compiled.metadata.shared, arguments)


def _spell_as_double(found: re.Match[str]) -> str:
    """Triton's LLVM is later than llvmlite's, and has other spellings of a float32."""
    number = np.uint32(int(found[1], 16)).view(np.float32) if found[1] else np.float32(found[0])
    return "0x" + struct.pack(">d", number).hex()
