"""Runs NVIDIA's compilers and disassembler, which need no GPU."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.kernels import C_DEFINES
from benchmarks.worker import MissingError

ARCH = "sm_90"
_CUDA_C = Path(__file__).with_name("kernels") / "cuda.cu"


@dataclass(frozen=True)
class Assembled:
    listing: str
    registers: int
    spilled_bytes: int
    local_bytes: int
    """A thread's stack frame: spills, and arrays that could not stay in registers."""


def version(tool: str) -> str:
    return _find(r"V(\d[\d.]+)", _run(tool, "--version"))


def cuda_c_ptx() -> str:
    """The PTX of all the CUDA C kernels, from nvcc if it is on the PATH and else from NVRTC."""
    if shutil.which("nvcc"):
        return _run("nvcc", "-ptx", f"-arch={ARCH}", *C_DEFINES, "-o", "-", _CUDA_C)

    from cuda.bindings import nvrtc

    flags = [flag.encode() for flag in (f"-arch={ARCH}", *C_DEFINES)]
    _, program = nvrtc.nvrtcCreateProgram(_CUDA_C.read_bytes(), _CUDA_C.name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"NVRTC failed: {status.name}")
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.rstrip(b"\0").decode()


def assemble(ptx: str, entry: str, arch: str = ARCH) -> Assembled:
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        log = _run("ptxas", "-v", f"-arch={arch}", "--entry", entry, source, "-o", binary)
        listing = _run("nvdisasm", "--print-code", binary)
    spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))
    frames = sum(map(int, re.findall(r"(\d+) bytes stack frame", log)))
    return Assembled(listing, int(_find(r"Used (\d+) registers", log)), spills, frames)


def _locate(tool: str) -> str:
    # ptxas refuses PTX newer than itself, so prefer the wheel's, which matches numba-cuda's NVVM.
    wheels = importlib.util.find_spec("nvidia") if tool != "nvcc" else None
    folders = [f"{root}/cu13/bin" for root in (wheels and wheels.submodule_search_locations) or []]
    if path := shutil.which(tool, path=os.pathsep.join([*folders, *os.get_exec_path()])):
        return path
    raise MissingError(f"no {tool}: install nvidia-cuda-nvcc and nvidia-cuda-nvdisasm")


def _run(tool: str, *arguments: str | Path) -> str:
    result = subprocess.run(
        [_locate(tool), *arguments], capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise RuntimeError(f"{tool} failed: {result.stderr}")
    return result.stdout or result.stderr


def _find(pattern: str, text: str) -> str:
    return str(re.findall(pattern, text)[0])
