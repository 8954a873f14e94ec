"""What the code generator must know of an OpenCL device, and the string that says it."""

from __future__ import annotations

import functools

from gpukern.errors import DeviceError
from gpukern.structs import dataclass
from gpukern.types import FLOAT32, FLOAT64, Scalar

PRIVATE_BYTES = "private_bytes"
"""A property of the code: the size of each thread's local arrays."""

SOURCE = "opencl-c"
SPIRV_VERSIONS = ("1.0", "1.1", "1.2", "1.3", "1.4")
LANGUAGES = (*(f"spirv{version}" for version in SPIRV_VERSIONS), SOURCE)

_LANGUAGE, _LOCAL_BYTES = "spirv1.2", 32 * 1024
_FLAGS = (
    "cpu",
    "no-float64",
    "no-atomic64",
    "no-generic",
    "no-fma32",
    "no-fma64",
    "atomic-float32",
    "atomic-float64",
    "sub-groups",
    "intel",
    "mesa",
    "pocl",
)


@dataclass(frozen=True)
class Arch:
    """Written as the language and then how the device differs from a plain GPU, with commas."""

    language: str = _LANGUAGE
    flags: frozenset[str] = frozenset()
    local_bytes: int = _LOCAL_BYTES

    def __contains__(self, flag: str) -> bool:
        return flag in self.flags

    @property
    def unfused(self) -> frozenset[Scalar]:
        """The types whose `fma` is not exact on the device."""
        return frozenset(each for each in (FLOAT32, FLOAT64) if f"no-fma{each.bits}" in self)

    @property
    def has_sub_groups(self) -> bool:
        """Of 32 lanes, with shuffles and ballots, which came with SPIR-V 1.3."""
        return "sub-groups" in self and self.language in ("spirv1.3", "spirv1.4")

    def __str__(self) -> str:
        words = [self.language, *(flag for flag in _FLAGS if flag in self)]
        if self.local_bytes != _LOCAL_BYTES:
            words.append(f"local={self.local_bytes}")
        return ",".join(words)


@functools.cache
def parse_arch(text: str) -> Arch:
    language, *words = text.split(",")
    language = _LANGUAGE if language == "spirv" else language
    sizes = [word for word in words if word.startswith("local=") and word[6:].isdecimal()]
    flags = frozenset(words) - set(sizes)
    if language not in LANGUAGES or not flags <= set(_FLAGS):
        raise DeviceError(
            f"unknown OpenCL architecture {text!r}: write one of {', '.join(LANGUAGES)}, then, "
            f"after commas, any of {', '.join(_FLAGS)} and local=BYTES"
        )
    return Arch(language, flags, int(sizes[-1][6:]) if sizes else _LOCAL_BYTES)
