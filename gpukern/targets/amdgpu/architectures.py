"""The AMD architectures for which code objects can be made."""

from __future__ import annotations

from gpukern.errors import DeviceError
from gpukern.structs import dataclass

WAVE_SIZES = {
    **dict.fromkeys(["gfx906", "gfx908", "gfx90a", "gfx90c", "gfx942", "gfx950"], 64),
    **dict.fromkeys(["gfx1010", "gfx1011", "gfx1012"], 32),
    **dict.fromkeys(["gfx1030", "gfx1031", "gfx1032", "gfx1034", "gfx1035", "gfx1036"], 32),
    **dict.fromkeys(["gfx1100", "gfx1101", "gfx1102", "gfx1103"], 32),
    **dict.fromkeys(["gfx1150", "gfx1151", "gfx1152", "gfx1153"], 32),
    **dict.fromkeys(["gfx1200", "gfx1201"], 32),
}

OPENCL = "-opencl"
"""Ends the name of an architecture whose code takes OpenCL's parameters, not HIP's."""


@dataclass(frozen=True)
class Architecture:
    processor: str
    for_opencl: bool = False

    @property
    def wave_size(self) -> int:
        return WAVE_SIZES[self.processor]

    @property
    def isa_version(self) -> int:
        """The processor as AMD's libraries number it: its last two digits are hexadecimal."""
        digits = self.processor.removeprefix("gfx")
        return 1000 * int(digits[:-2]) + 100 * int(digits[-2], 16) + int(digits[-1], 16)

    def __str__(self) -> str:
        return self.processor + OPENCL * self.for_opencl


def parse_architecture(name: str) -> Architecture:
    """Takes a driver's name too, such as `gfx90a:sramecc+:xnack-`: the code suits any setting."""
    processor = name.removesuffix(OPENCL).partition(":")[0]
    if processor not in WAVE_SIZES:
        known = ", ".join(WAVE_SIZES)
        raise DeviceError(f"unknown architecture {name!r} for amdgpu; choose one of {known}")
    return Architecture(processor, name.endswith(OPENCL))
