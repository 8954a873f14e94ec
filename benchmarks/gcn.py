"""AMD machine code: made from the OpenCL C kernels by clang, and read for `sass.py` to count."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.kernels import C_DEFINES
from benchmarks.sass import END, Instruction
from benchmarks.worker import MissingError

ARCH = "gfx942"
_OPENCL_C = Path(__file__).with_name("kernels") / "opencl.cl"

_LABEL = re.compile(r"([\w.]+):")
_INSTRUCTION = re.compile(r"([a-z]\w+)\s*(\S*)")
_WORK = re.compile(r"v_(pk_)?(add|sub|mul|fma|fmac|exp|log|rcp|sqrt)_f\d|global_|ds_|s_barrier")


@dataclass(frozen=True)
class Kernel:
    code: list[Instruction]
    vector_registers: int
    scalar_registers: int
    local_bytes: int


def clang_version() -> str:
    return str(re.findall(r"version (\S+)", _clang("--version"))[0])


def opencl_c_assembly() -> str:
    """With ROCm's device libraries, and with exact division and square root, as gpukern has."""
    from gpukern.targets.amdgpu import ocml

    if (library := ocml.locate()) is None:
        raise MissingError("no ocml.bc: install rocm-device-libs, and set ROCM_PATH")
    return _clang(
        *("--no-default-config", "-x", "cl", "-cl-std=CL2.0", "-O3", "-S", "-o", "-", "-w"),
        *("--target=amdgcn-amd-amdhsa", f"-mcpu={ARCH}", "-mcode-object-version=5"),
        *("-cl-fp32-correctly-rounded-divide-sqrt", "-cl-uniform-work-group-size"),
        f"--rocm-device-lib-path={library.parent}",
        *C_DEFINES,
        str(_OPENCL_C),
    )


def read(assembly: str, name: str) -> Kernel:
    """One kernel of a listing."""
    _, found, rest = assembly.partition(f"\n{name}:")
    if not found:
        raise ValueError(f"the listing has no kernel {name!r}")
    labels: dict[str, int] = {}
    rows: list[tuple[str, ...]] = []
    for line in map(str.strip, rest.partition("\n\t.section")[0].splitlines()):
        if label := _LABEL.match(line):
            labels[label[1]] = len(rows)
        elif instruction := _INSTRUCTION.match(line):
            rows.append(instruction.groups())

    def successors(position: int, opcode: str, target: str) -> tuple[int, ...]:
        if opcode == "s_endpgm":
            return (END,)
        if opcode == "s_branch":
            return (labels[target],)
        if opcode == "buffer_wbl2":  # A failed check writes the cache back to signal the host.
            return ()
        return (position + 1, labels[target]) if opcode.startswith("s_cbranch") else (position + 1,)

    code = [
        Instruction(row[0], successors(position, *row), bool(_WORK.match(row[0])))
        for position, row in enumerate(rows)
    ]
    metadata = assembly.partition(f".name:           {name}\n")[2]
    keys = "vgpr_count", "sgpr_count", "private_segment_fixed_size"
    return Kernel(code, *(int(re.findall(rf"\.{key}: +(\d+)", metadata)[0]) for key in keys))


def _clang(*arguments: str) -> str:
    if (path := shutil.which("clang")) is None:
        raise MissingError("no clang: install conda-forge's, of the same LLVM as llvmlite")
    result = subprocess.run([path, *arguments], capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"clang failed: {result.stderr}")
    return result.stdout
