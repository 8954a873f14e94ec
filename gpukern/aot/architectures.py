"""The architectures that a module holds code for, and the numbers by which its C knows them."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpukern.targets.ptx.architectures import ARCHITECTURES as CAPABILITIES

TARGETS = ("cpu", "spir", "ptx")
"""In the order in which `module.h` numbers them."""

OPENCL_DIALECTS = {
    "OPENCL_GPU": "opencl-c",
    "OPENCL_GPU_WITHOUT_FLOAT64": "opencl-c,no-float64",
    "OPENCL_INTEL_CPU": "opencl-c,cpu,intel",
    "OPENCL_POCL": "opencl-c,cpu,pocl",
}
"""Text reaches every driver, and is cheap enough to write once for each family of them."""

# The real limit is the device's, which the module checks at each launch.
_ANY_LOCAL_MEMORY = f"local={1 << 20}"

_LEVELS = {
    "x86_64": {"x86-64": 0, "x86-64-v2": 1, "x86-64-v3": 2, "x86-64-v4": 3},
    "aarch64": {"aarch64": 0},
}


@dataclass(frozen=True)
class BuildArch:
    """A cpu or ptx device runs code up to its own `number`, and a spir device that of its own."""

    target: str
    name: str
    number: int

    @property
    def has_float64(self) -> bool:
        return "no-float64" not in self.name


def choose_architectures(
    targets: Sequence[str], wishes: Mapping[str, Sequence[str]]
) -> dict[str, list[BuildArch]]:
    """Those of each target, the newest first."""
    if isinstance(targets, str):
        raise TypeError(f"targets must be a sequence of names, such as ({targets!r},)")
    if not targets or not set(targets) <= set(TARGETS):
        raise ValueError(f"targets must be one or more of {', '.join(TARGETS)}, not {targets!r}")
    for target in wishes:
        if target not in targets or target == "spir":
            raise ValueError(
                f"architectures can be chosen for cpu and ptx, if they are among the targets, "
                f"and not for {target!r}"
            )
    return {target: _choose(target, wishes.get(target)) for target in targets}


def _choose(target: str, names: Sequence[str] | None) -> list[BuildArch]:
    if target == "spir":
        dialects = enumerate(OPENCL_DIALECTS.values())
        return [BuildArch(target, f"{name},{_ANY_LOCAL_MEMORY}", n) for n, name in dialects]
    known = CAPABILITIES if target == "ptx" else _LEVELS.get(platform.machine())
    if known is None:
        raise ValueError(f"the cpu target cannot build for {platform.machine()}")
    if names is None:
        # A driver translates old PTX for a new GPU. x86-64-v2 has the vectors of x86-64.
        names = ["sm_75"] if target == "ptx" else [name for name in known if name != "x86-64-v2"]
    if not names or not set(names) <= set(known):
        raise ValueError(
            f"the architectures of {target} must be a sequence of one or more of "
            f"{', '.join(known)}, not {names!r}"
        )
    return [BuildArch(target, name, known[name]) for name in reversed(known) if name in names]
