"""Stand-ins for the CUDA and HIP drivers, on which real CuPy runs the GPU targets with no GPU.

A stand-in reads and checks each binary, but what it executes is the optimised LLVM module from
which the binary was made, rebuilt for this processor.
"""

import shutil
import sys
import threading
import zlib
from importlib.util import find_spec

import gpukern as gk
from gpukern import targets
from gpukern.targets import gpu_backend
from tests.standin import binaries, linking
from tests.standin.driver import Driver
from tests.standin.vendors import VENDORS

_installed = []


def install(name):
    """Makes "cuda" or "hip" the driver of this process, which must not have imported CuPy."""
    if _installed or "cupy" in sys.modules:
        raise RuntimeError("a stand-in is installed once, before CuPy is imported")
    if absent := lacking(name):
        raise RuntimeError(f"the {name} stand-in needs {absent}")
    vendor = VENDORS[name]
    _avoid_vendor_maths()
    driver = Driver(vendor, _record_modules(targets.codegen(vendor.target)))
    vendor.connect(driver)
    _installed.append(driver)


def installed():
    """The `Driver` that is in place, or None."""
    return _installed[0] if _installed else None


def lacking(name):
    """What the stand-in needs and this machine does not have, or None."""
    if sys.platform != "linux":
        return "Linux"
    if not all(map(shutil.which, ("cc", "nm", "readelf"))):
        return "a C compiler and binutils"
    if name == "cuda":
        has_all = find_spec("cupy") and find_spec("cuda") and binaries.find_ptxas()
        return None if has_all else "CuPy for CUDA and ptxas (the test extra)"
    if not (linking.ROCM_CUPY / "cupy").is_dir():
        return f"CuPy for ROCm: pip install --no-deps --target {linking.ROCM_CUPY} cupy-rocm-7-0"
    return None if find_spec("elftools") and find_spec("msgpack") else "pyelftools and msgpack"


def choose_device(key):
    """One of the stand-in's devices, each of another architecture; the same one for each key."""
    vendor = installed().vendor
    return gk.device(f"{vendor.target}:{zlib.crc32(key.encode()) % len(vendor.cards)}")


def _avoid_vendor_maths():
    from gpukern.targets.amdgpu import ocml
    from gpukern.targets.ptx import libdevice

    libdevice.find = lambda: None
    ocml.find = lambda architecture: None


def _record_modules(codegen):
    """A dictionary that will hold, for each binary that `codegen` makes, its optimised module.

    Asking for listings would give the same text, but has AMD's back end run twice.
    """
    modules, latest = {}, threading.local()
    optimise, generate = gpu_backend.optimise, codegen.generate

    def optimise_and_keep(module, machine):
        optimise(module, machine)
        latest.text = str(module)

    def generate_and_record(kernel, arch, listings):
        code = generate(kernel, arch, listings)
        modules[code.binary] = latest.text
        return code

    gpu_backend.optimise, codegen.generate = optimise_and_keep, generate_and_record
    return modules
