"""Compiles a kernel to look at, with no device and no driver."""

from __future__ import annotations

import contextlib
from types import FunctionType

from gpukern import config, targets
from gpukern.artifact import Artifact
from gpukern.errors import CompileError
from gpukern.jit import devices
from gpukern.jit.arguments import BoundCall
from gpukern.jit.geometry import (
    Geometry,
    choose_tiling,
    cover,
    read_portable_block,
    read_shape,
    read_triple,
)
from gpukern.jit.launch import choose_device
from gpukern.jit.versions import Versions, build
from gpukern.locks import compiler_lock
from gpukern.signature import Signature
from gpukern.structs import dataclass

_MAX_GRID = 2**31 - 1


@dataclass(frozen=True, repr=False)
class Compiled:
    """The code of a kernel at each stage, as `kern.compile` gives it."""

    artifact: Artifact
    _function: FunctionType

    def __repr__(self) -> str:
        return f"<compiled kernel {self.artifact.name} for {self.target} {self.arch}>"

    def _repr_html_(self) -> str:
        from gpukern.display.listing import listing_html

        return listing_html(self._function, self.artifact)

    @property
    def target(self) -> str:
        return self.artifact.target

    @property
    def arch(self) -> str:
        return self.artifact.arch

    @property
    def ir(self) -> str:
        """The kernel IR after the passes."""
        return self.artifact.ir

    @property
    def llvm(self) -> str:
        """The optimised LLVM IR."""
        return self.artifact.code.llvm

    @property
    def asm(self) -> str:
        """PTX, AMDGPU or host assembly, or SPIR-V as text."""
        return self.artifact.code.assembly

    @property
    def binary(self) -> bytes:
        """What a driver would load."""
        return self.artifact.code.binary


def choose_target(
    call: BoundCall, own: str, target: str | None, arch: str | None
) -> tuple[str, str]:
    """The target and architecture: those named, or else those that a launch would use."""
    if target is None and config.target() is None and all(v.device is None for v in call.views):
        target = own
    if target is None or target == devices.AUTO:
        device = choose_device(call, own if target is None else target)
        if arch is None:
            return device.target, device.arch
        target = device.target
    name, _ = devices.parse_name(target)
    return name, "" if name == targets.INTERPRETED else targets.codegen(name).resolve_arch(arch)


def find_attributes(
    versions: Versions, call: BoundCall, geometry: Geometry | tuple[int, ...]
) -> None:
    """Translates a launch, only to raise `UnreadAttributes` if it uses any that the call lacks."""
    if not isinstance(geometry, Geometry):
        shape = tuple(max(extent, 1) for extent in geometry)
        geometry = cover(shape, choose_tiling(shape, True).block, _MAX_GRID)
    frame = geometry.header()
    call.extend_frame(frame)
    rank = None if geometry.shape is None else len(geometry.shape)
    signature = Signature(call.names, call.arguments, geometry.block, rank)
    with compiler_lock, contextlib.suppress(CompileError):  # The launch itself reports it.
        versions.body.translate(signature, versions.options, frame)


def compile_example(
    versions: Versions,
    call: BoundCall,
    target: str,
    arch: str,
    *,
    grid: object,
    block: object,
    forall: object,
) -> Compiled:
    """Compiles for example arguments, and for as much of a launch's geometry as was given."""
    if forall is not None:
        if grid is not None or block is not None:
            raise TypeError("give either forall, or grid and block")
        shape = read_shape("forall", forall)
        geometry = cover(shape, choose_tiling(shape, target == "cpu").block, _MAX_GRID)
    elif grid is not None and block is None:
        raise TypeError("a grid needs a block")
    else:
        geometry = Geometry(
            read_triple("grid", 1 if grid is None else grid),
            read_portable_block(1 if block is None else block),
        )
    frame = geometry.header()
    call.extend_frame(frame)
    fixed = None if block is None and forall is None else geometry.block
    rank = None if geometry.shape is None else len(geometry.shape)
    with compiler_lock:
        built = build(
            versions.body,
            Signature(call.names, call.arguments, fixed, rank),
            versions.options,
            target,
            arch,
            frame,
            grid_known=grid is not None or forall is not None,
            listings=True,
        )
    versions.advise(built.artifact.advice)
    return Compiled(built.artifact, versions.function)
