"""`gpukern check`: tries each device against NumPy, and prints what a bug report needs."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import gpukern as gk
from gpukern import targets
from gpukern.cache.host_cpu import host_cpu
from gpukern.check.isolation import isolated
from gpukern.check.trials import TRIALS, Array, Comparison
from gpukern.drivers.opencl.device import OpenCLDevice
from gpukern.drivers.opencl.library import BROKEN
from gpukern.jit import devices

_PACKAGES = re.compile(r"numpy|llvmlite|ml.dtypes|pyopencl|intel.opencl.rt|(amd.)?cupy.*")
_VECTOR_FEATURES = re.compile(r"\+(sse2|sse4.2|avx.*|fma|f16c|neon|sve.*|fullfp16)")


class Finding(NamedTuple):
    text: str
    is_right: bool = True


def run(names: Sequence[str], seconds: float) -> bool:
    """Checks the named devices, or all. True if every one gave every result, and right."""
    for name in names:
        devices.check_name(name)
    print(_describe_host())
    all_right = True
    if not names:
        names, all_right = _find_all(seconds)
    for name in names:
        print(f"\n{name}", flush=True)
        try:
            for line in isolated(_check_device, name, seconds):
                print(f"  {line.text}", flush=True)
                all_right &= line.is_right
        except gk.DeviceError as error:
            print(f"  FAILED: {error}")
            all_right = False
    print("\nAll was right." if all_right else "\nNot all was right. Please report all the above.")
    return all_right


def _describe_host() -> str:
    installed = {
        f"{name} {each.version}"
        for each in importlib.metadata.distributions()
        if _PACKAGES.fullmatch(name := str(each.name).lower())
    }
    python = f"Python {platform.python_version()} on {platform.platform()}"
    return f"gpukern {gk.__version__}, {python}\n{', '.join(sorted(installed))}"


def _find_all(seconds: float) -> tuple[list[str], bool]:
    """The names of the devices, and whether every driver lived to list its own."""
    names: list[str] = []
    all_right = True
    for target in targets.NAMES:
        try:
            for found in isolated(_list_target, target, seconds):
                if isinstance(found, Finding):
                    print(found.text)
                    all_right &= found.is_right
                else:
                    names.append(found)
        except gk.DeviceError as error:
            print(f"FAILED to list the {target} devices: {error}")
            all_right = False
    return names, all_right


def _list_target(target: str) -> Iterator[str | Finding]:
    try:
        yield from (f"{target}:{device.index}" for device in targets.find_devices(target))
    except gk.DeviceError as error:
        yield Finding(f"No {target} device: {error}")
    if target == "spir":
        yield from (Finding(f"Left out: {reason}", is_right=False) for reason in BROKEN)


def _check_device(name: str) -> Iterator[Finding]:
    # No other device may stand in for this one.
    os.environ.pop("GPUKERN_TARGET", None)
    os.environ["GPUKERN_FALLBACK"] = "error"
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    with gk.device(name) as device:
        yield Finding(f"device: {devices.label(device)}")
        if isinstance(device, OpenCLDevice):
            hardware = device.hardware
            versions = f"{hardware.version.strip()}, driver {hardware.driver_version}"
            yield Finding(f"platform: {hardware.platform.name}, {versions}")
        device.default_queue()
        yield Finding(f"arch: {device.arch}")
        if device.target == "cpu":
            yield Finding(f"processor: {_describe_processor()}")
        yield from (Finding(f"known limit: it {shortfall}") for shortfall in device.shortfalls)
        for title in TRIALS:
            if title == "float64" and "no-float64" in device.arch.split(","):
                yield Finding("float64: the device has none")
            else:
                yield from _try(title)


def _describe_processor() -> str:
    """LLVM's name for the processor, and its vector instruction sets."""
    name, features = host_cpu()
    present = sorted(each[1:] for each in features.split(",") if _VECTOR_FEATURES.fullmatch(each))
    return f"{platform.machine()} {name}, with {' '.join(present) or 'the features of that name'}"


def _try(title: str) -> Iterator[Finding]:
    try:
        comparisons = list(TRIALS[title]())
    except Exception as error:  # whatever it is belongs in the report
        yield Finding(f"{title}: FAILED with {type(error).__name__}: {error}", is_right=False)
        return
    faults = list(filter(None, map(_describe_fault, comparisons)))
    yield Finding(f"{title}: {len(comparisons) - len(faults)} of {len(comparisons)} right")
    yield from (Finding(f"  WRONG {fault}", is_right=False) for fault in faults)


def _describe_fault(comparison: Comparison) -> str | None:
    label, actual, expected, operands, ulp = comparison
    wrong = np.flatnonzero(~_agree(actual, expected, ulp))
    if not wrong.size:
        return None
    first = wrong[0]
    given = [f"{name} = {values[first]!s}" for name, values in zip("xy", operands, strict=False)]
    where = ", ".join(given) or f"element {first}"
    results = f"{actual[first].item()!r}, not {expected[first].item()!r}"
    return f"{label}: at {where} it gave {results} ({wrong.size} of {actual.size} differ)"


def _agree(actual: Array, expected: Array, ulp: int) -> Array:
    agree: Array = actual == expected
    if expected.dtype.kind == "f":
        if ulp:
            agree |= abs(actual - expected) <= ulp * np.spacing(abs(expected))
        agree &= np.signbit(actual) == np.signbit(expected)
        agree |= np.isnan(actual) & np.isnan(expected)
    return agree
