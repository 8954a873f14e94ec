"""Puts a `Driver` where CuPy and gpukern look for the vendor's libraries."""

import atexit
import ctypes
import importlib.util
import mmap
import platform
import re
import struct
import sys
import warnings
from collections import defaultdict
from pathlib import Path

from tests.standin.driver import FUNCTIONS
from tests.standin.native import address_of, build_library, run_tool

ROCM_CUPY = Path(sys.prefix, "cupy-rocm")
"""CuPy for ROCm has a folder of its own, since both builds are the package `cupy`."""

_WORDS = 11
_Dispatch = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))


def _forwarding_library(soname, names, driver, versions=""):
    """Each function hands its name and arguments, all integers or pointers, to the driver."""
    words = [f"word{number}" for number in range(_WORDS)]
    source = "long (*dispatch)(const char *, long *);\n" + "".join(
        f"long {name}({', '.join(f'long {word}' for word in words)}) {{"
        f' return dispatch ? dispatch("{name}", (long[]){{{", ".join(words)}}}) : 0; }}\n'
        for name in names
    )
    library = build_library(
        soname, "-Wl,-Bsymbolic", source=source, versions=versions, mode=ctypes.RTLD_GLOBAL
    )
    callback = _Dispatch(lambda name, words: driver.call(name.decode(), words[:_WORDS]))
    slot = ctypes.c_void_p.in_dll(library, "dispatch")
    slot.value = address_of(callback)
    # CuPy frees its memory while the interpreter is being taken apart, too late to call Python.
    atexit.register(lambda keep=callback: setattr(slot, "value", None))
    return library


def connect_cuda(driver):
    """CuPy's CUDA runtime is linked in statically, and talks to the driver through tables that are
    not documented. So each of its functions is overwritten, in memory, with a jump to ours.
    """
    if _uses_bindings():
        _connect_bindings(driver)
        return
    from cupy_backends.cuda.api import runtime

    listing = run_tool("nm", "--defined-only", runtime.__file__)
    offsets = {name: int(at, 16) for at, name in re.findall(r"^(\w+) [tT] (\w+)$", listing, re.M)}
    base = address_of(ctypes.CDLL(runtime.__file__).PyInit_runtime) - offsets["PyInit_runtime"]
    theirs = [name for name in offsets if re.fullmatch(r"cuda[A-Z]\w+", name)]
    names = {*theirs, *(name for name in FUNCTIONS if name.startswith("cu"))}
    library = _forwarding_library("libcuda.so.1", names, driver)
    for name in theirs:
        _redirect(base + offsets[name], address_of(getattr(library, name)))


def _uses_bindings():
    """From 14.3, CuPy calls CUDA through the package cuda-bindings."""
    folder = Path(importlib.util.find_spec("cupy_backends").origin).parent
    [runtime] = folder.glob("cuda/api/runtime.*.so")
    return b"cuda.bindings.cyruntime" in runtime.read_bytes()


def _connect_bindings(driver):
    """Cython modules hand each other their functions in capsules, which can be pointed at ours."""
    from cuda.bindings import cydriver, cyruntime

    capsules = cydriver.__pyx_capi__ | cyruntime.__pyx_capi__
    theirs = [name for name in capsules if re.fullmatch(r"cu(da)?[A-Z]\w+", name)]
    names = {*theirs, *(name for name in FUNCTIONS if name.startswith("cu"))}
    library = _forwarding_library("libcuda.so.1", names, driver)
    for name in theirs:
        ctypes.pythonapi.PyCapsule_SetPointer(
            ctypes.py_object(capsules[name]), getattr(library, name)
        )


def _redirect(function, replacement):
    jump = {
        "x86_64": b"\xff\x25\0\0\0\0",  # jmp [rip]
        "aarch64": struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, .+8; br x16
    }[platform.machine()] + struct.pack("<Q", replacement)
    page = function - function % mmap.PAGESIZE
    span = ctypes.c_void_p(page), ctypes.c_size_t(function + len(jump) - page)
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(*span, mmap.PROT_READ | mmap.PROT_WRITE):
        raise OSError(ctypes.get_errno(), "CuPy's CUDA runtime cannot be made writable")
    ctypes.memmove(function, jump, len(jump))
    libc.mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC)


def connect_hip(driver):
    """CuPy for ROCm links dynamically. One library defines every symbol that it wants of ROCm, and
    the others need only exist.
    """
    sys.path.insert(0, str(ROCM_CUPY))
    modules = list(ROCM_CUPY.rglob("*.so"))
    listing = run_tool("nm", "--dynamic", "--undefined-only", *modules)
    wanted = dict(re.findall(r" U (_*(?:hip|roc)\w+)(?:@(\S+))?$", listing, re.M))
    by_version = defaultdict(str)
    for name, version in wanted.items():
        by_version[version] += f"{name}; "
    by_version.pop("", None)

    names = {*wanted, *(name for name in FUNCTIONS if "hip" in name)}
    versions = "".join(f"{version} {{ {listed} }};\n" for version, listed in by_version.items())
    _forwarding_library("libamdhip64.so.7", names, driver, versions)
    needed = re.findall(r"\[(lib(?:hip|roc)\S+)\]", run_tool("readelf", "--dynamic", *modules))
    for soname in set(needed):
        build_library(soname, versions="".join(f"{version} {{}};\n" for version in by_version))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*multiple CuPy packages")
        importlib.import_module("cupy")
