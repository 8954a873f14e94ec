"""Stand-ins for the CUDA and HIP drivers, on which real CuPy runs the GPU targets with no GPU.

A stand-in reads and checks each binary, but what it executes is the optimised LLVM module from
which the binary was made, rebuilt for this processor.
"""

import os
import shutil
import sys
import threading
import zlib
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec

import gpukern as gk
from gpukern import targets
from gpukern.ir.ops import MATHS
from gpukern.targets import gpu_backend
from tests.standin import banks, binaries, linking, machine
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
    codegen = targets.codegen(vendor.target)
    _withhold_vendor_maths(codegen, {card.arch for card in vendor.cards[::2]})
    driver = Driver(vendor, _record_modules(codegen))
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
    """One of the stand-in's devices, each of another architecture.

    A key keeps its device from run to run, until GPUKERN_TEST_TURN moves them all along.
    """
    vendor = installed().vendor
    number = zlib.crc32(key.encode()) + int(os.environ.get("GPUKERN_TEST_TURN", "0"))
    return gk.device(f"{vendor.target}:{number % len(vendor.cards)}")


@contextmanager
def counting_bank_conflicts():
    """Gives a `banks.Tally` of the launches inside, as NVIDIA's memory would serve them."""
    machine.tally = banks.Tally()
    try:
        yield machine.tally
    finally:
        machine.tally = None


def _withhold_vendor_maths(codegen, architectures):
    """These get gpukern's own functions, as they would where the vendor's library is absent."""
    traits = codegen.traits

    def without_maths(arch):
        full = traits(arch)
        return replace(full, supports=lambda op, type: op not in MATHS and full.supports(op, type))

    withheld = {arch: without_maths(arch) for arch in architectures}
    codegen.traits = lambda arch: withheld.get(arch) or traits(arch)


def _record_modules(codegen):
    """A dictionary that will hold, for each binary that `codegen` makes, its optimised module.

    Asking for listings would give the same text, but has AMD's back end run twice.
    """
    modules, latest = {}, threading.local()
    optimised, generate = gpu_backend.optimised, codegen.generate

    @contextmanager
    def optimise_and_keep(*arguments):
        with optimised(*arguments) as module:
            latest.text = str(module)
            yield module

    def generate_and_record(kernel, arch, listings):
        code = generate(kernel, arch, listings)
        modules[code.binary] = latest.text
        return code

    gpu_backend.optimised, codegen.generate = optimise_and_keep, generate_and_record
    return modules
