"""The targets, loaded by name. Each is a folder with a `codegen` half and a `device` half."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, cast

from gpukern.errors import DeviceError

if TYPE_CHECKING:
    from gpukern.runtime.device import Device
    from gpukern.targets.base import Codegen
    from gpukern.tiles.lowering import Lowering

NAMES = ("ptx", "amdgpu", "spir", "cpu", "sanitizer")
INTERPRETED = "sanitizer"
"""The target that runs the front end's IR as it is, and so has no `codegen`."""

_ALIASES = {"cuda": "ptx", "rocm": "amdgpu"}


def canonical_name(name: str) -> str:
    canonical = _ALIASES.get(name, name)
    if canonical not in NAMES:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(NAMES)}")
    return canonical


def codegen(target: str) -> Codegen:
    return cast("Codegen", importlib.import_module(f"{__name__}.{target}.codegen"))


def tile_lowering(target: str) -> Lowering:
    """The `lower` of a target's module `tiles`, which only a kernel with tiles imports."""
    return cast("Lowering", importlib.import_module(f"{__name__}.{target}.tiles").lower)


def prepare(target: str, arch: str) -> None:
    """Announces a compile. A `codegen` with a `prepare` of its own may start a slow tool early."""
    if target != INTERPRETED and (start := getattr(codegen(target), "prepare", None)):
        start(arch)


def surroundings(target: str, arch: str) -> object:
    """As parts of a cache key, all on this machine that a target's code generator looks at."""
    return target, arch, importlib.import_module(f"{__name__}.{target}.surroundings").describe(arch)


def find_devices(target: str) -> list[Device]:
    """The target's devices, or a `DeviceError` that says why there are none."""
    try:
        return list(importlib.import_module(f"{__name__}.{target}.device").find_devices())
    except DeviceError:
        raise
    except Exception as error:  # a broken driver can raise anything, and must not hide the others
        raise DeviceError(f"its driver failed with {type(error).__name__}: {error}") from error
