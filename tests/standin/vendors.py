"""What sets the two stand-ins apart: their cards, their binaries, and how CuPy reaches them."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass

from tests.standin import binaries, linking


@dataclass(frozen=True)
class Card:
    arch: str
    shared_bytes: int = 64 << 10
    """The most that a block can be given."""
    features: str = ""

    @property
    def capability(self):
        return divmod(int(self.arch.removeprefix("sm_")), 10)


@dataclass(frozen=True)
class Vendor:
    name: str
    target: str
    version: int
    cards: tuple[Card, ...]
    shared_bytes: int
    """What a block can have without asking for more."""
    connect: Callable
    image_at: Callable
    """The binary at an address; a driver is not told its size."""
    read: Callable


def _elf_at(address):
    """An ELF file ends with its table of sections."""
    start, size, count = struct.unpack("<40xQ10xHH2x", ctypes.string_at(address, 64))
    return ctypes.string_at(address, start + size * count)


CUDA = Vendor(
    name="cuda",
    target="ptx",
    version=13000,
    cards=(
        Card("sm_75"),
        Card("sm_80", 163 << 10),
        Card("sm_90", 227 << 10),
        Card("sm_120", 99 << 10),
    ),
    shared_bytes=48 << 10,
    connect=linking.connect_cuda,
    image_at=ctypes.string_at,
    read=binaries.read_ptx,
)

HIP = Vendor(
    name="hip",
    target="amdgpu",
    version=70051831,
    cards=(
        Card("gfx90a", features=":sramecc+:xnack-"),
        Card("gfx942", features=":sramecc+:xnack-"),
        Card("gfx1100"),
        Card("gfx1201"),
    ),
    shared_bytes=64 << 10,
    connect=linking.connect_hip,
    image_at=_elf_at,
    read=binaries.read_code_object,
)

VENDORS = {vendor.name: vendor for vendor in (CUDA, HIP)}
